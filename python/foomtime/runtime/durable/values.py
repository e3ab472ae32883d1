"""Results and exceptions, to JSON and back; and the digests that entries are keyed by."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, reduce
from hashlib import blake2b
from typing import Any, TypeAlias

import msgspec

from foomtime.content import Document, Image, sendable
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeResumeError,
    SchemaError,
)
from foomtime.journal.records import Failure, Value
from foomtime.schema import Schema, describe_function, dump_json, schema_for

Returns: TypeAlias = Schema[Any] | Callable[..., Any] | None
"""A result's schema, or the function whose return annotation gives it."""

_SCALARS = (str, int, float, bool, type(None))
_DETAIL_LENGTH = 200


def _as_data(value: object) -> object:
    if hasattr(value, "model_dump"):  # as Python data, so that its sets are sorted too
        return value.model_dump()
    try:
        return msgspec.Raw(dump_json(value))
    except FoomtimeError:
        return f"<{type(value).__name__}>"


_encode_sorted = msgspec.json.Encoder(enc_hook=_as_data, order="deterministic").encode


def canonical(value: object) -> bytes:
    """JSON that is the same in every process. An object with no JSON form counts as its type."""
    try:
        return _encode_sorted(value)
    except (TypeError, ValueError):  # keys or members that do not sort, or a lone surrogate
        if isinstance(value, dict):
            return b"{%b}" % b",".join(sorted(map(canonical, value.items())))
        if isinstance(value, (set, frozenset)):
            return b"[%b]" % b",".join(sorted(map(canonical, value)))
        if isinstance(value, (list, tuple)):
            return b"[%b]" % b",".join(map(canonical, value))
        return (ascii(value) if isinstance(value, str) else dump_json(value)).encode()


def digest(*content: object) -> str:
    return blake2b(canonical(content), digest_size=12).hexdigest()


def closure_digest(function: Callable[..., Any]) -> str:
    """Of the texts and numbers that a function carries, which often name the item it works on."""
    carried = [*(getattr(function, "__defaults__", None) or ())]
    if isinstance(function, partial):
        carried += (*function.args, *function.keywords.values())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # not yet assigned
            carried.append(cell.cell_contents)
    return digest([each for each in carried if type(each) in (str, int)])[:8]


def detail(text: str) -> str:
    return sendable(text if len(text) <= _DETAIL_LENGTH else text[:_DETAIL_LENGTH] + "…")


def store(value: object, returns: Returns, *, exactly: bool = True) -> Value:
    """`value` with a way back that was seen to work, or as `inexact`."""
    if type(value) is str:
        return Value(dump_json(sendable(value)))
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    if media := {i: item for i, item in enumerate(items) if isinstance(item, (Image, Document))}:
        rest = dump_json([list(media), [None if i in media else x for i, x in enumerate(items)]])
        return Value(rest, "media", type(value).__name__, tuple(media.values()))
    text, cls = dump_json(value), type(value)
    ways = [Value(text)]
    if exactly:
        ways += [Value(text, "annotation"), Value(text, "class", _name_of(cls))]
    for way in ways:
        with suppress(Exception):  # a user's validator or __eq__ may raise anything
            if _same(restore(way, returns), value):
                return way
    return Value(text, "inexact", _name_of(cls))


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(map(_same, a, b))
    return bool(a == b)


def restore(value: Value, returns: Returns) -> Any:
    """Raises `SchemaError` or `FoomtimeConfigError` where the types no longer fit."""
    if isinstance(returns, Schema) and value.form != "media":
        return returns.validate_json(value.json)
    if value.form == "plain":
        return msgspec.json.decode(value.json)
    if value.form == "media":
        positions, items = msgspec.json.decode(value.json)
        for position, item in zip(positions, value.media, strict=True):
            items[position] = item
        return {"list": items, "tuple": tuple(items)}.get(value.type, items[0])
    schema = _class_schema(value.type) if value.form == "class" else None
    if (schema := schema or _return_schema(returns)) is not None:
        return schema.validate_json(value.json)
    if value.form == "given":
        return msgspec.json.decode(value.json)
    raise FoomtimeConfigError("Its function has no return annotation.")


def restore_or_explain(value: Value, returns: Returns, what: str) -> Any:
    try:
        return restore(value, returns)
    except (SchemaError, FoomtimeConfigError) as error:
        raise FoomtimeResumeError(
            f"The recorded result of {what} cannot be restored. {error} Annotate the function "
            f"with a type that fits {detail(value.json)}",
            reason="result",
        ) from error


def for_the_model(value: Value) -> object:
    """A result that only a model will read, which needs no type."""
    if value.form in ("plain", "media", "given"):
        return restore(value, None)
    return msgspec.Raw(value.json)


def _return_schema(returns: Returns) -> Schema[Any] | None:
    return describe_function(returns).return_schema() if callable(returns) else None


def _name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _class_schema(name: str) -> Schema[Any] | None:
    """A journal never causes an import."""
    module, _, path = name.partition(":")
    cls = reduce(lambda at, part: getattr(at, part, None), path.split("."), sys.modules.get(module))
    return schema_for(cls) if isinstance(cls, type) else None


def store_error(error: BaseException) -> Failure:
    attributes = {k: v for k, v in vars(error).items() if type(v) in _SCALARS}
    if isinstance(error, FoomtimeError):
        attributes["data"] = {k: v for k, v in error.data.items() if type(v) in _SCALARS}
    args = list(error.args) if all(type(arg) in _SCALARS for arg in error.args) else None
    if isinstance(error, OSError) and args and isinstance(error.filename, str):
        args.append(error.filename)
    return Failure(_name_of(type(error)), str(error), args, attributes)


def restore_error(failure: Failure, what: str) -> Exception:
    """An exception of the same class, with the same message."""
    args = [failure.message] if failure.args is None else failure.args
    path = failure.type.partition(":")[2]
    classes = [cls for cls in _subclasses(Exception) if cls.__qualname__ == path]
    # A script's module has one name when it is run, and another when it is imported.
    for cls in [cls for cls in classes if _name_of(cls) == failure.type][-1:] or classes[-1:]:
        for make in (cls, lambda *given, cls=cls: cls.__new__(cls, *given)):
            with suppress(Exception):
                error: Exception = make(*args)
                vars(error).update(failure.attributes)
                if str(error) == failure.message:
                    return error
    raise FoomtimeResumeError(
        f"{what} raised {path}({failure.message!r}) and the program went on, but that exception "
        "cannot be made again. Catch it inside the function, or raise a plainer one.",
        reason="result",
    )


def _subclasses(cls: type[Exception]) -> Iterator[type[Exception]]:
    yield cls
    for subclass in type.__subclasses__(cls):
        yield from _subclasses(subclass)
