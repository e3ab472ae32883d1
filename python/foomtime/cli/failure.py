"""From an exception to one message on stderr and an exit status."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeInputError,
    FoomtimeSuspendedError,
)
from foomtime.trace.text import printable

_FAILED = 1
_MISUSED = 2
_SUSPENDED = 3
_PLUMBING = ("foomtime", "asyncio", "concurrent", "importlib")


class UserCodeError(Exception):
    """The user's own code raised `__cause__`, so its traceback is the message."""


@contextmanager
def user_code() -> Iterator[None]:
    """Mark what the block raises as the user's, so that its `OSError` is not taken for ours."""
    try:
        yield
    except OSError as error:
        raise UserCodeError from error


def report_failure(error: BaseException) -> int:
    """Print what went wrong, and give the exit status."""
    error = _first_if_all_ours(error)
    status = _MISUSED if isinstance(error, (FoomtimeConfigError, FoomtimeInputError)) else _FAILED
    label = "error"
    if isinstance(error, FoomtimeSuspendedError):
        status, label = _SUSPENDED, "suspended"
    if isinstance(error, FoomtimeError):
        notes = getattr(error, "__notes__", ())
        message = "\n".join([f"{label}: {error} [{error.code}]", *notes])
    elif isinstance(error, OSError) and error.strerror:
        where = f"{error.filename}: " if error.filename else ""
        message = f"error: {where}{error.strerror}."
    else:
        message = _traceback((isinstance(error, UserCodeError) and error.__cause__) or error)
    print(printable(message), file=sys.stderr)
    return status


def _first_if_all_ours(error: BaseException) -> BaseException:
    """A task group wraps what its turns raise, and they mostly fail for one reason."""
    while isinstance(error, BaseExceptionGroup) and error.split(FoomtimeError)[1] is None:
        error = error.exceptions[0]
    return error


def _traceback(error: BaseException) -> str:
    """The traceback with only the user's frames, or whole where the fault is not theirs."""
    report = traceback.TracebackException.from_exception(error)
    modules = [
        str(frame.f_globals.get("__name__")).partition(".")[0]
        for frame, _ in traceback.walk_tb(error.__traceback__)
    ]
    theirs = [
        frame
        for frame, module in zip(report.stack, modules, strict=False)
        if module not in _PLUMBING
    ]
    if theirs or isinstance(error, SyntaxError):
        report.stack[:] = theirs
    return "".join(report.format()).rstrip()
