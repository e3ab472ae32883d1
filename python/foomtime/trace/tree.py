"""Events folded into a tree of spans, with running totals."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal, TypeAlias

from msgspec import Struct, field

from foomtime.trace.events import (
    Event,
    Repair,
    RequestEnd,
    Retry,
    SpanEnd,
    SpanKind,
    SpanStart,
    Token,
    ToolCalled,
)
from foomtime.usage import AgentUsage

State: TypeAlias = Literal["unfinished", "done", "failed", "cancelled"]

_CANCELLATIONS = ("CancelledError", "FoomtimeCancelledError", "KeyboardInterrupt")
_PREVIEW = 240
_STREAMING_PREVIEW = 40


class Totals(Struct):
    """What happened under a span, so far."""

    usage: AgentUsage = field(default_factory=AgentUsage)
    repairs: int = 0
    retries: int = 0

    def add(self, other: Totals) -> None:
        self.usage += other.usage
        self.repairs += other.repairs
        self.retries += other.retries


class Span(Struct, eq=False):
    """One span. Its texts are only previews; `events` has them whole, where those are kept."""

    id: int
    kind: SpanKind
    name: str
    parent: Span | None
    started: float
    input: str
    ended: float | None = None
    state: State = "unfinished"
    streaming: str = ""
    """The end of the reply that is coming in."""
    error: str = ""
    totals: Totals = field(default_factory=Totals)
    children: list[Span] = []
    events: list[Event] = []

    def lineage(self) -> Iterator[Span]:
        """This span, then each one that it is inside."""
        span: Span | None = self
        while span is not None:
            yield span
            span = span.parent


class SpanTree:
    """A listener that builds the tree. It passes over events of spans that it did not see start."""

    def __init__(self, keep_events: bool = False) -> None:
        self.roots: list[Span] = []
        self.spans: dict[int, Span] = {}
        self.last_time = 0.0
        self._keep_events = keep_events

    def __call__(self, event: Event) -> None:
        if event.time > self.last_time:
            self.last_time = event.time
        span = self._start(event) if isinstance(event, SpanStart) else self.spans.get(event.span)
        if span is None:
            return
        if self._keep_events:
            span.events.append(event)
        if isinstance(event, Token):
            span.streaming = (span.streaming + event.text)[-_STREAMING_PREVIEW:]
        elif isinstance(event, SpanEnd):
            _end(span, event)
        elif isinstance(event, ToolCalled):
            span.streaming = ""
        elif (totals := _counted(event)) is not None:
            for enclosing in span.lineage():
                enclosing.totals.add(totals)

    @property
    def first_time(self) -> float:
        return self.roots[0].started if self.roots else self.last_time

    def _start(self, event: SpanStart) -> Span:
        parent = None if event.parent is None else self.spans.get(event.parent)
        preview = (event.input or "")[:_PREVIEW]
        span = Span(event.span, event.kind, event.name, parent, event.time, preview)
        (self.roots if parent is None else parent.children).append(span)
        self.spans[event.span] = span
        return span


def _end(span: Span, event: SpanEnd) -> None:
    span.ended = event.time
    span.streaming = ""
    if event.error_type is None:
        span.state = "done"
    elif event.error_type in _CANCELLATIONS:
        span.state = "cancelled"
    else:
        span.state = "failed"
        span.error = describe_error(event)[:_PREVIEW]


def total_of(spans: Iterable[Span]) -> Totals:
    totals = Totals()
    for span in spans:
        totals.add(span.totals)
    return totals


def describe_error(event: SpanEnd) -> str:
    return ": ".join(filter(None, (event.error_type, event.error)))


def _counted(event: Event) -> Totals | None:
    if isinstance(event, RequestEnd):
        return Totals(AgentUsage() + event.usage)
    if isinstance(event, Repair):
        return Totals(repairs=1)
    return Totals(retries=1) if isinstance(event, Retry) else None
