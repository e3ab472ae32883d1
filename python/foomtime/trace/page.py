"""A trace as one web page, which has no script and loads nothing."""

from __future__ import annotations

import html
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.resources import files
from itertools import groupby

from foomtime.trace.events import (
    Annotation,
    Event,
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
from foomtime.trace.lines import describe_annotation, describe_retry, summarize
from foomtime.trace.outline import COLUMNS, MARKS, Row, outline
from foomtime.trace.text import format_cost, format_duration, plural, printable
from foomtime.trace.tree import Span, SpanTree, describe_error, total_of

DOCTYPE = "<!doctype html>"
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_INPUTS = {"program": "Input", "method": "Arguments", "turn": "Prompt", "scope": "Input"}


def render_page(tree: SpanTree) -> Iterator[str]:
    """The page, in pieces, for a tree that kept its events."""
    title = _text(", ".join(dict.fromkeys(root.name for root in tree.roots[:3])) or "Empty trace")
    length = max(tree.last_time - tree.first_time, 0.001)
    troubled = _troubled(tree)
    style = files(__package__).joinpath("page.css").read_text(encoding="utf-8")
    ticks = "".join(f"<span>{format_duration(length * n / 4)}</span>" for n in range(4))
    yield (
        f'{DOCTYPE}\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title} · foomtime trace</title><style>{style}</style>"
        f"<header><h1>{title}</h1><p>{_text(' · '.join(_overview(tree)))}</p></header>"
        '<input type="checkbox" id="troubled"><label for="troubled">Only trouble</label>'
        '<main><div class="row heading"><span>span</span>'
        f'<span class="ticks">{ticks}</span>{_cells(COLUMNS)}</div>\n'
    )
    rows = [(row, row.span) for row in outline(tree, tree.last_time) if row.span]
    answers = _answers(tree)
    opened = _first_to_read([span for _, span in rows])
    for row, span in rows:
        classes = f"{span.kind} {span.state}{'' if span in troubled else ' calm'}"
        yield (
            f'<details name="span" class="{classes}"{" open" if span is opened else ""}>'
            f'<summary class="row">{_label(row)}{_bars(span, tree, length)}'
            f"{_cells(row.figures)}</summary><article>{_heading(span, row)}"
            f"{''.join(_transcript(span, answers.get(span)))}</article></details>\n"
        )
    yield "</main><aside>Choose a span to read its transcript.</aside></html>\n"


def _text(text: str) -> str:
    return html.escape(printable(text), quote=False)


def _overview(tree: SpanTree) -> Iterator[str]:
    if not tree.roots:
        return
    yield f"{datetime.fromtimestamp(tree.first_time, UTC):%Y-%m-%d %H:%M:%S} UTC"
    yield format_duration(tree.last_time - tree.first_time)
    yield plural(sum(span.kind == "turn" for span in tree.spans.values()), "turn")
    yield from summarize(total_of(tree.roots))
    if any(root.state == "unfinished" for root in tree.roots):
        yield "the trace ends before the run does"


def _troubled(tree: SpanTree) -> set[Span]:
    """The spans that hold a failure, a repair, a retry or unfinished work."""
    found: set[Span] = set()
    for span in tree.spans.values():
        if span.state in ("failed", "unfinished") or span.totals.repairs or span.totals.retries:
            found.update(span.lineage())
    return found


def _first_to_read(spans: list[Span]) -> Span | None:
    turns = [span for span in spans if span.kind == "turn"]
    return min(turns or spans, key=lambda span: span.state != "failed", default=None)


def _cells(figures: tuple[str, ...]) -> str:
    return "".join([f"<span>{html.escape(figure)}</span>" for figure in figures])


def _label(row: Row) -> str:
    return (
        f'<span class="label"><tt>{row.branch}</tt><i>{MARKS[row.state]}</i>'
        f"<b>{_text(row.name)}</b> {_text(row.detail)}</span>"
    )


def _bars(span: Span, tree: SpanTree, length: float) -> str:
    """The span's bar, with its model requests drawn over it."""
    periods = [("s", span.started, span.ended or tree.last_time)]
    for event in span.events:
        if isinstance(event, RequestEnd) and event.usage.started_at is not None:
            periods.append(("u", event.usage.started_at, event.usage.ended_at or event.time))
    origin = tree.first_time
    bars = [
        f'<{tag} style="left:{(start - origin) / length:.2%};width:{(end - start) / length:.2%}">'
        f"</{tag}>"
        for tag, start, end in periods
    ]
    return f'<span class="track">{"".join(bars)}</span>'


def _heading(span: Span, row: Row) -> str:
    start = span.events[0]
    assert isinstance(start, SpanStart)
    facts = [span.kind, span.state, start.model, start.run_id and f"run {start.run_id}"]
    facts += (row.figures[0], *summarize(span.totals))
    return f"<h2>{_text(span.name)}</h2><p>{_text(' · '.join(filter(None, facts)))}</p>"


def _answers(tree: SpanTree) -> dict[Span, Event]:
    """Each tool's answer, which is an event of the turn that called it."""
    given: dict[tuple[int | None, str | None], list[Event]] = {}
    for span in tree.spans.values():
        for event in span.events:
            if isinstance(event, ToolAnswered):
                given.setdefault((event.span, event.call_id), []).append(event)
    answers = {}
    for span in tree.spans.values():
        if isinstance(start := span.events[0], SpanStart):
            # Some servers use the same ids in every reply, so it is the first after the call.
            same_id = given.get((start.parent, start.call_id), ())
            if answer := next((each for each in same_id if each.time >= start.time), None):
                answers[span] = answer
    return answers


def _transcript(span: Span, answer: Event | None) -> Iterator[str]:
    # A hint is also the answer to the call that missed, and is shown once.
    hints = {event.hint for event in span.events if isinstance(event, Repair)}
    shown = (e for e in span.events if not (isinstance(e, ToolAnswered) and e.content in hints))
    for kind, events in groupby(shown, _token_kind):
        if kind is None:
            yield from (_entry(span, event) for event in events)
        else:
            text = "".join([event.text for event in events if isinstance(event, Token)])
            yield _block("model", "Reasoning" if kind == "reasoning" else "Model", text)
    if answer is not None:
        yield _entry(span, answer)


def _token_kind(event: Event) -> str | None:
    return event.kind if isinstance(event, Token) else None


def _entry(span: Span, event: Event) -> str:
    match event:
        case SpanStart(input=str(text)):
            return _block("given", _INPUTS[span.kind], text)
        case RequestEnd():
            return f"<p>{_text(' · '.join(_request_facts(event)))}</p>"
        case ToolCalled():
            return _block("model", f"Calls {event.name}", event.arguments)
        case ToolAnswered(is_error=True):
            return _block("warn", f"Error from {event.name}", event.content)
        case ToolAnswered(content=content) if content:
            return _block("tool", f"Answer from {event.name}", content)
        case Repair():
            return _block("warn", f"Repair ({event.channel})", event.hint)
        case Retry():
            return _block("warn", "Retry", describe_retry(event))
        case Log():
            return _block("given", f"Log ({event.level})", event.message)
        case Annotation():
            return _block("given", "Annotation", describe_annotation(event))
        case SpanEnd(error_type=str()):
            return _block("bad", "Error", describe_error(event))
        case SpanEnd(output=str(text)):
            return _block("result", "Result", text)
    return ""


def _request_facts(event: RequestEnd) -> Iterator[str]:
    usage = event.usage
    yield f"Request to {event.model}"
    if usage.started_at is not None and usage.ended_at is not None:
        yield format_duration(usage.ended_at - usage.started_at)
    for count, what in (
        (usage.input_tokens, "in"),
        (usage.cached_input_tokens, "cached"),
        (usage.output_tokens, "out"),
    ):
        if count:
            yield f"{count:,} {what}"
    yield format_cost(usage.cost_usd)
    if ending := event.error_type or event.stop:
        yield ending


def _block(style: str, title: str, text: str) -> str:
    return f'<section class="{style}"><h3>{_text(title)}</h3><div>{_text(text)}</div></section>'
