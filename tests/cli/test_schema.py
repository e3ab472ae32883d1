import json

import pytest

from tests.cli.command import foomtime, write_program

SOURCE = '''
    print("importing")

    @dataclass
    class Ticket:
        text: str

    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""

    adder = tool(add, name="adder")
    helper = Agent(instructions="Be brief.", tools=[adder])
    LIMIT = 3

    def vague(thing): ...

    @foom.config(system_prompt="You triage.")
    class Triage(Program):
        async def main(self, ticket: Ticket): ...

        @foom.expose(tool=True)
        def lookup(self, order_id: int) -> str: ...

        @foom.expose
        def refund(self, order_id: int) -> None: ...

        def private(self): ...
'''


@pytest.fixture
def describe(tmp_path):
    path = write_program(tmp_path, SOURCE)
    return lambda name="": foomtime("schema", f"{path}:{name}" if name else path)


def test_a_program(describe):
    seen = json.loads(describe().stdout)
    assert seen["input_schema"]["required"] == ["text"]
    assert "You triage." in seen["system_prompt"]
    assert {"lookup", "foom_call", "foom_return"} <= {tool["name"] for tool in seen["tools"]}
    assert "refund" in [method["name"] for method in seen["methods"]]
    assert "private" not in json.dumps(seen)


def test_an_agent(describe):
    seen = json.loads(describe("helper").stdout)
    assert "Be brief." in seen["system_prompt"]
    assert [tool["name"] for tool in seen["tools"]] == ["adder"]


@pytest.mark.parametrize("name", ["add", "adder"])
def test_a_function_or_a_tool(describe, name):
    seen = json.loads(describe(name).stdout)
    assert (seen["name"], seen["description"]) == (name, "Add two numbers.")
    assert seen["parameters"]["required"] == ["a"]


def test_a_method(describe):
    assert json.loads(describe("Triage.refund").stdout)["parameters"]["required"] == ["order_id"]
    assert "Mark it with @foom.expose" in describe("Triage.private").stderr


def test_a_type(describe):
    assert json.loads(describe("Ticket").stdout)["properties"] == {"text": {"type": "string"}}


@pytest.mark.parametrize(("name", "cause"), [("vague", "thing"), ("LIMIT", "plain value")])
def test_what_has_no_schema_is_explained(describe, name, cause):
    done = describe(name)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
