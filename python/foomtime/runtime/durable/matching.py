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


class _Twins:
    """The recorded entries of one key."""

    def __init__(self) -> None:
        self.count = 0
        self.unclaimed: OrderedDict[str, Recorded] = OrderedDict()
        self.by_place: dict[str, deque[Recorded]] = defaultdict(deque)
        self.taken_from: set[str] = set()
        """The places whose entry went to a task that stood elsewhere."""
        self.misdealt: set[str] = set()
        """The closures whose entry went to a step that had another."""
        self.firsts = 0
        """How many were the first entry of their task."""

    def add(self, recorded: Recorded) -> None:
        self.count += 1
        self.firsts += "/" in recorded.opened.after
        self.unclaimed[recorded.id] = recorded
        self.by_place[recorded.opened.after].append(recorded)

    def earliest(self) -> Recorded | None:
        return next(iter(self.unclaimed.values()), None)

    def take(self, recorded: Recorded) -> Recorded:
        del self.unclaimed[recorded.id]
        self.by_place[recorded.opened.after].remove(recorded)
        return recorded

    def is_in_doubt(self, entry: Entry, after: str) -> bool:
        """Whether the place may mislead, for an entry whose content says nothing of its work."""
        here = self.by_place.get(after, ())
        if after in self.taken_from or entry.check in self.misdealt:  # its own has gone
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
    def __init__(self, history: History, reachable: dict[str, Recorded]) -> None:
        self._entries = history.entries
        self._twins: dict[str, _Twins] = defaultdict(_Twins)
        for recorded in reachable.values():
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
        here = twins.by_place.get(after)
        if entry.is_opaque and twins.is_in_doubt(entry, after):
            self._refuse(entry)
        if here:
            if here[0].opened.check != entry.check:
                twins.misdealt.add(here[0].opened.check)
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

    def _refuse(self, entry: Entry) -> NoReturn:
        entry.recorder.halt(
            FoomtimeResumeError(
                f"Several steps named {entry.name!r} were made in another order than before, and "
                "nothing tells which recorded one is whose, so the run has stopped. Resuming "
                "again may meet the old order. To rule this out, pass what a step works on as an "
                f"argument: step({entry.name!r}, function, item).",
                reason="ambiguous",
            )
        )
