"""Our client, against servers written with the official SDK, over real stdio and HTTP."""

import asyncio
import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from foomtime import Agent, Document, FoomtimeConfigError, Image, ToolError, ToolValidationError
from foomtime.testing import ScriptedModel, call

pytest.importorskip("mcp", reason="needs the mcp extra")

from foomtime.mcp import McpServerError, http_tools, stdio_tools
from foomtime.mcp.names import local_names
from tests.mcp.official_server import NAMES

SERVER = Path(__file__).with_name("official_server.py")
TOKEN = {"Authorization": "Bearer secret-token"}


def stdio(mode="shop", **options):
    return stdio_tools(sys.executable, SERVER, mode, **options)


@contextmanager
def http_server():
    pytest.importorskip("uvicorn", reason="needs uvicorn")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port, descriptor = listener.getsockname()[1], listener.fileno()
        command = [sys.executable, SERVER, "http", str(descriptor)]
        process = subprocess.Popen(command, pass_fds=[descriptor])
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["stdio", "http"])
def connect(request):
    if request.param == "stdio":
        yield stdio
    else:
        with http_server() as url:
            yield lambda **options: http_tools(url, headers=TOKEN, **options)


def is_running(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


async def test_an_agent_uses_the_allowed_tools_through_validation_and_middleware(connect):
    seen = []

    async def audit(ctx, args, next):
        seen.append((ctx.tool_name, args))
        return await next(ctx, args)

    first = [call("add", {"a": "two"}), call("die"), call("add", {"a": "2", "b": 3}), call("photo")]
    model = ScriptedModel([first, "Done."])
    async with connect(allow=["add", "photo"]) as tools:
        await Agent(model=model, tools=tools, middleware=[audit]).run("Go.")
    bad, unlisted, total, photo = model.requests[1].messages[-1].results
    assert "add was not run" in bad.content and "no tool 'die'" in unlisted.content
    assert seen == [("add", {"a": 2, "b": 3}), ("photo", {})]
    assert (total.content, photo.content) == ("5", "A photo.")
    assert photo.attachments == (Image(b"not really a picture", "image/png"),)
    assert [(t.description, t.parallel) for t in tools] == [("Add two numbers.", True), ("", False)]


async def test_a_server_that_dies_fails_every_call_and_does_not_hang(connect):
    async with asyncio.timeout(60), connect(allow=["hang", "die", "add"]) as (hang, die, add):
        waiting = asyncio.create_task(hang.invoke())
        with pytest.raises(McpServerError, match="'die', which may have taken effect"):
            await Agent(model=ScriptedModel([call("die")]), tools=[die]).run("Go.")
        for later in (waiting, add.invoke({"a": 1, "b": 2})):
            with pytest.raises(McpServerError):
                await later


async def test_a_cancelled_call_and_a_large_result_leave_the_connection_usable(connect):
    async with connect(allow=["hang", "big"]) as (hang, big):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(hang.invoke(), 0.1)
        assert len(await big.invoke({"size": 5_000_000})) == 5_000_000


async def test_a_call_times_out():
    with http_server() as url:
        async with (
            http_tools(url, headers=TOKEN),  # waits for the server to start
            http_tools(url, headers=TOKEN, allow=["hang"], timeout="2s") as (hang,),
        ):
            with pytest.raises(McpServerError, match="no answer came in 2s"):
                await hang.invoke()


async def test_every_page_is_read_and_each_name_is_valid_and_reaches_its_own_tool():
    async with stdio("pages") as tools:
        assert [await tool.invoke() for tool in tools] == NAMES
    names = [tool.name for tool in tools]
    assert len(set(names)) == len(NAMES)
    assert names[2:4] == ["files_read", "mcp_foom_return"]
    assert local_names(NAMES[::-1], "") == dict(zip(NAMES, names, strict=True))
    assert local_names(["a.b"], "git_") == {"a.b": "git_a_b"}


async def test_each_kind_of_result():
    async with stdio("pages", allow=["files.read"]) as (tool,):
        assert await tool.invoke({"kind": "structured"}) == '{"total":3}'
        assert await tool.invoke({"kind": "empty"}) is None
        embedded, link, audio, svg, pdf = await tool.invoke({"kind": "mixed"})
        for kind, message in (("error", "Out of stock."), ("refused", "Not today.")):
            with pytest.raises(ToolError, match=message):
                await tool.invoke({"kind": kind})
    assert (embedded, link, pdf) == ("Embedded.", "[a](file:///a)", Document(b"%PDF"))
    assert "audio/wav" in audio and "image/svg+xml" in svg


async def test_the_block_passes_errors_unwrapped_and_ends_the_server(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "private")
    with pytest.raises(ToolValidationError):
        async with stdio(allow=["about"], env={"GIVEN": "yes"}) as (about,):
            names = ("pid", "GIVEN", "ANTHROPIC_API_KEY")
            pid, *values = [await about.invoke({"variable": name}) for name in names]
            await about.invoke({})
    assert values == ["yes", "unset"] and not is_running(pid)
    with pytest.raises(McpServerError, match="inside the `async with`"):
        await about.invoke({"variable": "pid"})


async def test_a_server_that_never_speaks_times_out_and_is_ended(tmp_path):
    code = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(300)"
    with pytest.raises(McpServerError, match="no answer came in 1s"):
        async with stdio_tools(sys.executable, "-Sc", code, cwd=tmp_path, timeout="1s"):
            pass
    assert not is_running((tmp_path / "pid").read_text())


@pytest.mark.parametrize(
    ("open_tools", "kind", "message"),
    [
        (lambda: stdio_tools("no-such-program"), McpServerError, "could not be opened"),
        (lambda: stdio_tools(sys.executable, "-c", ""), McpServerError, "could not be opened"),
        (lambda: stdio("circle"), McpServerError, "circle"),
        (lambda: stdio("bad-schema"), FoomtimeConfigError, "'files.read' a schema"),
        (lambda: stdio(allow=["ad"]), FoomtimeConfigError, "Did you mean 'add'"),
        (lambda: stdio(allow="add"), FoomtimeConfigError, "list of names"),
        (lambda: stdio(timeout=5), FoomtimeConfigError, "duration"),
        (lambda: http_tools("127.0.0.1/mcp"), FoomtimeConfigError, "URL"),
    ],
)
async def test_a_server_that_cannot_be_used(open_tools, kind, message):
    with pytest.raises(kind, match=message):
        async with open_tools():
            pass


async def test_http_statuses_are_named_and_secrets_are_not():
    with http_server() as url:
        with pytest.raises(McpServerError, match="HTTP 401") as error:
            async with http_tools(url + "?key=hidden", headers={"Authorization": "hidden"}):
                pass
        assert "hidden" not in str(error.value)
        async with http_tools(url, headers=TOKEN, allow=["fail_next", "add"]) as (fail_next, add):
            await fail_next.invoke({"code": 502})
            with pytest.raises(McpServerError, match="HTTP 502"):
                await add.invoke({"a": 1, "b": 2})
            assert await add.invoke({"a": 1, "b": 2}) == "3"


@pytest.mark.parametrize(
    ("words", "options", "says"),
    [
        ([], {"args": [SERVER]}, "each word"),
        ([[SERVER]], {}, "each word"),
        ([SERVER], {"env": {"TOKEN": None}}, "TOKEN.*NoneType"),
        ([], {"allowed": ["a"]}, "no option 'allowed'"),
    ],
)
async def test_bad_options_are_refused_before_a_server_starts(words, options, says):
    with pytest.raises(FoomtimeConfigError, match=says):
        async with stdio_tools(sys.executable, *words, timeout="2s", **options):
            pass
