"""Keeping standard output for the result alone."""

from __future__ import annotations

import io
import os
import sys
from typing import TextIO

import msgspec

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
