"""Ctrl-C ends the process, even while a thread that cannot be cancelled is stuck."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED = 130
GRACE_SECONDS = 3.0
"""How long cancelled work has to clean up."""


def report_interrupt() -> int:
    """Say that the command was interrupted, and give its exit status."""
    print("Interrupted.", file=sys.stderr)
    return INTERRUPTED


@contextmanager
def exit_soon_after_interrupt() -> Iterator[None]:
    """Give the block a few seconds after Ctrl-C, and then end the process.

    The signal's handler is left alone, so `asyncio.run` still cancels its main task. After the
    block, while Python waits for the threads that are left, Ctrl-C ends the process at once.
    """
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    previous = signal.set_wakeup_fd(wakeup.fileno())
    # The watcher has its own copy of standard error, since the live tree diverts that.
    threading.Thread(target=_watch, args=(signals, os.dup(2)), daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        wakeup.close()
        signal.signal(signal.SIGINT, lambda *_: os._exit(INTERRUPTED))


def _watch(signals: socket.socket, stderr: int) -> None:
    with signals, open(stderr, "wb", buffering=0) as terminal:
        while signal.SIGINT not in (numbers := signals.recv(64)):
            if not numbers:
                return
        time.sleep(GRACE_SECONDS)
        try:
            terminal.write(b"Interrupted. Some work did not stop, and was abandoned.\n")
        finally:
            os._exit(INTERRUPTED)
