"""The ways to start a program."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import copy_context
from typing import Any, Protocol, TypeVar, Unpack, overload

from foomtime.errors import FoomtimeConcurrencyError, FoomtimeConfigError
from foomtime.middleware import checked_middleware
from foomtime.runtime.frame import enclosing_frame
from foomtime.runtime.job import AgentResult
from foomtime.runtime.program import NO_INPUT, Program, blueprint_of
from foomtime.runtime.run import Run, RunOptions, Signature

R = TypeVar("R", covariant=True)
T = TypeVar("T")


class HasMain(Protocol[R]):
    """A program, as far as its result's type goes."""

    def main(self, *args: Any, **kwargs: Any) -> Awaitable[R]: ...


@overload
def start_program(
    program: type[HasMain[T]], input: object = ..., **options: Unpack[RunOptions]
) -> AgentResult[T]: ...
@overload
def start_program(
    program: HasMain[T], input: object = ..., **options: Unpack[RunOptions]
) -> AgentResult[T]: ...
def start_program(
    program: Any, input: object = NO_INPUT, **options: Unpack[RunOptions]
) -> AgentResult[Any]:
    """Start a program on the running loop. The handle is awaitable, with `usage` and `abort`."""
    cls = program if isinstance(program, type) else type(program)
    if not issubclass(cls, Program):
        raise FoomtimeConfigError(f"Expected a Program subclass or instance; got {program!r}.")
    return start_checked(program, blueprint_of(cls).arguments(input), options)


@overload
async def run_program(
    program: type[HasMain[T]], input: object = ..., **options: Unpack[RunOptions]
) -> T: ...
@overload
async def run_program(
    program: HasMain[T], input: object = ..., **options: Unpack[RunOptions]
) -> T: ...
async def run_program(program: Any, input: object = NO_INPUT, **options: Unpack[RunOptions]) -> Any:
    """Run a program, and give what its `main` returns."""
    return await start_program(program, input, **options)


@overload
def run_program_sync(
    program: type[HasMain[T]], input: object = ..., **options: Unpack[RunOptions]
) -> T: ...
@overload
def run_program_sync(
    program: HasMain[T], input: object = ..., **options: Unpack[RunOptions]
) -> T: ...
def run_program_sync(program: Any, input: object = NO_INPUT, **options: Unpack[RunOptions]) -> Any:
    """`run_program` for sync code. It also works where a loop is running, as in a notebook."""
    return run_sync(lambda: run_program(program, input, **options))


def run_sync(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Block until the coroutine that `start` makes has ended."""
    outer, running = enclosing_frame(), asyncio._get_running_loop()
    if outer is not None:
        # A nested run shares its caller's caps, which live on the caller's loop.
        if running is outer.job.loop:
            raise FoomtimeConcurrencyError(
                "A sync run here would block the run that it is part of. Await it instead."
            )
        return asyncio.run_coroutine_threadsafe(start(), outer.job.loop).result()
    return asyncio.run(start()) if running is None else _run_in_thread(start)


def _run_in_thread(start: Callable[[], Coroutine[Any, Any, T]]) -> T:
    from concurrent.futures import ThreadPoolExecutor

    interrupted: Future[None] = Future()

    async def main() -> T:
        task = asyncio.create_task(start())
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1, thread_name_prefix="foomtime-sync") as thread:
        outcome = thread.submit(copy_context().run, lambda: asyncio.run(main()))
        try:
            return outcome.result()
        except KeyboardInterrupt:
            interrupted.cancel()
            raise


def start_checked(program: Any, arguments: dict[str, Any], options: RunOptions) -> Run[Any]:
    """Start a class or an instance, whose `arguments` are already validated."""
    instance = _instantiate(program) if isinstance(program, type) else program
    blueprint = blueprint_of(type(instance))
    if instance._foomtime_run is not None:
        raise FoomtimeConcurrencyError(
            f"This {blueprint.name} is already in a run. Pass the class, or a new instance."
        )
    if asyncio._get_running_loop() is None:
        raise FoomtimeConfigError("start_program needs a running loop. Use run_program_sync here.")
    if blueprint.needs_context and options.get("context") is None:
        outer = enclosing_frame()
        if outer is None or outer.run.context.business is None:
            raise FoomtimeConfigError(
                f"{blueprint.name} declares a business value, so its run needs context=."
            )
    parameter = blueprint.parameter
    by_name = parameter is not None and parameter.kind is parameter.KEYWORD_ONLY
    run: Run[Any] = Run(
        blueprint.name,
        lambda _: instance.main(**arguments) if by_name else instance.main(*arguments.values()),
        blueprint.config,
        options,
        blueprint.toolbox(instance),
        instance=instance,
        middleware=checked_middleware(instance.middleware),
        signature=Signature(tuple(arguments.values()), blueprint.input_schema, blueprint.main),
    )
    vars(instance)["_foomtime_run"] = run  # also where the class is a frozen dataclass
    return run


def _instantiate(cls: type) -> Any:
    try:
        return cls()
    except TypeError as error:
        if error.__traceback__ and error.__traceback__.tb_next:  # raised in its own __init__
            raise
        raise FoomtimeConfigError(
            f"{cls.__name__} cannot be made without arguments ({error}). Pass an instance."
        ) from error
