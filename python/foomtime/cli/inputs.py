"""A run's input, from the command line, a file or standard input."""

from __future__ import annotations

import io
import os
import select
import sys
from typing import Any, BinaryIO

from foomtime.errors import FoomtimeInputError
from foomtime.schema import Schema, dump_json
from foomtime.trace.text import one_line

_STDIN_PATIENCE_SECONDS = 0.5


def read_input(argument: str | None, schema: Schema[Any] | None, is_optional: bool) -> str | None:
    """The input as JSON text, or `None` where the program runs without one."""
    if schema is None:
        if argument is not None:
            raise FoomtimeInputError("This program's main takes no input. Leave INPUT out.")
        return None
    text = _unasked_stdin(is_optional) if argument is None else _argument_text(argument)
    if text is not None:
        return _as_json(text, schema)
    if is_optional:
        return None
    raise FoomtimeInputError(
        "This needs an input. Give it as JSON or text, as @FILE, or on standard input. "
        + _described(schema)
    )


def _argument_text(argument: str) -> str:
    if argument == "-":
        return _read_some(sys.stdin.buffer, "Standard input")
    if argument.startswith("@") and not argument.startswith("@@"):
        path = os.path.expanduser(argument[1:])
        if not os.path.exists(path):
            raise FoomtimeInputError(
                f"The input file {one_line(path)} does not exist. "
                "For text that begins with @, write @@."
            )
        with open(path, "rb") as file:
            return _read_some(file, path)
    return _decode(os.fsencode(argument.removeprefix("@")), "INPUT")


def _unasked_stdin(is_optional: bool) -> str | None:
    if sys.stdin is None or sys.stdin.isatty():
        return None
    if is_optional and not _stdin_is_ready():
        print(
            "Nothing came on standard input, so the default input is used. "
            "To wait for it, give - as INPUT.",
            file=sys.stderr,
        )
        return None
    return _read(sys.stdin.buffer, "Standard input") or None


def _stdin_is_ready() -> bool:
    """Schedulers and editors leave a pipe open with no intent to write, so the wait is short."""
    if os.name != "posix":
        return sys.stdin.seekable()
    return bool(select.select([sys.stdin], [], [], _STDIN_PATIENCE_SECONDS)[0])


def _read_some(file: BinaryIO, source: str) -> str:
    if text := _read(file, source):
        return text
    raise FoomtimeInputError(f"{source} is empty. To run on empty text, give '' as INPUT.")


def _read(file: BinaryIO, source: str) -> str:
    return io.StringIO(_decode(file.read(), source), newline=None).read().rstrip()


def _decode(data: bytes, source: str) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FoomtimeInputError(
            f"{source} is not UTF-8 (line {line}). Save it as UTF-8."
        ) from None
    if "\0" in text:
        raise FoomtimeInputError(f"{source} holds NUL bytes, as UTF-16 does. Save it as UTF-8.")
    return text


def _as_json(text: str, schema: Schema[Any]) -> str:
    """The text is JSON if it fits as that; otherwise it is a string, if the program takes one."""
    if schema.is_valid_json(text):
        return text
    quoted = dump_json(text)
    if schema.is_valid_json(quoted):
        return quoted
    # It fits neither way. The run mends or refuses it, in the form that was more likely meant.
    if text.lstrip().startswith(("{", "[", '"')):
        return text
    if _admits_text(schema):
        return quoted
    if Schema(Any).is_valid_json(text):
        return text
    raise FoomtimeInputError(f"This program takes JSON, and the input is not. {_described(schema)}")


def _described(schema: Schema[Any]) -> str:
    return f"Its schema: {one_line(dump_json(schema.json_schema), 600)}"


def _admits_text(schema: Schema[Any]) -> bool:
    document = schema.json_schema
    return any("string" in option.get("type", "") for option in document.get("anyOf", [document]))
