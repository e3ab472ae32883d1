"""The Temporal workflow of a run. It runs no user code, and its history holds only the run's id."""

from __future__ import annotations

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

WORKFLOW, ATTEMPT, MARK_CANCELLED, WAKE = "foomtime.run", "attempt", "mark_cancelled", "wake"
DEFAULT_TASK_QUEUE = "foomtime"

HEARTBEAT_TIMEOUT = timedelta(seconds=5)
# No cap on attempts: each one that is retried was lost with its worker or its database.
_RETRIES = RetryPolicy(timedelta(seconds=0.5), maximum_interval=timedelta(seconds=10))


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        self._woken = False

    @workflow.signal(name=WAKE)
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, run_id: str) -> None:
        try:
            await self._until_it_ends(run_id)
        except (asyncio.CancelledError, ActivityError):
            if workflow.cancellation_reason() is not None:
                await workflow.execute_activity(
                    MARK_CANCELLED,
                    run_id,
                    start_to_close_timeout=timedelta(minutes=1),
                    retry_policy=_RETRIES,
                )
            raise

    async def _until_it_ends(self, run_id: str) -> None:
        while True:
            self._woken = False
            status = await workflow.execute_activity(
                ATTEMPT,
                run_id,
                result_type=str,
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIES,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            if status == "finished":
                return
            if workflow.cancellation_reason() is not None:  # it came as the attempt was ending
                raise asyncio.CancelledError
            if status == "failed" and not self._woken:
                raise ApplicationError("The run failed. Its journal says why.", non_retryable=True)
            await workflow.wait_condition(lambda: self._woken)
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new(run_id)
