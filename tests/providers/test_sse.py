import random

import httpx2
import msgspec

from foomtime.models.sse import EventParser

LINES = [
    'data: {"a": "é\u2028"}',
    "data:1",
    "data: [DONE]",
    ": comment",
    "event: x",
    "id: 1",
    "",
    "",
]


def parse(stream, rng):
    parser, events, start = EventParser(), [], 0
    while start < len(stream):
        size = rng.choice([1, 2, 7, 100])
        events += parser.feed(stream[start : start + size])
        start += size
    return events


def test_agrees_with_another_parser_wherever_the_stream_is_cut():
    rng = random.Random(0)
    for _ in range(500):
        lines = [*rng.choices(LINES, k=rng.randrange(20)), "", ""]
        stream = rng.choice(["\n", "\r\n"]).join(lines).encode()
        response = httpx2.Response(
            200,
            content=stream,
            headers={"content-type": "text/event-stream"},
            request=httpx2.Request("POST", "http://127.0.0.1"),
        )
        expected = [event.data for event in httpx2.EventSource(response) if event.data]
        assert [data.decode() for data in parse(stream, rng)] == expected


def test_noise_gives_only_values_that_encode():
    rng = random.Random(0)
    atoms = [b"data:", b"\n", b"\r", b"\xff", b"{", b'"', b"\\ud83d", b"[" * 3000, b"1", b"\0"]
    atoms += [b'\n\ndata: ["\\udc00\\ud83d", {"\\ud83d": "a\\ud83db"}]\n\n']
    for _ in range(300):
        for data in parse(b"".join(rng.choices(atoms, k=12)) + b"\n\n", rng):
            assert msgspec.json.encode(EventParser().decode(data))


def test_a_byte_order_mark_does_not_hide_the_first_event():
    assert EventParser().feed(b"\xef\xbb\xbfdata: 1\n\ndata: 2\n\n") == [b"1", b"2"]
