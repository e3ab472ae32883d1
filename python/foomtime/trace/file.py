"""The trace file: a header line, then one event a line, as JSON."""

from __future__ import annotations

import codecs
import os
import stat
import threading
from collections.abc import Iterator
from typing import Any, BinaryIO, Self

import msgspec

from foomtime.content import sendable
from foomtime.errors import FoomtimeError, FoomtimeInputError
from foomtime.schema import dump_json
from foomtime.trace.events import Annotation, Event
from foomtime.trace.text import one_line
from foomtime.usage import AgentUsage, UsageDelta

VERSION = 1
_FORMAT = "foomtime-trace"
_HEADER_LIMIT = 4096
_LATEST_TIME = 1e11


class _Header(msgspec.Struct):
    format: str
    version: int


def _stored_usage(value: Any) -> dict[str, Any]:
    return {name: figure for name, figure in value.to_dict().items() if figure is not None}


def _restored_usage(kind: type[AgentUsage | UsageDelta], fields: dict[str, Any]) -> object:
    return kind(**fields)


_encoder = msgspec.json.Encoder(enc_hook=_stored_usage)
_decoder: msgspec.json.Decoder[Event] = msgspec.json.Decoder(Event, dec_hook=_restored_usage)


def open_private(path: str | os.PathLike[str]) -> BinaryIO:
    """Create or replace a file that only its owner can read."""
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        os.chmod(path, 0o600)
    return file


def attribute_json(value: object) -> str:
    """An annotation's value as JSON. One with no JSON form is given by its `repr`."""
    try:
        return dump_json(value)
    except (FoomtimeError, TypeError, ValueError, RecursionError):
        return dump_json(sendable(repr(value)))


class TraceWriter:
    """A listener that saves each event as it comes, so that a kill loses none of them.

    It replaces an earlier trace at `path`, and refuses to replace any other file. If a write
    fails, the run goes on, and `close` raises the error.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.path.isfile(path) and os.path.getsize(path):
            with open(path, "rb") as existing:
                if _read_header(existing)[0] is None:
                    raise FoomtimeInputError(
                        f"{os.fspath(path)} exists and is not a trace, so it was not replaced. "
                        "Choose another name for the trace."
                    )
        self._file = open_private(path)
        self._path = os.fspath(path)
        self._failure: OSError | None = None
        self._lock = threading.Lock()
        self._write(_encoder.encode(_Header(_FORMAT, VERSION)))

    def __call__(self, event: Event) -> None:
        if isinstance(event, Annotation):
            values = {
                sendable(name): msgspec.Raw(attribute_json(value))
                for name, value in event.attributes.items()
            }
            event = msgspec.structs.replace(event, attributes=values)
        try:
            line = _encoder.encode(event)
        except UnicodeEncodeError:
            fields = msgspec.structs.asdict(event).items()
            texts = {name: sendable(text) for name, text in fields if isinstance(text, str)}
            line = _encoder.encode(msgspec.structs.replace(event, **texts))
        self._write(line)

    def _write(self, line: bytes) -> None:
        with self._lock:
            if self._failure is None:
                try:
                    self._file.write(line + b"\n")
                    self._file.flush()
                except OSError as error:
                    self._failure = error

    def close(self) -> None:
        try:
            self._file.close()
        except OSError as error:
            self._failure = self._failure or error
        if self._failure is not None:
            reason = f"{self._failure.strerror}, so the trace is incomplete"
            raise OSError(self._failure.errno, reason, self._path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def read_trace(path: str | os.PathLike[str]) -> Iterator[Event]:
    """The events of a trace file, in order. A last line that was cut off is left out."""
    name = os.fspath(path)
    with open(path, "rb") as file:
        header, header_line = _read_header(file)
        if header is None:
            raise FoomtimeInputError(
                f"{name} is not a foomtime trace in UTF-8: it does not begin with the trace "
                "header. Make one with `foomtime run --trace FILE`."
            )
        if header.version > VERSION:
            raise FoomtimeInputError(
                f"{name} is a version {header.version} trace, and this foomtime reads up to "
                f"version {VERSION}. Upgrade foomtime."
            )
        for number, line in enumerate(file, header_line + 1):
            if line.isspace():
                continue
            try:
                event = _decoder.decode(line)
                if not 0 <= event.time < _LATEST_TIME:
                    raise msgspec.ValidationError("`time` is not in seconds since 1970")
            except (ValueError, RecursionError, OverflowError) as error:
                if not line.endswith(b"\n") and not isinstance(error, msgspec.ValidationError):
                    return
                raise FoomtimeInputError(
                    f"{name}, line {number}: not a trace event in UTF-8 ({one_line(str(error))}). "
                    "Mend or remove that line."
                ) from None
            yield event


def _read_header(file: BinaryIO) -> tuple[_Header | None, int]:
    """The header, if the file begins with one, and its line number."""
    for number, line in enumerate(iter(lambda: file.readline(_HEADER_LIMIT), b""), 1):
        if line := line.removeprefix(codecs.BOM_UTF8).strip():
            try:
                header = msgspec.json.decode(line, type=_Header)
            except (ValueError, RecursionError):
                break
            return (header if header.format == _FORMAT else None), number
    return None, 0
