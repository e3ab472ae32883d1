import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from foomtime import FoomtimeSuspendedError, run_program
from foomtime.cli.loading import load_module
from foomtime.testing import ScriptedModel, call
from tests.cli.command import foomtime, start, write_program
from tests.journal.support import ret

DESK = """
    @tool(approval=True)
    def refund(order: str) -> str:
        print("PAID", order)
        if os.path.exists("die"):
            os.remove("die")
            os._exit(9)
        return "refunded"

    def reply(request):
        if request.step == 0:
            return call("refund", {"order": request.prompt})
        return request.messages[-1].results[0].content

    desk = Agent(name="desk", tools=[refund], model=ScriptedModel(reply))
"""


@pytest.fixture
def command(tmp_path):
    write_program(tmp_path, DESK)

    def run(*words):
        return foomtime(*words, "--journal", "runs.db", cwd=tmp_path)

    return run


def suspend(command, run_id, text="7"):
    suspended = command("run", "program.py", text, "--run-id", run_id, "-q")
    call_id = json.loads(command("runs", "show", run_id, "--json").stdout)["pending"][0]["call_id"]
    assert (suspended.returncode, suspended.stdout) == (3, "")
    assert call_id in suspended.stderr and "foomtime runs approve" in suspended.stderr
    return call_id


def test_approve_crash_resolve_resume_and_delete(command, tmp_path):
    call_id = suspend(command, "a", "7\x1b[2J\x9b\u200b\U000e0041")
    shown = command("runs", "show", "a").stdout
    assert f"{call_id}  refund" in shown and "\x1b" not in shown and "\x9b" not in shown
    assert "\\u200b\\U000e0041" in shown.partition("Waiting for approval")[2]
    assert command("runs", "approve", "a", call_id).returncode == 0

    (tmp_path / "die").touch()
    assert command("runs", "resume", "a").returncode == 9
    assert command("runs", "list").stdout.split()[5:8] == ["a", "desk", "interrupted"]
    blocked = command("runs", "resume", "a")
    assert blocked.returncode == 1 and "foomtime runs resolve" in blocked.stderr

    assert command("runs", "resolve", "a", call_id, "--result", "paid").returncode == 2
    assert command("runs", "resolve", "a", call_id, "--result", '"paid"').returncode == 0
    resumed = command("runs", "resume", "a")
    assert resumed.stdout == "paid\n" and "PAID" not in resumed.stderr

    assert command("runs", "delete", "a").returncode == 0
    assert command("runs", "list", "--json").stdout == "[]\n"


def test_deny(command):
    command("runs", "deny", "b", suspend(command, "b"), "--reason", "Fraud.")
    resumed = command("run", "program.py", "7", "--run-id", "b")
    assert resumed.stdout == "refund was denied, and did not run. Fraud.\n"


def test_a_resume_keeps_the_runs_limits(command):
    command("run", "program.py", "7", "--run-id", "c", "--max-program-duration", "100ms")
    assert "max_program_duration=100ms" in command("runs", "resume", "c").stderr


def test_without_a_terminal_or_a_journal_it_refuses(tmp_path):
    refused = foomtime("run", write_program(tmp_path, DESK), "7", stdin="y\n")
    assert refused.returncode == 2 and "PAID" not in refused.stderr


@pytest.mark.parametrize(
    ("typed", "answer"),
    [(["", "y"], "refunded"), (["n Too much"], "refund was denied, and did not run. Too much")],
)
def test_on_a_terminal_it_asks(tmp_path, typed, answer):
    master, slave = os.openpty()
    process = start("run", write_program(tmp_path, DESK), "7", stdin=slave, stderr=slave)
    os.close(slave)
    for line in typed:
        screen = b""
        while b"Approve?" not in screen:
            screen += os.read(master, 4096)
        assert b'refund {"order":"7"}' in screen
        os.write(master, f"{line}\n".encode())
    assert process.communicate(timeout=30)[0] == f"{answer}\n"
    os.close(master)


async def test_the_example(journal, capsys):
    example = load_module(Path(__file__).parents[2] / "examples/refunds.py")

    def reply(request):
        order = int(request.prompt.split("order ")[1][0])
        dollars = {7: 40, 8: 900, 9: 0}[order]
        if dollars and request.step == 0:
            name = "refund" if dollars < 100 else "large_refund"
            return call(name, {"order_id": order, "dollars": dollars})
        return ret({"order_id": order, "refunded_dollars": dollars, "reply": "Sorry."})

    options = {"journal": journal, "run_id": "monday", "model": ScriptedModel(reply)}
    with pytest.raises(FoomtimeSuspendedError) as suspended:
        await run_program(example.Refunds, **options)
    journal.approve("monday", suspended.value.pending[0].call_id)
    outcomes = await run_program(example.Refunds, **options)
    assert [outcome.refunded_dollars for outcome in outcomes] == [40, 900, 0]
    printed = capsys.readouterr().out
    assert (printed.count("Paid"), printed.count("To the buyer")) == (2, 3)


SCRIPT = """
import os
from dataclasses import dataclass
from foomtime import Program, run_program_sync

@dataclass
class Order:
    number: int

class Shop(Program):
    async def main(self) -> bool:
        order = await self.agent.step("load", lambda: Order(7))
        if __name__ == "__main__":
            os._exit(9)
        return order == Order(7)

if __name__ == "__main__":
    run_program_sync(Shop, journal="runs.db", run_id="a")
"""


def test_a_run_that_began_as_a_script_resumes_from_the_command_line(command, tmp_path):
    (tmp_path / "shop.py").write_text(SCRIPT)
    assert subprocess.run([sys.executable, "shop.py"], cwd=tmp_path).returncode == 9
    assert command("runs", "resume", "a").stdout == "true\n"
