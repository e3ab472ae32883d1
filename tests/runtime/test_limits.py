import asyncio

import pytest

from foomtime import (
    Agent,
    FoomtimeBudgetExceededError,
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTokenLimitExceededError,
    Program,
    foom,
    run_program,
)
from foomtime.models import FallbackModel, Price
from foomtime.runtime import limits
from foomtime.testing import ScriptedModel, call
from tests.runtime.support import DONE, forever, play, ret

# A tenth of a cent for each output token, and free input.
PRICE = Price(0, 1000)


class Tools(Program):
    @foom.expose(tool=True)
    async def look(self) -> int:
        await asyncio.sleep(0.001)
        return 1

    @foom.expose(tool=True)
    async def nest(self) -> str:
        return await self.agent.prose("inner")


class Counting(ScriptedModel):
    def __init__(self, script, **options):
        self.active = self.peak = 0

        async def counted(request):
            self.active += 1
            self.peak = max(self.peak, self.active)
            await asyncio.sleep(0.001)
            self.active -= 1
            return script(request)

        super().__init__(counted, **options)


def fan_out(count, turn=lambda agent: agent.prose("Go")):
    return lambda agent: asyncio.gather(*(turn(agent) for _ in range(count)))


@pytest.mark.parametrize(
    ("options", "peak"),
    [
        ({}, 64),
        ({"max_concurrency": 3}, 3),
        ({"max_concurrency": 80}, 80),
        ({"max_budget_usd": 0.55, "max_reply_tokens": 100}, 5),
        ({"max_output_tokens": 750, "max_reply_tokens": 100}, 7),
    ],
)
async def test_caps_bound_what_is_in_flight(options, peak):
    model = Counting(lambda request: "ok", price=PRICE)
    await play(fan_out(100), model, **options)
    assert model.peak == peak


async def test_alone_a_request_shrinks_and_then_gets_the_caps_error():
    model = ScriptedModel(["x" * 24, "x" * 24], price=PRICE)

    async def body(agent):
        await agent.prose("fits")
        for problem in ("cut the reply off", "too little"):
            with pytest.raises(FoomtimeBudgetExceededError, match=problem):
                await agent.prose("does not")
        return agent.usage.cost_usd

    assert (await play(body, model, max_budget_usd=0.01))[0] == 0.01
    assert [request.max_tokens for request in model.requests] == [10, 4]
    with pytest.raises(FoomtimeTokenLimitExceededError, match="max_output_tokens=3"):
        await play(lambda a: a.prose("Go"), ["x" * 24], max_output_tokens=3)


async def test_a_cap_never_loosens_and_covers_nested_turns_and_forks():
    async def body(agent):
        tight = agent.with_options(max_output_tokens=20)
        session = tight.with_options(max_output_tokens=1000).session()
        await session.do("Go")
        await session.fork().prose("inner")

    _, model = await play(body, [call("nest"), "x" * 8, DONE, "ok"], Tools)
    assert [request.max_tokens for request in model.requests] == [20, 19, 17, 16]


async def test_a_budget_needs_a_price_for_every_model_that_may_be_used():
    class Unpriced(ScriptedModel):
        def price_ceiling(self, input_tokens):
            return None

    first = ScriptedModel(["ok"])
    for model in (Unpriced(["ok"]), FallbackModel(first, Unpriced(["ok"]))):
        with pytest.raises(FoomtimeConfigError, match="price"):
            await play(lambda a, model=model: a.prose("Go", model=model), [], max_budget_usd=1)
    assert not first.requests


async def test_a_lost_request_is_not_free():
    async def body(agent):
        turn = agent.prose("stall", max_reply_tokens=60)
        await asyncio.sleep(0.01)
        turn.abort()
        with pytest.raises(FoomtimeCancelledError):
            await turn
        await agent.prose("next")
        with pytest.raises(FoomtimeBudgetExceededError, match=r"60% .* without their usage"):
            await agent.prose("long")

    texts = {"next": "ok", "long": "word " * 100}
    model = ScriptedModel(
        lambda r: forever() if r.prompt == "stall" else texts[r.prompt], price=PRICE
    )
    await play(body, model, max_budget_usd=0.1)
    assert model.requests[1].max_tokens == 40


@pytest.mark.parametrize("cap", [{"max_concurrency": 1}, {"max_budget_usd": 0.5}])
async def test_nested_turns_do_not_deadlock(cap):
    def script(request):
        return "ok" if request.prompt == "inner" else [call("nest"), DONE][request.step]

    body = fan_out(10, lambda agent: agent.do("Go"))
    _, model = await play(body, Counting(script, price=PRICE), Tools, **cap)
    assert len(model.requests) == 30


async def test_a_tool_may_wait_for_a_turn_that_has_not_begun(monkeypatch):
    monkeypatch.setattr(limits, "_EARMARK_PATIENCE_SECONDS", 0.01)
    barrier = asyncio.Barrier(3)

    class Meeting(Program):
        @foom.expose(tool=True)
        async def meet(self) -> None:
            await barrier.wait()

    model = Counting(lambda request: [call("meet"), DONE], price=PRICE)
    body = fan_out(3, lambda agent: agent.do("Go"))
    assert (await play(body, model, Meeting, max_budget_usd=0.5))[0] == [None] * 3


async def test_a_short_budget_buys_finished_work():
    async def ticket(agent):
        await agent.value(int, "triage")
        return await agent.prose("reply")

    def script(request):
        return "x" * 20 if request.prompt == "reply" else [call("look"), ret(100)][request.step]

    async def body(agent):
        outcomes = await asyncio.gather(*(ticket(agent) for _ in range(50)), return_exceptions=True)
        return sum(isinstance(each, str) for each in outcomes), agent.usage.cost_usd

    (finished, spent), _ = await play(
        body, Counting(script, price=PRICE), Tools, max_budget_usd=0.1
    )
    assert spent <= 0.1
    assert finished >= 9  # a ticket costs a cent


async def test_a_reply_that_the_provider_broke_off_can_be_retried_under_a_tight_cap():
    outage = FoomtimeHarnessUnavailableError("overloaded", retry_after=0)
    text, model = await play(
        lambda a: a.prose("Go"), [["par", outage], "ok"], max_output_tokens=5000
    )
    assert text == "ok"
    assert 0 < model.requests[1].max_tokens < 5000 - 256


async def test_a_slow_tool_does_not_hold_back_a_budget_with_room(monkeypatch):
    monkeypatch.setattr(limits, "_EARMARK_PATIENCE_SECONDS", 1000)
    entered = asyncio.Event()

    class Slow(Program):
        @foom.expose(tool=True)
        async def slow(self) -> None:
            entered.set()
            await forever()

    async def body(agent):
        stuck = agent.do("stuck")
        await entered.wait()
        text = await agent.prose("quick")
        stuck.abort()
        return text

    model = ScriptedModel([call("slow"), "ok"], price=PRICE)
    assert (await play(body, model, Slow, max_budget_usd=1))[0] == "ok"


async def test_a_scopes_block_and_a_methods_session_keep_their_caps():
    class Maker(Program):
        @foom.config(max_output_tokens=30)
        def make(self):
            return self.agent.session()

        async def main(self):
            with self.agent.scope("block", max_output_tokens=10, system_prompt="once") as scope:
                await self.agent.prose("a")
                await Agent().run("b")
                await scope.prose("c")
            await self.make().prose("d")
            return scope.usage.calls

    model = ScriptedModel(lambda request: "ok")
    assert await run_program(Maker, model=model) == 3
    assert [(r.max_tokens, r.system) for r in model.requests] == [
        (10, ""),
        (9, ""),
        (8, "once"),
        (30, ""),
    ]
