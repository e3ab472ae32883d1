import asyncio
import sys
import threading
import time
from contextlib import suppress

import pytest

from foomtime import (
    Agent,
    FoomtimeCancelledError,
    FoomtimeConcurrencyError,
    FoomtimeTimeoutError,
    Program,
    calling,
    foom,
    start_program,
    tool,
)
from foomtime.testing import ScriptedModel, call
from tests.runtime.support import DONE, assert_valid_history, forever, play, results, ret


@pytest.mark.parametrize("ticks", [0, 1, 5])
@pytest.mark.parametrize("how", ["abort", "signal", "cancel", "thread"])
async def test_every_way_to_stop_a_turn(how, ticks):
    async def body(agent):
        signal = asyncio.Event()
        session = agent.session()
        turn = session.prose("stall", signal=signal)
        waiter = asyncio.create_task(turn)
        for _ in range(ticks):
            await asyncio.sleep(0)
        if how == "thread":
            await asyncio.to_thread(turn.abort)
        else:
            {"abort": turn.abort, "signal": signal.set, "cancel": waiter.cancel}[how]()
        with pytest.raises(asyncio.CancelledError if how == "cancel" else FoomtimeCancelledError):
            await waiter
        assert turn.done()
        return await session.prose("next")

    assert (await play(body, lambda r: "ok" if "next" in r.prompt else forever()))[0] == "ok"


async def test_cancel_during_the_second_of_two_calls():
    started = asyncio.Event()

    class Two(Program):
        @foom.expose(tool=True)
        async def work(self, stall: bool) -> str:
            if stall:
                started.set()
                await forever()
            return "real"

    async def body(agent):
        session = agent.session()
        turn = session.do("Go")
        await started.wait()
        turn.abort()
        return await session.prose("Next")

    calls = [call("work", {"stall": stall}) for stall in (False, True, False)]
    _, model = await play(body, [calls, "ok"], Two)
    assert_valid_history(model.requests[1])
    first, second, third = model.requests[1].messages[2].results
    assert (first.content, first.is_error) == ("real", False)
    assert "interrupted" in second.content
    assert "Not run" in third.content


async def test_a_timeout_ends_nested_turns_even_unawaited_ones():
    nested = []

    class Nesting(Program):
        @foom.expose(tool=True)
        async def deeper(self) -> None:
            nested.extend(self.agent.prose("inner") for _ in range(2))
            await nested[0]

    async def body(agent):
        with pytest.raises(FoomtimeTimeoutError, match="max_turn_duration"):
            await agent.do("outer", max_turn_duration="50ms")
        return [turn.done() for turn in nested]

    script = ScriptedModel(lambda r: call("deeper") if r.prompt == "outer" else forever())
    assert (await play(body, script, Nesting))[0] == [True, True]


async def test_a_turn_started_by_a_tool_may_outlive_that_tools_turn():
    release, started = asyncio.Event(), []

    class Background(Program):
        @foom.expose(tool=True)
        def begin(self) -> None:
            started.append(self.agent.prose("slow"))

    async def script(request):
        if request.prompt == "slow":
            await release.wait()
            return "late"
        return [call("begin"), DONE]

    async def body(agent):
        await agent.do("Go")
        release.set()
        return await started[0]

    assert (await play(body, script, Background))[0] == "late"


async def test_a_turns_clock_does_not_run_while_it_queues():
    release = asyncio.Event()

    async def script(request):
        await release.wait()
        return "ok"

    async def body(agent):
        first, queued = agent.prose("a"), agent.prose("b", max_turn_duration="100ms")
        await asyncio.sleep(0.15)
        release.set()
        return await first, await queued

    assert (await play(body, script, max_concurrency=1))[0] == ("ok", "ok")


async def test_a_program_can_be_timed_out_aborted_and_signalled():
    class Stubborn(Program):
        async def main(self):
            try:
                await self.agent.do("Go")
            except asyncio.CancelledError:
                return "swallowed"

    class Sleeper(Program):
        @foom.config(max_program_duration="10ms")
        async def main(self):
            await forever()

    model, signal = ScriptedModel(forever), asyncio.Event()
    for timed in (
        start_program(Stubborn, model=model, max_program_duration="10ms"),
        start_program(Sleeper),
    ):
        with pytest.raises(FoomtimeTimeoutError):
            await timed
    aborted = start_program(Stubborn, model=model)
    signalled = start_program(Stubborn, model=model, signal=signal)
    await asyncio.sleep(0.01)
    aborted.abort()
    signal.set()
    for handle in (aborted, signalled):
        with pytest.raises(FoomtimeCancelledError):
            await handle


async def test_a_forgotten_turn_is_cancelled_with_a_warning():
    async def body(agent):
        agent.do("aborted").abort()
        return [agent.do("forgotten")]

    with pytest.warns(RuntimeWarning, match="1 turn"):
        (turn,), _ = await play(body, forever)
    assert turn.done()


@pytest.mark.parametrize("finishes", [True, False])
async def test_a_tool_still_in_its_thread_is_accounted_for(finishes, monkeypatch, recwarn):
    monkeypatch.setattr(calling, "THREAD_GRACE_SECONDS", 30 if finishes else 0.01)
    entered, release = threading.Event(), threading.Event()

    @tool
    def charge() -> str:
        entered.set()
        release.wait(30)
        return "charged"

    class Shop(Program):
        tools = (charge,)

    async def body(agent):
        session = agent.session()
        turn = session.do("Go")
        await asyncio.to_thread(entered.wait)
        turn.abort()
        if finishes:
            asyncio.get_running_loop().call_later(0.01, release.set)
        await session.value(int, "Next")

    _, model = await play(body, [call("charge"), ret(1)], Shop)
    release.set()
    assert (model.requests[1].messages[2].results[0].content == "charged") is finishes
    assert any("still running" in str(each.message) for each in recwarn) is not finishes


async def test_a_timeout_in_middleware_round_a_sync_tool_is_a_timeout():
    async def bounded(ctx, args, next):
        try:
            async with asyncio.timeout(0.01):
                return await next(ctx, args)
        except TimeoutError:
            return "too slow"

    model = ScriptedModel([call("nap"), "ok"])
    nap = tool(lambda: time.sleep(0.1), name="nap", middleware=[bounded])
    await Agent(model=model, tools=[nap]).run("Go")
    assert results(model.requests[1])[0].content == "too slow"


async def test_a_turn_that_once_handled_a_task_groups_failure_can_be_stopped():
    async def fail():
        raise ValueError

    async def grouped() -> None:
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(fail())
        await forever()

    class Grouping(Program):
        tools = (grouped,)

    async def body(agent):
        agent.do("Go")
        await forever()

    with pytest.raises(FoomtimeTimeoutError):
        await play(body, [call("grouped")], Grouping, max_program_duration="20ms")


@pytest.mark.filterwarnings("error::RuntimeWarning")
async def test_abort_stops_a_run_nested_in_a_thread_at_once():
    started, outcomes = asyncio.Event(), []

    async def stall(request):
        started.set()
        await forever()

    def nested() -> None:
        for _ in range(2):
            try:
                Agent(model=ScriptedModel(stall)).run_sync("inner")
            except FoomtimeCancelledError:
                outcomes.append("stopped")

    class Outer(Program):
        tools = (nested,)

        async def main(self):
            await self.agent.do("Go")

    run = start_program(Outer, model=ScriptedModel([call("nested")]))
    await started.wait()
    run.abort()
    with pytest.raises(FoomtimeCancelledError):
        await run
    assert outcomes == ["stopped"] * 2


async def test_an_awaiters_cancellation_is_not_lost_to_an_abort():
    async def body(agent):
        turn = agent.do("Go")
        waiter = asyncio.create_task(turn)
        await asyncio.sleep(0)
        turn.abort()
        waiter.cancel()
        await asyncio.wait([waiter])
        return waiter.cancelled()

    assert (await play(body, forever))[0]


@pytest.mark.parametrize("kind", [asyncio.Event, threading.Event])
async def test_one_signal_serves_several_sync_runs(kind):
    signal = kind()

    async def script(request):
        await asyncio.sleep(0.01)
        if request.prompt == "stop":
            signal.set()
            await forever()
        return "ok"

    agent = Agent(model=ScriptedModel(script))
    assert agent.run_sync("first", signal=signal) == "ok"
    with pytest.raises(FoomtimeCancelledError):
        agent.run_sync("stop", signal=signal)


async def test_work_that_outlives_its_run_cannot_escape_its_caps():
    ended = asyncio.Event()

    async def late():
        await ended.wait()
        await Agent().run("Go")

    async def body(agent):
        return [asyncio.create_task(late())]

    (task,), _ = await play(body, [])
    ended.set()
    with pytest.raises(FoomtimeConcurrencyError, match="outlived"):
        await task


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks need Python 3.12")
async def test_an_eager_task_factory():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    assert (await play(lambda a: a.prose("Go"), ["ok"]))[0] == "ok"
