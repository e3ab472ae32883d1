import asyncio
import threading
import time
from dataclasses import dataclass

import pytest

from foomtime import (
    Agent,
    FoomtimeBudgetExceededError,
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeInputError,
    JsonOutputParser,
    ModelRunnable,
    Program,
    PromptTemplate,
    Runnable,
    RunnableLambda,
    RunnableMap,
    RunnableParallel,
    RunnablePassthrough,
    RunnableSequence,
    Workflow,
    WorkflowStep,
    as_runnable,
    run_program,
    start_program,
)
from foomtime.models import Price
from foomtime.testing import ScriptedModel, call


@dataclass
class Ticket:
    text: str


class Echo(Program):
    async def main(self, text: str) -> str:
        return await self.agent.prose(text)


class Size(Program):
    async def main(self, ticket: Ticket) -> int:
        return len(ticket.text)


async def double(number):
    return number * 2


def echoing(**options):
    return ScriptedModel(lambda request: request.messages[-1].parts[0] + "!", **options)


async def test_sync_and_async_functions_chain_in_order():
    chain = RunnableLambda(lambda n: n + 1) | double | str
    assert await chain.invoke(1) == "4"
    assert await RunnableLambda(double).pipe(lambda n: n + 1).invoke(1) == 3
    assert await (double | RunnableLambda(str)).invoke(1) == "2"
    assert await RunnableSequence(double, double, RunnablePassthrough()).invoke(1) == 4


async def test_an_awaitable_from_a_sync_function_is_awaited():
    assert await RunnableLambda(lambda n: double(n)).invoke(2) == 4
    assert await RunnableLambda(lambda n: double(n), thread=True).invoke(2) == 4


async def test_piping_leaves_its_operands_alone():
    start = RunnableLambda(double) | double
    longer = start | double
    assert (await start.invoke(1), await longer.invoke(1)) == (4, 8)


async def test_a_very_long_chain_needs_no_stack():
    chain = step = RunnableLambda(lambda n: n + 1)
    for _ in range(2999):
        chain |= step
    assert await chain.invoke(0) == 3000


async def test_a_subclass_is_a_step():
    class Shout(Runnable[str, str]):
        async def invoke(self, text):
            return text.upper()

    assert await (Shout() | len).invoke("ab") == 2


async def test_an_error_stops_the_chain_and_arrives_unchanged():
    error, later = KeyError("x"), []

    def fail(_):
        raise error

    with pytest.raises(KeyError) as caught:
        await RunnableSequence(fail, later.append).invoke(1)
    assert caught.value is error
    assert later == []


@pytest.mark.parametrize(
    ("step", "says"),
    [
        ("anthropic/x", "ModelRunnable"),
        ([double, double], "join them"),
        (RunnablePassthrough, r"RunnablePassthrough\(\)"),
        (lambda: 1, "one argument"),
        (lambda a, b: 1, "one argument"),
    ],
)
def test_a_bad_step_is_refused_where_it_is_added(step, says):
    with pytest.raises(FoomtimeConfigError, match=says):
        RunnablePassthrough() | step


def test_empty_and_unnamed_compositions_are_refused():
    with pytest.raises(FoomtimeConfigError, match="at least one"):
        RunnableSequence()
    with pytest.raises(FoomtimeConfigError, match="named branches"):
        RunnableParallel([double])


async def test_invoke_sync_works_inside_a_loop():
    assert (RunnableLambda(double) | double).invoke_sync(1) == 4


def test_start_needs_a_loop():
    with pytest.raises(FoomtimeConfigError, match="running loop"):
        RunnablePassthrough().start(1)


async def test_threaded_branches_block_together():
    barrier = threading.Barrier(2, timeout=10)
    meet = RunnableLambda(lambda _: barrier.wait(), thread=True)
    assert sorted((await RunnableParallel(a=meet, b=meet).invoke(None)).values()) == [0, 1]


async def test_blocking_the_loop_warns_once(recwarn):
    step = RunnableLambda(time.sleep)
    await step.invoke(0.26)
    await step.invoke(0.26)
    assert ["thread=True" in str(warning.message) for warning in recwarn] == [True]


async def test_parallel_branches_run_at_once_and_keep_their_order():
    second_ran = asyncio.Event()

    async def first(n):
        await second_ran.wait()
        return n

    result = await RunnableParallel({"a b": first}, z=lambda _: second_ran.set()).invoke(1)
    assert list(result.items()) == [("a b", 1), ("z", None)]
    assert await RunnableParallel().invoke(1) == {}


async def test_map_branches_run_in_turn():
    log = []

    async def slow(n):
        await asyncio.sleep(0.01)
        log.append("slow")
        return n

    result = await RunnableMap(a=slow, b=lambda _: log.append("quick")).invoke(1)
    assert (result, log) == ({"a": 1, "b": None}, ["slow", "quick"])


async def test_a_dict_in_a_pipe_is_parallel_branches():
    chain = {"n": RunnablePassthrough(), "twice": double} | PromptTemplate("{n} {twice}")
    assert await chain.invoke(2) == "2 4"
    assert await (RunnableLambda(double) | {"text": str}).invoke(2) == {"text": "4"}


def sleeper(log, then=None):
    async def sleep(_):
        try:
            log.append("started")
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            log.append("settled")
            if then:
                raise then

    return sleep


def failing(error):
    async def fail(_):
        await asyncio.sleep(0)
        raise error

    return fail


@pytest.mark.parametrize("error", [ValueError("first"), asyncio.CancelledError()])
async def test_a_failed_branch_cancels_and_settles_the_others(error):
    log, before = [], asyncio.all_tasks()
    with pytest.raises(type(error)):
        await RunnableParallel(a=sleeper(log), b=failing(error), c=sleeper(log)).invoke(0)
    assert log == ["started", "started", "settled", "settled"]
    assert asyncio.all_tasks() == before


async def test_the_first_error_is_raised_and_names_the_later_ones():
    branches = RunnableParallel(a=sleeper([], KeyError("late")), b=failing(ValueError("first")))
    with pytest.raises(ValueError, match="first") as caught:
        await branches.invoke(0)
    assert caught.value.__notes__ == ["The branch 'a' also failed: KeyError('late')"]


async def test_cancelling_the_caller_settles_every_branch():
    log = []
    task = asyncio.create_task(RunnableParallel(a=sleeper(log), b=sleeper(log)).invoke(0))
    while len(log) < 2:
        await asyncio.sleep(0)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert log[2:] == ["settled", "settled"]


async def test_template_model_and_parser():
    model = ScriptedModel(['```json\n{"text": "hi"}\n```'])
    chain = (
        PromptTemplate("Greet {name}")
        | ModelRunnable(model, instructions="Be brief.")
        | JsonOutputParser(Ticket)
    )
    assert await chain.invoke({"name": "Ada"}) == Ticket("hi")
    (request,) = model.requests
    assert request.messages[0].parts == ("Greet Ada",)
    assert "Be brief." in request.system
    assert not request.tools


async def test_programs_are_steps_and_validate_their_input():
    assert await (RunnableLambda(Ticket) | Size).invoke("abc") == 3
    assert await (RunnableMap(text=str) | Size()).invoke(12) == 2
    assert await (Size | RunnableLambda(double)).invoke(Ticket("a")) == 2
    with pytest.raises(FoomtimeInputError):
        await as_runnable(Size).invoke(5)


async def test_an_agent_step_uses_its_tools():
    def add(a: int, b: int) -> int:
        return a + b

    model = ScriptedModel([call("add", {"a": 1, "b": 2}), "3"])
    assert await (Agent(model=model, tools=[add]) | JsonOutputParser(int)).invoke("1 + 2") == 3


def every_kind_of_step():
    """Seven model calls, none of which names a model."""
    return (
        ModelRunnable()
        | Agent()
        | Echo
        | Echo()
        | Workflow([WorkflowStep("ask", ModelRunnable())])
        | RunnableParallel(
            a=Echo, b=RunnableLambda(lambda text: Agent().run_sync(text), thread=True)
        )
    )


class Outer(Program):
    async def main(self) -> dict[str, str]:
        return await every_kind_of_step().invoke("go")


async def test_model_calls_of_every_kind_of_step_count_against_the_run():
    run = start_program(Outer, model=echoing(price=Price(1, 1)))
    assert await run == {"a": "go!!!!!!", "b": "go!!!!!!"}
    assert run.usage.calls == 7
    assert run.usage.cost_usd > 0


async def test_the_runs_budget_stops_a_step_that_has_its_own_model():
    model = echoing(price=Price(1000, 1000))

    class Spender(Program):
        async def main(self) -> str:
            return await RunnableSequence(*[model] * 50).invoke("go")

    with pytest.raises(FoomtimeBudgetExceededError) as caught:
        await run_program(Spender, max_budget_usd=0.05)
    assert 0 < len(model.requests) < 50
    assert caught.value.usage.cost_usd <= 0.05


async def test_start_makes_the_pipeline_one_run():
    class Tenant(Program):
        async def main(self, _: dict[str, str]) -> tuple[str, tuple[str, ...]]:
            return self.agent.context.business, self.agent.context.lineage.path

    events = []
    chain = every_kind_of_step() | Tenant
    run = chain.start("go", model=echoing(), context="acme", on_event=events.append)
    assert await run == ("acme", ("pipeline", "Tenant"))
    assert run.usage.calls == 7
    assert sum(getattr(event, "kind", None) == "turn" for event in events) == 7


async def test_a_started_pipeline_can_be_aborted():
    log = []
    run = RunnableParallel(a=sleeper(log)).start(0)
    while not log:
        await asyncio.sleep(0)
    run.abort()
    with pytest.raises(FoomtimeCancelledError):
        await run
    assert log == ["started", "settled"]
