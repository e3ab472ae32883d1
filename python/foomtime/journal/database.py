"""What differs between SQLite and Postgres: connecting, transactions and a run's lock."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from foomtime.errors import FoomtimeConfigError, FoomtimeResumeError
from foomtime.extras import import_extra
from foomtime.journal.records import FORMAT

_URL = re.compile(
    r"""(?P<scheme> \w+:// )
    (?: (?P<user> [^:@/?]* ) (?: :[^@/?]* )? @ )?
    (?! [^/]*@ )
    (?P<place> (?: \[[^]]*] | :\d*(?=[,/?]|$) | [^:@/?[] )* (?: /[^@?]* )? )
    (?: \?.* )?""",
    re.VERBOSE | re.DOTALL,
)
_TABLES = (
    "CREATE TABLE foomtime_format (version INTEGER NOT NULL)",
    f"INSERT INTO foomtime_format VALUES ({FORMAT})",
    """CREATE TABLE foomtime_runs (
        run_id TEXT PRIMARY KEY, uid TEXT NOT NULL UNIQUE, name TEXT NOT NULL,
        status TEXT NOT NULL, epoch BIGINT NOT NULL, created DOUBLE PRECISION NOT NULL,
        updated DOUBLE PRECISION NOT NULL, cost_usd DOUBLE PRECISION, error TEXT,
        start BYTEA NOT NULL, result BYTEA)""",
    """CREATE TABLE foomtime_batches (
        uid TEXT NOT NULL, number BIGINT NOT NULL, epoch BIGINT NOT NULL,
        checksum BIGINT NOT NULL, records BYTEA NOT NULL, PRIMARY KEY (uid, number))""",
    """CREATE TABLE foomtime_answers (
        uid TEXT NOT NULL, epoch BIGINT NOT NULL, entry TEXT NOT NULL,
        checksum BIGINT NOT NULL, records BYTEA NOT NULL, PRIMARY KEY (uid, epoch, entry))""",
)


class Database(ABC):
    """One connection, used from one thread. Queries mark their parameters with `?`."""

    name: str
    """For messages: it holds no password."""
    row_lock = ""
    """Ends a SELECT whose rows must not change before the transaction does."""

    @abstractmethod
    def rows(self, query: str, *parameters: object) -> Sequence[Any]: ...

    @abstractmethod
    def change(self, query: str, *parameters: object) -> int:
        """Run a statement, and count the rows that it changed."""

    @abstractmethod
    def begin(self, *, writing: bool) -> None: ...

    @abstractmethod
    def lock(self, run_id: str, *, shared: bool = False) -> bool:
        """Try to mark a run as being worked on. The mark goes when this process does."""

    @abstractmethod
    def unlock(self, run_id: str, *, shared: bool = False) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Also undoes an open transaction."""

    def _create_tables(self) -> None:
        for statement in _TABLES:
            self.change(statement)

    def _check_format(self) -> None:
        versions = [version for (version,) in self.rows("SELECT version FROM foomtime_format")]
        if len(versions) != 1 or not isinstance(versions[0], int):
            raise damaged(self.name, "it has no format version")
        if versions[0] > FORMAT:
            raise FoomtimeResumeError(
                f"The journal {self.name} has format {versions[0]}, and this foomtime reads up to "
                f"{FORMAT}. Upgrade foomtime.",
                reason="newer",
            )


def is_postgres(location: str) -> bool:
    return location.startswith(("postgres://", "postgresql://"))


def display_name(location: str) -> str:
    """`location` without the password and parameters of a URL."""
    if not is_postgres(location):
        return location
    # Read in any other way, a part of the password would be sent to a name server and quoted.
    if (url := _URL.fullmatch(location)) is None:
        raise FoomtimeConfigError(
            "The journal's URL is not of the form postgresql://user:password@host:port/database. "
            "In its user name and password, percent-encode any of @ / ? and %."
        )
    return url["scheme"] + (f"{url['user']}@" if url["user"] else "") + url["place"]


def connect(location: str, *, create: bool) -> Database:
    if is_postgres(location):
        database: Database = import_extra("foomtime.journal.postgres", "temporal").Postgres(
            location
        )
        return database
    from foomtime.journal.sqlite import SQLite

    return SQLite(location, create)


def lock_number(run_id: str) -> int:
    return int.from_bytes(blake2b(os.fsencode(run_id), digest_size=7).digest())


def damaged(name: str, problem: object) -> FoomtimeResumeError:
    return FoomtimeResumeError(
        f"The journal {name} is damaged, or is not a journal ({problem}). It was left as it is. "
        "Restore it from a backup, or name another file.",
        reason="damaged",
    )


def unusable(name: str, problem: object) -> FoomtimeResumeError:
    return FoomtimeResumeError(
        f"The journal {name} cannot be used ({problem}). No effect runs unrecorded: fix that, "
        "and resume the run.",
        reason="storage",
    )
