"""The half of `dump_json` that knows about classes. Plain data is written in Rust."""

import enum
import functools
import os
import sys
import weakref
from collections import abc
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from foomtime._native import Layout, Schema, dump_json, make_field
from foomtime.errors import FoomtimeConfigError
from foomtime.schema._scope import Scope
from foomtime.schema._shapes import NOTHING

if TYPE_CHECKING:
    from msgspec.json import Encoder

_PLAINER: list[tuple[Any, Callable[[Any], Any] | None]] = [
    (bytearray, None),
    (abc.Mapping, dict),
    ((abc.MutableSequence, abc.Set, abc.ValuesView, range), list),
    (str, str.__str__),  # before paths, since one that is a string may be its own `__fspath__`
    (os.PathLike, os.fsdecode),
    (int, int),
    (float, float),
]

_Way = Layout | str | Callable[[Any], tuple[Any] | bytes]
WAYS: dict[weakref.ref[type], _Way] = {}
"""What `way_to_write` gave, for each class that is still alive. Rust looks here first."""


def way_to_write(cls: type) -> _Way:
    """A record's layout, or "enum", or the name of a format. For any other class, a function that
    gives a plainer value in a tuple, or else the finished JSON."""
    way = WAYS[weakref.ref(cls)] = _find_way(cls)
    weakref.finalize(cls, WAYS.pop, weakref.ref(cls), None)
    return way


def _find_way(cls: Any) -> _Way:
    if hasattr(cls, "__pydantic_serializer__"):
        # Pydantic writes a model itself, unless it would use keys that it does not read.
        fields = getattr(cls, "__pydantic_fields__", {})
        shown = {name: info for name, info in fields.items() if not info.exclude}
        keys = {name: _key(cls, name, Any, info) for name, info in shown.items()}
        if all(keys[name] == (info.serialization_alias or name) for name, info in shown.items()):
            return _find_writer(cls)
        return lambda value: (
            {key: getattr(value, name) for name, key in keys.items()}
            | (getattr(value, "__pydantic_extra__", None) or {}),
        )
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        declared = [each for each in dataclasses.fields(cls) if each.init]
        return _layout(
            cls, {each.name: _key(cls, each.name, each.type, each.default) for each in declared}
        )
    if hasattr(cls, "__attrs_attrs__"):
        taken = [each for each in cls.__attrs_attrs__ if each.init]
        return _layout(cls, {each.name: _key(cls, each.alias, each.type, None) for each in taken})
    config = getattr(cls, "__struct_config__", None)
    if config is not None and not (config.array_like or config.omit_defaults):
        keys = dict(zip(cls.__struct_fields__, cls.__struct_encode_fields__, strict=True))
        return _layout(cls, keys, {} if config.tag is None else {config.tag_field: config.tag})
    return _find_writer(cls)


def _layout(cls: type, keys: dict[str, str], tag: dict[str, Any] | None = None) -> Layout:
    opening = dump_json(tag)[:-1] + "," if tag else "{"
    unset = getattr(sys.modules.get("msgspec"), "UNSET", NOTHING)
    return Layout(cls, list(map(sys.intern, keys)), list(keys.values()), opening, unset)


def _key(cls: type, name: str, tp: Any, default: Any) -> str:
    try:
        return make_field(name, tp, Scope(cls), None, default, None)[1]
    except FoomtimeConfigError:  # a value can be written even if its type cannot be resolved
        return name


def _find_plainer(cls: type) -> Callable[[Any], Any] | None:
    """What turns an instance into a value of a simpler type that stands for it."""
    if cls.__module__ == "ipaddress":
        return str
    return next((plainer for kinds, plainer in _PLAINER if issubclass(cls, kinds)), None)


def _is_pydantics(cls: type) -> bool:
    return hasattr(cls, "__pydantic_serializer__") or hasattr(cls, "__get_pydantic_core_schema__")


def _find_writer(cls: type) -> _Way:
    if issubclass(cls, enum.Enum):
        return "enum"
    plainer = _find_plainer(cls)
    if plainer is not None:
        return lambda value: (plainer(value),)
    import msgspec

    from foomtime.schema._leaves import format_of

    # These may give text that was never checked, such as a bare NaN.
    if cls is msgspec.Raw:
        return _checked
    if _is_pydantics(cls):
        return lambda value: _checked(_by_pydantic(value))
    return format_of(cls) or _encoder().encode


def _by_pydantic(value: Any) -> bytes:
    serializer = getattr(value, "__pydantic_serializer__", None)
    if serializer is None:
        import pydantic

        serializer = pydantic.TypeAdapter(type(value)).serializer
    return serializer.to_json(value, by_alias=True, round_trip=True)


def _checked(json: Any) -> bytes:
    if not _anything().is_valid_json(json):
        raise ValueError("its text is not valid JSON")
    return bytes(json)


def _for_msgspec(value: Any) -> Any:
    """What msgspec should write for a value of a type that it does not know."""
    import msgspec

    if _is_pydantics(type(value)):
        return msgspec.Raw(_checked(_by_pydantic(value)))
    plainer = _find_plainer(type(value))
    if plainer is None:
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return plainer(value)


@functools.cache
def _anything() -> Schema[Any]:
    return Schema(Any)


@functools.cache
def _encoder() -> "Encoder":
    import msgspec

    return msgspec.json.Encoder(enc_hook=_for_msgspec)


def encode(value: Any) -> bytes:
    return _encoder().encode(value)


def refusal(value: Any, cause: BaseException) -> BaseException:
    """The error to raise when writing `value` has raised `cause`."""
    if not isinstance(cause, TypeError | ValueError | RecursionError):
        return cause
    why = "it has half of a surrogate pair" if isinstance(cause, UnicodeEncodeError) else cause
    error = FoomtimeConfigError(
        f"a value of type {type(value).__name__} cannot be written as JSON ({why});"
        " use plain data, a dataclass or a model"
    )
    error.__cause__ = cause
    return error
