import asyncio
import gc
import os
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from http import HTTPMethod
from pathlib import Path

import pytest
from pydantic import BaseModel, Field, SecretStr

from foomtime import (
    Agent,
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeInputError,
    FoomtimeResumeError,
    FoomtimeTimeoutError,
    FoomtimeTokenLimitExceededError,
    Image,
    InMemoryMemory,
    Program,
    Replace,
    ToolContext,
    ToolError,
    foom,
    resume_run,
    run_program,
    start_program,
    tool,
)
from foomtime.harness import HarnessSessionOptions, ModelSession
from foomtime.models import Price, ToolCall
from foomtime.runtime.durable.turns import TurnEntry
from foomtime.testing import ScriptedModel, call
from tests.journal.support import RUN, Crash, attempt, fresh_answers, program, ret, until, uses_tool
from tests.servers import AnthropicServer, Call, ChatServer, HttpError, Reply, ResponsesServer


@dataclass
class Receipt:
    number: int
    day: date


RECEIPT = Receipt(7, date(2026, 1, 2))


async def test_what_was_recorded_is_not_done_again(any_journal):
    crash, done, model = Crash(any_journal), [], uses_tool("refund", price=Price(3, 15))

    async def refund(item: str) -> Receipt:
        done.append(item)
        return RECEIPT

    async def body(agent):
        first = await agent.prose("a")
        await agent.step("mail", done.append, "mail")
        await crash()
        return [first, await agent.prose("b")]

    await crash.of(attempt(any_journal, body, model, [refund]))
    assert any_journal.show(RUN).info.status == "interrupted"
    resumed = attempt(any_journal, body, model, [refund])
    assert await resumed == ['{"number":7,"day":"2026-01-02"}'] * 2
    assert done == ["a", "mail", "b"]
    assert len(model.requests) == resumed.usage.calls == 4
    assert any_journal.list()[0].cost_usd == resumed.usage.cost_usd > 0


class Typed(Program):
    runs = 0

    async def main(self, days: set[str]) -> Receipt:
        Typed.runs += 1
        return Receipt(await self.agent.value(int, "Count"), RECEIPT.day)


async def test_a_finished_run_gives_its_stored_result(any_journal):
    options = {"journal": any_journal, "run_id": RUN, "model": ScriptedModel([ret(7)])}
    Typed.runs = 0
    assert await run_program(Typed, ["mon", "tue"], **options) == RECEIPT
    assert await run_program(Typed, ["tue", "mon"], **options) == RECEIPT
    assert await resume_run(Typed, **options) == RECEIPT
    assert Typed.runs == 1
    with pytest.raises(FoomtimeResumeError, match="another input"):
        await run_program(Typed, ["wed"], **options)
    with pytest.raises(FoomtimeResumeError, match="is a run of Typed"):
        await Agent().run("hi", **options)


async def test_a_result_with_no_json_form_is_rebuilt_from_the_record(journal):
    model = fresh_answers()

    async def body(agent):
        return iter([await agent.prose("a")])

    assert list(await attempt(journal, body, model)) == list(await attempt(journal, body, model))
    assert len(model.requests) == 1


def annotated() -> list[Receipt]:
    return [RECEIPT]


@pytest.mark.parametrize(
    ("function", "returns"),
    [
        (annotated, None),
        (lambda: RECEIPT, None),
        (uuid.uuid4, None),
        (lambda: {"a": [1, 2.0, None, 10**30]}, None),
        (lambda: (1, RECEIPT), tuple[int, Receipt]),
        (lambda: b"\xff", None),
        (lambda: ["see", Image(b"png", "image/png")], None),
    ],
)
async def test_a_steps_result_comes_back_as_it_was(journal, function, returns):
    crash, seen = Crash(journal), []

    async def body(agent):
        seen.append(await agent.step("get", function, returns=returns))
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert seen[0] == seen[1] and repr(seen[0]) == repr(seen[1])


async def test_a_result_that_would_change_stops_the_run_and_is_kept(journal):
    calls = []

    def get():
        calls.append(1)
        return [RECEIPT]

    with pytest.raises(FoomtimeConfigError, match="returns="):
        await attempt(journal, lambda agent: agent.step("get", get))
    result = await attempt(journal, lambda agent: agent.step("get", get, returns=list[Receipt]))
    assert (result, calls) == ([RECEIPT], [1])


async def test_a_step_runs_without_a_journal():
    class Plain(Program):
        async def main(self):
            return await self.agent.step("add", lambda a, b: a + b, 1, 2)

    assert await run_program(Plain) == 3


@pytest.mark.parametrize(
    ("outcome", "answer", "runs"),
    [
        ({"result": "paid"}, "paid", 1),
        ({"error": "no funds"}, "no funds", 1),
        ({"retry": True}, "ok", 2),
    ],
)
async def test_a_cut_off_call_waits_for_a_person(any_journal, outcome, answer, runs):
    crash, ids, model = Crash(any_journal), [], uses_tool("refund")

    async def refund(item: str, ctx: ToolContext) -> str:
        ids.append(ctx.call_id)
        await crash()
        return "ok"

    def start():
        return attempt(
            any_journal, lambda agent: agent.prose("order 7" + "." * 500), model, [refund]
        )

    await crash.of(start())
    for _ in range(2):
        with pytest.raises(FoomtimeResumeError, match=r"refund.*order 7") as stopped:
            await start()
    assert stopped.value.reason == "cut_off"
    assert stopped.value.entries == any_journal.show(RUN).cut_off
    assert [entry.id for entry in stopped.value.entries] == ids
    assert "." * 500 in stopped.value.entries[0].detail
    any_journal.resolve(RUN, ids[0], **outcome)
    assert await start() == answer
    assert ids == ids[:1] * runs


async def test_leave_to_retry_is_for_one_attempt(journal):
    async def body(agent):
        await agent.step("pay", crash)

    crash = Crash(journal)
    await crash.of(attempt(journal, body))
    journal.resolve(RUN, journal.show(RUN).cut_off[0].id, retry=True)
    crash = Crash(journal)
    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="cut off"):
        await attempt(journal, body)


async def test_retry_keeps_the_call_id_and_ids_are_unique(journal):
    crash, ids = Crash(journal), []
    model = ScriptedModel(lambda r: "done" if r.step > 1 else ToolCall("1", "charge", "{}"))

    @tool(on_resume="retry")
    async def charge(ctx: ToolContext) -> None:
        ids.append(ctx.call_id)
        if len(ids) == 4:
            await crash()

    async def body(agent):
        await agent.prose("same")
        await agent.prose("same")

    await crash.of(attempt(journal, body, model, [charge]))
    await attempt(journal, body, model, [charge])
    assert len(ids) == 5 and len(set(ids)) == 4 and ids[3] == ids[4]


async def test_rerun_rebuilds_the_programs_state(journal):
    crash, model = Crash(journal), uses_tool("note")

    class Notes(Program):
        def __init__(self):
            self.notes = []

        @foom.expose(tool=True, on_resume="rerun")
        def note(self, item: str) -> None:
            self.notes.append(item)

        async def main(self):
            await self.agent.prose("a")
            await crash()
            await self.agent.prose("b")
            return self.notes

    await crash.of(start_program(Notes, journal=journal, run_id=RUN, model=model))
    assert await run_program(Notes, journal=journal, run_id=RUN, model=model) == ["a", "b"]
    assert len(model.requests) == 4


async def test_a_method_must_say_what_a_resume_does(journal, tmp_path):
    class Silent(Program):
        @foom.expose
        def note(self) -> None: ...

        async def main(self): ...

    with pytest.raises(FoomtimeConfigError, match="note of Silent"):
        await run_program(Silent, journal=journal)
    assert list(tmp_path.iterdir()) == []


async def test_an_agent_used_as_a_tool_is_entered_again(journal):
    crash, done, run_ids = Crash(journal), [], []

    async def refund(item: str, ctx: ToolContext) -> str:
        done.append(item)
        return "refunded"

    async def inner_reply(request):
        if request.step == 0:
            return call("refund", {"item": "7"})
        await crash()
        return "all done"

    class Hooks:
        def on_start(self, state):
            run_ids.append(state.context.lineage.run_id)

    inner = Agent(name="clerk", tools=[refund], model=ScriptedModel(inner_reply), hooks=Hooks())
    outer = ScriptedModel([call("clerk", {"input": "refund 7"}), "finished"])
    await crash.of(attempt(journal, lambda agent: agent.prose("go"), outer, [inner]))
    assert await attempt(journal, lambda agent: agent.prose("go"), outer, [inner]) == "finished"
    assert done == ["7"] and run_ids[0] == run_ids[1]


async def test_the_turns_and_steps_inside_a_finished_tool_are_not_missed(journal):
    crash, done = Crash(journal), []

    class Nesting(Program):
        @foom.expose(tool=True, on_resume="skip")
        async def work(self, item: str) -> str:
            await self.agent.step("inner", done.append, item)
            return await self.agent.prose("inner", model=fresh_answers())

    async def body(agent):
        await agent.prose("a")
        await crash()
        await agent.prose("b")

    await crash.of(attempt(journal, body, uses_tool("work"), base=Nesting))
    resumed = attempt(journal, body, uses_tool("work"), base=Nesting)
    await resumed
    assert done == ["a", "b"] and resumed.usage.calls == 6


async def test_middleware_runs_again_and_each_next_is_an_entry(journal):
    crash, done, seen = Crash(journal), [], []

    async def twice(ctx, args, next):
        seen.append([await next(ctx, args), await next(ctx, args)])
        return "ok"

    async def stamp(item: str) -> Receipt:
        done.append(item)
        return Receipt(len(done), RECEIPT.day)

    async def body(agent):
        await agent.prose("a")
        await crash()

    await crash.of(attempt(journal, body, uses_tool("stamp"), [stamp], middleware=[twice]))
    await attempt(journal, body, uses_tool("stamp"), [stamp], middleware=[twice])
    assert seen == [[Receipt(1, RECEIPT.day), Receipt(2, RECEIPT.day)]] * 2


async def test_invoke_is_recorded(journal):
    crash, done = Crash(journal), []

    @tool
    def stamp(item: str) -> Receipt:
        done.append(item)
        if item == "bad":
            raise ToolError("no such item")
        return RECEIPT

    async def body(agent):
        with pytest.raises(ToolError, match="no such item"):
            await stamp.invoke({"item": "bad"})
        assert await stamp.invoke({"item": "good"}) == RECEIPT
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert done == ["bad", "good"]


async def test_sessions_and_forks_go_on_with_their_own_history(journal):
    crash, model, seen = Crash(journal), fresh_answers(), []

    async def body(agent):
        one, other = agent.session(), agent.session()
        await one.prose("one")
        await other.prose("other")
        fork = one.fork()
        sessions = {0: one, 1: other, 2: fork} if crash.is_over else {1: other, 0: one}
        seen.append({number: await each.prose("next") for number, each in sessions.items()})
        await crash()

    await crash.of(attempt(journal, body, model))
    await attempt(journal, body, model)
    assert seen[1].pop(2).endswith("#4") and seen[1] == seen[0]
    assert model.requests[-1].messages[1].text.endswith("#0")


async def test_a_replayed_stream_gives_its_text(journal):
    crash, seen = Crash(journal), []

    async def body(agent):
        seen.append("".join([chunk async for chunk in agent.prose("a")]))
        await crash()

    await crash.of(attempt(journal, body, ScriptedModel([["one ", "two"]])))
    await attempt(journal, body, ScriptedModel([]))
    assert seen == ["one two"] * 2


async def never(request):
    await asyncio.Event().wait()


def refused(request):
    return FoomtimeHarnessRejectedError("no", status=400)


@pytest.mark.parametrize(
    ("first", "turn", "kind"),
    [
        (refused, lambda agent: agent.prose("a"), FoomtimeHarnessRejectedError),
        (never, lambda agent: agent.prose("a", max_turn_duration="50ms"), FoomtimeTimeoutError),
        (never, lambda agent: asyncio.wait_for(agent.prose("a"), 0.05), TimeoutError),
        (
            lambda _: "long " * 50,
            lambda agent: agent.prose("a", max_reply_tokens=5),
            FoomtimeTokenLimitExceededError,
        ),
    ],
)
async def test_a_failure_that_the_program_built_on_happens_again(journal, first, turn, kind):
    crash, messages, second = Crash(journal), [], fresh_answers()

    async def body(agent):
        with pytest.raises(kind) as failed:
            await turn(agent)
        await agent.step("report", messages.append, str(failed.value))
        await crash()

    await crash.of(attempt(journal, body, ScriptedModel(first)))
    await attempt(journal, body, second)
    assert len(messages) == 1 and second.requests == []


async def test_the_failure_that_ended_the_run_is_tried_again(journal):
    done = []

    async def body(agent):
        try:
            answer = await agent.prose("a")
        except FoomtimeHarnessRejectedError:
            await agent.step("alert", done.append, "alert")
            raise
        await agent.step("save", done.append, answer)

    with pytest.raises(FoomtimeHarnessRejectedError):
        await attempt(journal, body, ScriptedModel(refused))
    assert journal.list()[0].status == "failed"
    await attempt(journal, body, ScriptedModel(["yes"]))
    assert done == ["alert", "yes"]


async def test_failures_in_an_outage_are_all_tried_again(journal):
    async def body(agent):
        parts = await asyncio.gather(*map(agent.prose, "abc"), return_exceptions=True)
        return await agent.prose(" ".join(map(str, parts)))

    with pytest.raises(FoomtimeHarnessRejectedError):
        await attempt(journal, body, ScriptedModel(refused))
    assert await attempt(journal, body, ScriptedModel(lambda r: r.prompt.upper())) == "A B C"


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code = code


async def test_a_steps_exception_that_was_caught_is_raised_again(journal):
    crash, runs, codes = Crash(journal), [], []

    def pay():
        runs.append(1)
        raise Declined(code=51)

    async def body(agent):
        try:
            await agent.step("pay", pay)
        except Declined as error:
            codes.append(error.code)
        await agent.step("next", lambda: None)
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert (runs, codes) == ([1], [51, 51])


async def test_an_effect_whose_exception_ended_the_run_is_in_doubt(journal):
    def pay():
        raise ConnectionError("reset")

    with pytest.raises(ConnectionError):
        await attempt(journal, lambda agent: agent.step("pay", pay))
    with pytest.raises(FoomtimeResumeError, match="cut off"):
        await attempt(journal, lambda agent: agent.step("pay", pay))


async def test_an_agent_resumes_with_what_it_recalled(journal):
    memory = InMemoryMemory()
    await Agent(model=ScriptedModel(["Noted."]), memory=memory).run("I am Ada.")
    done = []

    def greet(item: str) -> None:
        done.append(item)

    model = ScriptedModel([call("greet", {"item": "Ada"}), refused(None), "Greeted."])
    options = {"journal": journal, "run_id": RUN}
    with pytest.raises(FoomtimeHarnessRejectedError):
        await Agent(model=model, memory=memory, tools=[greet]).run("Greet me", **options)
    restarted = Agent(model=model, memory=InMemoryMemory(), tools=[greet])
    assert await resume_run(restarted, **options) == "Greeted."
    assert done == ["Ada"] and "I am Ada." in model.requests[-1].prompt


async def test_the_loops_task_factory_is_kept_and_restored(journal):
    loop, made = asyncio.get_running_loop(), []

    def factory(loop, coro, **options):
        made.append(getattr(coro, "__qualname__", ""))
        return asyncio.Task(coro, loop=loop, **options)

    async def body(agent):
        return await asyncio.gather(asyncio.sleep(0), agent.step("a", int))

    loop.set_task_factory(factory)
    try:
        assert await attempt(journal, body) == [None, 0]
        assert loop.get_task_factory() is factory and "sleep" in made
    finally:
        loop.set_task_factory(None)


def test_a_run_with_no_journal_imports_none_of_it():
    script = (
        "import sys; from foomtime import Agent; from foomtime.testing import ScriptedModel\n"
        "Agent(model=ScriptedModel(['hi'])).run_sync('hi')\n"
        "print([m for m in sys.modules if 'journal' in m or 'durable' in m or 'sqlite' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


async def test_an_exception_that_middleware_handled_is_no_cut_off(journal):
    crash, runs = Crash(journal), []

    async def soften(ctx, args, next):
        try:
            return await next(ctx, args)
        except ConnectionError as error:
            return f"down: {error}"

    def refund(item: str) -> str:
        runs.append(item)
        raise ConnectionError("reset")

    async def body(agent):
        answer = await agent.prose("7")
        await crash()
        return answer

    await crash.of(attempt(journal, body, uses_tool("refund"), [refund], middleware=[soften]))
    resumed = attempt(journal, body, ScriptedModel([]), [refund], middleware=[soften])
    assert (await resumed, runs) == ("down: reset", ["7"])


async def test_a_thread_that_finished_after_its_timeout_times_out_again(journal):
    crash, done = Crash(journal), []

    def slow():
        time.sleep(0.6)
        done.append("slow")

    async def body(agent):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(agent.step("slow", slow), 0.3)
        await agent.step("report", done.append, "report")
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert done == ["slow", "report"]


@pytest.mark.parametrize(
    "other", [{"context": None}, {"context": "globex"}, {"context": {}}, {"conversation_id": "b"}]
)
async def test_a_run_does_not_pass_to_another_tenant(journal, other):
    agent = Agent(model=fresh_answers())
    options = {"journal": journal, "run_id": RUN, "context": "acme"}
    answer = await agent.run("Balance?", conversation_id="a", **options)
    with pytest.raises(FoomtimeResumeError, match="began with another"):
        await resume_run(agent, **options | other)
    assert await resume_run(agent, **options) == answer


@pytest.mark.parametrize("stop", ["abort", "gather", "task group", "invoke"])
async def test_an_orderly_stop_lets_effects_finish(journal, stop):
    begun, ended = [], []

    async def post(item: str) -> None:
        begun.append(item)
        await asyncio.sleep(0.3)
        if item == "0":
            raise ToolError("Refused.")
        ended.append(item)

    async def invoke(item):
        with suppress(ToolError):
            await tool(post).invoke({"item": item})

    async def fail():
        await until(lambda: len(begun) == 20)
        if not ended:
            if stop != "abort":
                raise KeyError
            run.abort()

    async def body(agent):
        start = invoke if stop == "invoke" else agent.prose
        work = [*(start(str(n)) for n in range(20)), fail()]
        if stop != "task group":
            return await asyncio.gather(*work)
        async with asyncio.TaskGroup() as group:
            return [group.create_task(each) for each in work] and None

    run = attempt(journal, body, uses_tool("post"), [post])
    with pytest.raises((KeyError, ExceptionGroup, FoomtimeCancelledError)):
        await run
    assert len(ended) == 19 and journal.show(RUN).cut_off == ()
    await attempt(journal, body, uses_tool("post"), [post])
    assert len(begun) == 20


@pytest.mark.parametrize("serve", [AnthropicServer, ResponsesServer, ChatServer])
async def test_a_provider_gets_the_same_request_after_a_resume(journal, serve):
    def lookup(item: str) -> str:
        return "found"

    def body(agent):
        return agent.prose("Look it up", thinking="low")

    thought = Reply(thinking="Let me see.", calls=[Call("lookup", {"item": "7"})])
    with serve([thought, HttpError(400, "Not now."), "Done."]) as server:
        with pytest.raises(FoomtimeHarnessRejectedError):
            await attempt(journal, body, server.model(), [lookup])
        assert await attempt(journal, body, server.model(), [lookup]) == "Done."
    _, refused, resumed = server.requests
    assert resumed.body == refused.body


@pytest.mark.parametrize(
    ("function", "returns"),
    [
        (lambda: os.fsdecode(b"caf\xe9.txt"), None),
        (lambda: "2026-01-02", date),
        (lambda: [RECEIPT, Image(b"png", "image/png")], None),
    ],
)
async def test_a_result_is_never_restored_as_another_value(journal, function, returns):
    crash, seen = Crash(journal), []

    async def body(agent):
        seen.append(await agent.step("get", function, returns=returns))
        await crash()

    run = attempt(journal, body)
    await until(lambda: seen or run.done())
    if seen:
        await crash.of(run)
        await attempt(journal, body)
        assert seen[0] == seen[1]
    else:
        with pytest.raises(FoomtimeConfigError, match="would not come back"):
            await run


async def test_a_given_result_that_does_not_fit_can_be_corrected(any_journal):
    crash = Crash(any_journal)

    async def count() -> int:
        await crash()

    def body(agent):
        return agent.step("count", count)

    await crash.of(attempt(any_journal, body))
    (entry,) = any_journal.show(RUN).cut_off
    any_journal.resolve(RUN, entry.id, result="seven")
    with pytest.raises(FoomtimeResumeError, match="cannot be restored"):
        await attempt(any_journal, body)
    any_journal.resolve(RUN, entry.id, result=7)
    assert await attempt(any_journal, body) == 7
    with pytest.raises(FoomtimeInputError, match="already resolved"):
        any_journal.resolve(RUN, entry.id, result=8)


async def test_a_finished_run_with_no_stored_result_buys_and_does_nothing(journal):
    done = []

    async def body(agent):
        try:
            answer = await agent.prose("a")
        except FoomtimeHarnessRejectedError:
            return iter(["gave up"])
        await agent.step("save", done.append, answer)
        return iter([answer])

    assert list(await attempt(journal, body, ScriptedModel(refused))) == ["gave up"]
    assert list(await attempt(journal, body, fresh_answers())) == ["gave up"]
    assert done == [] and journal.list()[0].status == "finished"


def in_a_group():
    raise ExceptionGroup("two failed", [KeyError("a"), Declined(code=51)])


def with_data():
    raise ToolError("Out of stock.", items=["a", "b"])


@pytest.mark.parametrize(
    ("function", "read"),
    [
        (
            lambda: subprocess.run([sys.executable, "-c", "exit(3)"], check=True, stdout=-1),
            lambda error: (error.returncode, error.cmd, error.stdout),
        ),
        (lambda: b"\xff".decode(), lambda error: (error.start, error.object)),
        (lambda: {}[1, 2], lambda error: error.args),
        (lambda: os.rename("/no/a", "/no/b"), lambda error: (error.errno, error.filename2)),
        (in_a_group, lambda error: (repr(error.exceptions[0]), error.exceptions[1].code)),
        (with_data, lambda error: error.data),
        (
            lambda: subprocess.run([Path(sys.executable), "-c", "exit(3)"], check=True),
            lambda error: error.returncode,
        ),
    ],
    ids=["process", "decoding", "key", "rename", "group", "data", "path"],
)
async def test_common_exceptions_are_raised_again(journal, function, read):
    crash, seen, kinds = Crash(journal), [], []

    async def body(agent):
        try:
            await agent.step("work", function)
        except Exception as error:
            seen.append((str(type(error)), str(error), read(error)))
            kinds.append(type(error))
        await agent.step("next", int)
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert seen[0] == seen[1] and issubclass(kinds[1], kinds[0])


@pytest.mark.parametrize(
    "result",
    [
        {"photo": Image(b"png", "image/png")},
        [RECEIPT.day, Image(b"png", "image/png")],
        HTTPMethod.GET,
    ],
)
async def test_the_model_gets_a_recorded_result_as_it_first_did(journal, result):
    def look(item: str) -> object:
        return result

    model = ScriptedModel([call("look", {"item": "7"}), refused(None), "Seen."])
    with pytest.raises(FoomtimeHarnessRejectedError):
        await attempt(journal, lambda agent: agent.prose("a"), model, [look])
    await attempt(journal, lambda agent: agent.prose("a"), model, [look])
    assert model.requests[2].messages == model.requests[1].messages


@pytest.mark.parametrize(
    "options",
    [
        {"system_prompt": Replace("Be brief.")},
        {"defaults": {"system_prompt": "Be brief.", "model": "cheap"}},
    ],
)
async def test_resume_run_keeps_the_options_that_the_run_had(journal, options):
    model, opened = ScriptedModel(["one", refused(None), "two"]), []

    def harness(asked):
        opened.append((asked.model, asked.system_prompt))
        return ModelSession(HarnessSessionOptions(model, asked.system_prompt))

    async def body(agent):
        return [await agent.prose("a"), await agent.prose("b")]

    with pytest.raises(FoomtimeHarnessRejectedError):
        await attempt(journal, body, harness=harness, **options)
    resumed = resume_run(program(body), journal=journal, run_id=RUN, harness=harness)
    assert await resumed == ["one", "two"] and len(set(opened)) == 1


class Login(BaseModel):
    token: SecretStr


class Note(BaseModel):
    text: str = Field("", exclude=True)


@pytest.mark.parametrize(
    ("value", "returns", "given"),
    [
        (Login(token="t"), Login, {"token": "t"}),
        ([Login(token="t")], list[Login], [{"token": "t"}]),
        (Note(text="t"), Note, {"text": "t"}),
    ],
)
async def test_a_result_that_json_lost_a_part_of_is_never_handed_out(
    journal, value, returns, given
):
    def start(returns):
        return attempt(journal, lambda agent: agent.step("get", lambda: value, returns=returns))

    with pytest.raises(FoomtimeConfigError, match="would not come back"):
        await start(None)
    with pytest.raises(FoomtimeResumeError, match="lacks a part") as stopped:
        await start(returns)
    journal.resolve(RUN, stopped.value.entries[0].id, result=given)
    assert await start(returns) == value


async def test_an_agent_that_gave_a_type_is_resumed_with_it(journal):
    agent = Agent(model=ScriptedModel([refused(None), ret(3)]))
    with pytest.raises(FoomtimeHarnessRejectedError):
        await agent.run("Count", int, journal=journal, run_id=RUN)
    with pytest.raises(FoomtimeResumeError, match="same returns="):
        await resume_run(agent, journal=journal, run_id=RUN)
    assert await resume_run(agent, returns=int, journal=journal, run_id=RUN) == 3


async def test_a_resumed_run_lets_go_of_the_turns_behind_it(journal):
    crash = Crash(journal)

    def turns_in_memory():
        gc.collect()
        return sum(type(each) is TurnEntry for each in gc.get_objects())

    async def body(agent):
        before = turns_in_memory()
        for number in range(100 if crash.is_over else 50):
            await agent.prose(str(number))
        await crash()
        return turns_in_memory() - before

    await crash.of(attempt(journal, body, fresh_answers()))
    assert await attempt(journal, body, fresh_answers()) < 5
