"""Calling users' functions, sync or async, without losing track of them."""

from __future__ import annotations

import asyncio
import inspect
import os
import time
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

THREAD_GRACE_SECONDS = 2.0
# asyncio's own pool has as few as five threads, which a fan-out of blocking tools would queue on.
_MAX_THREADS = 256
_BLOCKING_SECONDS = 0.25
_LATE_RESULT = "_foomtime_late_result"

# A thread may wait for a nested run that needs threads too, so each depth has its own pool.
_thread_depth: ContextVar[int] = ContextVar("foomtime_thread_depth", default=0)


def is_async(function: object) -> bool:
    """Whether calling `function` only makes a coroutine."""
    return inspect.iscoroutinefunction(function) or (
        callable(function) and inspect.iscoroutinefunction(type(function).__call__)
    )


def has_blocked(name: str, started: float) -> bool:
    """Warn if sync code has held the event loop for long since `time.monotonic()` was `started`."""
    blocked = time.monotonic() - started
    if blocked > _BLOCKING_SECONDS:
        warnings.warn(
            f"{name} blocked the event loop, and every other task, for {blocked:.1f} s. "
            "Make it async, or pass thread=True.",
            RuntimeWarning,
            stacklevel=1,
        )
    return blocked > _BLOCKING_SECONDS


def late_result(cancelled: BaseException) -> tuple[object] | None:
    """What a thread gave that ran to its end although its caller was cancelled."""
    return getattr(cancelled, _LATE_RESULT, None)


async def resolved(value: T | Awaitable[T]) -> T:
    """What a function that may be sync or async gave."""
    return await value if isinstance(value, Awaitable) else value


async def in_thread(name: str, function: Callable[[], T]) -> T:
    """Run `function` in a worker thread, with the caller's context variables.

    A thread cannot be stopped. When cancelled, this waits briefly for it, and warns if it goes on.
    """
    depth = _thread_depth.get()

    def call() -> T:
        _thread_depth.set(depth + 1)
        try:
            return function()
        except StopIteration as error:  # a future cannot carry it, as a coroutine cannot
            raise RuntimeError(f"{name} raised StopIteration") from error

    work = _pool(depth).submit(copy_context().run, call)
    outcome = asyncio.wrap_future(work)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError as cancelled:
        # Not a subclass, which `asyncio.timeout` would not recognise.
        setattr(cancelled, _LATE_RESULT, await _account_for(name, work, outcome))
        raise
    return outcome.result()


async def _account_for(
    name: str, work: Future[Any], outcome: asyncio.Future[Any]
) -> tuple[object] | None:
    if work.cancel():
        return None
    with suppress(asyncio.CancelledError):
        await asyncio.wait([outcome], timeout=THREAD_GRACE_SECONDS)
    if outcome.cancel():
        warnings.warn(
            f"{name} was cancelled but is still running in its thread, and its result will be "
            "dropped. Make it async so that it can be stopped.",
            RuntimeWarning,
            stacklevel=1,
        )
    elif outcome.exception() is None:
        result = outcome.result()
        if not asyncio.iscoroutine(result):
            return (result,)
        result.close()
    return None


async def wait_out(tasks: list[asyncio.Task[Any]]) -> bool:
    """Wait for every task to end, passing on any cancellation. Returns whether one came."""
    cancelled = False
    while pending := [task for task in tasks if not task.done()]:
        try:
            await asyncio.wait(pending)
        except asyncio.CancelledError:
            cancelled = True
            for task in pending:
                task.cancel()
    return cancelled


@cache
def _pool(depth: int) -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix=f"foomtime-{depth}")


if hasattr(os, "register_at_fork"):
    # A forked child has none of the pool's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
