"""Submitting runs to workers, and awaiting, approving and cancelling them."""

from __future__ import annotations

import asyncio
from collections.abc import Generator
from contextlib import suppress
from typing import Any, Generic, TypeVar, Unpack, overload

import msgspec
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError, RPCStatusCode

from foomtime import errors
from foomtime.agent import Agent
from foomtime.config import ConfigOptions, as_config
from foomtime.context import new_id
from foomtime.distributed.workflow import DEFAULT_TASK_QUEUE, HEARTBEAT_TIMEOUT, WAKE, WORKFLOW
from foomtime.errors import (
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeInputError,
    FoomtimeResumeError,
    FoomtimeSuspendedError,
)
from foomtime.journal import Journal, JournalLike, RunDetails, as_journal, tables
from foomtime.journal.api import checked_run_id
from foomtime.journal.database import Database, is_postgres
from foomtime.journal.tables import RunRow, Start, plain_options
from foomtime.runtime.durable import identity, values
from foomtime.runtime.durable.runs import input_json
from foomtime.runtime.entry import HasMain
from foomtime.runtime.program import NO_INPUT, Program, blueprint_of
from foomtime.schema import Schema, dump_json

T = TypeVar("T")

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 1.0


async def connect(
    address: str | None = None, *, journal: JournalLike, task_queue: str = DEFAULT_TASK_QUEUE
) -> RunClient:
    """Connect to Temporal. Its `TEMPORAL_*` variables give the namespace, API key and TLS."""
    config = ClientConfig.load_client_connect_config()
    address = config["target_host"] = address or config.get("target_host") or "localhost:7233"
    checked = _shared(journal)
    try:
        return RunClient(await Client.connect(**config), checked, task_queue)
    except (RuntimeError, ValueError) as error:
        raise FoomtimeConfigError(
            f"Temporal does not answer at {address}. Start it, or give its address. ({error})"
        ) from error


def _shared(journal: JournalLike) -> Journal:
    checked = as_journal(journal)
    if not is_postgres(checked.location):
        raise FoomtimeConfigError("Workers share their journal, so it must be a postgresql:// URL.")
    return checked


def name_of(program: object) -> str:
    if isinstance(program, Agent):
        return program.name
    if isinstance(program, type) and issubclass(program, Program):
        return program.__name__
    raise FoomtimeConfigError(f"Workers run Program classes and agents; got {program!r}.")


class RunClient:
    """Made by `connect`, or from a Temporal client of your own."""

    def __init__(
        self, temporal: Client, journal: JournalLike, task_queue: str = DEFAULT_TASK_QUEUE
    ) -> None:
        self.temporal = temporal
        self.journal = _shared(journal)
        self.task_queue = task_queue

    @overload
    async def submit(
        self,
        program: type[HasMain[T]],
        input: object = ...,
        *,
        run_id: str | None = ...,
        **config: Unpack[ConfigOptions],
    ) -> RemoteRun[T]: ...
    @overload
    async def submit(
        self,
        program: Agent | str,
        input: object = ...,
        *,
        run_id: str | None = ...,
        **config: Unpack[ConfigOptions],
    ) -> RemoteRun[Any]: ...
    async def submit(
        self,
        program: Any,
        input: object = NO_INPUT,
        *,
        run_id: str | None = None,
        **config: Unpack[ConfigOptions],
    ) -> RemoteRun[Any]:
        """Queue a run of a program or an agent, or of its name. The same `run_id` resumes."""
        name = program if isinstance(program, str) else name_of(program)
        options = plain_options(as_config(config))
        for option in vars(as_config(config)).keys() - options.keys():
            raise FoomtimeConfigError(
                f"This {option} is an object, which cannot travel. Give a name, or set it on the "
                "worker or the program."
            )
        start = Start(None, _as_json(program, input), options=options, task_queue=self.task_queue)
        run = self.run(new_id() if run_id is None else run_id, program)

        def add(_: object, database: Database) -> None:
            tables.add_run(database, run.run_id, name, start, "queued")
            row = tables.get_run(database, run.run_id, lock=True)
            inputs = {_comparable(program, each.input) for each in (row.start, start)}
            if row.info.name != name or len(inputs) > 1:
                raise FoomtimeResumeError(
                    f"The run {run.run_id!r} was submitted with another program or input. "
                    "Use a new run_id, or delete that run.",
                    reason="mismatch",
                )
            row.start.options |= options
            row.start.task_queue = row.start.task_queue or self.task_queue
            tables.set_start(database, row)

        await asyncio.to_thread(self.journal.transact, "create", add)
        await run.resume()
        return run

    @overload
    def run(self, run_id: str, program: type[HasMain[T]]) -> RemoteRun[T]: ...
    @overload
    def run(self, run_id: str, program: Agent | str | None = ...) -> RemoteRun[Any]: ...
    def run(self, run_id: str, program: Any = None) -> RemoteRun[Any]:
        """A run that was submitted earlier. Without its class, the result is JSON data."""
        return RemoteRun(self, checked_run_id(run_id), getattr(program, "main", None))


def _as_json(program: Any, input: object) -> str | None:
    if isinstance(program, str):
        return None if input is NO_INPUT else dump_json(input)
    if isinstance(program, Agent):
        if not isinstance(input, str):
            raise FoomtimeInputError("A submitted agent takes its prompt as text.")
        return dump_json(input)
    blueprint = blueprint_of(program)
    for given in blueprint.arguments(input).values():
        if (text := input_json(given, blueprint.input_schema)) is None:
            raise FoomtimeInputError(
                "This input would not reach the worker as it is, since JSON cannot hold it. "
                "Give secrets and live objects to the worker, as its context."
            )
        return text
    return None


def _comparable(program: Any, text: str | None) -> object:
    """JSON writes a set in any order, so only the program's own type can compare two."""
    schema = blueprint_of(program).input_schema if isinstance(program, type) else None
    if text is not None and schema is not None and schema.is_valid_json(text):
        return identity.canonical(schema.validate_json(text))
    return text and identity.canonical(msgspec.json.decode(text))


class RemoteRun(Generic[T]):
    """Awaiting it gives the result. To stop waiting does not stop the run."""

    def __init__(self, client: RunClient, run_id: str, returns: values.Returns) -> None:
        self.run_id = run_id
        self._client = client
        self._journal = client.journal
        self._returns = returns

    def __await__(self) -> Generator[Any, None, T]:
        return self.result().__await__()

    async def result(self, *, through_pauses: bool = False) -> T:
        """Wait for the end. A run that waits for a person raises, unless `through_pauses`."""
        pause = _FIRST_POLL_SECONDS
        await asyncio.to_thread(self._journal.__enter__)
        try:
            while True:
                was_scheduled = pause < _LAST_POLL_SECONDS or await self._is_scheduled()
                row = await self._row()
                if row.info.status == "finished":
                    return self._result_of(row)
                if (error := await self._error_of(row, through_pauses)) is not None:
                    raise error
                if not was_scheduled:
                    raise FoomtimeCancelledError(
                        f"The workflow of the run {self.run_id!r} was ended from outside. "
                        "Call resume() to go on."
                    )
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LAST_POLL_SECONDS)
        finally:
            await asyncio.to_thread(self._journal.__exit__)

    def _result_of(self, row: RunRow) -> T:
        if row.result is None:
            raise FoomtimeResumeError(
                f"The run {self.run_id!r} has finished, but JSON cannot hold its result. "
                "Annotate main with a supported type.",
                reason="result",
            )
        returns = self._returns or Schema(Any)
        result: T = values.restore_or_explain(row.result, returns, row.info.name)
        return result

    async def _error_of(self, row: RunRow, through_pauses: bool) -> FoomtimeError | None:
        status, summary = row.info.status, row.info.error or ""
        kind, _, message = summary.partition(": ")
        if status == "cancelled":
            return FoomtimeCancelledError(f"The run {self.run_id!r} was cancelled.")
        if status == "failed":
            ours = getattr(errors, kind, None)
            if isinstance(ours, type) and issubclass(ours, FoomtimeError):
                return ours(message, run_id=self.run_id)
            return FoomtimeError(f"The run {self.run_id!r} raised {summary}", run_id=self.run_id)
        if through_pauses or status not in ("suspended", "blocked"):
            return None
        details = await self.show()
        if details.info.status == "blocked":
            reason = "cut_off" if details.cut_off else "blocked"
            data = {"reason": reason, "entries": details.cut_off, "run_id": self.run_id}
            return FoomtimeResumeError(message, **data)
        if details.info.status == "suspended" and details.pending:
            return FoomtimeSuspendedError(message, pending=details.pending, run_id=self.run_id)
        return None

    async def show(self) -> RunDetails:
        """Its status, usage and entries, and what it waits for."""
        return await asyncio.to_thread(self._journal.show, self.run_id)

    async def approve(self, *call_ids: str) -> None:
        await asyncio.to_thread(self._journal.approve, self.run_id, *call_ids)
        await self.wake()

    async def deny(self, *call_ids: str, reason: str = "") -> None:
        await asyncio.to_thread(self._journal.deny, self.run_id, *call_ids, reason=reason)
        await self.wake()

    async def resolve(self, *entry_ids: str, **outcome: Any) -> None:
        """As `Journal.resolve`."""
        await asyncio.to_thread(self._journal.resolve, self.run_id, *entry_ids, **outcome)
        await self.wake()

    async def wake(self) -> None:
        """Have it look at new answers in its journal, unless it has failed or was cancelled."""
        if (await self._row()).info.status not in ("failed", "cancelled"):
            await self.resume()

    async def resume(self) -> None:
        """Have a worker take it up again, from wherever it stopped."""
        row = await self._row()
        if row.info.status == "cancelled":  # its workflow may still be closing, and miss a signal
            with suppress(WorkflowFailureError, RPCError):
                await self._client.temporal.get_workflow_handle(_workflow_id(row)).result()
        if row.info.status != "finished":
            await asyncio.to_thread(self._journal.mark, self.run_id, "queued")
            await self._client.temporal.start_workflow(
                WORKFLOW,
                self.run_id,
                id=_workflow_id(row),
                task_queue=row.start.task_queue or self._client.task_queue,
                task_timeout=HEARTBEAT_TIMEOUT,
                start_signal=WAKE,
            )

    async def cancel(self) -> None:
        """Ask its worker to stop it. Awaiting it then raises `FoomtimeCancelledError`."""
        row = await self._row()
        try:
            await self._client.temporal.get_workflow_handle(_workflow_id(row)).cancel()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:  # it has ended already
                raise
        if row.info.status in ("queued", "suspended", "blocked"):
            await asyncio.to_thread(self._journal.mark, self.run_id, "cancelled")

    async def _row(self) -> RunRow:
        return await asyncio.to_thread(self._journal.row, self.run_id)

    async def _is_scheduled(self) -> bool:
        handle = self._client.temporal.get_workflow_handle(_workflow_id(await self._row()))
        try:
            return (await handle.describe()).status == WorkflowExecutionStatus.RUNNING
        except RPCError as error:
            return error.status != RPCStatusCode.NOT_FOUND


def _workflow_id(row: RunRow) -> str:
    """With the uid, since journals may share a namespace, and a deleted run's id may come again."""
    return f"{row.info.run_id}@{row.uid[:12]}"
