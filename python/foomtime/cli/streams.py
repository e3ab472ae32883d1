"""Keeping standard output for the result alone."""

from __future__ import annotations

import io
import os
import sys
from typing import TextIO

import msgspec

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import dump_json
from foomtime.trace.text import printable


def claim_stdout() -> TextIO:
    """The real standard output. All else that is written there now goes to standard error.

    This lasts until the process ends, and covers child processes, C code and exit handlers.
    """
    sys.stdout.flush()
    real = open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")  # noqa: SIM115
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return real


def write_text(out: TextIO, text: str) -> None:
    """Write text that a model may have made: exactly to a file or pipe, safely to a terminal."""
    out.write(printable(text) if out.isatty() else text)
    if not text.endswith("\n"):
        out.write("\n")
    out.flush()


def write_json(out: TextIO, json_text: str) -> None:
    """Write JSON on one line, or indented for a person at a terminal."""
    write_text(out, msgspec.json.format(json_text) if out.isatty() else json_text)


def write_result(out: TextIO, result: object, as_json: bool = False) -> None:
    """Write text as it is, nothing for `None`, and any other value as JSON."""
    if type(result) is str and not as_json:
        write_text(out, result)
    elif result is not None or as_json:
        try:
            json_text = dump_json(result)
        except FoomtimeConfigError as error:
            error.add_note(f"The run succeeded, and its result was: {result!r}")
            raise
        write_json(out, json_text)


def is_capable_terminal(stream: TextIO) -> bool:
    """Whether the stream is a terminal that is known to obey escape sequences."""
    return os.name == "posix" and stream.isatty() and os.environ.get("TERM") != "dumb"


def wants_colour(stream: TextIO) -> bool:
    return is_capable_terminal(stream) and not os.environ.get("NO_COLOR")


def screen_size(stream: TextIO) -> tuple[int, int]:
    """Columns and lines. A file, a pipe or a terminal that does not say gets the usual ones."""
    columns, lines = os.get_terminal_size(stream.fileno()) if stream.isatty() else (0, 0)
    return columns or 120, lines or 50
