"""The lifetime that runs and turns share: start at once, stop on request, leave nothing behind."""

from __future__ import annotations

import asyncio
import types
from abc import abstractmethod
from collections.abc import Coroutine, Generator
from typing import Any, Generic, TypeVar

from foomtime.calling import wait_out
from foomtime.config import Duration, duration_to_ms
from foomtime.errors import FoomtimeCancelledError, FoomtimeError, FoomtimeTimeoutError
from foomtime.runtime.frame import Frame, current_frame
from foomtime.usage import AgentUsage, UsageAccount

T = TypeVar("T", covariant=True)


class AgentResult(Coroutine[Any, Any, T], Generic[T]):
    """Work that is under way. Await it any number of times; cancelling an awaiter stops it.

    It has a coroutine's methods so that `TaskGroup.create_task` accepts it.
    """

    __slots__ = ()

    @property
    @abstractmethod
    def usage(self) -> AgentUsage:
        """What it has used so far, nested turns included."""

    @abstractmethod
    def abort(self, reason: str = ...) -> None:
        """Stop it. Awaiters get `FoomtimeCancelledError`. Any thread may call this."""

    @abstractmethod
    def done(self) -> bool:
        """Whether it has ended."""


@types.coroutine
def _pause() -> Generator[None, None, None]:
    yield


class Job(AgentResult[T]):
    """A task with children. If it fails they are stopped; otherwise its parent adopts them."""

    frame: Frame
    """The frame of the code that runs inside it."""
    claimed = False
    """Someone awaited or aborted it."""
    stop_reason: BaseException | None = None
    closing = False

    def __init__(self, parent: Job[Any] | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.account = UsageAccount()
        self.parent = parent
        self.children: set[Job[Any]] = set()
        self._helpers: list[asyncio.Task[Any]] = []
        self._timers: list[asyncio.TimerHandle] = []

    @abstractmethod
    async def _work(self) -> T: ...

    @abstractmethod
    async def _close(self, error: BaseException | None, result: Any) -> None:
        """Give back what the job holds. Its children have ended or been adopted."""

    def _keeps_children(self) -> bool:
        """Whether children that are still running go on after this job succeeds."""
        return True

    def _start(self, signal: asyncio.Event | None) -> None:
        if self.parent is not None:
            self.parent.children.add(self)
        supervisor = self._supervise()
        # Run it into its `try`, so that a cancellation before the first step still cleans up.
        supervisor.send(None)
        self.task = self.loop.create_task(supervisor)
        if signal is not None:
            if signal.is_set():
                self.abort("The signal was set.")
            else:
                self.spawn(self._watch(signal))

    async def _supervise(self) -> T:
        result: Any = None
        error: BaseException | None = None
        try:
            await _pause()
            current_frame.set(self.frame)
            result = await self._work()
        except GeneratorExit:  # the loop is gone, so nothing can be awaited
            raise
        except BaseException as raised:
            error = raised
        self.closing = True
        if self.stop_reason and (error is None or isinstance(error, asyncio.CancelledError)):
            error = self.stop_reason
        for timer in self._timers:
            timer.cancel()
        try:
            if self.children or self._helpers:
                error = await self._end_dependents(error)
        finally:
            try:
                await self._close(error, result)
            finally:
                if self.parent is not None:
                    self.parent.children.discard(self)
        if error is None:
            return result  # type: ignore[no-any-return]
        if isinstance(error, FoomtimeError):
            error.usage = self.usage
        raise error

    async def _end_dependents(self, error: BaseException | None) -> BaseException | None:
        parent = self.parent
        if error is None and self._keeps_children() and parent and not parent.closing:
            for child in self.children:
                child.parent = parent
            parent.children |= self.children
            self.children.clear()
        for child in self.children:
            if not child.closing and not child.task.cancelling():
                child.task.cancel()
        for helper in self._helpers:
            helper.cancel()
        cancelled = await wait_out([*self._helpers, *(child.task for child in self.children)])
        return error or (asyncio.CancelledError() if cancelled else None)

    async def _watch(self, signal: asyncio.Event) -> None:
        await signal.wait()
        self.abort("The signal was set.")

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        """Start a task that ends with this job."""
        task = self.loop.create_task(work)
        self._helpers.append(task)
        return task

    def stop_at(self, since: float, option: str, duration: Duration) -> asyncio.TimerHandle:
        """Time out once `duration` has passed, counted from the loop time `since`."""
        error = FoomtimeTimeoutError(
            f"Stopped after {option}={duration}. Raise it if the work needs longer.", limit=option
        )
        return self.loop.call_at(since + (duration_to_ms(duration) or 0) / 1000, self.stop, error)

    def keep_timer(self, timer: asyncio.TimerHandle) -> None:
        """Cancel `timer` when this job ends."""
        self._timers.append(timer)

    def stop(self, reason: BaseException) -> None:
        """Cancel the work, and raise `reason` to awaiters."""
        if not self.closing:
            self.stop_reason = self.stop_reason or reason
            self.task.cancel()

    def abort(self, reason: str = "Aborted by the program.") -> None:
        if asyncio._get_running_loop() is not self.loop:
            if not self.task.done():
                self.loop.call_soon_threadsafe(self.abort, reason)
            return
        self.claimed = True
        # Whoever aborts has dealt with the outcome, so asyncio need not log it.
        self.task.add_done_callback(lambda task: task.cancelled() or task.exception())
        self.stop(FoomtimeCancelledError(reason))

    @property
    def usage(self) -> AgentUsage:
        return self.account.usage

    def done(self) -> bool:
        return self.task.done()

    def __await__(self) -> Generator[Any, None, T]:
        self.claimed = True
        return self.task.__await__()

    def send(self, value: Any, /) -> Any:
        # Straight to the task and not through one iterator: several tasks may be driving this.
        self.claimed = True
        return next(self.task.__await__())

    def throw(self, error: Any, value: Any = None, traceback: Any = None, /) -> Any:
        # Only a driver cancelled before its first step gets here with the work still running.
        self.claimed = True
        if self.task.cancel():
            return self.send(None)
        raise error

    def close(self) -> None:
        self.claimed = True
        self.task.cancel()


def live_job(job: Job[Any] | None) -> Job[Any] | None:
    """The nearest of `job` and its ancestors that can still take children."""
    while job is not None and job.closing:
        job = job.parent
    return job
