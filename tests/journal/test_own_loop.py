"""A harness that owns its loop resumes at turn boundaries."""

import pytest

from foomtime import FoomtimeBudgetExceededError
from foomtime.harness import SessionTurnResult
from foomtime.testing import replay
from foomtime.usage import UsageDelta
from tests.journal.support import RUN, Crash, attempt, program


class Harness:
    """Runs `script(prompt, execute)` for each turn, and charges a dollar."""

    def __init__(self, script):
        self.script = script
        self.prompts = []

    def __call__(self, options):
        return self

    async def run_turn(self, request):
        self.prompts.append(request.prompt)
        tools = {tool.name: tool.execute for tool in request.tools}
        text = await self.script(request.prompt, tools)
        request.report_usage(UsageDelta(output_tokens=1, cost_usd=1))
        return SessionTurnResult(text)


def refunder():
    done = []

    def refund(item: str) -> str:
        done.append(item)
        return f"refunded {item}"

    return refund, done


async def test_a_finished_turn_is_replayed_and_the_session_is_told_of_it(journal):
    crash, (refund, done) = Crash(journal), refunder()

    async def script(prompt, tools):
        if prompt[0] == "Refund 7":
            await tools["refund"]({"item": "7"})
        await tools["foom_return"]({"value": len(done)})
        return ""

    async def body(agent):
        session = agent.session()
        first = await session.value(int, "Refund 7")
        await crash()
        return [first, await session.value(int, "Count"), await session.value(int, "Again")]

    harness = Harness(script)
    await crash.of(attempt(journal, body, tools=[refund], harness=harness))
    resumed = attempt(journal, body, tools=[refund], harness=harness)
    assert await resumed == [1, 1, 1]
    assert resumed.usage.cost_usd == 3
    _, caught_up, later = harness.prompts
    assert "Refund 7" in caught_up[0] and "refunded 7" in caught_up[0] and caught_up[1] == "Count"
    assert later[0] == "Again"
    assert await replay(program(body, tools=[refund]), journal=journal) == [1, 1, 1]


async def test_a_turn_that_begins_again_repeats_no_finished_call(journal):
    crash, (refund, done), told = Crash(journal), refunder(), []

    async def script(prompt, tools):
        for item in ("b", "A", "c") if crash.is_over else ("a", "b"):
            told.append((await tools["refund"]({"item": item})).content)
        await crash()
        return "done"

    options = {"tools": [refund], "harness": Harness(script)}
    await crash.of(attempt(journal, lambda agent: agent.prose("go"), **options))
    assert await attempt(journal, lambda agent: agent.prose("go"), **options) == "done"
    assert done == ["a", "b", "c"]
    assert told[2] == "refunded b" and "refunded a" in told[3] and "Not run" in told[3]


async def test_its_spending_counts_in_later_attempts(journal):
    crash = Crash(journal)

    async def script(prompt, tools):
        return "ok"

    async def body(agent):
        for number in range(5):
            await agent.prose(str(number))
            if number == 1:
                await crash()

    harness = Harness(script)
    await crash.of(attempt(journal, body, harness=harness, max_budget_usd=3))
    with pytest.raises(FoomtimeBudgetExceededError):
        await attempt(journal, body, harness=harness, max_budget_usd=3)
    assert len(harness.prompts) == journal.show(RUN).usage.cost_usd == 3
