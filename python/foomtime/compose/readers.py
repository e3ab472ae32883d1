"""Rebuilding a saved value from JSON, by the annotations of a step."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import msgspec
from msgspec import Raw

from foomtime.schema import FunctionSpec, Schema, capture_scope, describe_function, schema_for

Reader: TypeAlias = Callable[[Raw], Any]
ReaderSource: TypeAlias = Callable[[], Reader]
"""Annotations are read only when a value is saved or restored, so other steps need none."""

plain: Reader = msgspec.json.decode


def of_schema(schema: Schema[Any] | None) -> Reader:
    """Validates with no repairs: we wrote this JSON, so a slip means that the type is wrong."""
    return plain if schema is None else partial(_read_exactly, schema)


def of_result(function: Callable[..., Any]) -> Reader:
    """Reads what `function` returns."""
    if isinstance(function, type):
        return of_schema(schema_for(function))
    return of_schema(_described(function, keep=0).return_schema())


def of_parameter(function: Callable[..., Any]) -> Reader:
    """Reads what `function` takes first."""
    name, parameter = next(iter(inspect.signature(function).parameters.items()))
    if parameter.annotation is parameter.empty:
        return plain
    read = of_schema(_described(function, keep=1).schema)
    return lambda json: read(Raw(msgspec.json.encode({name: json})))[name]


def of_keys(sources: Mapping[str, ReaderSource]) -> Reader:
    """Reads a dict that has a reader for each key."""

    def read(json: Raw) -> dict[str, Any]:
        items = msgspec.json.decode(json, type=dict[str, Raw]).items()
        return {key: first_of([sources[key]])(item) for key, item in items}

    return read


def first_of(sources: Sequence[ReaderSource]) -> Reader:
    """Reads with the first annotation that fits, or else as plain data."""

    def read(json: Raw) -> Any:
        for source in sources:
            with suppress(Exception):
                if (reader := source()) is not plain:
                    return reader(json)
        return plain(json)

    return read


def remember_scope(function: object) -> None:
    """Keep the local names that `function`'s postponed annotations need, while they exist."""
    if inspect.isfunction(function):
        capture_scope(function, sys._getframe(1))


def _described(function: Callable[..., Any], keep: int) -> FunctionSpec:
    """With all but the first `keep` parameters bound, so that they need no annotation."""
    hidden = list(inspect.signature(function).parameters)[keep:]
    return describe_function(partial(function, **dict.fromkeys(hidden)))


def _read_exactly(schema: Schema[Any], json: Raw) -> Any:
    value, repairs = schema.read_json(json)
    if repairs:
        raise ValueError(f"The value does not fit its annotation: {repairs[0]}")
    return value
