"""A journal's one connection in this process, on a thread of its own.

Whatever is waiting when the thread comes free goes into one transaction, so concurrent runs
share a sync to disk as concurrent turns do.
"""

from __future__ import annotations

import asyncio
import threading
from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from foomtime.errors import FoomtimeError
from foomtime.journal.database import Database, connect
from foomtime.journal.shared import Shared

T = TypeVar("T")
Access = Literal["read", "write", "create", "append", "unlock"]
"""`create` may make the file. An `append` locks no other writer's rows, and raises no error of
its own. An `unlock` is like it, but is called again if its transaction fails."""
_WITHOUT_ERRORS = ("append", "unlock")


class _Task(NamedTuple):
    work: Callable[[Database], Any] | None
    """`None` closes the store."""
    access: Access
    outcome: Future[Any] | asyncio.Future[Any]


_Ended: TypeAlias = list[tuple[Future[Any] | asyncio.Future[Any], Any]]
"""Outcomes, each with its result or its error."""


class Store(Shared[Future[None]]):
    """A journal's connection, and the thread that works on it."""

    def __init__(self, location: str) -> None:
        super().__init__(location)
        self._database: Database | None = None
        self._tasks: SimpleQueue[_Task] = SimpleQueue()
        self._held: Counter[tuple[str, bool]] = Counter()
        """The runs that this process has locked, shared or not. Its own locks never refuse it."""
        threading.Thread(target=self._serve, name="foomtime-journal", daemon=True).start()

    def release(self) -> Future[None]:
        """The last release closes the connection, which leaves a SQLite journal as one file."""
        if (closed := super().release()) is None:
            closed = Future()
            closed.set_result(None)
        return closed

    def _close(self) -> Future[None]:
        return self._enqueue(None, "read")

    def submit(self, work: Callable[[Database], T], access: Access) -> Future[T]:
        """Run `work` in a transaction. The future ends after the commit."""
        return self._enqueue(work, access)

    def submit_async(self, work: Callable[[Database], T], access: Access) -> asyncio.Future[T]:
        """`submit`, from an event loop, which is woken once for all its work in a commit."""
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._tasks.put(_Task(work, access, outcome))
        return outcome

    def _enqueue(self, work: Callable[[Database], Any] | None, access: Access) -> Future[Any]:
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()
        self._tasks.put(_Task(work, access, outcome))
        return outcome

    def lock(self, run_id: str, *, shared: bool = False) -> bool:
        """Try to take a run's lock. Call it, and `unlock`, from submitted work."""
        assert self._database is not None
        is_held = not shared and ((run_id, False) in self._held or (run_id, True) in self._held)
        if is_held or not self._database.lock(run_id, shared=shared):
            return False
        self._held[run_id, shared] += 1
        return True

    def unlock(self, run_id: str, *, shared: bool = False) -> None:
        if self._database is not None:
            self._database.unlock(run_id, shared=shared)
        self._held[run_id, shared] -= 1
        if not self._held[run_id, shared]:
            del self._held[run_id, shared]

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
        return task.access in _WITHOUT_ERRORS

    def _transact(self, group: list[_Task]) -> None:
        access = group[0].access
        try:
            database = self._begin(access)
            results = [_attempt(task, database, len(group) > 1) for task in group]
            database.change("COMMIT")
        except BaseException as error:
            self._undo(group)
            results = [error] * len(group)
        by_loop: dict[asyncio.AbstractEventLoop | None, _Ended] = defaultdict(list)
        for (_, _, outcome), result in zip(group, results, strict=True):
            loop = outcome.get_loop() if isinstance(outcome, asyncio.Future) else None
            by_loop[loop].append((outcome, result))
        for loop, ended in by_loop.items():
            if loop is None:
                _settle(ended)
            else:
                with suppress(RuntimeError):  # it has closed
                    loop.call_soon_threadsafe(_settle, ended)

    def _begin(self, access: Access) -> Database:
        if self._database is not None:
            with suppress(FoomtimeError):
                self._database.begin(writing=access != "read")
                return self._database
            self._disconnect()  # a server may have dropped it while it was idle
        self._database = connect(self._location, create=access == "create")
        for run_id, shared in self._held.elements():  # if another has one, the epoch decides
            self._database.lock(run_id, shared=shared)
        self._database.begin(writing=access != "read")
        return self._database

    def _undo(self, group: list[_Task]) -> None:
        unlocks: list[Any] = [task.work for task in group if task.access == "unlock"]
        try:
            if self._database is not None:
                self._database.change("ROLLBACK")
            for unlock in unlocks:
                unlock(self._database)
        except FoomtimeError:
            self._disconnect()
            for unlock in unlocks:
                unlock(None)

    def _disconnect(self) -> None:
        if self._database is not None:
            database, self._database = self._database, None
            with suppress(Exception):
                database.close()


def _settle(ended: _Ended) -> None:
    for outcome, result in ended:
        if outcome.cancelled():
            continue
        if isinstance(result, BaseException):
            outcome.set_exception(result)
        else:
            outcome.set_result(result)


def _attempt(task: _Task, database: Database, in_company: bool) -> Any:
    """The result of a task, or the error that fails it alone."""
    assert task.work is not None
    if task.access in _WITHOUT_ERRORS or not in_company:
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
