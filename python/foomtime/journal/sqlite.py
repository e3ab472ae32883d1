"""A journal in a file."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from foomtime.errors import FoomtimeConfigError, FoomtimeError
from foomtime.journal.database import Database, damaged, lock_number, unusable
from foomtime.journal.locks import OWNER_ONLY, LockFile

_BUSY_SECONDS = 30.0
_SIGNS_OF_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class SQLite(Database):
    def __init__(self, path: str, create: bool) -> None:
        self.name = path
        self._writable = False
        self._locks: LockFile | None = None
        try:
            if create:
                with suppress(FileExistsError):
                    os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, OWNER_ONLY))
            if not os.path.isfile(path):
                raise FoomtimeConfigError(f"There is no journal file at {path}.")
            # Reading a WAL file makes two more beside it, which a read-only folder does not allow.
            self._sealed = not (
                os.access(Path(path).parent, os.W_OK) or os.path.exists(f"{path}-wal")
            )
            self._connection = sqlite3.connect(
                f"{Path(path).as_uri()}?{'immutable=1' if self._sealed else 'mode=rw'}",
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                uri=True,
            )
        except FileNotFoundError:
            raise FoomtimeConfigError(f"The folder of the journal {path} does not exist.") from None
        except (OSError, sqlite3.Error) as error:
            raise unusable(path, error) from error
        try:
            self._prepare(create)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool) -> None:
        if create and not self._table_names():
            os.chmod(self.name, OWNER_ONLY)
            self.begin(writing=True)
            if not self._table_names():
                self._create_tables()
            self.change("COMMIT")
        if "foomtime_format" not in self._table_names():
            raise damaged(self.name, "it has no foomtime tables")
        self._check_format()

    def _table_names(self) -> list[str]:
        return [name for (name,) in self.rows("SELECT name FROM sqlite_master")]

    def rows(self, query: str, *parameters: object) -> Sequence[Any]:
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def change(self, query: str, *parameters: object) -> int:
        try:
            return self._connection.execute(query, parameters).rowcount
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error) -> FoomtimeError:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
        return (damaged if code in _SIGNS_OF_DAMAGE else unusable)(self.name, error)

    def begin(self, *, writing: bool) -> None:
        if writing and not self._writable:
            self._use_wal()
            self.change("PRAGMA synchronous = FULL")
            self.change("PRAGMA fullfsync = ON")
            self._writable = True
        self.change("BEGIN IMMEDIATE" if writing else "BEGIN")

    def _use_wal(self) -> None:
        # SQLite does not wait for its turn here, and two processes may be creating the file.
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL").fetchall()
                return
            except sqlite3.Error as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise self._explained(error) from error
            time.sleep(0.005)

    def lock(self, run_id: str, *, shared: bool = False) -> bool:
        if self._sealed:
            return True
        try:
            self._locks = self._locks or LockFile.acquire(f"{self.name}-lock")
            return self._locks.lock(lock_number(run_id))
        except OSError as error:
            raise unusable(self.name, error) from error

    def unlock(self, run_id: str, *, shared: bool = False) -> None:
        if self._locks is not None:
            self._locks.unlock(lock_number(run_id))

    def close(self) -> None:
        try:
            self._connection.close()
        finally:
            if self._locks is not None:
                self._locks.release()
