"""One attempt at a journaled run: what its entries share, and what stops them all."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Any, NoReturn

from foomtime.approval import ApprovalRequest
from foomtime.calling import THREAD_GRACE_SECONDS
from foomtime.errors import FoomtimeError, FoomtimeResumeError, FoomtimeSuspendedError
from foomtime.journal import Journal, records
from foomtime.journal.api import describe
from foomtime.journal.history import OPENING, History, Recorded
from foomtime.journal.writer import Writer
from foomtime.runtime.durable.matching import Matcher
from foomtime.runtime.durable.pacer import Pacer
from foomtime.runtime.durable.places import Strand
from foomtime.runtime.durable.spending import Spending
from foomtime.runtime.durable.values import detail

if TYPE_CHECKING:
    from foomtime.runtime.durable.entry import Entry
    from foomtime.runtime.job import Job

_LOOK_SECONDS = 0.02
_DRAINED_SECONDS = 0.25
"""A run suspends after this long with nothing at work, which lets other tasks reach the journal."""
_DECISIONS_SECONDS = 1.0
_MAX_IDLE_SECONDS = 60.0
_LISTED = 5


class Recorder:
    uid: str
    history: History
    matcher: Matcher
    pacer: Pacer
    spending: Spending
    main_strand: Strand

    def __init__(self, journal: Journal, run_id: str, job: Job[Any]) -> None:
        self.loop = job.loop
        # Its own copy, which counts its effects. A worker has made one already, to watch that.
        self.journal = journal if journal.mode == "take_over" else copy(journal)
        self.run_id = run_id
        self.patience = journal.patience
        self.is_replay = self.is_test = journal.mode == "replay"
        """A replay does nothing new. As a test, it also compares what a resume lets pass."""
        self.is_resuming = False
        self.closed = False
        self.halted: FoomtimeError | None = None
        self.failures: dict[str, BaseException] = {}
        self._stopped_with_run: set[str] = set()
        self.unreached: dict[str, Recorded] = {}
        self.writer = Writer(journal, run_id, self._stop)
        self._job = job
        self._at_work = 0
        self._active_at = time.monotonic()
        self._owed: dict[str, Recorded] = {}
        """The recorded effects that this attempt has yet to reach."""
        self._held: list[asyncio.Future[None]] = []
        self.parked: dict[str, tuple[Entry, ApprovalRequest, asyncio.Future[str | None]]] = {}
        self._watcher: asyncio.Task[None] | None = None

    def load(self, history: History) -> None:
        self.uid, self.history = self.writer.row.uid, history
        self.is_resuming = bool(history.entries) or self.is_replay
        if self.is_replay:
            for recorded in history.entries.values():
                recorded.stands |= recorded.failure is not None and recorded.outcome is None
        reachable = self.unreached = history.reachable()
        self.matcher = Matcher(history)
        idle = max((each.opened.idle for each in reachable.values()), default=0)
        self.pacer = Pacer(history.timeline(reachable), min(2 * idle, self.patience))
        self.spending = Spending(history)
        for recorded in reachable.values():
            if (recorded.outcome or recorded.began) and not recorded.optional:
                # A harness that owns its loop may not make the same calls again.
                delegated = [each for each in recorded.ancestors() if each.delegated]
                owed = delegated[-1] if delegated else recorded
                self._owed[owed.id] = owed

    def open(self, opened: records.Opened) -> None:
        if self.is_replay:
            self.halt(self._not_recorded(opened))
        self.writer.add(opened)

    def reach(self, recorded: Recorded) -> None:
        self._active_at = time.monotonic()
        self.unreached.pop(recorded.id, None)
        if self._owed.pop(recorded.id, None) is not None and not self._owed:
            self._release_held()

    def _release_held(self) -> None:
        for waiter in self._held:
            if not waiter.done():
                waiter.set_result(None)
        self._held.clear()

    def _held_effects_bar_the_way(self) -> bool:
        """Whether each owed effect's task is on course, and lacks only a semaphore or a lock.

        Then nothing has drifted so far, and it is the held effects that have the permits.
        """
        places = map(self.matcher.nearest_place, self._owed.values())
        return all(place is not None and place.waits_for_a_permit() for place in places)

    def excuse(self, cancelled: Recorded) -> None:
        """The program has cancelled an entry again, perhaps a little sooner than before."""
        if self._job.stopping:
            return
        for recorded in cancelled.walk():
            self.reach(recorded)
            for moment in range(OPENING, len(recorded.replies) + len(recorded.exchanges)):
                self.pacer.reach((recorded.id, moment))

    def note_work(self, change: int) -> None:
        self._at_work += change
        self._active_at = time.monotonic()

    def quiet_seconds(self) -> float:
        return 0.0 if self._at_work else time.monotonic() - self._active_at

    def patience_for(self, recorded: Recorded) -> float:
        """How long to wait for an entry, allowing for the pauses that led up to it before."""
        idle, waits_for = 0.0, self.unreached.get(recorded.id)
        while waits_for is not None:
            idle = max(idle, waits_for.opened.idle)
            waits_for = self.unreached.get(waits_for.follows)
        return self.patience + min(idle, _MAX_IDLE_SECONDS)

    def _stop(self, error: FoomtimeError) -> None:
        if self.halted is None:
            self.halted = error
            error.data["run_id"] = self.run_id
            self._job.stop(error)

    @property
    def grace_seconds(self) -> float:
        """How long an effect gets to finish. None, if it is suspended or cannot be recorded."""
        is_futile = isinstance(self.halted, FoomtimeSuspendedError) or self.writer.has_failed
        return 0.0 if is_futile else THREAD_GRACE_SECONDS

    def note_failure(self, id: str, error: BaseException) -> None:
        self.failures[id] = error
        if self._job.stopping:
            self._stopped_with_run.add(id)

    def fatal_entries(self, error: BaseException | None) -> list[str]:
        """Those that raised the run's `error`, or that failed since it was told to stop."""
        causes = {id(cause) for cause in _causes(error) if isinstance(cause, Exception)}
        stopped = self._stopped_with_run if error else ()
        return [e for e, why in self.failures.items() if id(why) in causes or e in stopped]

    def halt(self, error: FoomtimeError) -> NoReturn:
        """Stop the whole run. The program sees a cancellation, so it cannot swallow the error."""
        self._stop(error)
        raise asyncio.CancelledError

    def check(self) -> None:
        if self.halted is not None or self.closed:
            raise asyncio.CancelledError

    async def clearance(self, entry: Entry) -> None:
        """Hold a new effect until it is certain not to be a recorded one in another guise."""
        if self._owed:
            self._held.append(self.loop.create_future())
            await self._wait_watched(entry, self._held[-1])

    async def decision(self, entry: Entry, request: ApprovalRequest) -> str | None:
        """Wait for a person. If none answers while other work goes on, the run is suspended."""
        answer: asyncio.Future[str | None] = self.loop.create_future()
        self.parked[entry.id] = (entry, request, answer)
        try:
            await self._wait_watched(entry, answer)
        finally:
            del self.parked[entry.id]
        return answer.result()

    async def _wait_watched(self, entry: Entry, waiter: asyncio.Future[Any]) -> None:
        self.check()
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.Task(self._watch(), loop=self.loop)
        with entry.blocked():
            await waiter

    async def _watch(self) -> None:
        looked_at = time.monotonic()
        while self.parked or not all(waiter.done() for waiter in self._held):
            await asyncio.sleep(_LOOK_SECONDS)
            quiet, is_held = self.quiet_seconds(), not all(waiter.done() for waiter in self._held)
            if is_held and quiet and self._held_effects_bar_the_way():
                self._release_held()
                continue
            limit = _DRAINED_SECONDS
            if self._owed and quiet > limit:
                limit = self.patience_for(next(iter(self._owed.values())))
            if self.parked and (quiet > limit or time.monotonic() - looked_at > _DECISIONS_SECONDS):
                looked_at = time.monotonic()
                if await self._deliver_decisions() or self.quiet_seconds() <= limit:
                    continue
                if self.parked:
                    return self._suspend()
            if is_held and self._owed and self.quiet_seconds() > limit:
                return self._stop(self.drift())
        return None

    async def _deliver_decisions(self) -> bool:
        delivered = False
        with suppress(FoomtimeError):  # the next write reports a journal that has failed
            for decided in await self.writer.decisions():
                if decided.id in self.parked and not (answer := self.parked[decided.id][2]).done():
                    answer.set_result(decided.denial)
                    delivered = True
        return delivered

    def _suspend(self) -> None:
        pending = tuple(request for _, request, _ in self.parked.values())
        for entry, _, _ in self.parked.values():
            while entry.parent is not None:
                entry = entry.parent
                if entry.kind in ("call", "step"):
                    self.writer.add(records.Reopened(entry.id))
        calls = _listed(pending, lambda call: f"{call.tool_name} ({call.call_id})")
        self._stop(
            FoomtimeSuspendedError(
                f"The run {self.run_id!r} waits for approval of {calls}. Approve or deny, with "
                "`foomtime runs` or a Journal, and resume it.",
                pending=pending,
            )
        )

    def missed(self) -> FoomtimeError | None:
        """The error for a program that has ended without reaching what it should have."""
        if self._owed:
            return self.drift()
        if self.is_replay and (missed := self._replayable()):
            return changed(f"it no longer makes {_listed(missed, _named)}")
        return None

    def drift(self) -> FoomtimeResumeError:
        tops: dict[str, Recorded] = {}
        for owed in self._owed.values():
            top = [owed, *(each for each in owed.ancestors() if each.id in self.unreached)][-1]
            tops[top.id] = top
        return FoomtimeResumeError(
            f"The run {self.run_id!r} did not reach {_listed(tops.values(), _named)}, which had "
            "effects, so it stopped before it could repeat any. The program has changed, or a "
            "prompt holds something that varies, such as the time: take that from a step. Undo "
            "the change, or let the entry go with `foomtime runs resolve --forget`. If the "
            "program is only slow to get there, raise the journal's patience.",
            reason="drift",
            entries=tuple(map(describe, tops.values())),
        )

    def diverged(self, turn: Recorded, tool_name: str) -> FoomtimeResumeError:
        return FoomtimeResumeError(
            f"The run {self.run_id!r} would now call {tool_name} in a way that it did not before, "
            f"in {_named(turn)}, whose later replies are recorded. Its middleware or its "
            "parameters have changed. Undo that, or use `foomtime runs resolve --forget`.",
            reason="drift",
            entries=(describe(turn),),
        )

    def cut_off(self, entries: list[Recorded]) -> FoomtimeResumeError:
        return FoomtimeResumeError(
            f"The run {self.run_id!r} was cut off in {_listed(entries, _named)}, which may or may "
            "not have taken effect. Find out, and say so with `foomtime runs resolve`.",
            reason="cut_off",
            entries=tuple(map(describe, entries)),
        )

    def _replayable(self) -> list[Recorded]:
        """What a replay has yet to reach, without the insides of those."""
        unreached, left_out = self.unreached, set(self.history.last_ending.unreached)
        return [
            each
            for each in unreached.values()
            if each.id not in left_out and each.opened.parent not in unreached
        ]

    def _not_recorded(self, opened: records.Opened) -> FoomtimeResumeError:
        made = f"it makes the {opened.kind} {opened.name!r} ({detail(opened.detail)})"
        siblings = [each for each in self._replayable() if each.opened.parent == opened.parent]
        siblings.sort(key=lambda each: each.opened.after != opened.after)
        if not siblings:
            return changed(f"{made}, which was not recorded")
        was = siblings[0].opened
        if (was.kind, was.name, was.detail) == (opened.kind, opened.name, opened.detail):
            return changed(f"{made} with another system prompt, scope, argument or later text")
        return changed(f"{made} where it made {_named(siblings[0])}")

    async def close(self) -> None:
        """Wake whatever still waits, and let effects in tasks that outlived `main` finish."""
        self.closed = True
        for waiter in self._held:
            waiter.cancel()
        for _, _, answer in self.parked.values():
            answer.cancel()
        if self.is_resuming:
            self.pacer.close()
        if self._watcher is not None:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        deadline = time.monotonic() + self.grace_seconds
        while self.journal.effects_running and time.monotonic() < deadline:
            await asyncio.sleep(_LOOK_SECONDS)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen, queue = set(), [error]
    while queue:
        if (error := queue.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            yield error
            queue += (error.__cause__, *getattr(error, "exceptions", ()))


def changed(how: str) -> FoomtimeResumeError:
    return FoomtimeResumeError(
        f"The program has changed since it was recorded: {how}. Undo that, or record it again.",
        reason="drift",
    )


def _named(recorded: Recorded) -> str:
    opened = recorded.opened
    about = f"{detail(opened.detail)}; " if opened.detail else ""
    return f"the {opened.kind} {opened.name!r} ({about}id {recorded.id})"


def _listed(items: Iterable[Any], name: Callable[[Any], str]) -> str:
    everything = list(items)
    more = f" and {len(everything) - _LISTED} more" if len(everything) > _LISTED else ""
    return ", ".join(map(name, everything[:_LISTED])) + more
