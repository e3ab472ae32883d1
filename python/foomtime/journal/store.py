"""A journal's one connection in this process, on a thread of its own.

Whatever is waiting when the thread comes free goes into one transaction, so concurrent runs
share a sync to disk as concurrent turns do.
"""

from __future__ import annotations

import os
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from foomtime.errors import FoomtimeError
from foomtime.journal.database import Database, connect

T = TypeVar("T")
Access = Literal["read", "write", "create", "append"]
"""`create` may make the file. An `append` locks no other writer's rows, and raises no error of
its own."""


class _Task(NamedTuple):
    work: Callable[[Database], Any] | None
    """`None` closes the store."""
    access: Access
    outcome: Future[Any]


class Store:
    """Get one with `acquire`, and `release` it once."""

    _open: ClassVar[dict[str, Store]] = {}
    _registry = threading.Lock()

    def __init__(self, location: str) -> None:
        self._location = location
        self._users = 0
        self._database: Database | None = None
        self._tasks: SimpleQueue[_Task] = SimpleQueue()
        self._running: Counter[str] = Counter()
        """The runs that this process has locked. A connection's own locks never refuse it."""
        threading.Thread(target=self._serve, name="foomtime-journal", daemon=True).start()

    @classmethod
    def acquire(cls, location: str) -> Store:
        with cls._registry:
            if (store := cls._open.get(location)) is None:
                store = cls._open[location] = cls(location)
            store._users += 1
            return store

    def release(self) -> Future[None]:
        """The last release closes the connection, which leaves a SQLite journal as one file."""
        with self._registry:
            self._users -= 1
            if self._users:
                done: Future[None] = Future()
                done.set_result(None)
                return done
            self._open.pop(self._location, None)
        return self._enqueue(None, "read")

    def submit(self, work: Callable[[Database], T], access: Access) -> Future[T]:
        """Run `work` in a transaction. The future ends after the commit."""
        return self._enqueue(work, access)

    def _enqueue(self, work: Callable[[Database], Any] | None, access: Access) -> Future[Any]:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()
        self._tasks.put(_Task(work, access, outcome))
        return outcome

    def lock(self, database: Database, run_id: str, *, shared: bool = False) -> bool:
        """Try to take a run's lock. Call it, and `unlock`, from submitted work."""
        if (self._running[run_id] and not shared) or not database.lock(run_id, shared=shared):
            return False
        self._running[run_id] += 1
        return True

    def unlock(self, database: Database, run_id: str, *, shared: bool = False) -> None:
        self._running -= Counter([run_id])
        database.unlock(run_id, shared=shared)

    def _serve(self) -> None:
        task = self._tasks.get()
        while task.work is not None:
            group, following = [task], None
            while self._can_share(task) and not self._tasks.empty():
                following = self._tasks.get()
                if not self._can_share(following):
                    break
                group.append(following)
                following = None
            self._transact(group)
            task = following or self._tasks.get()
        self._disconnect()
        task.outcome.set_result(None)

    def _can_share(self, task: _Task) -> bool:
        """Where rows are locked, two groups that took runs from each other could deadlock."""
        if task.access == "create":
            return self._database is not None and not self._database.row_lock
        return task.access == "append"

    def _transact(self, group: list[_Task]) -> None:
        access = group[0].access
        try:
            database = self._begin(access)
            results = [_attempt(task, database, len(group) > 1) for task in group]
            database.change("COMMIT")
        except BaseException as error:
            self._undo()
            for task in group:
                task.outcome.set_exception(error)
        else:
            for task, result in zip(group, results, strict=True):
                if isinstance(result, FoomtimeError):
                    task.outcome.set_exception(result)
                else:
                    task.outcome.set_result(result)

    def _begin(self, access: Access) -> Database:
        if self._database is not None:
            with suppress(FoomtimeError):
                self._database.begin(writing=access != "read")
                return self._database
            self._disconnect()  # a server may have dropped it while it was idle
        self._database = connect(self._location, create=access == "create")
        self._database.begin(writing=access != "read")
        return self._database

    def _undo(self) -> None:
        try:
            if self._database is not None:
                self._database.change("ROLLBACK")
        except FoomtimeError:
            self._disconnect()

    def _disconnect(self) -> None:
        if self._database is not None:
            database, self._database = self._database, None
            with suppress(Exception):
                database.close()

    @classmethod
    def _forget_all(cls) -> None:
        cls._open, cls._registry = {}, threading.Lock()


def _attempt(task: _Task, database: Database, in_company: bool) -> Any:
    """The result of a task, or the error that fails it alone."""
    assert task.work is not None
    if task.access == "append" or not in_company:
        return task.work(database)
    database.change("SAVEPOINT task")
    try:
        result = task.work(database)
    except FoomtimeError as error:
        if error.data.get("reason") == "storage":
            raise
        database.change("ROLLBACK TO task")
        result = error
    database.change("RELEASE task")
    return result


if hasattr(os, "register_at_fork"):
    # A forked child has none of the stores' threads.
    os.register_at_fork(after_in_child=Store._forget_all)
