"""Server-sent events as plain JSON data. The SDKs' typed events cost more than all the rest."""

from __future__ import annotations

import json
from typing import Any

import msgspec

DONE = object()
"""Chat Completions' mark for the end of a stream."""

_decode = msgspec.json.Decoder().decode


class EventParser:
    """Gives the data of each event, wherever the network cuts the stream."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. At the stream's end, feed two line breaks."""
        if b"\n" not in chunk:
            self._unfinished_line.append(chunk)
            return []
        lines = b"".join([*self._unfinished_line, chunk]).split(b"\n")
        self._unfinished_line = [lines.pop()]
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data.append(line[5:].strip())
            elif self._data and line in (b"", b"\r"):
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data.clear()
        return events


def decode_event(data: bytes) -> Any:
    """An event's value: `DONE`, JSON data, or `None` where it is neither."""
    try:
        return _decode(data)
    except (ValueError, RecursionError):
        if data == b"[DONE]":
            return DONE
    try:  # A server may cut text between the halves of a surrogate pair, which msgspec refuses.
        return json.loads(data)
    except (ValueError, RecursionError):
        return None
