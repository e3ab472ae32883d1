"""What a run's records add up to."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import msgspec

from foomtime.approval import ApprovalRequest
from foomtime.journal import records as r
from foomtime.models.port import CUT_OFF
from foomtime.usage import AgentUsage, UsageAccount, UsageDelta

OPENING, ENDING = -2, -1
Mark: TypeAlias = tuple[str, int]
"""A moment of an entry: its id, and `OPENING`, `ENDING` or the number of a reply."""


class Recorded:
    """All that is known of one entry."""

    # A long run has many of these, and the garbage collector does not visit tuples of records.
    replies: tuple[r.Replied, ...] = ()
    exchanges: tuple[r.Exchanged, ...] = ()
    spends: tuple[r.Spent, ...] = ()
    children: Sequence[Recorded] = ()
    asked: r.Asked | None = None
    decision: r.Decided | None = None
    began: r.Began | None = None
    """Set while an effect is unfinished."""
    entered = False
    """Its effect was started at some time."""
    outcome: r.Returned | None = None
    failure: r.Failed | None = None
    stands = False
    """The program went on after `failure`."""
    delegated = False
    forgotten = False
    optional = False
    """A resume need not reach it."""
    reservation: r.Reserved | None = None
    lost = (0, 0)
    """The cost and the tokens that were reserved for requests whose usage never came."""

    def __init__(self, opened: r.Opened, parent: Recorded | None, epoch: int) -> None:
        self.id = opened.id
        self.epoch = epoch
        """That of the attempt which first made it."""
        self.opened = opened
        self.parent = parent
        if parent is not None and isinstance(parent.children, list):
            parent.children.append(self)
        elif parent is not None:
            parent.children = [self]

    @property
    def follows(self) -> str:
        """The entry that its task came from: the one before it, or else the one around it."""
        return self.opened.after.partition("/")[0] or self.opened.parent

    @property
    def is_closed(self) -> bool:
        """Whether it is an effect whose body will not run again."""
        return self.outcome is not None or (self.entered and self.stands)

    @property
    def is_cut_off(self) -> bool:
        """Whether it may have had its effect, and only a person can tell."""
        return self.began is not None and not self.began.retry

    @property
    def is_inexact(self) -> bool:
        """Whether its result would not come back as it was, so that a person may replace it."""
        value = self.outcome.value if self.outcome else None
        return value is not None and value.misfits is not None

    def walk(self) -> Iterator[Recorded]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator[Recorded]:
        """Nearest first."""
        entry = self.parent
        while entry is not None:
            yield entry
            entry = entry.parent

    def request(self) -> ApprovalRequest:
        arguments = msgspec.json.decode(self.asked.arguments if self.asked else "null")
        return ApprovalRequest(self.id, self.opened.name, arguments)

    def _go_on(self) -> None:
        """A later record shows that it did not end with its failure."""
        self.failure, self.stands = None, False

    def _settle(self, cost_is_known: bool, tokens_are_known: bool) -> None:
        if (held := self.reservation) is not None:
            self.reservation = None
            self.lost = (
                self.lost[0] + (0 if cost_is_known else held.cost),
                self.lost[1] + (0 if tokens_are_known else held.tokens),
            )


class History:
    """The fold of a run's log, which comes as batches with their epochs."""

    def __init__(self, batches: Iterable[tuple[int, list[r.Record]]] = ()) -> None:
        self.entries: dict[str, Recorded] = {}
        """In the order of their opening, so parents come first."""
        self.last_ending = r.Ended()
        self._marks: dict[Mark, int] = {}
        self._passed_by: dict[str, str] = {}
        for number, (epoch, batch) in enumerate(batches):
            for record in batch:
                if isinstance(record, r.Ended):
                    self._end(record)
                elif isinstance(record, r.Opened):
                    self._open(record, epoch, number)
                else:
                    self._add(self.entries[record.id], record, number)
        for entry in self.entries.values():
            entry._settle(False, False)
            # A limit cut that reply off, and the limit may have been raised since.
            if entry.failure and entry.replies and entry.replies[-1].stop in CUT_OFF:
                del self._marks[entry.id, entry.replies[-1].step]
                entry.replies = entry.replies[:-1]

    def _open(self, opened: r.Opened, epoch: int, batch: int) -> None:
        self.entries[opened.id] = Recorded(opened, self.entries.get(opened.parent), epoch)
        self._mark(opened.id, OPENING, batch)

    def _add(self, entry: Recorded, record: r.Record, batch: int) -> None:
        match record:
            case r.Spent():
                entry.spends += (record,)
            case r.Replied():
                entry.replies = (*entry.replies[: record.step], record)
                entry._go_on()
                self._mark(entry.id, record.step, batch)
            case r.Reserved():
                entry._settle(False, False)
                entry.reservation = record
            case r.Released():
                entry._settle(record.cost, record.tokens)
            case r.Began():
                entry.began, entry.entered = record, True
                entry._go_on()
            case r.Returned() if entry.outcome is None or entry.is_inexact:
                entry.outcome, entry.began = record, None
                entry._go_on()
                self._mark(entry.id, ENDING, batch)
            case r.Failed():
                entry.failure = record
                self._mark(entry.id, ENDING, batch)
            case r.Passed():
                for failed in record.failures:
                    self.entries[failed].stands = self.entries[failed].failure is not None
                    self._passed_by[failed] = entry.id
            case r.Delegated():
                entry.delegated = True
            case r.Exchanged():
                self._mark(entry.id, len(entry.exchanges), batch)
                entry.exchanges += (record,)
                entry._go_on()
            case r.Asked():
                entry.asked = record
                entry._go_on()
            case r.Decided() if entry.decision is None:
                entry.decision = record
            case r.Reopened():
                entry.began = None
                entry._go_on()
                entry.outcome = None if entry.is_inexact else entry.outcome
            case r.Doubted():
                entry.began, entry.outcome = r.Began(entry.id), None
                entry._go_on()
                entry.forgotten = entry.optional = False
            case r.Forgotten():
                for each in entry.walk():
                    each.forgotten = each.optional = True
                entry.stands = False

    def _mark(self, id: str, moment: int, batch: int) -> None:
        self._marks.pop((id, moment), None)
        self._marks[id, moment] = batch

    def _end(self, ending: r.Ended) -> None:
        """What ended the run is tried again, so what its handlers did may not be reached again."""
        self.last_ending = ending
        handlers = set()
        for id in ending.fatal:
            self.entries[id].stands = False
            if id in self._passed_by:
                handlers.add(self._passed_by.pop(id))
        for entry in self.entries.values() if handlers else ():
            opened = entry.opened
            if not handlers.isdisjoint((opened.id, opened.parent, entry.follows)):
                handlers.add(entry.id)
                entry.optional = True

    def reachable(self) -> dict[str, Recorded]:
        """The entries that a resume can come to: those outside effects that are over."""
        found: dict[str, Recorded] = {}
        for id, entry in self.entries.items():
            parent = entry.parent
            if parent is None or (parent.id in found and not parent.is_closed):
                found[id] = entry
        return found

    def timeline(self, reachable: dict[str, Recorded]) -> list[tuple[Mark, int]]:
        """The moments that a resume will go through again, in order, each with its commit."""
        expected = set()
        for id, entry in reachable.items():
            parent = entry.parent
            inside = parent is None or (parent.id in expected and not parent.delegated)
            if inside and not entry.optional:
                expected.add(id)
        return [
            (mark, batch)
            for mark, batch in self._marks.items()
            if mark[0] in expected and (mark[1] != ENDING or _ends_again(reachable[mark[0]]))
        ]

    def cut_off(self) -> list[Recorded]:
        """The effects that stop a resume until a person resolves them."""
        reachable = self.reachable().values()
        return [e for e in reachable if e.is_cut_off and not (e.stands or e.forgotten)]

    def undecided(self) -> list[Recorded]:
        """The calls that were asked about, and that the program has not given up on."""
        asked = (e for e in self.entries.values() if e.asked is not None and e.decision is None)
        return [e for e in asked if not (e.stands or e.forgotten)]


def _ends_again(entry: Recorded) -> bool:
    if entry.stands and entry.failure is not None:
        return entry.failure.error is not None
    return entry.outcome is not None


def usage_of(entries: Iterable[Recorded]) -> AgentUsage:
    """What the requests of `entries` reported, over all attempts."""
    account = UsageAccount()
    for entry in entries:
        for spent in entry.spends:
            account.add(UsageDelta(**spent.usage))
    return account.usage
