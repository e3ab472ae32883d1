import asyncio
import pickle
import threading
from dataclasses import dataclass

import pytest

from foomtime import (
    FoomtimeBudgetExceededError,
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeResumeError,
    ModelRunnable,
    RunnableLambda,
    Workflow,
    WorkflowError,
    WorkflowResumeState,
    WorkflowSnapshot,
    WorkflowStep,
)
from foomtime.models import Price
from foomtime.testing import ScriptedModel


@dataclass
class Box:
    items: list[int]


def flow(**steps):
    return Workflow([WorkflowStep(id, run) for id, run in steps.items()])


def flaky(function):
    """Fails on its first call only."""
    failures = [ConnectionError("down")]

    def step(value):
        result = function(value)
        if failures:
            raise failures.pop()
        return result

    return step


async def failure(workflow, *args, **options):
    with pytest.raises(WorkflowError) as caught:
        await workflow.run(*args, **options)
    return caught.value


async def test_steps_run_in_order_unless_their_condition_says_no():
    async def is_even(n):
        return n % 2 == 0

    workflow = Workflow(
        steps=[
            WorkflowStep(id="add", run=lambda n: n + 1),
            WorkflowStep(id="halve", run=lambda n: n // 2, when=is_even),
            WorkflowStep(id="negate", run=lambda n: -n, when=lambda n: n > 2),
        ]
    )
    result = await workflow.run(2)
    assert result.output == -3
    assert result.snapshots == (
        WorkflowSnapshot("add", 2, 3),
        WorkflowSnapshot("halve", 3, 3, skipped=True),
        WorkflowSnapshot("negate", 3, -3),
    )
    assert (result.resume_state.next_step_index, result.resume_state.data) == (3, -3)
    assert workflow.run_sync(1).output == 1


async def test_no_steps_and_no_input():
    assert (await flow().run(5)).output == 5
    assert (await flow(a=lambda nothing: [nothing]).run()).output == [None]


@pytest.mark.parametrize("local", [False, True])
async def test_mutation_never_reaches_a_snapshot(local):
    @dataclass
    class Local:
        items: list[int]

    def grow(box):
        box.items.append(len(box.items))
        return box

    box = (Local if local else Box)([])
    result = await flow(a=grow, b=grow).run(box)
    assert result.output is box
    box.items.clear()
    result.snapshots[0].output.items.clear()
    result.resume_state.data.items.clear()
    assert [(s.input.items, s.output.items) for s in result.snapshots] == [([], [0]), ([0], [0, 1])]
    assert result.resume_state.data.items == [0, 1]


async def test_a_failed_step_resumes_with_its_input_as_it_was():
    ran = []
    workflow = flow(
        first=lambda n: ran.append(n) or [n], second=flaky(lambda xs: xs.append(0) or xs)
    )
    error = await failure(workflow, 1)
    assert isinstance(error.__cause__, ConnectionError)
    assert error.step_id == "second"
    assert "'second'" in str(error) and "ConnectionError: down" in str(error)
    for _ in range(2):
        result = await workflow.run(resume_from=error.resume_state)
        assert result.output == [1, 0]
        assert [snapshot.step_id for snapshot in result.snapshots] == ["first", "second"]
    assert (await workflow.run(resume_from=result.resume_state)).output == [1, 0]
    assert ran == [1]


async def test_a_failed_condition_is_asked_again():
    workflow = Workflow([WorkflowStep("a", str, when=flaky(bool))])
    error = await failure(workflow, 1)
    assert (await workflow.run(resume_from=error.resume_state)).output == "1"


async def test_a_state_can_be_made_or_changed_by_hand():
    workflow = flow(a=lambda _: 1 / 0, b=str)
    state = WorkflowResumeState(next_step_index=1, data=7, snapshots=[])
    assert (await workflow.run(resume_from=state)).output == "7"
    assert (await workflow.run(resume_from=state.with_data(8))).output == "8"
    with pytest.raises(WorkflowError, match="0 or more"):
        WorkflowResumeState(-1, 7)


@pytest.mark.parametrize("ids", ["ba", "a", "abc", "ac", "xb"])
async def test_other_steps_are_refused_before_any_runs(ids):
    ran = []
    state = (await failure(flow(a=str, b=flaky(str)), 1)).resume_state
    other = flow(**dict.fromkeys(ids, ran.append))
    for each in (state, WorkflowResumeState.from_json(state.to_json())):
        error = await failure(other, resume_from=each)
        assert f"['a', 'b'], and these are {list(ids)}" in str(error)
    assert ran == []


@pytest.mark.parametrize(
    "state", [WorkflowResumeState(3, 0), WorkflowResumeState(1, 0, [WorkflowSnapshot("x", 0, 0)])]
)
async def test_a_state_made_by_hand_is_checked_too(state):
    assert "does not fit" in str(await failure(flow(a=str, b=str), resume_from=state))


async def test_bad_definitions_and_options():
    with pytest.raises(FoomtimeConfigError, match="Two steps have the id 'a'"):
        Workflow([WorkflowStep("a", str), WorkflowStep("a", str)])
    with pytest.raises(FoomtimeConfigError, match="WorkflowStep"):
        Workflow([str])
    with pytest.raises(FoomtimeConfigError, match="id"):
        WorkflowStep("", str)
    with pytest.raises(FoomtimeConfigError, match="from_json"):
        await flow(a=str).run(resume_from="{}")
    with pytest.raises(FoomtimeConfigError, match="on_step"):
        await flow(a=str).run(1, on_step="file.json")
    with pytest.raises(FoomtimeConfigError, match="resume"):
        await flow(a=str).run(1, resume=None)


async def test_a_value_that_cannot_be_copied_is_named():
    error = await failure(flow(a=str, b=lambda _: {"lock": threading.Lock()}), 1)
    assert "cannot copy" in str(error) and "lock" in str(error)
    assert (error.step_id, error.resume_state.data) == ("b", "1")


async def test_on_step_sees_each_state_and_its_failure_repeats_no_step():
    ran, seen = [], []
    workflow = flow(a=lambda n: ran.append("a") or n + 1, b=lambda n: ran.append("b") or n + 1)
    error = await failure(workflow, 0, on_step=flaky(seen.append))
    assert error.step_id is None

    async def save(state):
        seen.append(state)

    await workflow.run(resume_from=error.resume_state, on_step=save)
    assert [(state.next_step_index, state.data) for state in seen] == [(1, 1), (2, 2)]
    assert ran == ["a", "b"]


async def test_cancellation_is_not_wrapped():
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(flow(wait=asyncio.sleep).run(60), 0.01)


async def test_a_signal_keeps_the_place():
    signal = asyncio.Event()
    workflow = flow(a=str, b=lambda _: signal.set() or asyncio.sleep(60))
    error = await failure(workflow, 1, signal=signal)
    assert isinstance(error.__cause__, FoomtimeCancelledError)
    assert (error.step_id, error.resume_state.data) == ("b", "1")


async def test_the_steps_share_a_budget_and_resume_with_a_larger_one():
    model = ScriptedModel(lambda _: "word " * 8, price=Price(1000, 1000))
    workflow = flow(**dict.fromkeys("abcdefghij", ModelRunnable(model)))
    error = await failure(workflow, "go", max_budget_usd=0.07)
    assert isinstance(error.__cause__, FoomtimeBudgetExceededError)
    assert 0 < error.resume_state.next_step_index < 10
    assert 0 < error.usage.cost_usd <= 0.07
    result = await workflow.run(resume_from=error.resume_state, max_budget_usd=100)
    assert len(result.snapshots) == 10


async def test_concurrent_runs_share_a_workflow_and_a_workflow_is_a_step():
    inner = flow(pause=lambda n: asyncio.sleep(0, n), add=lambda n: n + 1)
    chain = RunnableLambda(abs) | flow(inner=inner) | str
    assert await asyncio.gather(*map(chain.invoke, [-1, -2, -3])) == ["2", "3", "4"]


@pytest.mark.parametrize("local", [False, True])
async def test_the_error_pickles_with_a_state_that_resumes(local):
    @dataclass
    class Local:
        items: list[int]

    kind = Local if local else Box

    def make(n) -> kind:
        return kind([n])

    workflow = flow(a=make, b=flaky(lambda box: box.items))
    error = await failure(workflow, 1)
    copy = pickle.loads(pickle.dumps(error))
    assert (str(copy), copy.code, copy.step_id) == (str(error), "workflow_failed", "b")
    assert (await workflow.run(resume_from=copy.resume_state)).output == [1]


async def test_a_journal_pays_once_and_knows_the_input(tmp_path):
    model = ScriptedModel(["one", "two", "three", "four"])
    options = {"journal": str(tmp_path / "runs.db"), "model": model}
    workflow = flow(a=ModelRunnable(), b=flaky(str.upper), c=ModelRunnable())
    await failure(workflow, "go", run_id="w", **options)
    for _ in range(2):
        assert (await workflow.run("go", run_id="w", **options)).output == "two"
        assert await (ModelRunnable() | len).start("go", run_id="p", **options) == len("three")
    assert len(model.requests) == 3
    with pytest.raises(FoomtimeResumeError):
        await workflow.run("other", run_id="w", **options)


@pytest.mark.parametrize("size", [1, 5000])
async def test_long_text_is_shared_and_the_structure_round_it_is_not(size):
    def grow(state):
        state["box"].items.append(0)
        return state

    text = "茶" * 100_000
    result = await flow(a=grow, b=grow).run({"text": text, "box": Box([0] * size)})
    outputs = [snapshot.output for snapshot in pickle.loads(pickle.dumps(result)).snapshots]
    assert outputs == [{"text": text, "box": Box([0] * (size + n))} for n in (1, 2)]
    assert (result.snapshots[1].output["text"] is text) == (size == 1)
