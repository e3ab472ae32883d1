"""`Runnable`, the ways to combine runnables, and what else can be a step."""

from __future__ import annotations

import asyncio
import inspect
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, Generic, Protocol, TypeAlias, Unpack, overload

from typing_extensions import TypeVar

from foomtime.agent import Agent
from foomtime.calling import has_blocked, in_thread, is_async, wait_out
from foomtime.compose import readers
from foomtime.compose.readers import Reader
from foomtime.config import NO_CONFIG, ConfigOptions
from foomtime.content import Prompt
from foomtime.errors import FoomtimeConfigError
from foomtime.models import Model
from foomtime.runtime.entry import HasMain, run_program, run_sync
from foomtime.runtime.job import AgentResult
from foomtime.runtime.program import Program, blueprint_of
from foomtime.runtime.run import Run, RunOptions, Signature
from foomtime.runtime.toolbox import Toolbox

In = TypeVar("In", contravariant=True, default=Any)
Out = TypeVar("Out", covariant=True, default=Any)
A = TypeVar("A")
B = TypeVar("B")
T = TypeVar("T", default=Any)

_NO_TOOLS = Toolbox((), has_control=False)


class TakesInput(Protocol[In, Out]):
    """A program, as far as the types of its input and its result go."""

    def main(self, input: In, /) -> Awaitable[Out]: ...


class Runnable(ABC, Generic[In, Out]):
    """One value in, one value out. A subclass defines `invoke`."""

    @abstractmethod
    async def invoke(self, input: In, /) -> Out:
        """The output for `input`. Inside a run, model calls count against that run."""

    def invoke_sync(self, input: In, /) -> Out:
        """`invoke` for sync code."""
        return run_sync(lambda: self.invoke(input))

    def start(self, input: In, /, **options: Unpack[RunOptions]) -> AgentResult[Out]:
        """`invoke` as a run of its own: all the steps share its caps, context, trace and usage."""
        return start_run("pipeline", lambda: self.invoke(input), options, input)

    # A program's class and instance have an overload each, and the loosest comes first: once a
    # class has failed to match a protocol, pyright never matches the two again.
    @overload
    def pipe(self, step: RunnablePassthrough[Any], /) -> Runnable[In, Out]: ...
    @overload
    def pipe(self, step: Runnable[Out, B], /) -> Runnable[In, B]: ...
    @overload
    def pipe(self: Runnable[A, Mapping[str, Any]], step: type[HasMain[B]], /) -> Runnable[A, B]: ...
    @overload
    def pipe(self: Runnable[A, Mapping[str, Any]], step: HasMain[B], /) -> Runnable[A, B]: ...
    @overload
    def pipe(self, step: type[TakesInput[Out, B]], /) -> Runnable[In, B]: ...
    @overload
    def pipe(self, step: TakesInput[Out, B], /) -> Runnable[In, B]: ...
    @overload
    def pipe(self: Runnable[A, Prompt], step: Agent | Model, /) -> Runnable[A, str]: ...
    @overload
    def pipe(self, step: Mapping[str, Step[Out]], /) -> Runnable[In, dict[str, Any]]: ...
    @overload
    def pipe(self, step: Callable[[Out], Awaitable[B]], /) -> Runnable[In, B]: ...
    @overload
    def pipe(self, step: Callable[[Out], B], /) -> Runnable[In, B]: ...
    def pipe(self, step: Any, /) -> Runnable[Any, Any]:
        """A runnable that gives this one's output to `step`. `|` does the same."""
        return RunnableSequence(self, step)

    __or__ = pipe

    @overload
    def __ror__(self, step: type[TakesInput[A, In]], /) -> Runnable[A, Out]: ...
    @overload
    def __ror__(self, step: TakesInput[A, In], /) -> Runnable[A, Out]: ...
    @overload
    def __ror__(self: Runnable[str, B], step: Agent | Model, /) -> Runnable[Prompt, B]: ...
    @overload
    def __ror__(
        self: Runnable[dict[str, Any], B], step: Mapping[str, Step[Any]], /
    ) -> Runnable[Any, B]: ...
    @overload
    def __ror__(self, step: Callable[[A], Awaitable[In]], /) -> Runnable[A, Out]: ...
    @overload
    def __ror__(self, step: Callable[[A], In], /) -> Runnable[A, Out]: ...
    def __ror__(self, step: Any, /) -> Runnable[Any, Any]:
        return RunnableSequence(step, self)

    def _input_reader(self) -> Reader:
        """Rebuilds a saved input, by this step's annotations."""
        return readers.of_parameter(self.invoke)

    def _output_reader(self) -> Reader:
        """Rebuilds a saved output, by this step's annotations."""
        return readers.of_result(self.invoke)


Step: TypeAlias = (
    Runnable[A, Any] | Callable[[A], Any] | Program[Any] | type[Program[Any]] | Agent | Model
)
"""Anything that takes an `A`, where the type of its output is not followed."""


class RunnableLambda(Runnable[In, Out]):
    """A function, sync or async. A sync one runs on the event loop, unless `thread=True`."""

    @overload
    def __init__(self, function: Callable[[In], Awaitable[Out]], /) -> None: ...
    @overload
    def __init__(self, function: Callable[[In], Out], /, *, thread: bool = False) -> None: ...
    def __init__(self, function: Callable[[In], Any], /, *, thread: bool = False) -> None:
        self.function = function
        self._name = f"The step {getattr(function, '__name__', type(function).__name__)}"
        _check_function(self._name, function)
        readers.remember_scope(function)
        self._threaded = thread and not is_async(function)
        self._may_block = not is_async(function)

    async def invoke(self, input: In, /) -> Out:
        if self._threaded:
            result = await in_thread(self._name, partial(self.function, input))
        elif self._may_block:
            started = time.monotonic()
            result = self.function(input)
            self._may_block = not has_blocked(self._name, started)
        else:
            result = self.function(input)
        output: Out = await result if isinstance(result, Awaitable) else result
        return output

    def _input_reader(self) -> Reader:
        return readers.of_parameter(self.function)

    def _output_reader(self) -> Reader:
        return readers.of_result(self.function)


class RunnableSequence(Runnable[In, Out]):
    """Steps in order, each taking the output of the one before. `|` makes one, with its types."""

    def __init__(self, *steps: Step[Any] | Mapping[str, Step[Any]]) -> None:
        if not steps:
            raise FoomtimeConfigError("A RunnableSequence needs at least one step.")
        flat: list[Runnable] = []
        for step in [as_runnable(each) for each in steps]:
            # Flat, so that a long chain of `|` costs no stack.
            flat += step.steps if type(step) is RunnableSequence else (step,)
        self.steps: tuple[Runnable, ...] = tuple(flat)

    async def invoke(self, input: In, /) -> Out:
        value: Any = input
        for step in self.steps:
            value = await step.invoke(value)
        output: Out = value
        return output

    def _input_reader(self) -> Reader:
        return self.steps[0]._input_reader()

    def _output_reader(self) -> Reader:
        return self.steps[-1]._output_reader()


class _Branches(Runnable[In, dict[str, Any]]):
    def __init__(
        self, branches: Mapping[str, Step[In]] | None = None, /, **named: Step[In]
    ) -> None:
        if not isinstance(branches, Mapping | None):
            raise FoomtimeConfigError(
                f"{type(self).__name__} takes named branches, as keywords or a mapping."
            )
        self.branches: dict[str, Runnable] = {
            name: as_runnable(step) for name, step in dict(branches or {}, **named).items()
        }

    def _input_reader(self) -> Reader:
        return readers.first_of([branch._input_reader for branch in self.branches.values()])

    def _output_reader(self) -> Reader:
        return readers.of_keys({name: b._output_reader for name, b in self.branches.items()})


class RunnableMap(_Branches[In]):
    """Gives its input to each named branch in turn, and returns their outputs by name."""

    async def invoke(self, input: In, /) -> dict[str, Any]:
        return {name: await branch.invoke(input) for name, branch in self.branches.items()}


class RunnableParallel(_Branches[In]):
    """Gives its input to all the named branches at once, and returns their outputs by name.

    When one fails, the others are cancelled and have ended before its error is raised.
    """

    async def invoke(self, input: In, /) -> dict[str, Any]:
        failed: list[str] = []

        async def run(name: str, branch: Runnable) -> Any:
            try:
                return await branch.invoke(input)
            except BaseException:
                failed.append(name)
                if len(failed) == 1:
                    for other, task in tasks.items():
                        if other != name and not task.cancelling():
                            task.cancel()
                raise

        tasks: dict[str, asyncio.Task[Any]] = {}
        for name, branch in self.branches.items():
            if not failed:  # an eager task factory runs each branch as it is made
                tasks[name] = asyncio.create_task(run(name, branch))
        cancelled = await wait_out(list(tasks.values()))
        errors = {n: e for n in failed if not tasks[n].cancelled() and (e := tasks[n].exception())}
        if cancelled or errors:
            error = asyncio.CancelledError() if cancelled else next(iter(errors.values()))
            for name, other in errors.items():
                if other is not error:
                    error.add_note(f"The branch {name!r} also failed: {other!r}")
            raise error
        return {name: task.result() for name, task in tasks.items()}


class RunnablePassthrough(Runnable[T, T]):
    """Returns its input."""

    async def invoke(self, input: T, /) -> T:
        return input


class _AgentRunnable(Runnable[Prompt, str]):
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    async def invoke(self, input: Prompt, /) -> str:
        return await self._agent.run(input)


class ModelRunnable(_AgentRunnable):
    """A prompt in, the model's text out. With no model, it takes that of the enclosing run."""

    def __init__(
        self,
        which: str | Model | None = None,
        /,
        *,
        instructions: str | None = None,
        **config: Unpack[ConfigOptions],
    ) -> None:
        if which is not None:
            config["model"] = which
        super().__init__(Agent(name="model", instructions=instructions, **config))


class _ProgramRunnable(Runnable):
    def __init__(self, program: Any, cls: type[Program[Any]]) -> None:
        self._program = program
        self._class = cls

    async def invoke(self, input: Any, /) -> Any:
        return await run_program(self._program, input)

    def _input_reader(self) -> Reader:
        return readers.of_schema(blueprint_of(self._class).input_schema)

    def _output_reader(self) -> Reader:
        return readers.of_result(blueprint_of(self._class).main)


@overload
def as_runnable(step: Runnable[A, B], /) -> Runnable[A, B]: ...
@overload
def as_runnable(step: type[TakesInput[A, B]], /) -> Runnable[A, B]: ...
@overload
def as_runnable(step: TakesInput[A, B], /) -> Runnable[A, B]: ...
@overload
def as_runnable(step: Agent | Model, /) -> Runnable[Prompt, str]: ...
@overload
def as_runnable(step: Mapping[str, Step[Any]], /) -> Runnable[Any, dict[str, Any]]: ...
@overload
def as_runnable(step: Callable[[A], Awaitable[B]], /) -> Runnable[A, B]: ...
@overload
def as_runnable(step: Callable[[A], B], /) -> Runnable[A, B]: ...
@overload
def as_runnable(step: Step[Any] | Mapping[str, Step[Any]], /) -> Runnable[Any, Any]: ...
def as_runnable(step: Any, /) -> Runnable[Any, Any]:
    """A program, an agent, a model, a function or a mapping of branches, as a runnable."""
    if isinstance(step, Runnable):
        return step
    if isinstance(step, Agent):
        return _AgentRunnable(step)
    if isinstance(step, Model):
        return ModelRunnable(step)
    if isinstance(step, Mapping):
        return RunnableParallel(step)
    cls = step if isinstance(step, type) else type(step)
    if issubclass(cls, Program):
        return _ProgramRunnable(step, cls)
    if issubclass(cls, Runnable):
        raise FoomtimeConfigError(f"A step is an instance, not the class: write {cls.__name__}().")
    return RunnableLambda(step)


def start_run(
    name: str, body: Callable[[], Awaitable[A]], options: RunOptions, *inputs: object
) -> AgentResult[A]:
    """Start `body` as a run that makes no turns. A journal knows it by `inputs`."""
    if asyncio._get_running_loop() is None:
        raise FoomtimeConfigError(f"Starting a {name} needs a running loop. Call it in async code.")
    return Run(name, lambda _: body(), NO_CONFIG, options, _NO_TOOLS, signature=Signature(inputs))


def _check_function(name: str, function: object) -> None:
    if not callable(function):
        raise FoomtimeConfigError(
            "A step is a runnable, a program, an agent, a model or a function; "
            f"got {type(function).__name__}. For a model's name, use ModelRunnable(name); "
            "for several steps, join them with |."
        )
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError as error:
        raise FoomtimeConfigError(
            f"{name} must take one argument, the output of the step before ({error})."
        ) from None
    except ValueError:  # a builtin with no signature
        pass
