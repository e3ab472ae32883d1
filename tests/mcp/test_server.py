"""`foomtime mcp`, driven by the official client over real stdio."""

import asyncio
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

mcp = pytest.importorskip("mcp", reason="needs the mcp extra")

from foomtime import Document, FoomtimeConfigError, Image, tool  # noqa: E402
from foomtime.mcp import make_server, stdio_tools  # noqa: E402

IMPORTED = """
from foomtime import Agent, tool

@tool
def imported_tool(): ...

imported_agent = Agent()
"""
SERVED = '''
import asyncio, sys
from dataclasses import dataclass
from pathlib import Path

from foomtime import Agent, Document, Image, Program, ToolError, foom, tool
from foomtime.testing import ScriptedModel, call
from library import *
from library import imported_agent

print("Noise on import.")

@dataclass
class Ticket:
    text: str

class Base(Program): ...

@foom.config(model=ScriptedModel(lambda _: call("foom_return", {"value": True})))
class Triage(Base):
    """Triage a ticket."""

    async def main(self, ticket: Ticket) -> dict[str, bool]:
        return {"urgent": await self.agent.value(bool, ticket.text)}

writer = Agent(model=ScriptedModel(lambda request: request.prompt.upper()))

async def doubled(ctx, args, next):
    return 2 * await next(ctx, args)

@tool(middleware=[doubled])
def add(a: int, b: int = 0) -> int:
    """Add two numbers."""
    print("Noise in a call.")
    return a + b

alias = add

@tool
def media():
    return ["Two files.", Image(b"picture", "image/png"), Document(b"%PDF")]

@tool
async def fail(how: str):
    if how == "told":
        raise ToolError("No such order.")
    if how == "nested":
        await add.invoke({"SECRET": 1})
    if how == "exit":
        sys.exit("SECRET")
    if how == "unsendable":
        return object()
    raise KeyError("SECRET")

@tool
async def wait():
    try:
        Path("started").touch()
        await asyncio.Event().wait()
    finally:
        Path("stopped").touch()

@tool
def _private(): ...

def plain(n: int) -> int:
    return n
'''
COMMAND = ["-m", "foomtime", "mcp"]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "library.py").write_text(IMPORTED)
    (tmp_path / "served.py").write_text(SERVED)
    return tmp_path


@asynccontextmanager
async def client_of(folder, *targets, mode="auto"):
    server = mcp.StdioServerParameters(
        command=sys.executable, args=[*COMMAND, *targets], cwd=folder
    )
    with open(folder / "log", "w") as log:
        async with mcp.Client(mcp.stdio_client(server, log), mode=mode) as client:
            yield client


async def answer(client, name, arguments=None):
    result = await client.call_tool(name, arguments)
    return result.content[0].text, result.is_error


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_it_serves_what_the_file_defines(folder, mode):
    async with client_of(folder, "served.py", mode=mode) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert await answer(client, "add", {"a": "2", "b": 3}) == ("10", False)
        assert await answer(client, "writer", {"input": "hi"}) == ("HI", False)
        calls = [answer(client, "Triage", {"ticket": {"text": "Fire."}}) for _ in range(5)]
        assert await asyncio.gather(*calls) == [('{"urgent":true}', False)] * 5
    assert list(tools) == ["Triage", "writer", "add", "media", "fail", "wait"]
    assert tools["Triage"].description == "Triage a ticket."
    assert tools["add"].input_schema["required"] == ["a"]
    assert (folder / "log").read_text().count("Noise") == 2


async def test_hints_reach_the_client_and_exceptions_do_not(folder):
    async with client_of(folder, "served.py") as client:
        hint, is_error = await answer(client, "add", {"b": "many"})
        assert is_error and "add was not run" in hint and "many" in hint
        assert await answer(client, "fail", {"how": "told"}) == ("No such order.", True)
        for how in ("raise", "nested", "exit", "unsendable"):
            text, is_error = await answer(client, "fail", {"how": how})
            assert is_error and "fail failed" in text and "SECRET" not in text
        for name in ("_private", "imported_tool", "plain"):
            with pytest.raises(mcp.MCPError, match="There is no tool"):
                await client.call_tool(name)
    assert "KeyError: 'SECRET'" in (folder / "log").read_text()


async def test_a_cancelled_call_stops_its_tool(folder):
    async def until(name):
        async with asyncio.timeout(30):
            while not (folder / name).exists():
                await asyncio.sleep(0.01)

    async with client_of(folder, "served.py") as client:
        waiting = asyncio.create_task(client.call_tool("wait"))
        await until("started")
        waiting.cancel()
        await until("stopped")


async def test_named_objects_and_media_round_trip_through_our_own_client(folder):
    targets = ["served.py:plain", "served.py:media"]
    async with stdio_tools(sys.executable, *COMMAND, *targets, cwd=folder) as (plain, media):
        assert await plain.invoke({"n": 1}) == "1"
        files = [Image(b"picture", "image/png"), Document(b"%PDF")]
        assert await media.invoke() == ["Two files.", *files]


async def test_all_chooses_what_is_served(folder):
    (folder / "served.py").write_text(SERVED + "__all__ = ['add', 'imported_tool']")
    async with client_of(folder, "served.py") as client:
        assert {t.name for t in (await client.list_tools()).tools} == {"add", "imported_tool"}


def run_command(folder, file, input=""):
    command = [sys.executable, *COMMAND, file]
    return subprocess.run(command, cwd=folder, input=input, capture_output=True, text=True)


def test_only_the_protocol_goes_to_stdout_and_the_end_of_input_ends_it(folder):
    done = run_command(folder, "served.py", 'not json\n{"jsonrpc": "2.0", "id": 1}\n')
    assert done.returncode == 0
    assert all("jsonrpc" in json.loads(line) for line in done.stdout.splitlines())


def test_a_file_with_nothing_to_serve(folder):
    for source in ("\ufefffrom library import *\r\n", ""):
        (folder / "empty.py").write_bytes(source.encode())
        done = run_command(folder, "empty.py")
        assert (done.returncode, done.stdout) == (2, "")
        assert "defines no program, agent or tool" in done.stderr


async def test_the_server_object_runs_in_process():
    def echo(text: str) -> str:
        return text

    async with mcp.Client(make_server([echo])) as client:
        assert await answer(client, "echo", {"text": "Hi."}) == ("Hi.", False)


def test_a_tool_that_needs_approval_is_not_served():
    with pytest.raises(FoomtimeConfigError, match="nobody to ask"):
        make_server([tool(lambda: None, name="refund", approval=True)])
