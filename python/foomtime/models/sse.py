"""Server-sent events as plain JSON data. The SDKs' typed events cost more than all the rest."""

from __future__ import annotations

import json
from typing import Any

import msgspec

from foomtime.content import sendable

DONE = object()
"""Chat Completions' mark for the end of a stream."""

_DATA = (b"data:", b"\xef\xbb\xbfdata:")  # A stream may begin with a byte-order mark.
_decode = msgspec.json.Decoder().decode


class EventParser:
    """Gives the data of each event, wherever the network cuts the stream."""

    def __init__(self) -> None:
        self._unfinished_line: list[bytes] = []
        self._data: list[bytes] = []
        self._first_half = ""

    def feed(self, chunk: bytes) -> list[bytes]:
        """The events that this chunk completes. At the stream's end, feed two line breaks."""
        if b"\n" not in chunk:
            self._unfinished_line.append(chunk)
            return []
        lines = b"".join([*self._unfinished_line, chunk]).split(b"\n")
        self._unfinished_line = [lines.pop()]
        events = []
        for line in lines:
            if line.startswith(_DATA):
                self._data.append(line.partition(b":")[2].strip())
            elif self._data and line in (b"", b"\r"):
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data.clear()
        return events

    def decode(self, data: bytes) -> Any:
        """An event's value: `DONE`, JSON data whose text all encodes, or `None` for neither."""
        try:
            return _decode(data)
        except (ValueError, RecursionError):
            if data == b"[DONE]":
                return DONE
        try:
            return self._with_whole_characters(json.loads(data))
        except (ValueError, RecursionError):
            return None

    def _with_whole_characters(self, value: Any) -> Any:
        """A server that counts in UTF-16 may cut a delta in the middle of a surrogate pair."""
        if isinstance(value, dict):
            return {sendable(key): self._with_whole_characters(it) for key, it in value.items()}
        if isinstance(value, list):
            return [self._with_whole_characters(item) for item in value]
        if not isinstance(value, str) or value.isascii():
            return value
        if "\udc00" <= value[0] <= "\udfff":
            value, self._first_half = self._first_half + value, ""
        if "\ud800" <= value[-1] <= "\udbff":
            value, self._first_half = value[:-1], value[-1]
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
