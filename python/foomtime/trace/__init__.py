"""The event stream of a run."""

from foomtime.trace.events import (
    Annotation,
    Event,
    Listener,
    Log,
    Repair,
    RequestEnd,
    Retry,
    SpanEnd,
    SpanStart,
    Token,
    ToolAnswered,
    ToolCalled,
)

__all__ = [
    "Annotation",
    "Event",
    "Listener",
    "Log",
    "Repair",
    "RequestEnd",
    "Retry",
    "SpanEnd",
    "SpanStart",
    "Token",
    "ToolAnswered",
    "ToolCalled",
]
