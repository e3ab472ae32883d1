"""Caps across attempts: what was spent before counts, and so does a request that was lost."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from foomtime.journal import records
from foomtime.journal.history import History, Recorded
from foomtime.runtime.limits import MONEY, SLOTS, TOKENS, Allowance, Cap

if TYPE_CHECKING:
    from foomtime.runtime.durable.entry import Entry


class Spending:
    """The run's own caps get the whole past at once.

    A narrower cap is a new object in each attempt. Turns record a name for it, and it gets all
    that was spent under that name as soon as one of them is claimed.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._whole_run: Sequence[Cap] = ()
        self._names: dict[Cap, str] = {}
        self._under: dict[str, list[Recorded]] = defaultdict(list)
        for recorded in history.entries.values():
            for name in recorded.opened.caps:
                self._under[name].append(recorded)

    def charge_run(self, caps: Sequence[Cap]) -> None:
        self._whole_run = caps
        for cap in caps:
            if cap.kind != SLOTS:
                _charge(cap, self._history.entries.values())

    def narrower(self, caps: Sequence[Cap]) -> list[Cap]:
        return [cap for cap in caps if cap.kind != SLOTS and cap not in self._whole_run]

    def names(self, caps: list[Cap], key: str) -> tuple[str, ...]:
        """What a new turn calls its caps."""
        for cap in caps:
            if cap not in self._names:
                self._names[cap] = f"{_sign(cap)}{key[:12]}{len(self._names)}"
        return tuple([self._names[cap] for cap in caps])

    def charge(self, caps: list[Cap], recorded: Recorded) -> None:
        for sign in "$T":
            names = [name for name in recorded.opened.caps if name[0] == sign]
            for cap, name in zip([c for c in caps if _sign(c) == sign], names, strict=False):
                _charge(cap, self._under.pop(name, ()))
                self._names[cap] = name


def _charge(cap: Cap, entries: Iterable[Recorded]) -> None:
    field, position = ("cost_picos", 0) if cap.kind == MONEY else ("output_tokens", 1)
    for recorded in entries:
        lost = recorded.lost[position]
        cap.presumed += lost
        cap.spent += lost + sum(spent.usage.get(field, 0) for spent in recorded.spends)


def _sign(cap: Cap) -> str:
    return "$" if cap.kind == MONEY else "T"


class RecordedAllowance(Allowance):
    """Stores each reservation before its request is sent. Used where money or tokens are capped."""

    __slots__ = ("_entry", "_is_recorded")

    def __init__(self, entry: Entry, caps: tuple[Cap, ...], nested: bool) -> None:
        super().__init__(caps, nested)
        self._entry = entry
        self._is_recorded = False

    def reserve(self, input_cost: int, output_rate: int, wanted: int, least: int) -> Cap | None:
        # There is always something to wait for: if not a cap, then the disk.
        return super().reserve(input_cost, output_rate, wanted, least) or self.caps[0]

    async def wait(self, blocker: Cap) -> None:
        if self.held is None:
            await super().wait(blocker)
        assert self.held is not None
        writer = self._entry.recorder.writer
        writer.add(records.Reserved(self._entry.id, self.held[MONEY], self.held[TOKENS]))
        self._is_recorded = True
        try:
            await writer.commit()
        except asyncio.CancelledError:
            self.settle(0, 0)
            raise

    def settle(self, cost: int | None, output_tokens: int | None) -> None:
        if self._is_recorded:
            self._is_recorded = False
            released = records.Released(self._entry.id, cost is not None, output_tokens is not None)
            self._entry.recorder.writer.add(released)
        super().settle(cost, output_tokens)

    def close(self) -> None:
        if self._is_recorded:
            self.settle(0, 0)
        super().close()
