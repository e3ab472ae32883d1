"""Event streams made by hand."""

from foomtime.trace import (
    Annotation,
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
from foomtime.trace.tree import SpanTree
from foomtime.usage import AgentUsage, UsageDelta

T = 1_800_000_000.0
MODEL = "anthropic/claude-x"
HOSTILE = "<script>alert(1)</script></div></details>\x1b[2J\x1b]0;title\x07\x9b31m\r\u202eend"


def request(start, end, **figures):
    figures = {"input_tokens": 100, "output_tokens": 20, "cost_usd": 0.001} | figures
    return UsageDelta(started_at=T + start, ended_at=T + end, **figures)


def every_event(text="text"):
    """A run with each kind of event, and `text` in each place that holds content."""
    first, second = request(0.1, 1), request(2, 3, cached_input_tokens=80, reasoning_tokens=5)
    total = AgentUsage() + first + second
    return [
        SpanStart(T, 1, None, "program", "Triage", input=text, run_id="run-1"),
        SpanStart(T, 2, 1, "scope", "tickets"),
        Annotation(T, 2, {"count": 2, "detail": {"note": text}}),
        Log(T, 2, "info", text),
        SpanStart(T + 0.1, 3, 2, "turn", "value", model=MODEL, input=text),
        Token(T + 0.2, 3, "reasoning", text),
        Token(T + 0.3, 3, "text", "Looking "),
        Token(T + 0.4, 3, "text", "it up."),
        RequestEnd(T + 1, 3, MODEL, first, "tool_calls"),
        ToolCalled(T + 1, 3, "c0", text, text),
        Repair(T + 1, 3, "dispatch", text),
        ToolAnswered(T + 1, 3, "c0", text, text, True),
        ToolCalled(T + 1, 3, "c1", "lookup", text),
        SpanStart(T + 1, 4, 3, "method", "lookup", input=text, call_id="c1"),
        SpanEnd(T + 1.5, 4, AgentUsage(), text),
        ToolAnswered(T + 1.5, 3, "c1", "lookup", f"Found: {text}", False),
        Retry(T + 1.5, 3, MODEL, 1, 0.5, text),
        RequestEnd(T + 3, 3, MODEL, second, "complete"),
        SpanEnd(T + 3, 3, total, text),
        SpanEnd(T + 3, 2, total),
        SpanEnd(T + 4, 1, total, None, "ValueError", text),
    ]


def fan_out(turns, failing=(), unfinished=(), tokens=0):
    """One program with many turns, each of which calls a tool."""
    events = [SpanStart(T, 1, None, "program", "Batch")]
    for n in range(turns):
        turn, tool, at = 2 * n + 2, 2 * n + 3, n / 100
        events += [
            SpanStart(T + at, turn, 1, "turn", f"item {n}", MODEL, f"Classify record {n}."),
            *[Token(T + at, turn, "text", "word ")] * tokens,
            RequestEnd(T + at + 1, turn, MODEL, request(at, at + 1), "tool_calls"),
            SpanStart(T + at + 1, tool, turn, "method", "lookup", input=f'{{"id":{n}}}'),
            SpanEnd(T + at + 1.2, tool, AgentUsage(), "found"),
        ]
        if n not in unfinished:
            error = ("ValueError", "no good") if n in failing else (None, None)
            events.append(SpanEnd(T + at + 2, turn, AgentUsage(), "7", *error))
    if not unfinished:
        events.append(SpanEnd(T + turns / 100 + 2, 1, AgentUsage()))
    return events


def tree_of(events):
    tree = SpanTree(keep_events=True)
    for event in events:
        tree(event)
    return tree
