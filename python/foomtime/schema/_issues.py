"""Faults in a value, and errors in a type."""

import sys
from typing import Any, NamedTuple

from foomtime.errors import FoomtimeConfigError, SchemaError


class Issue(NamedTuple):
    """One fault in a value."""

    path: tuple[str | int, ...]
    code: str
    message: str


Issue.__module__ = "foomtime.schema"


def issues_of(error: BaseException) -> list[Issue]:
    """What an exception from the user's validator says about the value, if it is about that."""
    if isinstance(error, SchemaError):
        return list(error.issues) or [Issue((), "invalid_value", error.hint)]
    if not isinstance(error, ValueError):
        return []
    core = sys.modules.get("pydantic_core")
    if core is not None and isinstance(error, core.ValidationError):
        return [
            Issue(each["loc"], "invalid_value", each["msg"].removeprefix("Value error, "))
            for each in error.errors(include_url=False, include_input=False)[:100]
        ]
    message = str(error.args[0]) if len(error.args) > 1 else str(error)
    printable = message.encode(errors="replace").decode()
    return [Issue((), "invalid_value", printable or "the value was refused")]


def name_of(thing: Any) -> str:
    return thing.__name__ if isinstance(thing, type) else repr(thing).replace("typing.", "")


def locate(error: BaseException, owner: Any, name: str) -> BaseException:
    """The error, now naming the field or parameter whose type it is about."""
    if not isinstance(error, FoomtimeConfigError) or len(str(error)) > 600:
        return error
    if isinstance(owner, type):
        place = f"field {name!r} of {owner.__name__}"
    else:
        place = f"parameter {name!r} of {getattr(owner, '__name__', type(owner).__name__)}()"
    located = FoomtimeConfigError(f"{place}: {error}", **error.data)
    located.__cause__ = error.__cause__
    return located
