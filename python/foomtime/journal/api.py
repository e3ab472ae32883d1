"""`Journal`: where runs are recorded, and what a person can do to them."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable
from copy import copy
from typing import Any, Literal, Self, TypeAlias, TypeVar

import msgspec
from msgspec.structs import replace

from foomtime.approval import ApprovalRequest
from foomtime.config import Duration, duration_to_ms
from foomtime.errors import FoomtimeConfigError, FoomtimeInputError, FoomtimeResumeError
from foomtime.journal import records, tables
from foomtime.journal.database import Database, display_name, is_postgres
from foomtime.journal.history import History, Recorded, usage_of
from foomtime.journal.store import Access, Store
from foomtime.journal.tables import RunInfo, RunRow, RunStatus
from foomtime.schema import dump_json
from foomtime.usage import AgentUsage

T = TypeVar("T")

EntryState: TypeAlias = Literal[
    "open", "waiting", "approved", "denied", "running", "cut_off", "done", "failed", "forgotten"
]
_UNSET: Any = object()
_MAX_RUN_ID = 200
_NOT_A_PATH = re.compile(r"^:memory:$|://|(^|\s)(host|hostaddr|dbname|user|password|service)\s*=")


class EntryInfo(msgspec.Struct, frozen=True):
    """A recorded turn, step, tool call or nested run."""

    id: str
    kind: records.EntryKind
    name: str
    detail: str
    """A tool call's arguments, the start of a prompt, or the numbers that a step was given."""
    state: EntryState
    depth: int
    replies: int


class RunDetails(msgspec.Struct, frozen=True):
    """A run, with all that it has recorded."""

    info: RunInfo
    input: Any
    result: Any
    """With `input`, as JSON data."""
    usage: AgentUsage
    pending: tuple[ApprovalRequest, ...]
    cut_off: tuple[EntryInfo, ...]
    entries: tuple[EntryInfo, ...]
    """Each one followed by those inside it."""


class Journal:
    """A SQLite file, or a `postgresql://` URL. Its methods block briefly, and any thread may call.

    It connects while it is in use. As a context manager, it stays connected, which saves time
    between short runs. `patience` is how long a resumed run that makes no progress may take to
    reach a recorded effect.
    """

    mode: Literal["resume", "take_over", "replay"] = "resume"
    source: str | None = None
    winding_down = False
    """Set on the copy that one run is `using`: it begins no more effects."""
    effects_running = 0

    def __init__(self, location: str | os.PathLike[str], *, patience: Duration = "3s") -> None:
        given = os.fspath(location) if isinstance(location, (str, os.PathLike)) else None
        if not given or (not is_postgres(given) and _NOT_A_PATH.search(given)):
            raise FoomtimeConfigError(
                "A journal is the path of a file, or a URL that begins with postgresql://."
            )
        milliseconds = duration_to_ms(patience)
        if not milliseconds:
            raise FoomtimeConfigError(f'patience is a duration such as "30s"; got {patience!r}.')
        self.location = given if is_postgres(given) else os.path.realpath(os.path.expanduser(given))
        self.name = display_name(self.location)
        self.patience = milliseconds / 1000
        self._held: list[Store] = []

    def __repr__(self) -> str:
        return f"Journal({self.name!r})"

    def __enter__(self) -> Self:
        self._held.append(Store.acquire(self.location))
        return self

    def __exit__(self, *error: object) -> None:
        self._held.pop().release().result()

    def using(
        self, mode: Literal["resume", "take_over", "replay"] = "resume", source: str | None = None
    ) -> Self:
        """The same journal for a worker, a replay or the command line."""
        other = copy(self)
        other.mode, other.source = mode, source
        return other

    def transact(self, access: Access, work: Callable[[Store, Database], T]) -> T:
        """Run `work` in one transaction."""
        store = Store.acquire(self.location)
        try:
            return store.submit(lambda database: work(store, database), access).result()
        finally:
            store.release().result()

    def list(self) -> tuple[RunInfo, ...]:
        """Every run, oldest first."""
        return self.transact(
            "read", lambda store, db: tuple(_as_now(store, run) for run in tables.list_runs(db))
        )

    def show(self, run_id: str) -> RunDetails:
        """One run, with its entries and what it waits for."""

        def read(store: Store, database: Database) -> tuple[RunRow, RunInfo, tables.Log]:
            row = tables.get_run(database, checked_run_id(run_id))
            return row, _as_now(store, row.info), tables.read_log(database, row)

        row, info, log = self.transact("read", read)
        history, is_live = log.history(), info.status == "running"
        tops = [entry for entry in history.entries.values() if entry.parent is None]
        return RunDetails(
            info,
            msgspec.json.decode(row.start.input or "null"),
            msgspec.json.decode(row.result.json if row.result else "null"),
            usage_of(history.entries.values()),
            tuple(entry.request() for entry in _pending(history, info)),
            () if is_live else tuple(describe(entry) for entry in history.cut_off()),
            tuple(describe(entry, is_live) for top in tops for entry in top.walk()),
        )

    def approve(self, run_id: str, *call_ids: str) -> None:
        """Let waiting calls run, with the arguments that they showed."""
        self._decide(run_id, call_ids, None)

    def deny(self, run_id: str, *call_ids: str, reason: str = "") -> None:
        """Refuse waiting calls. The model is told the reason."""
        self._decide(run_id, call_ids, reason)

    def _decide(self, run_id: str, call_ids: tuple[str, ...], denial: str | None) -> None:
        def decide(entry: Recorded) -> records.Record | None:
            if entry.asked is None:
                raise FoomtimeInputError(f"{entry.id} does not wait for approval.")
            if entry.decision is None:
                return records.Decided(entry.id, denial)
            if (entry.decision.denial is None) != (denial is None):
                was = "approved" if entry.decision.denial is None else "denied"
                raise FoomtimeInputError(f"{entry.id} is already {was}, and that is final.")
            return None

        self._answer(run_id, call_ids, decide, when_stopped=False)

    def resolve(
        self,
        run_id: str,
        *entry_ids: str,
        result: object = _UNSET,
        error: str | None = None,
        retry: bool = False,
        forget: bool = False,
    ) -> None:
        """Say what became of effects that were cut off.

        Give the `result` of one that took place, an `error` for its caller, or `retry` to run it
        again. `forget` is for any entry that a changed program will not reach.
        """
        if (result is not _UNSET) + (error is not None) + retry + forget != 1:
            raise FoomtimeInputError("Give one of result, error, retry and forget.")
        value = None if result is _UNSET else records.Value(dump_json(result), "given")

        def resolve(entry: Recorded) -> records.Record:
            if forget:
                return records.Forgotten(entry.id)
            if entry.began is None and not entry.is_inexact:
                raise FoomtimeInputError(f"{entry.id} was not cut off, or is already resolved.")
            if retry:
                return records.Reopened(entry.id)
            if error is not None:
                failure = records.Failure("foomtime.errors:ToolError", error)
                return records.Returned(entry.id, error=failure)
            return records.Returned(entry.id, value)

        self._answer(run_id, entry_ids, resolve, when_stopped=True)

    def _answer(
        self,
        run_id: str,
        ids: tuple[str, ...],
        answer_for: Callable[[Recorded], records.Record | None],
        when_stopped: bool,
    ) -> None:
        if not ids:
            raise FoomtimeInputError("Name at least one call or entry, by its id.")

        def write(store: Store, database: Database) -> None:
            row = tables.get_run(database, checked_run_id(run_id), lock=True)
            if when_stopped and row.info.status == "running":
                _refuse_if_running(store, run_id)
            entries = tables.read_log(database, row).history().entries
            if when_stopped:
                # A new epoch: the answer is final, even if the last writer was only frozen.
                tables.shut_out(database, row)
            for id in dict.fromkeys(ids):
                if id not in entries:
                    raise FoomtimeInputError(
                        f"The run {run_id!r} has no entry {id!r}. `foomtime runs show` lists them."
                    )
                record = answer_for(entries[id])
                if record is not None and not tables.answer(database, row, id, record):
                    raise FoomtimeInputError(f"{id} has been forgotten, and takes no decision.")

        self.transact("write", write)

    def delete(self, run_id: str) -> None:
        """Remove a run that is not running, with all its records."""

        def delete(store: Store, database: Database) -> None:
            row = tables.get_run(database, checked_run_id(run_id), lock=True)
            _refuse_if_running(store, run_id)
            tables.delete_run(database, row)

        self.transact("write", delete)

    def mark(self, run_id: str, status: RunStatus, error: str | None = None) -> None:
        """Set the status of an unfinished run, for its scheduler."""

        def mark(store: Store, database: Database) -> None:
            row = tables.get_run(database, run_id, lock=True)
            if row.info.status != "finished" and (row.info.status, status) != ("running", "queued"):
                if status == "cancelled":
                    tables.shut_out(database, row)
                tables.set_status(database, row, status, error)

        self.transact("write", mark)

    def row(self, run_id: str) -> RunRow:
        """How a run was started and how it stands, without its entries."""
        return self.transact("read", lambda _, db: tables.get_run(db, checked_run_id(run_id)))


JournalLike: TypeAlias = Journal | str | os.PathLike[str]


def as_journal(journal: JournalLike) -> Journal:
    return journal if isinstance(journal, Journal) else Journal(journal)


def checked_run_id(run_id: object) -> str:
    if (
        not isinstance(run_id, str)
        or not 0 < len(run_id) <= _MAX_RUN_ID
        or not run_id.isprintable()
    ):
        raise FoomtimeConfigError(
            f"A run_id is 1 to {_MAX_RUN_ID} printable characters; got {run_id!r:.250}."
        )
    return run_id


def lock_or_refuse(store: Store, run_id: str, shared: bool = False) -> None:
    """Workers share the lock, since Temporal has chosen between them and the epoch enforces it."""
    for _ in range(3):  # a look at its status takes the lock for a moment
        if store.lock(run_id, shared=shared):
            return
        time.sleep(0.02)
    raise FoomtimeResumeError(
        f"The run {run_id!r} is running, here or in another process. Wait for that, or stop it.",
        reason="busy",
    )


def _refuse_if_running(store: Store, run_id: str) -> None:
    lock_or_refuse(store, run_id)
    store.unlock(run_id)


def _as_now(store: Store, run: RunInfo) -> RunInfo:
    """A run that is marked as running, with nobody holding its lock, has crashed."""
    if run.status != "running" or not store.lock(run.run_id):
        return run
    store.unlock(run.run_id)
    return replace(run, status="interrupted")


def _pending(history: History, info: RunInfo) -> list[Recorded]:
    waiting = history.undecided()
    if info.status == "suspended":
        latest = set(history.last_ending.pending)
        return [entry for entry in waiting if entry.id in latest]
    return [] if info.status == "finished" else waiting


def describe(entry: Recorded, is_live: bool = False) -> EntryInfo:
    opened = entry.opened
    depth, replies = sum(1 for _ in entry.ancestors()), len(entry.replies) + len(entry.exchanges)
    state = _state(entry, is_live)
    return EntryInfo(entry.id, opened.kind, opened.name, opened.detail, state, depth, replies)


def _state(entry: Recorded, is_live: bool) -> EntryState:
    if entry.forgotten:
        return "forgotten"
    if entry.outcome is not None:
        return "done"
    if entry.began is not None and not entry.stands:
        return "running" if is_live and not entry.failure else "cut_off"
    if entry.failure is not None and (entry.failure.error or entry.stands):
        return "failed"
    if entry.decision is not None:
        return "approved" if entry.decision.denial is None else "denied"
    return "open" if entry.asked is None else "waiting"
