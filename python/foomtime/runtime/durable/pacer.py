"""Handing out recorded results in the order in which they first came.

Races, queues and `as_completed` then go as they did. The order is a preference: work that the
journal does not see can hold an earlier entry up, and after a short wait the later ones go ahead.
"""

from __future__ import annotations

import asyncio

from foomtime.journal.history import OPENING, Mark

_FIRST_WAIT_SECONDS = 0.5
_LAST_WAIT_SECONDS = 0.01
"""Each wait in vain halves the next, so they add up to twice the first at most."""
_TICKS_BETWEEN_COMMITS = 8
"""Enough for a result to reach the code that awaits it."""


class Pacer:
    def __init__(self, timeline: list[tuple[Mark, int]], usual_pause: float) -> None:
        self._loop = asyncio.get_running_loop()
        self._timeline = timeline
        self._positions = {mark: position for position, (mark, _) in enumerate(timeline)}
        self._reached: set[int] = set()
        self._cursor = 0
        self._waiting: dict[int, asyncio.Future[None]] = {}
        self._live: list[asyncio.Future[None]] = []
        self._patience = _FIRST_WAIT_SECONDS + usual_pause
        self._timer: asyncio.TimerHandle | None = None
        self._moved_at = 0.0
        self._pausing = False

    @property
    def is_done(self) -> bool:
        return self._cursor >= len(self._timeline)

    def reach(self, mark: Mark) -> None:
        """Note a moment that needs no wait, or that will not come."""
        if (position := self._positions.get(mark)) is not None and position >= self._cursor:
            self._reached.add(position)
            self._advance()

    async def wait_for(self, mark: Mark) -> None:
        """Wait until all before `mark` has happened again."""
        position = self._positions.get(mark, -1)
        if position < self._cursor:
            await asyncio.sleep(0)
        else:
            turn = self._waiting[position] = self._loop.create_future()
            # Not now, which would wake the waiters behind this one ahead of it.
            self._loop.call_soon(self._advance)
            await turn

    async def wait_for_all(self) -> None:
        """New work follows all that was recorded."""
        if not self.is_done:
            self._live.append(self._loop.create_future())
            self._watch()
            await self._live[-1]

    def _advance(self) -> None:
        timeline, start = self._timeline, self._cursor
        while not (self._pausing or self.is_done):
            position = self._cursor
            if position in self._waiting:
                _release(self._waiting.pop(position))
                if position + 1 < len(timeline):
                    (_, moment), commit = timeline[position + 1]
                    if moment != OPENING and commit != timeline[position][1]:
                        self._pause(_TICKS_BETWEEN_COMMITS)
            elif position not in self._reached:
                break
            self._cursor += 1
        if self._cursor != start:
            self._moved_at = self._loop.time()
        if self.is_done:
            self.close()
        elif self._waiting:
            self._watch()

    def _pause(self, ticks: int) -> None:
        self._pausing = ticks > 0
        if ticks:
            self._loop.call_soon(self._pause, ticks - 1)
        else:
            self._advance()

    def _watch(self) -> None:
        if self._timer is None:
            self._timer = self._loop.call_later(self._patience, self._give_way, self._cursor)

    def _give_way(self, cursor: int) -> None:
        self._timer = None
        if not (self._waiting or self._live):
            return
        if self._cursor != cursor or self._pausing:
            delay = self._moved_at + self._patience - self._loop.time()
            self._timer = self._loop.call_later(delay, self._give_way, self._cursor)
            return
        self._patience /= 2
        if self._patience < _LAST_WAIT_SECONDS:
            self.close()
        elif self._waiting:
            self._cursor = min(self._waiting)
            self._advance()
            if self._live:
                self._watch()
        else:
            self._release_live()

    def _release_live(self) -> None:
        for waiter in self._live:
            _release(waiter)
        self._live.clear()

    def close(self) -> None:
        """Keep nobody waiting, from now on."""
        self._cursor = len(self._timeline)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        for position in sorted(self._waiting):
            _release(self._waiting.pop(position))
        self._release_live()


def _release(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
