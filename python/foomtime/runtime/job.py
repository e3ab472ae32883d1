"""The lifetime that runs and turns share: start at once, stop on request, leave nothing behind."""

from __future__ import annotations

import asyncio
import threading
import types
from abc import abstractmethod
from collections.abc import Coroutine, Generator
from typing import Any, Generic, TypeAlias, TypeVar

from foomtime.calling import wait_out
from foomtime.config import Duration, duration_to_ms
from foomtime.errors import FoomtimeCancelledError, FoomtimeError, FoomtimeTimeoutError
from foomtime.runtime.frame import Frame, current_frame
from foomtime.usage import AgentUsage, UsageAccount

T = TypeVar("T", covariant=True)
Signal: TypeAlias = asyncio.Event | threading.Event

_SIGNAL_POLL_SECONDS = 0.05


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


async def _poll(signal: Signal) -> None:
    while not signal.is_set():
        await asyncio.sleep(_SIGNAL_POLL_SECONDS)


class _Outcome(asyncio.Future[Any]):
    """What awaiters wait on. Cancelling it stops the job, and it is done once the job is."""

    job: Job[Any] | None = None
    _awaiter_cancelled = False

    def cancel(self, msg: object = None) -> bool:
        if self.job is not None:
            self._awaiter_cancelled = True
            self.job.cancel()
        return not self.done()

    def settle(self, error: BaseException | None, result: object) -> None:
        # An awaiter's cancellation is delivered once, so it must not be lost to a late result.
        overtaken = self._awaiter_cancelled and self.job and error in (None, self.job.stop_reason)
        self.job = None
        if overtaken or isinstance(error, asyncio.CancelledError):
            super().cancel()
        elif error is None:
            self.set_result(result)
        else:
            self.set_exception(error)


class Job(AgentResult[T]):
    """A task with children. If it fails they are stopped; otherwise its parent adopts them."""

    frame: Frame
    """The frame of the code that runs inside it."""
    claimed = False
    """Someone awaited or aborted it."""
    stop_reason: BaseException | None = None
    stopping = False
    """It has been told to stop, with or without a `stop_reason`."""
    closing = False
    """Its work is over."""

    def __init__(self, parent: Job[Any] | None) -> None:
        self.loop = asyncio.get_running_loop()
        self.account = UsageAccount()
        self.parent = parent and parent.nearest_open()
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

    def nearest_open(self) -> Job[Any] | None:
        """The nearest of this job and its ancestors that can still take children."""
        job: Job[Any] | None = self
        while job is not None and job.closing:
            job = job.parent
        return job

    def _start(self, signal: Signal | None) -> None:
        if self.parent is not None:
            self.parent.children.add(self)
        self.outcome = _Outcome(loop=self.loop)
        supervisor = self._supervise()
        # Run it into its `try`, so that a cancellation before the first step still cleans up.
        supervisor.send(None)
        self.task = self.loop.create_task(supervisor)
        self.outcome.job = self
        if signal is not None:
            if signal.is_set():
                self.abort("The signal was set.")
            else:
                self.spawn(self._watch(signal))

    async def _supervise(self) -> None:
        result: Any = None
        error: BaseException | None = None
        try:
            while self.outcome.job is None:  # twice where the task factory is eager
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
            await self._close(error, result)
        except BaseException as raised:
            error = raised
        if self.parent is not None:
            self.parent.children.discard(self)
        if isinstance(error, FoomtimeError):
            error.usage = self.usage
        self.outcome.settle(error, result)

    async def _end_dependents(self, error: BaseException | None) -> BaseException | None:
        parent = self.parent
        if error is None and self._keeps_children() and parent and not parent.closing:
            for child in self.children:
                child.parent = parent
            parent.children |= self.children
            self.children.clear()
        self._stop_children()
        for helper in self._helpers:
            helper.cancel()
        cancelled = await wait_out([*self._helpers, *(child.task for child in self.children)])
        return error or (asyncio.CancelledError() if cancelled else None)

    def _stop_children(self) -> None:
        for child in tuple(self.children):
            if child.stopping:
                continue
            if self._keeps_children():  # code outside this job may be awaiting it
                child.abort("The turn whose tool started this one has ended.")
            else:
                child.cancel()

    async def _watch(self, signal: Signal) -> None:
        try:
            await (signal.wait() if isinstance(signal, asyncio.Event) else _poll(signal))
        except RuntimeError:  # the event is bound to an earlier loop
            await _poll(signal)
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
            self.cancel()

    def cancel(self) -> None:
        """Cancel the work, and at once any children, which a thread may otherwise keep going."""
        if not self.closing:
            self.stopping = True
            self.task.cancel()
            self._stop_children()

    def abort(self, reason: str = "Aborted by the program.") -> None:
        if asyncio._get_running_loop() is not self.loop:
            if not self.done():
                self.loop.call_soon_threadsafe(self.abort, reason)
            return
        self.claimed = True
        # Whoever aborts has dealt with the outcome, so asyncio need not log it.
        self.outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
        self.stop(FoomtimeCancelledError(reason))

    @property
    def usage(self) -> AgentUsage:
        return self.account.usage

    def done(self) -> bool:
        return self.outcome.done()

    def __await__(self) -> Generator[Any, None, T]:
        self.claimed = True
        return self.outcome.__await__()

    def send(self, value: Any, /) -> Any:
        # Straight to the outcome and not through one iterator: several tasks may be driving this.
        self.claimed = True
        return next(self.outcome.__await__())

    def throw(self, error: Any, value: Any = None, traceback: Any = None, /) -> Any:
        # Only a driver cancelled before its first step gets here with the work still running.
        self.claimed = True
        if self.outcome.cancel():
            return self.send(None)
        raise error

    def close(self) -> None:
        self.claimed = True
        self.cancel()
