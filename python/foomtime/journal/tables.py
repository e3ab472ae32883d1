"""Every query, written once for both databases."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Any, Literal, TypeAlias
from zlib import crc32

import msgspec

from foomtime.config import AgentConfig, Replace, duration_to_ms
from foomtime.context import new_id
from foomtime.errors import FoomtimeInputError
from foomtime.journal import records
from foomtime.journal.database import Database, damaged
from foomtime.journal.history import History

RunStatus: TypeAlias = Literal[
    "queued", "running", "interrupted", "suspended", "blocked", "failed", "cancelled", "finished"
]


class Start(msgspec.Struct, omit_defaults=True):
    """What a run was started with."""

    fingerprint: str | None = None
    """A digest of the input; `None` until a queued run begins."""
    input: str | None = None
    """As JSON; `None` where the program takes none."""
    input_is_lost: bool = False
    """JSON could not hold the input as it was."""
    is_typed: bool = True
    """False for an agent that was asked for text."""
    business: str | None = None
    """The type of its business value, with a short digest if that is a bare id. Never the value."""
    conversation_id: str | None = None
    source: str | None = None
    """The program, as `FILE:NAME`."""
    options: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    """With `options`, the run's own config, as `plain_options` gives it."""
    task_queue: str | None = None
    """Set where Temporal schedules it."""

    def run_options(self) -> dict[str, Any]:
        own, defaults = config_fields(self.options), config_fields(self.defaults)
        return {**own, "defaults": defaults, "conversation_id": self.conversation_id}


def plain_options(config: AgentConfig) -> dict[str, Any]:
    """The fields that JSON can hold, which are all but live models and harnesses."""
    plain: dict[str, Any] = {}
    for name, value in vars(config).items():
        if isinstance(value, timedelta):
            plain[name] = f"{duration_to_ms(value):.3f}ms"
        elif isinstance(value, Replace):
            plain[name] = {"replace": value.text}
        elif isinstance(value, (str, int, float, tuple)):
            plain[name] = value
    return plain


def config_fields(plain: dict[str, Any]) -> dict[str, Any]:
    """The way back from `plain_options`."""
    return {k: Replace(v["replace"]) if isinstance(v, dict) else v for k, v in plain.items()}


class RunInfo(msgspec.Struct, frozen=True):
    """One run of a journal. Times are in seconds since the epoch."""

    run_id: str
    name: str
    status: RunStatus
    created: float
    updated: float
    cost_usd: float | None
    """As of the end of its last attempt."""
    error: str | None


class RunRow(msgspec.Struct):
    info: RunInfo
    uid: str
    """Tells it from a deleted run of the same id."""
    epoch: int
    start: Start
    result: records.Value | None


_INFO = "run_id, name, status, created, updated, cost_usd, error"


def list_runs(database: Database) -> list[RunInfo]:
    return [RunInfo(*row) for row in database.rows(f"SELECT {_INFO} FROM foomtime_runs ORDER BY 4")]


def get_run(database: Database, run_id: str, *, lock: bool = False) -> RunRow:
    query = f"SELECT {_INFO}, uid, epoch, start, result FROM foomtime_runs WHERE run_id = ?"
    for *info, uid, epoch, start, result in database.rows(query + database.row_lock * lock, run_id):
        try:
            value = result and msgspec.json.decode(_checked(result), type=records.Value)
            started = msgspec.json.decode(_checked(start), type=Start)
        except (ValueError, TypeError) as error:
            raise damaged(database.name, f"run {run_id!r}: {error}") from error
        return RunRow(RunInfo(*info), uid, epoch, started, value)
    raise FoomtimeInputError(
        f"The journal {database.name} has no run {run_id!r}. `foomtime runs list` names them."
    )


def _sealed(value: object) -> bytes:
    data = msgspec.json.encode(value)
    return b"%08x%b" % (crc32(data), data)


def _checked(sealed: bytes) -> bytes:
    if int(sealed[:8], 16) != crc32(data := sealed[8:]):
        raise ValueError("a checksum does not match")
    return data


def add_run(
    database: Database, run_id: str, name: str, start: Start, status: RunStatus
) -> RunRow | None:
    """The new run, or `None` if the id is taken."""
    now, uid = time.time(), new_id()
    is_new = database.change(
        "INSERT INTO foomtime_runs (run_id, uid, name, status, epoch, created, updated, start) "
        "VALUES (?, ?, ?, ?, 0, ?, ?, ?) ON CONFLICT (run_id) DO NOTHING",
        *(run_id, uid, name, status, now, now, _sealed(start)),
    )
    info = RunInfo(run_id, name, status, now, now, None, None)
    return RunRow(info, uid, 0, start, None) if is_new else None


def shut_out(database: Database, row: RunRow) -> None:
    """Begin a new epoch, in which no earlier writer can write."""
    row.epoch += 1
    database.change("UPDATE foomtime_runs SET epoch = ? WHERE uid = ?", row.epoch, row.uid)


def set_start(database: Database, row: RunRow) -> None:
    database.change("UPDATE foomtime_runs SET start = ? WHERE uid = ?", _sealed(row.start), row.uid)


def set_status(
    database: Database, row: RunRow, status: RunStatus, error: str | None = None
) -> None:
    database.change(
        "UPDATE foomtime_runs SET status = ?, error = ?, updated = ? WHERE uid = ?",
        *(status, error, time.time(), row.uid),
    )


def append(database: Database, row: RunRow, number: int, batch: bytes) -> bool:
    """Add a batch of records. False where another writer has taken the run."""
    return bool(
        database.change(
            "INSERT INTO foomtime_batches SELECT uid, ?, epoch, ?, ? FROM foomtime_runs "
            f"WHERE uid = ? AND epoch = ?{database.row_lock}",
            *(number, crc32(batch), batch, row.uid, row.epoch),
        )
    )


def end_run(
    database: Database,
    row: RunRow,
    status: RunStatus,
    cost_usd: float | None,
    error: str | None,
    result: records.Value | None,
) -> bool:
    return bool(
        database.change(
            "UPDATE foomtime_runs SET status = ?, updated = ?, cost_usd = ?, error = ?, result = ? "
            "WHERE uid = ? AND epoch = ?",
            *(status, time.time(), cost_usd, error, result and _sealed(result), row.uid, row.epoch),
        )
    )


def answer(database: Database, row: RunRow, entry: str, record: records.Record) -> bool:
    """Add a person's word on an entry. It follows all that the current epoch writes."""
    batch = records.encode([record])
    return bool(
        database.change(
            "INSERT INTO foomtime_answers VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            *(row.uid, row.epoch, entry, crc32(batch), batch),
        )
    )


def delete_run(database: Database, row: RunRow) -> None:
    for table in ("runs", "batches", "answers"):
        database.change(f"DELETE FROM foomtime_{table} WHERE uid = ?", row.uid)


class Log(msgspec.Struct):
    """A run's rows as they were read. Decoding waits until the transaction is over."""

    database_name: str
    run_id: str
    batches: list[tuple[int, bytes]]
    """Each with its epoch."""
    answers: list[tuple[int, bytes]]

    def history(self) -> History:
        ordered = sorted([*self.batches, *self.answers], key=lambda batch: batch[0])
        try:
            return History((epoch, records.decode(batch)) for epoch, batch in ordered)
        except (ValueError, KeyError) as error:
            raise damaged(self.database_name, f"run {self.run_id!r}: {error!r}") from error


def read_log(database: Database, row: RunRow) -> Log:
    query = "SELECT epoch, checksum, records, number FROM foomtime_batches WHERE uid = ? ORDER BY 4"
    rows = database.rows(query, row.uid)
    if any(each[3] != number for number, each in enumerate(rows)):
        raise damaged(database.name, f"run {row.info.run_id!r} lacks some of its records")
    batches = _verified(database, row, rows)
    return Log(database.name, row.info.run_id, batches, read_answers(database, row))


def read_answers(database: Database, row: RunRow) -> list[tuple[int, bytes]]:
    query = "SELECT epoch, checksum, records FROM foomtime_answers WHERE uid = ?"
    return _verified(database, row, database.rows(query, row.uid))


def _verified(database: Database, row: RunRow, rows: Any) -> list[tuple[int, bytes]]:
    if any(not isinstance(each[2], bytes) or crc32(each[2]) != each[1] for each in rows):
        raise damaged(database.name, f"run {row.info.run_id!r}: a checksum does not match")
    return [(each[0], each[2]) for each in rows]
