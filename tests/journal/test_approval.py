import asyncio
import pickle
import uuid
from dataclasses import dataclass, field

import pytest

from foomtime import (
    Agent,
    CallInstruction,
    FoomtimeConfigError,
    FoomtimeInputError,
    FoomtimeSuspendedError,
    Program,
    ToolError,
    foom,
    run_program,
    tool,
)
from foomtime.testing import ScriptedModel, call
from tests.journal.support import RUN, Crash, attempt, program, until, uses_tool


@pytest.fixture
def done():
    return []


@pytest.fixture
def refund(done):
    @tool(approval=True)
    async def refund(item: str) -> str:
        done.append(item)
        return f"refunded {item}"

    return refund


async def suspension(run):
    with pytest.raises(FoomtimeSuspendedError) as suspended:
        await run
    return {request.arguments["item"]: request.call_id for request in suspended.value.pending}


def routes(refund):
    class Silent(Program):
        @foom.expose(approval=True, on_resume="skip")
        async def pay(self, item: str) -> str:
            return await refund.function(item)

    def add_call(instructions):
        return [CallInstruction("refund", {"item": "7"}), *instructions]

    by_method = [call("foom_call", {"method": "pay", "arguments": {"item": "7"}}), "ok"]
    inner = Agent(name="clerk", tools=[refund], model=uses_tool("refund"))
    passing = Agent(tools=[refund], passes=[add_call], model=ScriptedModel(lambda _: "ok"))
    delegating = ScriptedModel([call("clerk", {"input": "7"}), "ok"])

    async def invoke(agent):
        try:
            await refund.invoke({"item": "7"})
        except ToolError as error:
            assert error.data["denied"]

    return {
        "native": (program(lambda a: a.prose("7"), tools=[refund]), uses_tool("refund")),
        "foom_call": (program(lambda a: a.prose("7"), Silent), ScriptedModel(by_method)),
        "invoke": (program(invoke), None),
        "invoke in a step": (program(lambda a: a.step("s", lambda: invoke(a))), None),
        "agent as a tool": (program(lambda a: a.prose("7"), tools=[inner]), delegating),
        "nested agent": (program(lambda _: inner.run("7")), None),
        "pass": (program(lambda _: passing.run("7")), None),
    }


every_route = pytest.mark.parametrize("route", routes(tool(lambda: None, name="refund")))


@every_route
@pytest.mark.parametrize("verdict", [True, False])
@pytest.mark.parametrize("journaled", [True, False])
async def test_the_callback_decides(journal, refund, done, route, verdict, journaled):
    played, model = routes(refund)[route]
    asked = []

    def approve(request):
        asked.append(request.arguments)
        return verdict

    await run_program(played, model=model, approve=approve, journal=journal if journaled else None)
    assert asked == [{"item": "7"}] and done == ["7"] * verdict


@every_route
async def test_with_nobody_to_ask_it_does_not_run(refund, done, route):
    played, model = routes(refund)[route]
    with pytest.raises(FoomtimeConfigError, match="nobody to ask"):
        await run_program(played, model=model)
    assert done == []


@every_route
async def test_a_journaled_run_waits_for_a_decision(journal, refund, done, route):
    played, model = routes(refund)[route]
    options = {"model": model, "journal": journal, "run_id": RUN}
    pending = await suspension(run_program(played, **options))
    assert done == []
    journal.approve(RUN, pending["7"])
    await run_program(played, **options)
    assert done == ["7"]


async def test_outside_a_run(refund, done):
    with pytest.raises(FoomtimeConfigError, match="nobody to ask"):
        await refund.invoke({"item": "a"})
    with pytest.raises(FoomtimeConfigError, match="needs approval"):
        refund("b")
    with pytest.raises(ToolError, match="denied"):
        await refund.invoke({"item": "c"}, approve=lambda _: False)
    with pytest.raises(FoomtimeConfigError, match="True or False"):
        await refund.invoke({"item": "d"}, approve=lambda _: "no")
    assert await refund.invoke({"item": "e"}, approve=lambda _: True) == "refunded e"
    assert done == ["e"]


async def test_a_denial_tells_the_model_why(refund):
    async def approve(request):
        raise ToolError("Over the limit.")

    answer = await Agent(tools=[refund], model=uses_tool("refund")).run("7", approve=approve)
    assert answer == "refund was denied, and did not run. Over the limit."


async def test_other_work_drains_and_every_waiting_call_is_listed(any_journal, refund, done):
    model = uses_tool("refund")

    async def slow(agent):
        await agent.step("wait", asyncio.sleep, 0.6)
        return await agent.prose("c")

    def start():
        def body(agent):
            turns = agent.prose("a"), agent.prose("b"), slow(agent)
            return asyncio.gather(*turns, return_exceptions=True)

        return attempt(any_journal, body, model, [refund])

    pending = await suspension(start())
    details = any_journal.show(RUN)
    assert sorted(pending) == ["a", "b", "c"] and details.info.status == "suspended"
    assert {request.call_id for request in details.pending} == set(pending.values())

    any_journal.deny(RUN, pending["b"], reason="Fraud.")
    any_journal.approve(RUN, pending["a"])
    assert await suspension(start()) == {"c": pending["c"]}
    any_journal.approve(RUN, pending["c"])
    denied = "refund was denied, and did not run. Fraud."
    assert await start() == ["refunded a", denied, "refunded c"]
    assert done == ["a", "c"] and len(model.requests) == 6


async def test_a_decision_reaches_a_run_that_is_still_at_work(journal, refund, done):
    def body(agent):
        return asyncio.gather(agent.prose("a"), agent.step("busy", until, lambda: done))

    run = attempt(journal, body, uses_tool("refund"), [refund])
    await until(lambda: run.usage.calls and journal.show(RUN).pending)
    journal.approve(RUN, journal.show(RUN).pending[0].call_id)
    assert (await run)[0] == "refunded a"


async def test_a_decision_is_final_and_needs_a_waiting_call(journal, refund):
    run = attempt(journal, lambda agent: agent.prose("a"), uses_tool("refund"), [refund])
    call_id = (await suspension(run))["a"]
    with pytest.raises(FoomtimeInputError, match="no entry 'typo'"):
        journal.approve(RUN, call_id, "typo")
    journal.deny(RUN, call_id)
    journal.deny(RUN, call_id)
    with pytest.raises(FoomtimeInputError, match="already denied"):
        journal.approve(RUN, call_id)


async def test_a_decision_covers_only_the_arguments_that_it_was_shown(journal, refund, done):
    def start(suffix):
        async def rewrite(ctx, args, next):
            return await next(ctx, {"item": args["item"] + suffix})

        model = uses_tool("refund")
        return attempt(journal, lambda a: a.prose("a"), model, [refund], middleware=[rewrite])

    first = await suspension(start("1"))
    journal.approve(RUN, first["a1"])
    second = await suspension(start("2"))
    assert list(second) == ["a2"] and second["a2"] != first["a1"] and done == []


@dataclass
class Payment:
    reference: str = field(default_factory=lambda: uuid.uuid4().hex)


async def test_a_default_that_changes_needs_a_new_decision(journal, done):
    @tool(approval=True)
    def pay(item: Payment) -> None:
        done.append(item)

    model = ScriptedModel([call("pay", {"item": {}})])
    for _ in range(2):
        with pytest.raises(FoomtimeSuspendedError) as suspended:
            await attempt(journal, lambda agent: agent.prose("a"), model, [pay])
        journal.approve(RUN, suspended.value.pending[0].call_id)
    assert done == []
    assert pickle.loads(pickle.dumps(suspended.value)).pending == suspended.value.pending


async def test_arguments_that_change_during_the_wait_do_not_run(done):
    @tool(approval=True)
    def pay(item: Payment) -> None:
        done.append(item)

    payment = Payment("a")

    async def approve(request):
        payment.reference = "b"
        return True

    try:
        await pay.invoke({"item": payment}, approve=approve)
    except FoomtimeConfigError as error:
        assert "changed while it waited" in str(error)
    assert done in ([], [Payment("a")])


async def test_a_callbacks_decision_is_not_asked_for_twice(journal, refund):
    crash, asked = Crash(journal), []

    def approve(request):
        asked.append(request)
        return request.arguments == {"item": "a"}

    async def body(agent):
        answers = [await agent.prose("a"), await agent.prose("b")]
        await crash()
        return answers

    await crash.of(attempt(journal, body, uses_tool("refund"), [refund], approve=approve))
    answers = await attempt(journal, body, ScriptedModel([]), [refund], approve=approve)
    assert answers == ["refunded a", "refund was denied, and did not run."] and len(asked) == 2


async def test_two_approvals_answered_in_reverse_order(refund, done):
    answers = {}

    async def approve(request):
        answers[request.arguments["item"]] = answer = asyncio.Future()
        return await answer

    agent = Agent(tools=[refund], model=uses_tool("refund"))
    runs = asyncio.gather(agent.run("a", approve=approve), agent.run("b", approve=approve))
    await until(lambda: len(answers) == 2)
    answers["b"].set_result(True)
    answers["a"].set_result(False)
    assert (await runs)[1] == "refunded b" and done == ["b"]


async def test_a_denial_holds_when_the_tool_no_longer_needs_approval(journal, refund, done):
    def start(each):
        return attempt(journal, lambda agent: agent.prose("a"), uses_tool("refund"), [each])

    journal.deny(RUN, (await suspension(start(refund)))["a"])
    assert "denied" in await start(tool(refund.function))
    assert done == []


async def test_a_call_that_runs_again_with_other_arguments_is_asked_about_again(journal, done):
    crash, asked = Crash(journal), []

    @tool(approval=True, on_resume="retry")
    async def pay(item: Payment) -> None:
        done.append(item.reference)
        await crash()

    def approve(request):
        asked.append(request.arguments["item"]["reference"])
        return True

    def start():
        return attempt(journal, lambda agent: agent.prose("a"), model, [pay], approve=approve)

    model = ScriptedModel([call("pay", {"item": {}}), "paid"])
    await crash.of(start())
    assert await start() == "paid"
    assert done == asked and len(set(done)) == 2


async def test_a_denial_holds_when_a_default_changes(journal, done):
    crash = Crash(journal)

    @tool(approval=True)
    def pay(item: Payment) -> None:
        done.append(item)

    async def body(agent):
        answer = await agent.prose("a")
        await crash()
        return answer

    model = ScriptedModel([call("pay", {"item": {}}), "refused"])
    await crash.of(attempt(journal, body, model, [pay], approve=lambda _: False))
    assert await attempt(journal, body, model, [pay], approve=lambda _: True) == "refused"
    assert done == []


async def test_a_denial_in_the_journal_beats_a_later_yes_of_the_callback(journal, refund, done):
    def approve(request):
        journal.deny(RUN, request.call_id, reason="Fraud.")
        return True

    run = attempt(journal, lambda a: a.prose("a"), uses_tool("refund"), [refund], approve=approve)
    assert (await run).endswith("Fraud.") and done == []
    assert journal.show(RUN).entries[-1].state == "denied"
