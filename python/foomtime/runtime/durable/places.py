"""Where in the program an entry is made, in terms that a later attempt arrives at too.

A task stands at the last entry that it made. A new task stands at its creator's place, plus its
function's name and how many such tasks were started from there. Only a task factory sees that.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING, Any

from foomtime.runtime.job import Job

if TYPE_CHECKING:
    from foomtime.runtime.durable.entry import Entry
    from foomtime.runtime.durable.recorder import Recorder

_MAIN, _INSIDE = "main", ""
_JOB = Job._supervise.__qualname__
"""The task of a turn, a step or a run, which enters its own entry."""
UNKNOWN = "?"
"""The segment of a task that was not made through the loop's factory, so has no number."""


class Place:
    """Just after `entry`, or `segment` further than `before`."""

    __slots__ = ("before", "branches", "entry", "is_in_use", "segment", "started", "strand")

    def __init__(self, entry: Entry | None, before: Place | None = None, segment: str = "") -> None:
        self.entry = entry
        self.before = before
        self.segment = segment
        self.strand: Strand | None = None
        """Whoever stands here."""
        self.is_in_use = False
        """An entry was made from here, and has yet to look for its record."""
        self.started: dict[str, int] = {}
        self.branches: dict[str, Place] = {}

    def branch(self, segment: str, keep: bool) -> Place:
        place = Place(None, self, segment)
        if keep:
            self.branches[segment] = place
        return place

    def name(self) -> str | Entry:
        """Its name, or the entry whose id must be known first."""
        place, segments = self, []
        while True:
            entry = place.entry
            if entry is None:
                segments.append(place.segment)
                if place.before is None:
                    return "/".join(reversed(segments))
                place = place.before
            elif entry.id:
                return "/".join([entry.id, *reversed(segments)])
            elif entry.closed:  # stopped before it began
                place = entry.place
            else:
                return entry

    def is_abandoned(self) -> bool:
        """Whether no more entries will be made from here."""
        strand = self.strand
        if strand is None or strand.task is None:
            return strand is None and not self.is_in_use
        # A task that waits on a queue has finished with its last item.
        return strand.task.done() or _is_in(strand.task, asyncio.Queue.get)

    def waits_for_a_permit(self) -> bool:
        task = self.strand.task if self.strand else None
        return task is not None and _is_in(task, asyncio.Semaphore.acquire, asyncio.Lock.acquire)


def _is_in(task: asyncio.Task[Any], *functions: Any) -> bool:
    """asyncio does not say what a task waits for, but its chain of awaits does."""
    awaited: Any = task.get_coro()
    while hasattr(awaited, "cr_code"):
        if any(awaited.cr_code is function.__code__ for function in functions):
            return True
        awaited = awaited.cr_await
    return False


class Strand:
    """One task's way through the body of one entry."""

    __slots__ = (
        "failures",
        "owner",
        "parent",
        "passed",
        "place",
        "recorder",
        "seen",
        "since",
        "task",
    )

    def __init__(
        self, recorder: Recorder, owner: Entry | None, place: Place, parent: Strand | None
    ) -> None:
        self.recorder = recorder
        self.owner = owner
        self.place = place
        place.strand = self
        self.parent = parent
        self.task: asyncio.Task[Any] | None = None
        self.since = time.monotonic()
        """When it last dealt with the journal."""
        self.failures: list[str] = []
        """The entries that failed here, or in what was started from here."""
        self.passed = 0
        """How many of those are known to stand."""
        self.seen: int = len(parent.failures) if parent is not None else 0
        """How many of its parent's failures came before it."""

    def move_to(self, place: Place) -> None:
        self.place.strand, self.place.is_in_use = None, True
        self.place, place.strand = place, self

    def spawn(self, function_name: str) -> Strand:
        place = self.place
        count = place.started[function_name] = place.started.get(function_name, 0) + 1
        return self._fork(f"{function_name}#{count}")

    def _fork(self, segment: str) -> Strand:
        place = self.place.branch(segment, self.recorder.is_resuming)
        return Strand(self.recorder, self.owner, place, self)

    def lineage(self, seen: int) -> Iterator[tuple[Strand, int]]:
        """It and its creators, each with how many of its failures came before this point."""
        strand = self
        yield strand, seen
        while strand.parent is not None:
            yield strand.parent, strand.seen
            strand = strand.parent


_strand: ContextVar[Strand | None] = ContextVar("foomtime_strand", default=None)


def current_strand(recorder: Recorder, fallback: Strand) -> Strand:
    """The calling task's strand."""
    strand, task = _strand.get(), asyncio.current_task()
    if strand is None or strand.recorder is not recorder:
        strand = fallback
    elif strand.task is task or strand.task is None:  # an eager task starts inside its factory
        return strand
    strand = strand._fork(UNKNOWN)
    strand.task = task
    _strand.set(strand)
    return strand


def begin(recorder: Recorder) -> Strand:
    """Make this task the main one of a run."""
    place = Place(None, None, _MAIN)
    recorder.matcher.note_place(_MAIN, place)
    return _adopt(Strand(recorder, None, place, None))


def enter(entry: Entry) -> Strand:
    """From now on, what this task makes belongs to `entry`."""
    place = entry.next_place.branch(_INSIDE, entry.recorder.is_resuming)
    strand = Strand(entry.recorder, entry, place, entry.strand)
    strand.seen = entry.seen
    return _adopt(strand)


def _adopt(strand: Strand) -> Strand:
    strand.task = asyncio.current_task()
    _strand.set(strand)
    return strand


@contextmanager
def inside(entry: Entry) -> Iterator[None]:
    """`enter`, for a task that goes on afterwards."""
    outside, strand = _strand.get(), enter(entry)
    try:
        yield
    finally:
        strand.place.strand = None
        _strand.set(outside)


class _TaskFactory:
    """Gives each task of a journaled run its strand. It wraps the factory that the loop had."""

    def __init__(self, previous: Any) -> None:
        self.previous = previous
        self.runs = 0

    def __call__(self, loop: asyncio.AbstractEventLoop, coro: Any, **options: Any) -> Any:
        creator, strand = _strand.get(), None
        name = getattr(coro, "__qualname__", "task")
        is_ours = name != _JOB and options.get("context") is None
        if is_ours and creator is not None and not creator.recorder.closed:
            strand = creator.spawn(name)
            context = copy_context()
            context.run(_strand.set, strand)
            if self.previous is not None:  # which may not take a context
                strand.task = context.run(self.previous, loop, coro, **options)
                return strand.task
            options["context"] = context
        if self.previous is not None:
            return self.previous(loop, coro, **options)
        task = asyncio.Task(coro, loop=loop, **options)
        if strand is not None:
            strand.task = task
        return task


@contextmanager
def watching_tasks(loop: asyncio.AbstractEventLoop) -> Iterator[None]:
    found = loop.get_task_factory()
    factory = found if isinstance(found, _TaskFactory) else _TaskFactory(found)
    loop.set_task_factory(factory)
    factory.runs += 1
    try:
        yield
    finally:
        factory.runs -= 1
        if not factory.runs and loop.get_task_factory() is factory:
            loop.set_task_factory(factory.previous)
