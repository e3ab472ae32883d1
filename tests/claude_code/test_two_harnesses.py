"""The example that mixes the Anthropic adapter and Claude Code."""

import runpy
from pathlib import Path

import pytest

from foomtime import FoomtimeBudgetExceededError, run_program
from foomtime.trace import RequestEnd, SpanStart
from tests.claude_code.cli import claude_code
from tests.servers import Call, Reply

Change = runpy.run_path(Path(__file__).parents[2] / "examples" / "two_harnesses.py")["Change"]


def script(request, planning_tokens=None):
    if "haiku" in request.body["model"]:
        plan = Call("foom_return", {"value": ["Write hello.py"]})
        return Reply(calls=[plan], output_tokens=planning_tokens)
    if "Which files" in request.prompt:
        return Call("foom_return", {"value": ["hello.py"]})
    if request.step:
        return Call("foom_return")
    return Call("Write", {"file_path": str(Path.cwd() / "hello.py"), "content": "print('hi')"})


async def test_both_harnesses_share_the_bill_and_the_trace():
    events = []
    with claude_code(script) as server:
        report = await run_program(Change, "Greet.", on_event=events.append)
        assert (server.work / "hello.py").read_text() == "print('hi')"
    assert (report.changed_files, server.refused) == (["hello.py"], [])
    assert report.cost_usd == pytest.approx(server.billed_usd)
    providers = [event.model.split("/")[0] for event in events if isinstance(event, RequestEnd)]
    assert providers == ["anthropic", *["claude-code"] * 3]
    root, *turns = [event for event in events if isinstance(event, SpanStart)]
    assert [turn.parent for turn in turns] == [root.span] * 3


async def test_what_one_harness_spends_the_other_cannot():
    with claude_code(lambda request: script(request, planning_tokens=16_000)) as server:
        with pytest.raises(FoomtimeBudgetExceededError) as error:
            await run_program(Change, "Greet.", max_budget_usd=0.012)
        assert not (server.work / "hello.py").exists()
    assert error.value.usage.cost_usd == pytest.approx(server.billed_usd)
    assert server.requests[1].body["max_tokens"] < 1200  # what the whole budget would buy
