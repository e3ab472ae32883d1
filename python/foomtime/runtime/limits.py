"""Caps that hold under concurrency: reserve a request's worst case, send it, settle.

Money, output tokens and concurrency slots are one mechanism. A request needs
`fixed + rate * max_tokens` of each, and takes all that it needs at once or nothing. It holds
nothing while tools run, so a waiter only ever waits for requests in flight, which end unaided.
"""

from __future__ import annotations

import asyncio
from contextvars import ContextVar
from heapq import heappop, heappush
from itertools import count
from typing import TypeAlias

from foomtime.config import AgentConfig
from foomtime.errors import (
    FoomtimeBudgetExceededError,
    FoomtimeError,
    FoomtimeTokenLimitExceededError,
)
from foomtime.usage import PICOS_PER_USD

MONEY, TOKENS, SLOTS = range(3)
Amounts: TypeAlias = tuple[int, int, int]
"""One amount for each kind of cap."""
NOTHING: Amounts = (0, 0, 0)

# A turn that is between requests may be waiting for the very turn that its earmark holds back.
_EARMARK_PATIENCE_SECONDS = 1.0

_sequence = count()
_seniority: ContextVar[tuple[int, int]] = ContextVar("foomtime_seniority", default=(0, 0))


class Cap:
    """One scope's limit of one kind, with the requests that wait for it."""

    __slots__ = ("earmarked", "held", "kind", "limit", "presumed", "spent", "timer", "waiting")

    def __init__(self, kind: int, limit: int) -> None:
        self.kind = kind
        self.limit = limit
        self.spent = 0
        self.presumed = 0
        """The part of `spent` that stands for requests whose usage never came."""
        self.held = 0
        self.earmarked = 0
        """What turns that have begun will probably still need. New turns leave it, once short."""
        self.waiting: list[tuple[tuple[int, int, int], Allowance, asyncio.Future[None]]] = []
        self.timer: asyncio.TimerHandle | None = None

    def is_short(self) -> bool:
        """Whether the turns that have begun may need much of what is left."""
        return 4 * self.earmarked > self.limit - self.spent

    def error(self, problem: str) -> FoomtimeError:
        """The error for a request that this cap refused or cut short."""
        advice = "Raise it."
        if self.presumed:
            advice = (
                f"{self.presumed / self.spent:.0%} of that is the worst case of requests that "
                "ended without their usage. Raise it, or lower max_reply_tokens."
            )
        if self.kind == MONEY:
            limit, spent = self.limit / PICOS_PER_USD, self.spent / PICOS_PER_USD
            return FoomtimeBudgetExceededError(
                f"max_budget_usd={limit:g} {problem} (${spent:.4f} is spent). {advice}",
                limit=limit,
                spent=spent,
            )
        return FoomtimeTokenLimitExceededError(
            f"max_output_tokens={self.limit} {problem} ({self.spent} are spent). {advice}",
            limit=self.limit,
            spent=self.spent,
        )

    def admit_waiters(self, overdue: bool = False) -> None:
        """Let in the waiters that now fit, best rank first."""
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None
        while self.waiting:
            entry = self.waiting[0]
            _, allowance, admitted = entry
            blocker = None
            if not admitted.done():
                try:
                    blocker = allowance.take_or_find_blocker(overdue)
                except FoomtimeError as error:
                    admitted.set_exception(error)
                else:
                    if blocker is self:
                        self._watch_earmarks()
                        return
                    if blocker is None:
                        overdue = False
                        admitted.set_result(None)
            heappop(self.waiting)
            if blocker is not None:
                blocker.enqueue(entry)

    def enqueue(self, entry: tuple[tuple[int, int, int], Allowance, asyncio.Future[None]]) -> None:
        heappush(self.waiting, entry)
        self._watch_earmarks()

    def _watch_earmarks(self) -> None:
        if not self.held and self.timer is None:
            self.timer = asyncio.get_running_loop().call_later(
                _EARMARK_PATIENCE_SECONDS, self.admit_waiters, True
            )


def caps_declared_by(config: AgentConfig) -> tuple[Cap, ...]:
    """New caps for the limits that one scope sets."""
    caps: tuple[Cap, ...] = ()
    if config.max_budget_usd is not None:
        caps += (Cap(MONEY, round(config.max_budget_usd * PICOS_PER_USD)),)
    if config.max_output_tokens is not None:
        caps += (Cap(TOKENS, config.max_output_tokens),)
    if config.max_concurrency is not None:
        caps += (Cap(SLOTS, config.max_concurrency),)
    return caps


class Allowance:
    """One turn's dealings with all the caps above it, one request at a time."""

    __slots__ = (
        "_begun",
        "_earmark",
        "_fixed",
        "_least",
        "_rank",
        "_rate",
        "_seniority",
        "_wanted",
        "budgeted",
        "caps",
        "held",
        "max_tokens",
        "shrunk_by",
    )

    def __init__(self, caps: tuple[Cap, ...], nested: bool) -> None:
        self.caps = caps
        self.budgeted = False
        self._seniority = 0
        for cap in caps:
            if cap.kind == MONEY:
                self.budgeted = True
                self._seniority = _seniority_of_caller()
        self._begun = nested
        self._earmark = NOTHING
        self.held: Amounts | None = None
        self.max_tokens = 0
        self.shrunk_by: Cap | None = None

    def reserve(self, input_cost: int, output_rate: int, wanted: int, least: int) -> Cap | None:
        """Reserve for a reply of `wanted` tokens, or name the cap to `wait` for."""
        self._fixed = (input_cost, 0, 1)
        self._rate = (output_rate, 1, 0)
        self._wanted = wanted
        self._least = least if least < wanted else wanted
        self._rank = (0 if self._begun else 1, self._seniority, next(_sequence))
        return self.take_or_find_blocker(False)

    async def wait(self, blocker: Cap) -> None:
        """Queue until the reservation is made, or raise the error of a cap that has run out."""
        admitted = asyncio.get_running_loop().create_future()
        blocker.enqueue((self._rank, self, admitted))
        try:
            await admitted
        except asyncio.CancelledError:
            self.settle(0, 0)
            raise

    def take_or_find_blocker(self, overdue: bool) -> Cap | None:
        tokens, shrunk_by = self._wanted, None
        fixed, rate = self._fixed, self._rate
        for cap in self.caps:
            kind = cap.kind
            left = cap.limit - cap.spent - fixed[kind]
            if left < rate[kind] * tokens:
                if left < rate[kind] * self._least:
                    raise cap.error("leaves too little for the next request")
                tokens, shrunk_by = left // rate[kind], cap
        need = (fixed[MONEY] + rate[MONEY] * tokens, tokens, 1)
        for cap in self.caps:
            room = cap.limit - cap.spent - cap.held
            if not (self._begun or overdue) and cap.is_short():
                room -= cap.earmarked
            amount = need[cap.kind]
            if amount and (amount > room or (cap.waiting and cap.waiting[0][0] < self._rank)):
                return cap
        for cap in self.caps:
            cap.held += need[cap.kind]
        self.held, self.max_tokens, self.shrunk_by, self._begun = need, tokens, shrunk_by, True
        return None

    def narrow(self, output_tokens: int) -> None:
        """The reply cannot have been longer than this, so give the rest of the reservation back."""
        if self.held is not None and (unused := self.held[TOKENS] - output_tokens) > 0:
            back = (unused * self._rate[MONEY], unused, 0)
            for cap in self.caps:
                cap.held -= back[cap.kind]
            self.held = (self.held[MONEY] - back[MONEY], output_tokens, 1)

    def settle(self, cost: int | None, output_tokens: int | None) -> None:
        """Swap the reservation for what was used. `None` is unknown, and counts in full."""
        held = self.held or NOTHING
        used = (
            held[MONEY] if cost is None else cost,
            held[TOKENS] if output_tokens is None else output_tokens,
            0,
        )
        if cost is None or output_tokens is None:
            presumed = (used[MONEY] * (cost is None), used[TOKENS] * (output_tokens is None), 0)
            for cap in self.caps:
                cap.presumed += presumed[cap.kind]
        self._release(held, used, (2 * used[MONEY], 2 * used[TOKENS], 0))

    def charge(self, cost: int, output_tokens: int) -> Cap | None:
        """Count usage that had no reservation of its own. Returns a cap that it passed."""
        passed = None
        for cap in self.caps:
            cap.spent += (cost, output_tokens, 0)[cap.kind]
            if cap.spent > cap.limit:
                passed = cap
        return passed

    def close(self) -> None:
        """The turn is over: give back whatever it still holds."""
        if self.held is not None or self._earmark != NOTHING:
            self._release(self.held or NOTHING, NOTHING, NOTHING)

    def _release(self, held: Amounts, used: Amounts, earmark: Amounts) -> None:
        before, self._earmark, self.held = self._earmark, earmark, None
        for cap in self.caps:
            kind = cap.kind
            cap.held -= held[kind]
            cap.spent += used[kind]
            cap.earmarked += earmark[kind] - before[kind]
        for cap in self.caps:
            if cap.waiting:
                cap.admit_waiters()


def _seniority_of_caller() -> int:
    """When the calling task made its first turn, so that its later turns finish its work first."""
    task = id(asyncio.current_task())
    owner, seniority = _seniority.get()
    if owner != task:
        seniority = next(_sequence)
        _seniority.set((task, seniority))
    return seniority
