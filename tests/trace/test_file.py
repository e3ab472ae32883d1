import codecs
import os
import stat
from dataclasses import dataclass
from pathlib import Path

import pytest

from foomtime.errors import FoomtimeInputError
from foomtime.trace import Annotation, Log, RequestEnd, SpanEnd, Token
from foomtime.trace.file import TraceWriter, read_trace
from foomtime.usage import AgentUsage, UsageDelta
from tests.trace.samples import HOSTILE, T, every_event

STORED = Path(__file__).with_name("version-1.jsonl")
TEXT = "Größe 注文 ✓"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def save(path, events):
    with TraceWriter(path) as write:
        for event in events:
            write(event)


def test_every_event_comes_back_as_it_was(path):
    save(path, every_event(HOSTILE))
    assert list(read_trace(path)) == every_event(HOSTILE)


def test_a_stored_version_1_trace_opens():
    assert list(read_trace(STORED)) == every_event(TEXT)


@pytest.mark.skipif(os.name != "posix", reason="POSIX permissions")
def test_only_the_owner_can_read_a_new_or_replaced_trace(path):
    save(path, every_event())
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    path.chmod(0o644)
    save(path, [])
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(read_trace(path)) == []


def test_another_file_is_not_replaced(path):
    path.write_text("precious")
    with pytest.raises(FoomtimeInputError, match="is not a trace"):
        TraceWriter(path)
    assert path.read_text() == "precious"


def test_an_event_is_on_disk_before_the_writer_closes(path):
    with TraceWriter(path) as write:
        write(Token(T, 1, "text", "hi"))
        assert list(read_trace(path)) == [Token(T, 1, "text", "hi")]


def test_a_trace_cut_off_at_any_byte_gives_its_whole_events(path):
    data, events = STORED.read_bytes(), every_event(TEXT)
    for size in range(len(data) - 400, len(data)):
        path.write_bytes(data[:size])
        assert list(read_trace(path)) == events[: data.count(b"\n", 0, size + 1) - 1]


def test_a_trace_saved_by_an_editor_opens(path):
    path.write_bytes(codecs.BOM_UTF8 + b"\r\n" + STORED.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert list(read_trace(path)) == every_event(TEXT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "not a foomtime trace"),
        (b'{"a":1}\n', "not a foomtime trace"),
        (STORED.read_text("utf-8").encode("utf-16"), "in UTF-8"),
        (b'{"format":"foomtime-trace","version":2}\n', "Upgrade foomtime"),
        (STORED.read_bytes().replace(b'"type":"log"', b'"type":log'), "line 5"),
        (STORED.read_bytes().replace(b'"input_tokens":100', b'"input_tokens":-1'), "line 10"),
        (STORED.read_bytes().replace(b'"time":1800000004.0', b'"time":1e300'), "line 22"),
        (STORED.read_bytes() + b'{"type":"log"}\n', "line 23"),
    ],
    ids=["empty", "json", "utf-16", "newer", "broken", "usage", "time", "last"],
)
def test_a_bad_file_is_refused_with_the_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(FoomtimeInputError, match=message):
        list(read_trace(path))


def test_values_with_no_json_form_do_not_lose_the_event(path):
    @dataclass
    class Point:
        x: int

    loop = []
    loop.append(loop)
    values = {"point": Point(1), "type": int, "loop": loop}
    save(path, [Annotation(T, 1, values), Log(T, 1, "info", "a\ud83d")])
    assert list(read_trace(path)) == [
        Annotation(T, 1, {"point": {"x": 1}, "type": "<class 'int'>", "loop": "[[...]]"}),
        Log(T, 1, "info", "a\\ud83d"),
    ]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_is_reported_on_closing():
    write = TraceWriter("/dev/full")
    write(Log(T, 1, "info", "hello"))
    with pytest.raises(OSError, match="the trace is incomplete"):
        write.close()


def test_an_unknown_cost_stays_unknown(path):
    unpriced = UsageDelta(input_tokens=1)
    events = [RequestEnd(T, 1, "m", unpriced), SpanEnd(T, 1, AgentUsage() + unpriced)]
    save(path, events)
    assert [event.usage.cost_usd for event in read_trace(path)] == [None, None]
