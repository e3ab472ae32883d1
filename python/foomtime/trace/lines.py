"""Events as plain lines, for logs. They leave out prompts, arguments and results."""

from __future__ import annotations

from foomtime.trace.events import Annotation, Event, Log, Repair, Retry, SpanEnd, SpanStart
from foomtime.trace.file import attribute_json
from foomtime.trace.text import (
    format_cost,
    format_count,
    format_duration,
    one_line,
    plural,
    printable,
)
from foomtime.trace.tree import Span, SpanTree, Totals


def event_line(tree: SpanTree, event: Event) -> str | None:
    """The line for an event that `tree` has just taken, if it deserves one."""
    span = tree.spans.get(event.span)
    if span is None:
        return None
    if isinstance(event, SpanStart):
        word = "start"
        text = f"{span.kind} in {_name(span.parent)}" if span.parent else span.kind
    elif isinstance(event, SpanEnd):
        word = span.state
        summary = [format_duration(event.time - span.started), *summarize(span.totals)]
        text = ", ".join(summary) + (f": {one_line(span.error)}" if span.error else "")
    elif isinstance(event, Log):
        word, text = event.level, printable(event.message).replace("\n", "\n    ")
    elif isinstance(event, Repair):
        word, text = "repair", f"{event.channel}: {one_line(event.hint)}"
    elif isinstance(event, Retry):
        word, text = "retry", one_line(describe_retry(event))
    elif isinstance(event, Annotation):
        word, text = "note", one_line(describe_annotation(event))
    else:
        return None
    return f"{event.time - tree.first_time:8.2f}s {word:<7} {_name(span)}  {text}"


def summarize(totals: Totals) -> list[str]:
    """The totals in words, without those that are zero."""
    parts: list[str] = []
    if (usage := totals.usage).calls:
        parts += (
            plural(usage.calls, "request"),
            f"{format_count(usage.input_tokens)} tokens in",
            f"{format_count(usage.output_tokens)} out",
            format_cost(usage.cost_usd),
        )
    if totals.repairs:
        parts.append(plural(totals.repairs, "repair"))
    if totals.retries:
        parts.append(plural(totals.retries, "retry", "retries"))
    return parts


def describe_retry(event: Retry) -> str:
    return (
        f"attempt {event.attempt}, {event.model} in {format_duration(event.delay)}: {event.error}"
    )


def describe_annotation(event: Annotation) -> str:
    return " ".join(f"{name}={attribute_json(value)}" for name, value in event.attributes.items())


def _name(span: Span) -> str:
    return f"{one_line(span.name, 60)}#{span.id}"
