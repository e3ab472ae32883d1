"""Results, to JSON and back."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any, TypeAlias

import msgspec

from foomtime.content import Document, Image, render_result, sendable
from foomtime.errors import FoomtimeConfigError, FoomtimeResumeError, SchemaError
from foomtime.journal.records import Value
from foomtime.runtime.durable.identity import digest
from foomtime.schema import Schema, describe_function, dump_json, schema_for

Returns: TypeAlias = Schema[Any] | Callable[..., Any] | None
"""A result's schema, or the function whose return annotation gives it."""

_DETAIL_LENGTH = 200
_MASKED_SECRET = '"**********"'
_MEDIA = '"media_type":'


def detail(text: str) -> str:
    return sendable(text if len(text) <= _DETAIL_LENGTH else text[:_DETAIL_LENGTH] + "…")


def store(value: object, returns: Returns) -> Value:
    """`value` with a way back that was seen to work, or as `inexact`."""
    if type(value) is str and sendable(value) != value:
        return Value(dump_json(value.encode("unicode_escape").decode()), "escaped")
    if type(value) is str and not isinstance(returns, Schema):
        return Value(dump_json(value))
    text, name = dump_json(value), class_name(type(value))
    ways = [Value(text), Value(text, "annotation"), Value(text, "class", name)]
    if _MEDIA in text:
        ways.insert(0, _with_media(value))
    misfits = []
    for way in ways:
        with suppress(Exception):  # a user's validator or __eq__ may raise anything
            if _same(restore(way, returns), value):
                return way
            if (schema := _schema_of(way, returns)) is not None:
                misfits.append(digest(schema.json_schema))
    return Value(text, "inexact", name, misfits=tuple(misfits))


def store_for_the_model(value: object) -> Value:
    """A result that only a model will read, which must get the same text and attachments."""
    text, media = render_result(value)
    if media:
        return _with_media([text, *media])
    if isinstance(value, str):
        return Value(dump_json(text))
    with suppress(ValueError):
        if _same(msgspec.json.decode(text), value):
            return Value(text)
    return Value(text, "inexact", class_name(type(value)))


def _with_media(value: object) -> Value:
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    media = {i: item for i, item in enumerate(items) if isinstance(item, (Image, Document))}
    rest = dump_json([list(media), [None if i in media else x for i, x in enumerate(items)]])
    return Value(rest, "media", type(value).__name__, tuple(media.values()))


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
    if value.form == "escaped":
        return msgspec.json.decode(value.json).encode().decode("unicode_escape")
    if value.form == "media":
        positions, items = msgspec.json.decode(value.json)
        for position, item in zip(positions, value.media, strict=True):
            items[position] = item
        return {"list": items, "tuple": tuple(items)}.get(value.type, items[0])
    if (schema := _schema_of(value, returns)) is None:
        if value.form in ("plain", "given"):
            return msgspec.json.decode(value.json)
        raise FoomtimeConfigError("Its function has no return annotation.")
    if value.form == "inexact" and (
        _MASKED_SECRET in value.json or digest(schema.json_schema) in (value.misfits or ())
    ):
        raise FoomtimeConfigError("Its JSON lacks a part of it, such as a secret.")
    return schema.validate_json(value.json)


def _schema_of(value: Value, returns: Returns) -> Schema[Any] | None:
    if isinstance(returns, Schema):
        return returns
    if value.form == "plain":
        return None
    if value.form == "class":
        module, _, path = value.type.partition(":")
        # A script's module has one name when it is run, and another when it is imported.
        for name in (module, getattr(returns, "__module__", "")):
            if isinstance(cls := _loaded(name, path), type):
                return schema_for(cls)
    return describe_function(returns).return_schema() if returns else None


def _loaded(module: str, path: str) -> object:
    """A journal never causes an import."""
    return reduce(
        lambda at, part: getattr(at, part, None), path.split("."), sys.modules.get(module)
    )


def restore_or_explain(value: Value, returns: Returns, what: str) -> Any:
    try:
        return restore(value, returns)
    except (SchemaError, FoomtimeConfigError) as error:
        remedy = "Annotate the function with a type that fits"
        if value.form == "given" or value.misfits is not None:
            remedy = f"Give its result with `foomtime runs resolve`, or {remedy.lower()}"
        raise FoomtimeResumeError(
            f"The recorded result of {what} cannot be restored. {error} {remedy} "
            f"{detail(value.json)}",
            reason="result",
        ) from error


def for_the_model(value: Value) -> object:
    """A result that only a model will read, which needs no type."""
    if value.form in ("plain", "escaped", "media", "given"):
        return restore(value, None)
    return msgspec.Raw(value.json)


def class_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"
