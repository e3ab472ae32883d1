"""The live tree. What the program prints scrolls by above it."""

from __future__ import annotations

import builtins
import codecs
import io
import itertools
import os
import re
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress

from foomtime.cli.streams import screen_size, wants_colour
from foomtime.trace.events import Event, Log
from foomtime.trace.lines import event_line
from foomtime.trace.outline import outline
from foomtime.trace.table import table
from foomtime.trace.text import printable
from foomtime.trace.tree import SpanTree

_FRAME_SECONDS = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_SPARE_LINES = 5
"""For the heading, an unfinished line of the program's, the cursor and a short result."""
_CONTROL_SEQUENCE = re.compile(r"(\x1b\[[0-?]*[ -/]*[@-~])")


class LiveTree:
    """A listener that draws on standard error, a terminal, for as long as it is entered.

    Meanwhile, all that the process and its children print goes to an unnamed file, which each
    frame reads. A pipe would block C code that prints much while it holds the interpreter's lock.
    """

    def __init__(self) -> None:
        self._tree = SpanTree()
        self._spinner = itertools.cycle(_SPINNER)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._printed_bytes = 0
        self._unfinished_line = ""
        self._drawn_lines = 0
        self._drawing = threading.RLock()
        self._ended = threading.Event()

    def __call__(self, event: Event) -> None:
        self._tree(event)
        if isinstance(event, Log):
            print(event_line(self._tree, event), file=sys.stderr)

    def __enter__(self) -> LiveTree:
        with ExitStack() as stack:
            self._terminal = stack.enter_context(
                open(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace")
            )
            self._printed = stack.enter_context(tempfile.TemporaryFile("a+b", buffering=0))
            stack.callback(self._end)
            stack.enter_context(_output_to(self._printed.fileno()))
            stack.enter_context(redirect_stdout(_AsIfTerminal(1)))
            stack.enter_context(redirect_stderr(_AsIfTerminal(2)))
            stack.callback(setattr, builtins, "input", builtins.input)
            builtins.input = self._input
            threading.Thread(target=self._animate, name="foomtime-live", daemon=True).start()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def _input(self, prompt: object = "", /) -> str:
        """`input`, with the tree out of the way until the line has been typed."""
        with self._drawing:
            self._draw([], prompt=str(prompt))
            line = sys.stdin.readline()
        if not line:
            raise EOFError
        return line.removesuffix("\n")

    def _animate(self) -> None:
        pause = _FRAME_SECONDS
        while not self._ended.wait(pause):
            began = time.thread_time()
            with self._drawing, suppress(OSError):  # The run outlives a terminal that is closed.
                if not self._ended.is_set():
                    self._draw(self._frame(next(self._spinner)))
            # However large the tree, drawing takes a twentieth of the time at most.
            pause = max(_FRAME_SECONDS, 20 * (time.thread_time() - began))

    def _end(self) -> None:
        self._ended.set()
        # A thread that still waits for typed input holds the lock, and must not hold up the exit.
        if self._drawing.acquire(timeout=1):
            with suppress(OSError):
                self._draw([], prompt="")
                self._terminal.write("" if self._at_line_start else "\n")
                self._terminal.writelines(line + "\n" for line in self._frame("…"))
                self._terminal.flush()
            self._drawing.release()

    def _frame(self, spinner: str) -> list[str]:
        columns, lines = screen_size(self._terminal)
        rows = outline(self._tree, time.time(), max(1, lines - _SPARE_LINES))
        return [*table(rows, columns - 1, wants_colour(self._terminal), spinner)] if rows else []

    def _draw(self, frame: list[str], prompt: str | None = None) -> None:
        """Replace the last frame. With a prompt, the unfinished line is printed for good."""
        *finished, unfinished = (self._unfinished_line + self._newly_printed()).split("\n")
        # Line by line: tmux copies the screen into its history when all of it is erased at once.
        erase = "\r\x1b[2K" + "\x1b[A\x1b[2K" * self._drawn_lines if self._drawn_lines else ""
        text = erase + "".join([_settled(line) + "\n" for line in finished])
        if prompt is not None:
            text += _settled(unfinished + prompt)
            self._at_line_start = not unfinished
            unfinished = ""
        elif unfinished:
            tail = _CONTROL_SEQUENCE.sub("", _settled(unfinished[-4096:]))
            frame = [tail[-screen_size(self._terminal)[0] :], *frame]
        if frame:
            # With wrapping off, a line takes one row even where the terminal measures it otherwise.
            text += "\x1b[?7l" + "\n".join(frame) + "\n\x1b[?7h"
        self._unfinished_line = unfinished[unfinished.rfind("\r", 0, -1) + 1 :]
        self._drawn_lines = len(frame)
        self._terminal.write(text)
        self._terminal.flush()

    def _newly_printed(self) -> str:
        descriptor = self._printed.fileno()
        size = os.fstat(descriptor).st_size
        if size < self._printed_bytes:  # Opening /dev/stderr for writing empties the file.
            self._printed_bytes = 0
        data = os.pread(descriptor, size - self._printed_bytes, self._printed_bytes)
        self._printed_bytes += len(data)
        return self._decoder.decode(data)


def _settled(line: str) -> str:
    """A printed line as it ends up: after its last carriage return, with colours but no moves."""
    pieces = _CONTROL_SEQUENCE.split(line.rstrip("\r").rpartition("\r")[2])
    pieces[::2] = map(printable, pieces[::2])
    pieces[1::2] = [sequence if sequence.endswith("m") else "" for sequence in pieces[1::2]]
    return "".join(pieces) + ("\x1b[0m" if len(pieces) > 1 else "")


@contextmanager
def _output_to(descriptor: int) -> Iterator[None]:
    saved = {standard: os.dup(standard) for standard in (1, 2)}
    _point({1: descriptor, 2: descriptor})
    try:
        yield
    finally:
        _point(saved)
        for copy in saved.values():
            os.close(copy)


def _point(targets: dict[int, int]) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    for standard, target in targets.items():
        os.dup2(target, standard)


class _AsIfTerminal(io.TextIOWrapper):
    """Its text does end on a terminal, and progress bars ask before they show."""

    def __init__(self, descriptor: int) -> None:
        raw = io.FileIO(descriptor, "w", closefd=False)
        super().__init__(raw, "utf-8", "backslashreplace", write_through=True)

    def isatty(self) -> bool:
        return True
