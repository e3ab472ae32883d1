"""What the program cancelled and went on from is cancelled again, wherever that caught it."""

import asyncio
from contextlib import suppress

import pytest

from foomtime import FoomtimeConfigError, FoomtimeResumeError, Program, foom, tool
from foomtime.journal import Journal, records
from foomtime.journal.writer import Writer
from foomtime.testing import ScriptedModel, call
from tests.journal.support import RUN, Crash, attempt, fresh_answers, ret, until, uses_tool


@pytest.mark.parametrize(
    ("work", "moment"),
    [
        ("step", records.Began),
        ("step", records.Returned),
        ("invoke", records.Began),
        ("invoke", records.Returned),
        ("prose", records.Replied),
        ("value", records.Replied),
    ],
)
async def test_a_timeout_that_falls_during_a_commit(tmp_path, monkeypatch, work, moment):
    journal = Journal(tmp_path / "runs.db")
    crash, done, outcomes, deadlines = Crash(journal), [], [], []
    add = Writer.add

    def add_and_time_out(writer, record):
        add(writer, record)
        if isinstance(record, moment) and deadlines:
            deadlines.pop().reschedule(0)

    monkeypatch.setattr(Writer, "add", add_and_time_out)

    async def pay() -> str:
        done.append("pay")
        return "paid"

    async def body(agent):
        start = {
            "step": lambda: agent.step("pay", pay),
            "invoke": tool(pay).invoke,
            "prose": lambda: agent.prose("a"),
            "value": lambda: agent.value(int, "a"),
        }[work]
        try:
            async with asyncio.timeout(0.8 if crash.is_over else None) as deadline:
                deadlines[:] = [] if crash.is_over else [deadline]
                outcomes.append(await start())
        except TimeoutError:
            outcomes.append("timed out")
            await agent.step("fall back", done.append, "fall back")
        await crash()

    model = ScriptedModel([ret(1) if work == "value" else "b"])
    await crash.of(attempt(journal, body, model))
    before = list(done)
    await attempt(journal, body, model)
    assert outcomes == ["timed out"] * 2 and done == before


async def test_an_approval_that_the_program_gave_up_on_runs_nothing(journal):
    crash, done, asked = Crash(journal), [], []

    @tool(approval=True)
    def pay() -> None:
        done.append("pay")

    async def approve(request):
        asked.append(request)
        if not crash.is_over:
            await asyncio.Event().wait()
        return True

    async def body(agent):
        paying = asyncio.create_task(pay.invoke())
        await until(lambda: asked)
        await asyncio.wait([paying], timeout=0.2)
        if paying.cancel():
            await asyncio.wait([paying])
            await agent.prose("Say that nothing was paid")
        await crash()

    await crash.of(attempt(journal, body, fresh_answers(), approve=approve))
    assert journal.show(RUN).pending == ()
    await attempt(journal, body, ScriptedModel([]), approve=approve)
    assert (done, len(asked)) == ([], 1)


async def test_a_step_that_is_no_longer_cancelled_repeats_nothing_inside_it(journal):
    crash, done = Crash(journal), []

    async def body(agent):
        async def order():
            await agent.step("charge", done.append, "charge")
            if not crash.is_over:
                await asyncio.Event().wait()

        ordering = asyncio.ensure_future(agent.step("order", order, on_resume="retry"))
        if not crash.is_over:
            await until(lambda: done and journal.show(RUN).entries[-1].state == "done")
            ordering.cancel()
        with suppress(asyncio.CancelledError):
            await ordering
        await agent.prose("Report")
        await crash()

    await crash.of(attempt(journal, body, fresh_answers()))
    await attempt(journal, body, fresh_answers())
    assert done == ["charge"]


async def test_a_stopped_run_goes_on_although_it_cleaned_up(journal):
    done, model = [], ScriptedModel(lambda _: asyncio.Event().wait())

    async def body(agent):
        try:
            await agent.step("save", done.append, await agent.prose("a"))
        finally:
            await agent.step("clean up", done.append, "cleaned")

    run = asyncio.ensure_future(attempt(journal, body, model))
    await until(lambda: model.requests)
    run.cancel()
    await asyncio.wait([run])
    await attempt(journal, body, ScriptedModel(["answer"]))
    assert done == ["cleaned", "answer"]


async def test_one_bad_result_does_not_cut_the_other_effects_off(journal):
    begun = []

    async def pay(number):
        begun.append(number)
        await asyncio.sleep(0.3)

    async def unannotated():
        await until(lambda: len(begun) == 5)
        return [(1, 2)]

    def body(agent):
        payments = [agent.step("pay", pay, number) for number in range(5)]
        return asyncio.gather(*payments, agent.step("pairs", unannotated))

    with pytest.raises(FoomtimeConfigError, match="returns="):
        await attempt(journal, body)
    assert journal.show(RUN).cut_off == ()


async def test_a_forgotten_call_that_is_reached_after_all_is_still_cut_off(journal):
    crash, done = Crash(journal), []

    async def pay():
        done.append("pay")
        await crash()

    def body(agent):
        return agent.step("pay", pay)

    await crash.of(attempt(journal, body))
    (entry,) = journal.show(RUN).cut_off
    journal.resolve(RUN, entry.id, forget=True)
    with pytest.raises(FoomtimeResumeError, match="cut off"):
        await attempt(journal, body)
    assert [each.id for each in journal.show(RUN).cut_off] == [entry.id]
    journal.resolve(RUN, entry.id, result="checked")
    assert (await attempt(journal, body), done) == ("checked", ["pay"])


async def test_a_timeout_around_a_nested_turn_is_a_timeout_again(journal):
    crash, seen = Crash(journal), []

    class Nesting(Program):
        @foom.expose(tool=True, on_resume="rerun")
        async def ask(self, item: str) -> str:
            inner = asyncio.ensure_future(self.agent.prose("inner", model=silent))
            inner.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([inner])
            return inner.result()

    async def body(agent):
        turn = asyncio.ensure_future(agent.prose("outer"))
        await until(lambda: silent.requests)
        try:
            await asyncio.wait_for(turn, 0.1)
        except Exception as error:
            seen.append(type(error))
        await agent.step("report", int)
        await crash()

    silent = ScriptedModel(lambda _: asyncio.Event().wait())
    await crash.of(attempt(journal, body, uses_tool("ask"), base=Nesting))
    await attempt(journal, body, uses_tool("ask"), base=Nesting)
    assert seen == [TimeoutError] * 2


async def test_a_turn_that_is_cancelled_sooner_than_before_is_no_drift(journal):
    crash, done = Crash(journal), []

    def refund(item: str) -> None:
        done.append(item)

    def reply(request):
        return asyncio.Event().wait() if request.step else call("refund", {"item": "7"})

    async def body(agent):
        turn = asyncio.ensure_future(agent.prose("a"))
        await (asyncio.sleep(0) if crash.is_over else until(lambda: len(model.requests) == 2))
        turn.cancel()
        await asyncio.wait([turn])
        await run.entry.recorder.writer.commit()
        await crash()
        await agent.step("report", done.append, "report")

    model = ScriptedModel(reply)
    await crash.of(run := attempt(journal, body, model, [refund]))
    await (run := attempt(journal, body, model, [refund]))
    assert done == ["7", "report"]
