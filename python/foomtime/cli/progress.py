"""What a command shows and saves while a run is under way."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from foomtime.cli.streams import is_capable_terminal
from foomtime.trace.events import Event, Listener
from foomtime.trace.lines import event_line
from foomtime.trace.tree import SpanTree


@contextmanager
def show_progress(args: argparse.Namespace) -> Iterator[Listener | None]:
    """A listener that shows the run on standard error, as `--plain` and `--quiet` ask.

    `input()` works while it is entered, from any thread.
    """
    if args.quiet:
        yield None
    elif args.plain or not is_capable_terminal(sys.stderr):
        yield _PlainLines()
    else:
        from foomtime.cli.live import LiveTree

        with LiveTree() as live:
            yield live


def to_all(*listeners: Listener | None) -> Listener | None:
    """One listener that passes each event to all those given."""
    present = [listener for listener in listeners if listener is not None]

    def listen(event: Event) -> None:
        for listener in present:
            listener(event)

    return listen if present else None


class _PlainLines:
    def __init__(self) -> None:
        self._tree = SpanTree()
        self._stream = sys.stderr

    def __call__(self, event: Event) -> None:
        self._tree(event)
        if line := event_line(self._tree, event):
            with suppress(OSError):  # Nobody reads the progress any more, but the result counts.
                self._stream.write(line + "\n")
