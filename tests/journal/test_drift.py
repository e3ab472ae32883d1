import asyncio
import itertools

import pytest

from foomtime import FoomtimeResumeError, Program, foom, run_program
from foomtime.journal import Journal
from foomtime.testing import ScriptedModel, replay
from tests.journal.support import RUN, Crash, attempt, fresh_answers, program, ret, uses_tool


async def test_a_clock_in_the_prompt_stops_the_run_before_it_repeats_an_effect(any_journal):
    crash, done, clock = Crash(any_journal), [], itertools.count()

    def refund(item: str) -> None:
        done.append(item)

    async def body(agent):
        try:
            await agent.prose(f"Refund order 7 at {next(clock)} o'clock")
        except Exception:
            return "swallowed"
        await crash()
        return "finished"

    await crash.of(attempt(any_journal, body, uses_tool("refund"), [refund]))
    with pytest.raises(FoomtimeResumeError, match=r"turn 'prose' .Refund order 7 at 0") as stopped:
        await attempt(any_journal, body, uses_tool("refund"), [refund])
    assert stopped.value.reason == "drift" and len(done) == 1
    assert any_journal.list()[0].status == "blocked"

    any_journal.resolve(RUN, stopped.value.entries[0].id, forget=True)
    assert await attempt(any_journal, body, uses_tool("refund"), [refund]) == "finished"
    assert len(done) == 2


@pytest.mark.parametrize("change", ["argument", "name", "removed", "scope"])
async def test_an_edited_step_is_drift(journal, change):
    crash, done = Crash(journal), []

    async def body(agent):
        if not crash.is_over:
            await agent.step("mail", done.append, "ada")
        elif change != "removed":
            handle = agent.scope("new") if change == "scope" else agent
            name = "send" if change == "name" else "mail"
            await handle.step(name, done.append, "Ada" if change == "argument" else "ada")
        await crash()

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="step 'mail'"):
        await attempt(journal, body)
    assert done == ["ada"]


async def test_edits_that_repeat_nothing_are_allowed(journal):
    crash, done, model = Crash(journal), [], fresh_answers()

    async def body(agent):
        await agent.prose("New wording" if crash.is_over else "Old wording")
        await asyncio.gather(*(agent.step(f"mail {n}", done.append, n) for n in range(2)))
        await crash()
        await agent.step("added", done.append, "added")

    await crash.of(attempt(journal, body, model))
    await attempt(journal, body, model)
    assert sorted(done, key=str) == [0, 1, "added"]


async def test_a_branch_that_was_slow_before_is_waited_for(tmp_path):
    journal = Journal(tmp_path / "runs.db", patience="300ms")
    crash, done = Crash(journal), []

    async def slow(agent):
        await asyncio.sleep(2)
        await agent.step("slow", done.append, "slow")
        await crash()

    async def quick(agent):
        if crash.is_over:
            await agent.step("quick", done.append, "quick")

    await crash.of(attempt(journal, lambda agent: asyncio.gather(slow(agent), quick(agent))))
    await attempt(journal, lambda agent: asyncio.gather(slow(agent), quick(agent)))
    assert done == ["slow", "quick"]


def support_desk(prompt="Triage", system="Be brief.", returns=int, extra=None, doc="Old.", rate=1):
    effects = []

    @foom.config(system_prompt=system, model="anthropic/claude-sonnet-5-6")
    class Desk(Program):
        @foom.expose(tool=True, on_resume="rerun", description=doc)
        def price(self, item: str) -> int:
            return rate

        async def main(self, ticket: str) -> list[object]:
            urgency = await self.agent.value(returns, f"{prompt} {ticket}")
            await self.agent.step("page", effects.append, urgency)
            if extra == "fewer":
                return []
            if extra == "more":
                await self.agent.prose("And another thing")
            return [urgency, await self.agent.prose("Price it")]

    return Desk, effects


@pytest.fixture
async def recording(journal):
    tool_user = uses_tool("price")._script
    model = ScriptedModel(lambda r: ret(3) if r.needs_call else tool_user(r))
    assert await run_program(support_desk()[0], "t1", journal=journal, model=model) == [3, "1"]
    return journal.location


async def test_a_replay_needs_no_model_and_changes_nothing(recording, tmp_path):
    desk, effects = support_desk()
    before = (tmp_path / "runs.db").read_bytes()
    assert await replay(desk, journal=recording) == [3, "1"]
    assert await replay(desk, "t1", journal=recording) == [3, "1"]
    assert effects == []
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"prompt": "Sort"}, r"\(Sort t1\) where it made the turn 'value' \(Triage t1"),
        ({"system": "Be kind."}, "another system prompt"),
        ({"returns": float}, "another return type"),
        ({"extra": "more"}, "And another thing"),
        ({"extra": "fewer"}, r"no longer makes the turn 'prose' \(Price it"),
        ({"doc": "New."}, "other tools"),
        ({"rate": 2}, "gives another result"),
    ],
)
async def test_a_replay_says_where_the_program_changed(recording, change, message):
    desk, effects = support_desk(**change)
    with pytest.raises(FoomtimeResumeError, match=message):
        await replay(desk, journal=recording)
    assert effects == []


async def test_a_replay_ends_where_the_recording_does(journal):
    crash, done = Crash(journal), []

    async def pay():
        done.append(1)
        await crash()

    def body(agent):
        return agent.step("pay", pay, on_resume="retry")

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="no more of the step 'pay'"):
        await replay(program(body), journal=journal)
    assert done == [1]


async def test_a_call_that_middleware_once_refused_does_not_run_behind_the_models_back(journal):
    crash, done = Crash(journal), []

    async def guard(ctx, args, next):
        return await next(ctx, args) if crash.is_over else "refused"

    def refund(item: str) -> None:
        done.append(item)

    async def body(agent):
        await agent.prose("7")
        await crash()

    await crash.of(attempt(journal, body, uses_tool("refund"), [refund], middleware=[guard]))
    with pytest.raises(FoomtimeResumeError, match="would now call refund"):
        await attempt(journal, body, uses_tool("refund"), [refund], middleware=[guard])
    assert done == []


@pytest.mark.parametrize("order", ["abcd", "dcba"])
async def test_drift_behind_a_semaphore_repeats_nothing(journal, order):
    crash, done = Crash(journal), []

    def refund(item: str) -> None:
        done.append(item[0])

    async def body(agent):
        permit = asyncio.Semaphore()

        async def branch(item):
            await asyncio.sleep((order if crash.is_over else "abcd").index(item) / 50)
            async with permit:
                if item > "b":
                    await crash()
                await agent.prose(f"{item} at {crash.is_over} o'clock")

        await asyncio.gather(*map(branch, "abcd"))

    await crash.of(attempt(journal, body, uses_tool("refund"), [refund]))
    with pytest.raises(FoomtimeResumeError, match="did not reach"):
        await attempt(journal, body, uses_tool("refund"), [refund])
    assert done.count("a") == done.count("b") == 1
