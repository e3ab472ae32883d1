"""The tree as rows. To fit a screen, wide levels fold into counts and deep ones are left out."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from foomtime.trace.text import format_cost, format_count, format_duration, one_line, plural
from foomtime.trace.tree import Span, SpanTree, State, Totals, total_of

MARKS: dict[State, str] = {"unfinished": "…", "done": "✓", "failed": "✗", "cancelled": "-"}
COLUMNS = ("time", "in", "out", "cost", "repairs")

_ANY = 1 << 62
# From most to least detail: the siblings shown, and the depth to which finished work is opened.
_DETAIL = ((_ANY, _ANY), (_ANY, 2), (24, 2), (_ANY, 1), (24, 1), (16, 1), (12, 1), (8, 1))
_DETAIL_WHEN_TIGHT = ((6, 1), (4, 1), (3, 1), (2, 1), (1, 1))
_URGENCY: dict[State, int] = {"failed": 3, "unfinished": 2, "cancelled": 0, "done": 0}


class Row(Struct, frozen=True):
    """One span, or a count of folded ones. Its text is printable, and on one line."""

    branch: str
    state: State
    name: str
    detail: str
    figures: tuple[str, ...]
    """One for each of `COLUMNS`."""
    span: Span | None = None


def outline(tree: SpanTree, now: float, height: int | None = None) -> list[Row]:
    """At most `height` rows, with failed and unfinished spans the last to be folded."""
    if height is None:
        return [_row(*place, now) for place in _places(tree.roots, _ANY, _ANY)]
    for siblings, depth in (*_DETAIL, *_DETAIL_WHEN_TIGHT):
        places = list(islice(_places(tree.roots, siblings, depth), height + 1))
        if len(places) <= height:
            break
    return [_row(*place, now) for place in places[:height]]


def _places(roots: list[Span], siblings: int, depth: int) -> Iterator[tuple[str, list[Span], bool]]:
    """Each row's branch, its spans, and whether they are folded."""
    stack = [("", _level(roots, siblings))]
    while stack:
        indent, level = stack[-1]
        if not level:
            stack.pop()
            continue
        entry = level.pop()
        fork, below = ("├ ", "│ ") if level else ("└ ", "  ")
        if len(stack) == 1:
            fork = below = ""
        if isinstance(entry, list):
            yield indent + fork, entry, True
            continue
        yield indent + fork, [entry], False
        if entry.children and (len(stack) <= depth or _URGENCY[entry.state]):
            stack.append((indent + below, _level(entry.children, siblings)))


def _level(spans: list[Span], siblings: int) -> list[Span | list[Span]]:
    """The spans to show, then the groups of folded ones, all in reverse."""
    if len(spans) <= siblings + 1:
        return [*reversed(spans)]
    # The oldest unfinished spans get half the room, however many others have failed.
    unfinished = (span for span in spans if span.state == "unfinished")
    shown = set(islice(unfinished, siblings // 2))
    others = (span for span in spans if span not in shown)
    shown |= set(heapq.nlargest(siblings - len(shown), others, key=_interest))
    groups: dict[tuple[State, str], list[Span]] = {}
    for span in spans:
        if span not in shown:
            groups.setdefault((span.state, span.kind), []).append(span)
    folded = [groups[key] for key in sorted(groups, reverse=True)]
    return [*folded, *(span for span in reversed(spans) if span in shown)]


def _interest(span: Span) -> tuple[int, int, float]:
    """Unfinished spans rank oldest first, as those are the ones that are not just queueing."""
    totals = span.totals
    if span.ended is None:
        return _URGENCY[span.state], 0, -span.started
    return _URGENCY[span.state], totals.repairs + totals.retries, span.ended - span.started


def _row(branch: str, spans: list[Span], is_folded: bool, now: float) -> Row:
    first = spans[0]
    if is_folded:
        name = f"{plural(len(spans), f'more {first.kind}')} {first.state}"
        return Row(branch, first.state, name, "", ("", *_figures(total_of(spans))))
    detail = first.error or (f"» {first.streaming}" if first.streaming else first.input)
    if first.totals.retries:
        detail = f"({plural(first.totals.retries, 'retry', 'retries')}) {detail}"
    elapsed = format_duration(
        max(0.0, (now if first.ended is None else first.ended) - first.started)
    )
    figures = (elapsed, *_figures(first.totals))
    return Row(branch, first.state, one_line(first.name, 60), one_line(detail), figures, first)


def _figures(totals: Totals) -> tuple[str, ...]:
    repairs = format_count(totals.repairs) if totals.repairs else ""
    usage = totals.usage
    if not usage.calls:
        return "", "", "", repairs
    tokens = format_count(usage.input_tokens), format_count(usage.output_tokens)
    return *tokens, format_cost(usage.cost_usd), repairs
