import re
import unicodedata
from html.parser import HTMLParser

import pytest

from foomtime.trace import RequestEnd, SpanEnd, SpanStart, Token, ToolAnswered
from foomtime.trace.lines import event_line
from foomtime.trace.outline import outline
from foomtime.trace.page import render_page
from foomtime.trace.table import table
from foomtime.trace.text import format_cost, format_count, format_duration
from foomtime.trace.tree import SpanTree
from foomtime.usage import AgentUsage, UsageDelta
from tests.trace.samples import HOSTILE, MODEL, T, every_event, fan_out, tree_of

OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")


def shown(events, height=None, width=100):
    tree = tree_of(events)
    return list(table(outline(tree, tree.last_time, height), width, colour=False))


def plain_lines(events):
    tree = SpanTree()
    return [line for event in events if (line := tree(event) or event_line(tree, event))]


def test_the_tree_shows_time_tokens_cost_and_repairs():
    assert shown(every_event(), width=72) == [
        "                                     time     in    out     cost repairs",
        "✗ Triage  (1 retry) ValueError: t…   4.0s    200     40  $0.0020       1",
        "└ ✓ tickets  (1 retry)               3.0s    200     40  $0.0020       1",
        "  └ ✓ value  (1 retry) text          2.9s    200     40  $0.0020       1",
        "    └ ✓ lookup  text                500ms",
    ]


def test_a_thousand_turns_fit_a_screen_and_keep_what_matters():
    lines = shown(fan_out(1000, failing={417}, unfinished={3, 990}), height=20)
    text = "\n".join(lines)
    assert len(lines) <= 21
    assert "✗ item 417  ValueError: no good" in text
    assert "… item 3 " in text
    assert "… item 990 " in text
    assert "100.0k  20.0k  $1.0000" in lines[1]
    folded = int(re.search(r"(\d+) more turns done", text)[1])
    assert folded + text.count(" item ") == 1000


def test_many_failures_do_not_hide_the_work_that_goes_on():
    text = "\n".join(shown(fan_out(200, failing=range(100), unfinished=range(100, 200)), 20))
    assert "✗ item" in text
    assert "… item" in text


@pytest.mark.parametrize("height", range(1, 40, 3))
def test_the_height_is_never_passed(height):
    assert 1 < len(shown(fan_out(300, {1, 2}, range(100, 200)), height)) <= height + 1


@pytest.mark.parametrize("width", [1, 10, 33, 34, 61, 80])
def test_the_width_is_never_passed_by_wide_characters(width):
    for line in shown(every_event("注文の確認 e\u0301" * 20), width=width):
        wide = sum(unicodedata.east_asian_width(character) == "W" for character in line)
        assert len(line) + wide - line.count("\u0301") <= width


def test_a_reply_shows_while_it_streams():
    events = [SpanStart(T, 1, None, "turn", "prose", input="Hi"), Token(T, 1, "text", "Dear\nAnn")]
    assert "prose  » Dear Ann" in shown(events)[1]


def test_unreported_figures_are_not_shown_as_zero():
    events = [SpanStart(T, 1, None, "turn", "do"), RequestEnd(T, 1, MODEL, UsageDelta())]
    assert shown(events)[1].split()[-3:] == ["?", "?", "$?"]


def test_cancelled_spans_are_told_from_failed_ones():
    start = SpanStart(T, 1, None, "turn", "do")
    assert shown([start, SpanEnd(T, 1, AgentUsage(), None, "CancelledError")])[1].startswith("- do")


def test_deep_nesting_is_shown():
    events = [SpanStart(T, n, n - 1, "scope", "inner") for n in range(2000)]
    assert len(shown(events)) == 2001


def test_plain_lines():
    assert plain_lines(every_event()) == [
        "    0.00s start   Triage#1  program",
        "    0.00s start   tickets#2  scope in Triage#1",
        '    0.00s note    tickets#2  count=2 detail={"note":"text"}',
        "    0.00s info    tickets#2  text",
        "    0.10s start   value#3  turn in tickets#2",
        "    1.00s repair  value#3  dispatch: text",
        "    1.00s start   lookup#4  method in value#3",
        "    1.50s done    lookup#4  500ms",
        "    1.50s retry   value#3  attempt 1, anthropic/claude-x in 500ms: text",
        "    3.00s done    value#3  2.9s, 2 requests, 200 tokens in, 40 out, $0.0020, 1 repair, "
        "1 retry",
        "    3.00s done    tickets#2  3.0s, 2 requests, 200 tokens in, 40 out, $0.0020, 1 repair, "
        "1 retry",
        "    4.00s failed  Triage#1  4.0s, 2 requests, 200 tokens in, 40 out, $0.0020, 1 repair, "
        "1 retry: ValueError: text",
    ]


def hostile_run():
    named = SpanStart(T, 9, None, "turn", HOSTILE, HOSTILE, HOSTILE, HOSTILE)
    used = RequestEnd(T, 9, HOSTILE, UsageDelta(), HOSTILE)
    return [*every_event(HOSTILE), named, Token(T, 9, "text", HOSTILE), used]


def test_text_stays_text_on_a_terminal():
    text = "\n".join([*shown(hostile_run(), width=300), *plain_lines(hostile_run())])
    assert "\\x1b[2J" in text
    assert not OBEYED.search(text)


class Page(HTMLParser):
    def __init__(self, events):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed("".join(render_page(tree_of(events))))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_text_stays_text_on_the_page():
    page = Page(hostile_run())
    assert {tag for tag, _ in page.tags} == {tag for tag, _ in Page(every_event()).tags}
    assert any(text.startswith("<script>alert(1)</script>") for text in page.texts)
    assert not OBEYED.search("".join(page.texts))


def test_the_page_loads_nothing():
    page = Page(every_event("https://example.com/x.png"))
    assert not [tag for tag, given in page.tags if tag == "script" or {"src", "href"} & set(given)]
    assert any("default-src 'none'" in given.get("content", "") for _, given in page.tags)


def test_the_page_has_a_timeline_and_transcripts():
    page = Page(every_event())
    assert ("s", {"style": "left:25.00%;width:12.50%"}) in page.tags
    assert ("u", {"style": "left:50.00%;width:25.00%"}) in page.tags
    order = ["Prompt", "Reasoning", "Looking it up.", "Calls lookup", "Answer from lookup", "Retry"]
    assert [text for text in page.texts if text in order] == [*order, "Answer from lookup"]


def test_an_empty_trace_has_a_page():
    assert "Empty trace" in Page([]).texts


def test_figures():
    seconds = [0.0004, 0.9996, 59.96, 3725]
    assert [*map(format_duration, seconds)] == ["0ms", "1.0s", "1m00s", "1h02m"]
    assert [*map(format_count, [9999, 12_345, 999_999])] == ["9999", "12.3k", "1.0M"]
    assert [*map(format_cost, [0, 1e-6, 0.25, 123.456])] == ["$0", "<$0.0001", "$0.2500", "$123.46"]


def test_each_tool_shows_its_own_answer_where_a_server_repeats_call_ids():
    events = [SpanStart(T, 1, None, "turn", "do")]
    for span, answer in ((2, "first"), (3, "second")):
        events += [
            SpanStart(T + span, span, 1, "method", "lookup", call_id="call_0"),
            SpanEnd(T + span, span, AgentUsage()),
            ToolAnswered(T + span, 1, "call_0", "lookup", answer, False),
        ]
    answers = [text for text in Page(events).texts if text in ("first", "second")]
    assert answers == ["first", "second"] * 2
