"""Which recorded entry, if any, a newly made one is.

Content decides. Between entries of the same content, the place does. An entry recorded at another
place is taken only once the task that stands there will not come for it.
"""

from __future__ import annotations

import asyncio
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Container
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

    def __init__(self, recorded: list[Recorded], claimed: Container[str]) -> None:
        self.count = len(recorded)
        self.firsts = sum("/" in each.opened.after for each in recorded)
        """How many were the first entry of their task."""
        self.strangers = 0
        """How many entries have come from a place that has none."""
        self.unclaimed: OrderedDict[str, Recorded] = OrderedDict()
        self.by_place: dict[str, deque[Recorded]] = defaultdict(deque)
        self.taken_from: set[str] = set()
        """The places whose entry went to a task that stood elsewhere."""
        self._first_carried: dict[tuple[int, str], str] = {}
        self._varying: set[str] = set()
        """The carried values that differ within one attempt, and so tell items apart."""
        self._unlike: set[str] = set()
        """Those in which an entry differs from the record that it took."""
        for each in recorded:
            self._note(each.epoch, each.opened.carried)
            if each.id not in claimed:
                self.unclaimed[each.id] = each
                self.by_place[each.opened.after].append(each)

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
        self._by_key: dict[str, list[Recorded]] = defaultdict(list)
        for recorded in history.entries.values():
            self._by_key[recorded.opened.key].append(recorded)
        self._twins: dict[str, _Twins] = {}
        """Made on demand: most keys have one entry, which is made again at its old place."""
        self._claimed: set[str] = set()
        self._uses: dict[str, int] = {}
        self._followers = Counter(recorded.follows for recorded in history.entries.values())
        self._places: dict[str, Place] = {}
        """The place after each claimed entry that an unclaimed one follows."""

    def note_place(self, id: str, place: Place) -> None:
        if self._followers.get(id):
            self._places[id] = place

    def _claim(self, recorded: Recorded | None) -> Recorded | None:
        if recorded is not None:
            self._claimed.add(recorded.id)
            before = recorded.follows
            self._followers[before] -= 1
            if not self._followers[before]:
                self._places.pop(before, None)
        return recorded

    def _twins_of(self, key: str) -> _Twins:
        if key not in self._twins:
            self._twins[key] = _Twins(self._by_key[key], self._claimed)
        return self._twins[key]

    def new_id(self, stem: str) -> str:
        while True:
            uses = self._uses[stem] = self._uses.get(stem, 0) + 1
            id = stem if uses == 1 else f"{stem}-{uses}"
            if id not in self._entries:
                return id

    def is_unclaimed(self, recorded: Recorded) -> bool:
        return recorded.id not in self._claimed

    def next_of(self, key: str) -> Recorded | None:
        """For entries whose key says all that there is to say."""
        if (only := self._only(key)) is not None or key not in self._by_key:
            return self._claim(only)
        twins = self._twins_of(key)
        recorded = twins.earliest()
        return self._claim(recorded and twins.take(recorded))

    def _only(self, key: str) -> Recorded | None:
        """The one entry of `key`, if nothing has asked for that key yet."""
        recorded = self._by_key.get(key, [])
        is_only = len(recorded) == 1 and key not in self._twins and self.is_unclaimed(recorded[0])
        return recorded[0] if is_only else None

    async def match(self, entry: Entry, key: str, after: str) -> Recorded | None:
        if key not in self._by_key:
            return None
        if (only := self._only(key)) and only.opened.after == after and not entry.carried:
            return self._claim(only)
        twins = self._twins_of(key)
        recorded = await self._choose(entry, after, twins)
        if entry.carried and (names := twins.mixed_up(entry.carried, recorded)):
            self._refuse(entry, f"with another {min(names)} than before")
        return self._claim(recorded)

    async def _choose(self, entry: Entry, after: str, twins: _Twins) -> Recorded | None:
        if entry.is_opaque and twins.is_in_doubt(after):
            self._refuse(entry)
        if here := twins.by_place.get(after):
            return twins.take(here[0])
        twins.strangers += 1
        if twins.count == 1:
            await self._wait_for_its_task(entry, twins)
        if twins.count > 1 or twins.strangers > 1:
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

    async def _wait_for_its_task(self, entry: Entry, twins: _Twins) -> None:
        recorder, began = entry.recorder, time.monotonic()
        with entry.blocked():
            while (recorded := twins.earliest()) is not None and twins.strangers == 1:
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
            if (place := self._places.get(id)) is not None:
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
