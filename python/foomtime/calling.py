"""Calling users' functions, sync or async, without losing track of them."""

from __future__ import annotations

import asyncio
import os
import warnings
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

THREAD_GRACE_SECONDS = 2.0
# asyncio's own pool has as few as five threads, which a fan-out of blocking tools would queue on.
_MAX_THREADS = 256


class CancelledAfterFinishing(asyncio.CancelledError):
    """The caller was cancelled, but its thread ran to the end and gave `result`."""

    def __init__(self, result: object) -> None:
        super().__init__()
        self.result = result


async def resolved(value: T | Awaitable[T]) -> T:
    """What a function that may be sync or async gave."""
    return await value if isinstance(value, Awaitable) else value


async def in_thread(name: str, function: Callable[[], T]) -> T:
    """Run `function` in a worker thread, with the caller's context variables.

    A thread cannot be stopped. When cancelled, this waits briefly for it, and warns if it goes on.
    """
    work = _pool().submit(copy_context().run, function)
    outcome = asyncio.wrap_future(work)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        await _account_for(name, work, outcome)
        raise
    return outcome.result()


async def _account_for(name: str, work: Future[Any], outcome: asyncio.Future[Any]) -> None:
    if work.cancel():
        return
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
            raise CancelledAfterFinishing(result)
        result.close()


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
def _pool() -> Executor:
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, thread_name_prefix="foomtime")


if hasattr(os, "register_at_fork"):
    # A forked child has none of the pool's threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)
