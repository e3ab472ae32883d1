"""A worker: one heartbeating activity for each attempt at a run."""

from __future__ import annotations

import asyncio
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from typing import Any, Unpack

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from foomtime.agent import Agent
from foomtime.config import AgentConfig, Duration, as_config, duration_to_ms, merge_config
from foomtime.distributed.client import RunClient, name_of
from foomtime.distributed.workflow import ATTEMPT, MARK_CANCELLED, RunWorkflow
from foomtime.errors import FoomtimeConfigError, FoomtimeInputError, FoomtimeResumeError
from foomtime.journal import Journal
from foomtime.journal.tables import RunRow, config_fields
from foomtime.runtime.durable.runs import check_declared, summary_of
from foomtime.runtime.frame import log_failure
from foomtime.runtime.program import Program, blueprint_of
from foomtime.runtime.resume import resume_run
from foomtime.runtime.run import RunOptions

_BEAT_SECONDS = 0.5
# A cancellation arrives only in the answer to a heartbeat.
_THROTTLE = timedelta(seconds=1)
_CLEANUP_SECONDS = 10.0
_PASSING = ("storage", "fenced", "busy", "newer")


async def serve(
    client: RunClient,
    programs: Sequence[type[Program[Any]] | Agent],
    *,
    max_runs: int = 32,
    grace: Duration = "30s",
    **options: Unpack[RunOptions],
) -> None:
    """Work on submitted runs until cancelled. `options` go to every run.

    When cancelled, it begins no more effects, gives those under way `grace` to finish, and hands
    its runs to other workers.
    """
    seconds = duration_to_ms(grace)
    if seconds is None or max_runs < 1:
        raise FoomtimeConfigError('grace is a duration such as "30s", and max_runs is 1 or more.')
    for option in options.keys() & {"journal", "run_id", "signal"}:
        raise FoomtimeConfigError(f"{option} belongs to one run, so a worker cannot take it.")
    activities = _Activities(client.journal, programs, seconds / 1000, options)
    with client.journal:
        await asyncio.to_thread(client.journal.transact, "read", lambda *_: None)
        async with Worker(
            client.temporal,
            task_queue=client.task_queue,
            workflows=[RunWorkflow],
            activities=[activities.attempt, activities.mark_cancelled],
            max_concurrent_activities=max_runs,
            max_heartbeat_throttle_interval=_THROTTLE,
            default_heartbeat_throttle_interval=_THROTTLE,
            # With nothing cached, no workflow task waits for the worker that has just died.
            max_cached_workflows=0,
            # Each open poll of a frozen worker swallows a task, until that times out.
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        ):
            await asyncio.Event().wait()


class _Activities:
    def __init__(
        self,
        journal: Journal,
        programs: Sequence[type[Program[Any]] | Agent],
        grace: float,
        options: RunOptions,
    ) -> None:
        self._journal = journal
        self._grace = grace
        self._options = options
        self._config = as_config({k: v for k, v in options.items() if hasattr(AgentConfig, k)})
        self._programs: dict[str, Any] = {}
        for program in programs:
            name = name_of(program)
            if self._programs.setdefault(name, program) is not program:
                raise FoomtimeConfigError(f"Two programs or agents are named {name!r}. Rename one.")
            if not isinstance(program, Agent):
                check_declared(name, blueprint_of(program).toolbox(program))

    @activity.defn(name=ATTEMPT)
    async def attempt(self, run_id: str) -> str:
        journal = self._journal.using("take_over")
        attempt = _OwnThread(self._work_on(journal, run_id))
        try:
            await attempt.beat_until(lambda: False)
        except asyncio.CancelledError:
            details = activity.cancellation_details()
            if details is not None and details.worker_shutdown:
                journal.winding_down = True
                await attempt.beat_until(lambda: not journal.effects_running, self._grace)
            attempt.cancel()
            await attempt.beat_until(lambda: False, _CLEANUP_SECONDS)
            raise
        status: str = attempt.outcome.result()
        return status

    async def _work_on(self, journal: Journal, run_id: str) -> str:
        try:
            row = journal.row(run_id)
        except FoomtimeInputError as error:
            raise ApplicationError(str(error), non_retryable=True) from None
        try:
            if row.info.name not in self._programs:
                raise FoomtimeConfigError(
                    f"The worker has no {row.info.name}, only {', '.join(self._programs)}. "
                    "Serve it, or submit to another task queue."
                )
            config = merge_config(as_config(config_fields(row.start.options)), self._config)
            options: Any = {**self._options, **vars(config), "journal": journal, "run_id": run_id}
            await resume_run(self._programs[row.info.name], **options)
        except BaseException as error:
            is_passing = isinstance(error, FoomtimeResumeError) and error.reason in _PASSING
            if is_passing or _is_being_cancelled():
                raise
            return _conclude(journal, row, error)
        return "finished"

    @activity.defn(name=MARK_CANCELLED)
    async def mark_cancelled(self, run_id: str) -> None:
        with suppress(FoomtimeInputError):  # it has been deleted
            await asyncio.to_thread(self._journal.mark, run_id, "cancelled")


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is None or task.cancelling() > 0


def _conclude(journal: Journal, before: RunRow, error: BaseException) -> str:
    """Whether an attempt that raised `error` has paused or failed. The journal will say so too."""
    run_id = before.info.run_id
    now = journal.row(run_id)
    if isinstance(error, asyncio.CancelledError):  # the program's own, as from a cancelled task
        journal.mark(run_id, "failed", "CancelledError")
    elif now.epoch == before.epoch or (now.epoch, now.info.status) == (before.epoch + 1, "running"):
        journal.mark(run_id, "failed", summary_of(error))  # it was refused before `main` began
    elif now.info.status != "failed":
        return "paused"
    log_failure(f"The run {run_id!r} failed.", error)
    return "failed"


class _OwnThread:
    """A coroutine on a thread and a loop of its own, where blocking cannot starve heartbeats."""

    def __init__(self, work: Any) -> None:
        self.outcome: Future[Any] = Future()
        self._cancelled: Future[None] = Future()
        self._ended = asyncio.Event()
        self._home = asyncio.get_running_loop()
        threading.Thread(target=self._run, args=(work,), name="foomtime-run", daemon=True).start()

    def _run(self, work: Any) -> None:
        async def main() -> Any:
            task = asyncio.create_task(work)
            asyncio.wrap_future(self._cancelled).add_done_callback(lambda _: task.cancel())
            return await task

        try:
            self.outcome.set_result(asyncio.run(main()))
        except BaseException as error:
            self.outcome.set_exception(error)
        with suppress(RuntimeError):  # the worker's loop has closed
            self._home.call_soon_threadsafe(self._ended.set)

    def cancel(self) -> None:
        self._cancelled.cancel()

    async def beat_until(self, enough: Any, seconds: float = float("inf")) -> None:
        """Send heartbeats until the work ends, `enough()` holds or the time is up."""
        deadline = time.monotonic() + seconds
        while not (self._ended.is_set() or enough()) and time.monotonic() < deadline:
            activity.heartbeat()
            with suppress(TimeoutError):
                async with asyncio.timeout(_BEAT_SECONDS):
                    await self._ended.wait()
