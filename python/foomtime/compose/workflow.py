"""`Workflow`: steps in order, with a snapshot of each and a place to resume from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, Unpack

from msgspec import Struct

from foomtime.calling import resolved
from foomtime.compose.frozen import Frozen, Loaded, freeze
from foomtime.compose.readers import Reader, ReaderSource
from foomtime.compose.runnable import In, Out, Runnable, Step, as_runnable, start_run
from foomtime.compose.state import WorkflowResumeState, WorkflowSnapshot
from foomtime.errors import FoomtimeAbortError, FoomtimeConfigError, WorkflowError
from foomtime.runtime.entry import run_sync
from foomtime.runtime.run import RunOptions

_NO_INPUT: Any = None


class WorkflowStep:
    """`run` and `when` take the previous output. Where `when` says no, that output passes on."""

    def __init__(
        self,
        id: str,
        run: Step[Any] | Mapping[str, Step[Any]],
        when: Callable[[Any], object] | Runnable[Any, object] | None = None,
    ) -> None:
        if not isinstance(id, str) or not id or not id.isprintable():
            raise FoomtimeConfigError(f"A step's id is printable text, and not empty; got {id!r}.")
        self.id = id
        self.run: Runnable = as_runnable(run)
        self.when: Runnable | None = None if when is None else as_runnable(when)

    def __repr__(self) -> str:
        return f"<WorkflowStep {self.id!r}>"


class WorkflowRunResult(Struct, Generic[Out], frozen=True):
    """A finished run. Resuming from its `resume_state` runs nothing, and gives `output` again."""

    output: Out
    snapshots: tuple[WorkflowSnapshot, ...]
    resume_state: WorkflowResumeState


class WorkflowOptions(RunOptions, total=False):
    """The keywords of `Workflow.run`: those of `run_program`, and these."""

    resume_from: WorkflowResumeState | None
    on_step: Callable[[WorkflowResumeState], object] | None
    """Sync or async. It gets the state after each step, to save."""


class Workflow(Runnable[In, Out]):
    """Keeps no state of its own, so concurrent runs may share it. `Workflow[I, O]` types it."""

    def __init__(self, steps: Iterable[WorkflowStep], *, name: str = "workflow") -> None:
        self.name = name
        self.steps = tuple(steps)
        for step in self.steps:
            if not isinstance(step, WorkflowStep):
                raise FoomtimeConfigError(f"Wrap {step!r} in WorkflowStep(id=..., run=...).")
        self._ids = tuple(step.id for step in self.steps)
        if repeated := [id for id, count in Counter(self._ids).items() if count > 1]:
            raise FoomtimeConfigError(f"Two steps have the id {repeated[0]!r}. Rename one of them.")
        self._sources = [self._sources_before(index) for index in range(len(self.steps) + 1)]

    async def run(
        self, input: In = _NO_INPUT, **options: Unpack[WorkflowOptions]
    ) -> WorkflowRunResult[Out]:
        """Run the steps on `input`, or the remaining ones on the data of `resume_from`."""
        state, on_step = options.pop("resume_from", None), options.pop("on_step", None)
        if on_step is not None and not callable(on_step):
            raise FoomtimeConfigError(f"on_step is a function of the state; got {on_step!r}.")
        if state is None:
            state = WorkflowResumeState(0, freeze(input, self._sources[0]))
        else:
            state = self.restore(state)
            input = state.data
        progress = _Progress(self, state, on_step)
        if not options:
            return await progress.finish(input)
        try:
            return await start_run(
                self.name, lambda: progress.finish(input), options, progress.index, input
            )
        except FoomtimeAbortError as error:
            failure = progress.failure(error)
            failure.usage = error.usage
            raise failure from error

    def run_sync(
        self, input: In = _NO_INPUT, **options: Unpack[WorkflowOptions]
    ) -> WorkflowRunResult[Out]:
        """`run` for sync code."""
        return run_sync(lambda: self.run(input, **options))

    async def invoke(self, input: In, /) -> Out:
        return (await self.run(input)).output

    def restore(self, state: WorkflowResumeState) -> WorkflowResumeState:
        """Check that `state` is this workflow's, and give the values of its JSON their types."""
        if not isinstance(state, WorkflowResumeState):
            raise FoomtimeConfigError(
                f"Expected a WorkflowResumeState; got {type(state).__name__}. "
                "Read saved text with WorkflowResumeState.from_json."
            )
        if (problem := self._mismatch(state)) is not None:
            raise WorkflowError(
                f"The state does not fit this workflow: {problem}. "
                "Resume it with the steps that made it, or start again.",
                resume_state=state,
            )
        return state._convert(self._typed)

    def _mismatch(self, state: WorkflowResumeState) -> str | None:
        ids, index = self._ids, state.next_step_index
        if state.step_ids is not None and state.step_ids != ids:
            return f"its steps are {list(state.step_ids)}, and these are {list(ids)}"
        if index > len(ids):
            return f"its next_step_index is {index}, and there are {len(ids)} steps"
        done = tuple(snapshot.step_id for snapshot in state.snapshots)
        if len(done) > index or done != ids[index - len(done) : index]:
            return f"it has been through {list(done)}, where this has {list(ids[:index])}"
        return None

    def _typed(self, value: Frozen, index: int) -> Frozen:
        return Loaded(value.stored, self._sources[index]) if isinstance(value, Loaded) else value

    def _sources_before(self, index: int) -> tuple[ReaderSource, ...]:
        """The annotations of a value that the step before `index` made, nearest first."""
        sources = [self.steps[index - 1].run._output_reader] if index else []
        for later in range(index, len(self.steps)):
            step = self.steps[later]
            sources.append(step.run._input_reader)
            if step.when is None:
                break
            sources.append(step.when._input_reader)
        return tuple(sources)

    def _input_reader(self) -> Reader:
        return self.steps[0].run._input_reader() if self.steps else super()._input_reader()

    def _output_reader(self) -> Reader:
        return self.steps[-1].run._output_reader() if self.steps else super()._output_reader()


class _Progress:
    """One run of a workflow."""

    def __init__(
        self,
        workflow: Workflow,
        state: WorkflowResumeState,
        on_step: Callable[[WorkflowResumeState], object] | None,
    ) -> None:
        self.workflow = workflow
        self.index = state.next_step_index
        self.data = state._data
        self.snapshots = list(state.snapshots)
        self.on_step = on_step
        self.saving = False

    async def finish(self, value: Any) -> WorkflowRunResult[Any]:
        sources = self.workflow._sources
        try:
            for step in self.workflow.steps[self.index :]:
                data = self.data
                skipped = step.when is not None and not await step.when.invoke(value)
                if not skipped:
                    value = await step.run.invoke(value)
                    self.data = freeze(value, sources[self.index + 1], data.is_bulky)
                self.snapshots.append(WorkflowSnapshot(step.id, data, self.data, skipped))
                self.index += 1
                if self.on_step is not None:
                    self.saving = True
                    await resolved(self.on_step(self.state()))
                    self.saving = False
        except Exception as error:
            raise self.failure(error) from error
        state = self.state()
        return WorkflowRunResult(value, state.snapshots, state)

    def state(self) -> WorkflowResumeState:
        return WorkflowResumeState(self.index, self.data, self.snapshots, self.workflow._ids)

    def failure(self, error: Exception) -> WorkflowError:
        ids = self.workflow._ids
        if self.saving or self.index == len(ids):
            step_id, where = None, f"after {self.index} of its {len(ids)} steps"
        else:
            step_id, where = ids[self.index], f"in the step {ids[self.index]!r}"
        return WorkflowError(
            f"The workflow stopped {where}. Pass this error's resume_state as resume_from= to go "
            f"on from there. {type(error).__name__}: {error}",
            resume_state=self.state(),
            step_id=step_id,
        )
