"""A journal that many machines share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from foomtime.errors import FoomtimeConfigError, FoomtimeError
from foomtime.journal.database import Database, display_name, lock_number, unusable

_DEFAULTS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
_SETTINGS = (
    # A frozen worker's open transaction must not keep its successor out.
    "SET idle_in_transaction_session_timeout = '5s'",
    "SET default_transaction_isolation = 'read committed'",
    "SELECT set_config('synchronous_commit', 'on', false) "
    "WHERE current_setting('synchronous_commit') = 'off'",
)


class Postgres(Database):
    row_lock = " FOR UPDATE"

    def __init__(self, url: str) -> None:
        self.name = display_name(url)
        try:
            conninfo = make_conninfo("", **{**_DEFAULTS, **conninfo_to_dict(url)})
        except psycopg.Error:  # its message quotes the URL
            raise FoomtimeConfigError(
                f"The URL of the journal {self.name} is malformed. Check the names of its "
                "parameters, and percent-encode any special characters."
            ) from None
        try:
            self._connection = psycopg.connect(conninfo, autocommit=True)
        except psycopg.Error as error:
            raise self._explained(error) from None
        try:
            self._prepare()
        except BaseException:
            self.close()
            raise

    def _prepare(self) -> None:
        for setting in _SETTINGS:
            self.change(setting)
        if not self._has_tables():
            self.begin(writing=True)
            self.change("SELECT pg_advisory_xact_lock(?)", lock_number(""))
            if not self._has_tables():
                self._create_tables()
            self.change("COMMIT")
        self._check_format()

    def _has_tables(self) -> bool:
        query = "SELECT 1 FROM pg_class WHERE relname = ? AND pg_table_is_visible(oid)"
        return bool(self.rows(query, "foomtime_format"))

    def _execute(self, query: str, parameters: Sequence[object]) -> psycopg.Cursor[Any]:
        try:
            return self._connection.execute(query.replace("?", "%s").encode(), parameters)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def _explained(self, error: psycopg.Error) -> FoomtimeError:
        return unusable(self.name, str(error).partition("\n")[0])

    def rows(self, query: str, *parameters: object) -> Sequence[Any]:
        return self._execute(query, parameters).fetchall()

    def change(self, query: str, *parameters: object) -> int:
        return self._execute(query, parameters).rowcount

    def begin(self, *, writing: bool) -> None:
        self.change("BEGIN" if writing else "BEGIN ISOLATION LEVEL REPEATABLE READ")

    def lock(self, run_id: str, *, shared: bool = False) -> bool:
        query = f"SELECT pg_try_advisory_lock{'_shared' * shared}(?)"
        return bool(self.rows(query, lock_number(run_id))[0][0])

    def unlock(self, run_id: str, *, shared: bool = False) -> None:
        self.change(f"SELECT pg_advisory_unlock{'_shared' * shared}(?)", lock_number(run_id))

    def close(self) -> None:
        self._connection.close()
