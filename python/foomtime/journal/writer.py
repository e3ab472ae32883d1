"""One attempt's hold on a run: the lock, the epoch, and group commit."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from foomtime.errors import FoomtimeConfigError, FoomtimeError, FoomtimeResumeError
from foomtime.journal import records, tables
from foomtime.journal.api import Journal, lock_or_refuse
from foomtime.journal.database import Database, unusable
from foomtime.journal.records import Record
from foomtime.journal.store import Store
from foomtime.journal.tables import Log, RunRow, RunStatus, Start

_MAX_IDLE_RECORDS = 1_000


class Writer:
    """Records keep their order. Those added during one commit all go into the next."""

    row: RunRow

    def __init__(
        self, journal: Journal, run_id: str, on_failure: Callable[[FoomtimeError], None]
    ) -> None:
        self._journal = journal
        self._run_id = run_id
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._store = Store.acquire(journal.location)
        self._records: list[Record] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._number = 0
        self._flushing = False
        self._in_flight: asyncio.Future[bool] | None = None
        self._locked = False
        """Set on the store's thread, which goes on with `open` even if that is cancelled."""
        self._may_be_locked = False
        self.has_failed = False
        self.is_writing = False
        """False for a replay, for a run that had finished, and after the close."""

    async def open(self, name: str, start: Start) -> Log:
        """Take the run, adding it if it is new, and read what it has."""
        if self._journal.mode == "replay":
            return await self._store.submit_async(partial(self._read, name, start), "read")
        self._may_be_locked = True
        try:
            log = await self._store.submit_async(partial(self._take, name, start), "create")
        except Exception:
            self._may_be_locked = self._locked
            raise
        self.is_writing = self._may_be_locked = self._locked
        self._number = len(log.batches)
        return log

    def _read(self, name: str, start: Start, database: Database) -> Log:
        self.row = tables.get_run(database, self._run_id)
        _check_same(self.row, name, start)
        return tables.read_log(database, self.row)

    def _take(self, name: str, start: Start, database: Database) -> Log:
        if (added := tables.add_run(database, self._run_id, name, start, "running")) is not None:
            self.row = added
            self._lock()
            return Log(database.name, self._run_id, [], [])
        row = self.row = tables.get_run(database, self._run_id, lock=True)
        _check_same(row, name, start)
        _check_context(row, start)
        log = tables.read_log(database, row)
        if row.info.status != "finished":
            self._lock()
            was, row.start = row.start, start
            start.source = start.source or was.source
            if was.task_queue is not None:  # a second submission is compared with the first
                start.task_queue, start.input = was.task_queue, was.input
            if self._journal.mode == "take_over":  # each worker adds its own to those submitted
                start.options, start.defaults = was.options, was.defaults
            tables.shut_out(database, row)
            tables.set_start(database, row)
            tables.set_status(database, row, "running")
        return log

    def _lock(self) -> None:
        lock_or_refuse(self._store, self._run_id, self._journal.mode == "take_over")
        self._locked = True

    def add(self, record: Record) -> None:
        """It is stored with the next commit."""
        if self.is_writing:
            self._records.append(record)
            if len(self._records) > _MAX_IDLE_RECORDS:
                self.flush_soon()

    def flush_soon(self) -> None:
        if not self._flushing:
            self._flushing = True
            self._loop.call_soon(self._flush)

    def commit(self) -> asyncio.Future[None]:
        """Ends when all that was added is on disk. It is cancelled if that cannot happen."""
        waiter = self._loop.create_future()
        if self.has_failed or not self.is_writing:
            waiter.cancel()
        else:
            self._waiters.append(waiter)
            self.flush_soon()
        return waiter

    def _flush(self) -> None:
        if self.is_writing:
            waiters, self._waiters = self._waiters, []
            self._in_flight = self._submit(self._append)
            self._in_flight.add_done_callback(partial(self._flushed, waiters))

    def _submit(self, write: Callable[[int, bytes, Database], bool]) -> asyncio.Future[bool]:
        """Only one batch is on its way at a time, so none can follow one that was lost."""
        pending, self._records = self._records, []
        try:
            batch = records.encode(pending)
        except (TypeError, ValueError) as error:
            refused: asyncio.Future[bool] = self._loop.create_future()
            refused.set_exception(FoomtimeConfigError(f"A model's reply has no JSON form: {error}"))
            return refused
        self._number += 1
        return self._store.submit_async(partial(write, self._number - 1, batch), "append")

    def _append(self, number: int, batch: bytes, database: Database) -> bool:
        return tables.append(database, self.row, number, batch)

    def _flushed(self, waiters: list[asyncio.Future[None]], written: asyncio.Future[bool]) -> None:
        self._in_flight = None
        if (error := self._error_of(written)) is not None:
            self.has_failed = True
            self._on_failure(error)
            for waiter in waiters + self._waiters:
                waiter.cancel()
            return
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._flushing = False
        if self._waiters or self._records:
            self.flush_soon()

    def _error_of(self, written: asyncio.Future[bool]) -> FoomtimeError | None:
        if (error := written.exception()) is not None:
            return (
                error if isinstance(error, FoomtimeError) else unusable(self._journal.name, error)
            )
        if written.result():
            return None
        return FoomtimeResumeError(
            f"The run {self._run_id!r} was taken over by another process, or deleted, so this "
            "one has stopped.",
            reason="fenced",
        )

    async def decisions(self) -> list[records.Decided]:
        """What people have decided, also since this attempt began."""
        reading = self._store.submit_async(lambda db: tables.read_answers(db, self.row), "read")
        answers = [records.decode(batch)[0] for _, batch in await reading]
        return [answer for answer in answers if isinstance(answer, records.Decided)]

    async def end(
        self,
        status: RunStatus,
        cost_usd: float | None,
        error: str | None,
        result: records.Value | None,
    ) -> None:
        """Store the last records, and how the attempt ended."""
        self.is_writing = False
        if self._in_flight is not None:
            await asyncio.wait([self._in_flight])

        def write(number: int, batch: bytes, database: Database) -> bool:
            return self._append(number, batch, database) and tables.end_run(
                database, self.row, status, cost_usd, error, result
            )

        if not self.has_failed:
            ended = self._submit(write)
            with suppress(Exception):
                await ended
            if (failure := self._error_of(ended)) is not None:
                raise failure

    async def release(self) -> None:
        """Let go of the run and the store, whatever became of `open`."""
        self.is_writing = False
        for waiter in self._waiters:
            waiter.cancel()
        if self._may_be_locked:
            self._store.submit(self._unlock, "unlock")
        if not (closed := self._store.release()).done():
            await asyncio.wrap_future(closed)

    def _unlock(self, _: object) -> None:
        if self._locked:
            self._store.unlock(self._run_id, shared=self._journal.mode == "take_over")
            self._locked = False


def _check_context(row: RunRow, start: Start) -> None:
    """Neither a run's work nor its result may pass from one tenant to another."""
    was = row.start
    if was.fingerprint is None:
        return
    if was.business != start.business:
        kind = (was.business or "no").partition("#")[0]
        problem = f"another context ({kind} business value). Resume it from Python, with that one"
    elif was.conversation_id != start.conversation_id:
        problem = "another conversation_id. Pass the same one"
    else:
        return
    raise FoomtimeResumeError(
        f"The run {row.info.run_id!r} began with {problem}, or use a new run_id.", reason="mismatch"
    )


def _check_same(row: RunRow, name: str, start: Start) -> None:
    run_id = row.info.run_id
    if row.info.name != name:
        problem = f"is a run of {row.info.name}, not of {name}"
    elif row.start.fingerprint not in (None, start.fingerprint):
        began = time.strftime("%F %T", time.localtime(row.info.created))
        problem = f"began at {began} with another input"
    elif row.start.fingerprint is not None and row.start.is_typed != start.is_typed:
        raise FoomtimeResumeError(
            f"The run {run_id!r} asked its agent for {'a type' if row.start.is_typed else 'text'}. "
            "Resume it from Python, with the same returns=.",
            reason="mismatch",
        )
    else:
        return
    raise FoomtimeResumeError(
        f"The run {run_id!r} {problem}. Use a new run_id, or delete that run.", reason="mismatch"
    )
