"""Exceptions, to the journal and back."""

from __future__ import annotations

import math
from ast import literal_eval
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from foomtime.errors import FoomtimeError, FoomtimeResumeError
from foomtime.journal.records import Failure
from foomtime.runtime.durable.values import class_name

_MAX_DEPTH = 8
_STAND_IN = "_foomtime_stand_in"


def _is_literal(value: Any, dicts: bool, depth: int = 0) -> bool:
    kind = type(value)
    if kind in (list, tuple) or (dicts and kind is dict):
        items = value.items() if kind is dict else value
        return depth < _MAX_DEPTH and all(_is_literal(each, dicts, depth + 1) for each in items)
    return kind in (str, bytes, int, bool, type(None)) or (kind is float and math.isfinite(value))


def store_error(error: BaseException) -> Failure:
    """Its plain data. Of a foreign exception's attributes, no dicts: they may be HTTP headers."""
    attributes = {k: ascii(v) for k, v in vars(error).items() if _is_literal(v, dicts=False)}
    if isinstance(error, FoomtimeError):
        data = {k: v for k, v in error.data.items() if _is_literal(v, dicts=True)}
        attributes["data"] = ascii(data)
    args: Any = error.args
    members = []
    if isinstance(error, OSError):
        args = OSError.__reduce__(error)[1]  # with its file names
    elif isinstance(error, BaseExceptionGroup):
        args, members = (error.message,), [store_error(each) for each in error.exceptions]
    literal = ascii(args) if _is_literal(args, dicts=True) else None
    return Failure(class_name(type(error)), str(error), literal, attributes, members)


def restore_error(failure: Failure, what: str) -> Exception:
    """An exception of the same class, with the same message."""
    args = (failure.message,) if failure.args is None else literal_eval(failure.args)
    if failure.members:
        args = (*args, [restore_error(member, what) for member in failure.members])
    path = failure.type.partition(":")[2]
    classes = [cls for cls in _subclasses(Exception) if cls.__qualname__ == path]
    # A script's module has one name when it is run, and another when it is imported.
    for cls in [cls for cls in classes if class_name(cls) == failure.type][-1:] or classes[-1:]:
        for make in _ways_to_make(cls, failure.message):
            with suppress(Exception):
                error = make(*args)
                vars(error).update({k: literal_eval(v) for k, v in failure.attributes.items()})
                if str(error) == failure.message:
                    return error
    raise FoomtimeResumeError(
        f"{what} raised {path}({failure.message!r}) and the program went on, but that exception "
        "cannot be made again. Catch it inside the function, and have that run again with "
        "`foomtime runs resolve --retry`.",
        reason="result",
    )


def _ways_to_make(cls: type[Exception], message: str) -> tuple[Callable[..., Exception], ...]:
    def without_init(*args: object) -> Exception:
        return cls.__new__(cls, *args)

    def with_fixed_message(*args: object) -> Exception:
        names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, _STAND_IN: True}
        stand_in: Any = type(cls.__name__, (cls,), {**names, "__str__": lambda _: message})
        error: Exception = stand_in.__new__(stand_in, *args)
        return error

    return cls, without_init, with_fixed_message


def _subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    yield cls
    for subclass in type.__subclasses__(cls):
        if not hasattr(subclass, _STAND_IN):
            yield from _subclasses(subclass)
