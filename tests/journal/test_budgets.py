import asyncio

import pytest

from foomtime import FoomtimeBudgetExceededError, FoomtimeTokenLimitExceededError, resume_run
from foomtime.models import Price
from foomtime.testing import ScriptedModel
from tests.journal.support import RUN, Crash, attempt, program

# A reply is ten tokens, and costs a dollar.
DOLLAR = {"price": Price(0, 100_000)}
REPLY = "x" * 40
LIMITS = [
    ({"max_budget_usd": 5}, FoomtimeBudgetExceededError),
    ({"max_output_tokens": 50}, FoomtimeTokenLimitExceededError),
]


@pytest.mark.parametrize(("limit", "error"), LIMITS)
@pytest.mark.parametrize("where", ["run", "scope"])
async def test_a_cap_counts_earlier_attempts_and_a_lost_request(journal, limit, error, where):
    crash = Crash(journal)

    async def reply(request):
        if request.prompt == "2":
            await crash()
        return REPLY

    async def body(agent):
        scope = agent.scope("work", **(limit if where == "scope" else {}))
        for number in range(10):
            await scope.prose(str(number), max_reply_tokens=10)

    model, options = ScriptedModel(reply, **DOLLAR), limit if where == "run" else {}
    await crash.of(attempt(journal, body, model, **options))
    with pytest.raises(error, match="20% of that is the worst case"):
        await attempt(journal, body, model, **options)
    assert [request.prompt for request in model.requests] == ["0", "1", "2", "2", "3"]


async def test_turns_that_are_not_reached_again_still_count(journal):
    crash, model = Crash(journal), ScriptedModel(lambda _: REPLY, **DOLLAR)

    async def body(agent):
        prompts = [f"{crash.is_over} {n}" for n in range(3)]
        await asyncio.gather(*(agent.prose(prompt, max_reply_tokens=10) for prompt in prompts))
        await crash()

    await crash.of(attempt(journal, body, model, max_budget_usd=4))
    with pytest.raises(FoomtimeBudgetExceededError):
        await resume_run(program(body), journal=journal, run_id=RUN, model=model)
    assert len(model.requests) == 4


async def test_a_raised_budget_buys_the_reply_that_the_old_one_cut_off(journal):
    model = ScriptedModel(lambda _: REPLY, **DOLLAR)

    async def body(agent):
        return [await agent.prose(prompt, max_reply_tokens=10) for prompt in "ab"]

    with pytest.raises(FoomtimeBudgetExceededError):
        await attempt(journal, body, model, max_budget_usd=1.5)
    resumed = attempt(journal, body, model, max_budget_usd=2.5)
    assert await resumed == [REPLY, REPLY]
    assert resumed.usage.cost_usd == journal.show(RUN).usage.cost_usd == 2.5
