"""What a command adds to a run for its journal and its approvals."""

from __future__ import annotations

import asyncio
import os
import shlex
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import msgspec

from foomtime.approval import ApprovalRequest
from foomtime.cli.loading import split_target
from foomtime.context import new_id
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeResumeError,
    FoomtimeSuspendedError,
    ToolError,
)
from foomtime.trace.text import one_line

if TYPE_CHECKING:
    from foomtime.journal import Journal


def durable_options(
    target: str, journal: Journal | str | None, run_id: str | None, may_ask: bool
) -> dict[str, Any]:
    """The run options for `--journal`, `--run-id` and a person at the terminal."""
    options: dict[str, Any] = {"run_id": run_id}
    if may_ask and sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty():
        options["approve"] = _Prompt().ask
    if journal is not None:
        from foomtime.journal import as_journal

        file, name = split_target(target)
        source = os.path.abspath(file) + (f":{name}" if name else "")
        options["journal"] = as_journal(journal).using(source=source)
        if run_id is None:
            options["run_id"] = new_id()
            print(f"The run's id is {options['run_id']}.", file=sys.stderr)
    return options


@contextmanager
def next_steps(options: dict[str, Any]) -> Iterator[None]:
    """Add the commands that take a stopped run further to the error that stopped it."""
    try:
        yield
    except (FoomtimeSuspendedError, FoomtimeResumeError) as error:
        if "journal" in options and (ids := _ids_for(error)):
            run = shlex.join(["--journal", options["journal"].name, options["run_id"]])
            for line in ids:
                error.add_note(f"  {line}")
            if isinstance(error, FoomtimeSuspendedError):
                error.add_note(f"Next: foomtime runs approve {run} ID...")
            else:
                how = "--forget" if error.reason == "drift" else "(--result JSON | --retry)"
                error.add_note(f"Next: foomtime runs resolve {run} ID... {how}")
            error.add_note(f"Then: foomtime runs resume {run}")
        raise


def _ids_for(error: FoomtimeSuspendedError | FoomtimeResumeError) -> list[str]:
    if isinstance(error, FoomtimeSuspendedError):
        return [f"{call.call_id}  {call_text(call)}" for call in error.pending]
    return [f"{entry.id}  {one_line(f'{entry.name} {entry.detail}')}" for entry in error.entries]


def call_text(call: ApprovalRequest) -> str:
    """Never shortened, and with nothing invisible: whoever approves must see all of it."""
    text = f"{call.tool_name} {msgspec.json.encode(call.arguments).decode()}"
    return "".join([each if each.isprintable() else ascii(each)[1:-1] for each in text])


class _Prompt:
    """Asks about one call at a time."""

    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()

    async def ask(self, call: ApprovalRequest) -> bool:
        async with self._one_at_a_time:
            while True:
                line = await _read(f"{call_text(call)}\nApprove? [y]es, or [n]o and a reason: ")
                word, _, reason = line.strip().partition(" ")
                if word.lower() in ("y", "yes") and not reason:
                    return True
                if word.lower().rstrip(",:") in ("n", "no"):
                    raise ToolError(reason.strip())


async def _read(prompt: str) -> str:
    """On a daemon thread, which does not hold up the exit if nobody answers."""
    line: Future[str] = Future()
    line.set_running_or_notify_cancel()

    def read() -> None:
        try:
            _drop_typed_ahead()
            line.set_result(input(prompt))
        except Exception:
            line.set_exception(FoomtimeConfigError("The terminal closed before an answer came."))

    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(line)


def _drop_typed_ahead() -> None:
    """A "y" typed before a call was shown is no answer to it."""
    if sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)
