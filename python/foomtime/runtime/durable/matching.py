"""Which recorded entry, if any, a newly made one is.

Content decides. Between entries of the same content, the place does. An entry recorded at another
place is taken only once the task that stands there will not come for it.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter, OrderedDict, defaultdict, deque
from typing import TYPE_CHECKING, NoReturn

from foomtime.errors import FoomtimeResumeError
from foomtime.journal.history import History, Recorded
from foomtime.runtime.durable.places import UNKNOWN, Place

if TYPE_CHECKING:
    from foomtime.runtime.durable.entry import Entry

_POLL_SECONDS = 0.005
_THIS_ATTEMPT = -1


class _Twins:
    """The recorded entries of one key."""

    def __init__(self) -> None:
        self.count = 0
        self.unclaimed: OrderedDict[str, Recorded] = OrderedDict()
        self.by_place: dict[str, deque[Recorded]] = defaultdict(deque)
        self.taken_from: set[str] = set()
        """The places whose entry went to a task that stood elsewhere."""
        self._first_carried: dict[tuple[int, str], str] = {}
        self._varying: set[str] = set()
        """The carried values that differ within one attempt, and so tell items apart."""
        self._unlike: set[str] = set()
        """Those in which an entry differs from the record that it took."""
        self.firsts = 0
        """How many were the first entry of their task."""

    def add(self, recorded: Recorded) -> None:
        self.count += 1
        self.firsts += "/" in recorded.opened.after
        self.unclaimed[recorded.id] = recorded
        self.by_place[recorded.opened.after].append(recorded)
        self._note(recorded.epoch, recorded.opened.carried)

    def _note(self, epoch: int, carried: dict[str, str]) -> None:
        for name, value in carried.items():
            if self._first_carried.setdefault((epoch, name), value) != value:
                self._varying.add(name)

    def mixed_up(self, carried: dict[str, str], taken: Recorded | None) -> set[str]:
        """The values which show that a record has gone to another item.

        One that all the entries of an attempt share, such as a token, is free to change.
        """
        self._note(_THIS_ATTEMPT, carried)
        was = taken.opened.carried if taken else {}
        self._unlike.update(name for name in was if carried.get(name, was[name]) != was[name])
        return self._varying & self._unlike

    def earliest(self) -> Recorded | None:
        return next(iter(self.unclaimed.values()), None)

    def take(self, recorded: Recorded) -> Recorded:
        del self.unclaimed[recorded.id]
        self.by_place[recorded.opened.after].remove(recorded)
        return recorded

    def is_in_doubt(self, after: str) -> bool:
        """Whether the place may mislead, for an entry whose content says nothing of its work."""
        here = self.by_place.get(after, ())
        if after in self.taken_from:  # its own has gone
            return True
        if after.endswith(UNKNOWN) and after in self.by_place:
            return len(here) != 1
        # Tasks that each begin with it and then repeat it may be a pool, where the place before
        # it is another item's. Then only the old order shows that the items fell as they did.
        if 1 < self.firsts < self.count and "/" not in after:
            repeats = (r for r in self.unclaimed.values() if "/" not in r.opened.after)
            return next(repeats, None) is not next(iter(here), None)
        return False


class Matcher:
    def __init__(self, history: History) -> None:
        self._entries = history.entries
        self._twins: dict[str, _Twins] = defaultdict(_Twins)
        for recorded in history.entries.values():
            self._twins[recorded.opened.key].add(recorded)
        self._strangers: Counter[str] = Counter()
        self._uses: dict[str, int] = {}
        self.places: dict[str, Place] = {}
        """The place after each entry that has been claimed."""

    def new_id(self, stem: str) -> str:
        while True:
            uses = self._uses[stem] = self._uses.get(stem, 0) + 1
            id = stem if uses == 1 else f"{stem}-{uses}"
            if id not in self._entries:
                return id

    def is_unclaimed(self, recorded: Recorded) -> bool:
        twins = self._twins.get(recorded.opened.key)
        return twins is not None and recorded.id in twins.unclaimed

    def next_of(self, key: str) -> Recorded | None:
        """For entries whose key says all that there is to say."""
        twins = self._twins.get(key)
        recorded = twins.earliest() if twins else None
        return twins.take(recorded) if twins and recorded else None

    async def match(self, entry: Entry, key: str, after: str) -> Recorded | None:
        twins = self._twins.get(key)
        if twins is None:
            return None
        recorded = await self._choose(entry, key, after, twins)
        if entry.carried and (names := twins.mixed_up(entry.carried, recorded)):
            self._refuse(entry, f"with another {min(names)} than before")
        return recorded

    async def _choose(self, entry: Entry, key: str, after: str, twins: _Twins) -> Recorded | None:
        if entry.is_opaque and twins.is_in_doubt(after):
            self._refuse(entry)
        if here := twins.by_place.get(after):
            return twins.take(here[0])
        self._strangers[key] += 1
        if twins.count == 1:
            await self._wait_for_its_task(entry, key, twins)
        if twins.count > 1 or self._strangers[key] > 1:
            # The content is not its own. As a new effect, it is held until the others are claimed.
            if entry.is_opaque or not twins.unclaimed:
                return None
            await entry.recorder.pacer.wait_for_all()
            if (recorded := twins.earliest()) is None or not self._is_orphan(recorded):
                return None
        if (recorded := twins.earliest()) is None:
            return None
        twins.taken_from.add(recorded.opened.after)
        return twins.take(recorded)

    async def _wait_for_its_task(self, entry: Entry, key: str, twins: _Twins) -> None:
        recorder, began = entry.recorder, time.monotonic()
        with entry.blocked():
            while (recorded := twins.earliest()) is not None and self._strangers[key] == 1:
                if self._is_orphan(recorded):
                    return
                quiet = min(recorder.quiet_seconds(), time.monotonic() - began)
                if quiet > recorder.patience_for(recorded):
                    if entry.is_opaque and recorded.entered:
                        self._refuse(entry)
                    return
                await asyncio.sleep(_POLL_SECONDS)

    def _is_orphan(self, recorded: Recorded) -> bool:
        place = self.nearest_place(recorded)
        return place is None or place.is_abandoned()

    def nearest_place(self, recorded: Recorded) -> Place | None:
        """How far this attempt has come on the way to an entry."""
        while True:
            opened = recorded.opened
            id, *segments = (opened.after or f"{opened.parent}/").split("/")
            if (place := self.places.get(id)) is not None:
                for segment in segments:
                    if segment not in place.branches:
                        break
                    place = place.branches[segment]
                return place
            if id not in self._entries:
                return None
            recorded = self._entries[id]

    def _refuse(self, entry: Entry, how: str = "in another order than before") -> NoReturn:
        remedy = (
            f"pass what a step works on as an argument that JSON can hold: step({entry.name!r}, "
            "function, item.id)"
            if entry.kind == "step"
            else "name each run's item in its input"
        )
        entry.recorder.halt(
            FoomtimeResumeError(
                f"Several {entry.kind}s named {entry.name!r} were made {how}, and nothing tells "
                "which recorded one is whose, so the run has stopped. Resuming again may meet "
                f"the old order. To rule this out, {remedy}.",
                reason="ambiguous",
            )
        )
