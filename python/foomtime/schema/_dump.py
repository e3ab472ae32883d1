"""The half of `dump_json` that knows about classes. Plain data is written in Rust."""

import enum
import functools
import os
import weakref
from collections import abc
from typing import Any

from foomtime._native import make_field
from foomtime.errors import FoomtimeConfigError
from foomtime.schema._scope import Scope

_Layout = tuple[tuple[str, str], ...] | None
_layouts: weakref.WeakKeyDictionary[type, _Layout] = weakref.WeakKeyDictionary()


def layout_of(cls: type) -> _Layout:
    """A record class's attributes with the keys that its schema gives them, or else None."""
    try:
        return _layouts[cls]
    except KeyError:
        return _layouts.setdefault(cls, _find_layout(cls))


def _find_layout(cls: Any) -> _Layout:
    if hasattr(cls, "__pydantic_serializer__"):
        # Pydantic writes a model itself, unless it would use keys that it does not read.
        fields = getattr(cls, "__pydantic_fields__", {}).items()
        layout = tuple(
            (name, _key(cls, name, Any, info)) for name, info in fields if not info.exclude
        )
        written = [info.serialization_alias or name for name, info in fields if not info.exclude]
        return None if written == [key for _, key in layout] else layout
    if hasattr(cls, "__dataclass_fields__"):
        import dataclasses

        declared = [each for each in dataclasses.fields(cls) if each.init]
        return tuple(
            (each.name, _key(cls, each.name, each.type, each.default)) for each in declared
        )
    if hasattr(cls, "__attrs_attrs__"):
        taken = [each for each in cls.__attrs_attrs__ if each.init]
        return tuple((each.name, _key(cls, each.alias, each.type, None)) for each in taken)
    return None


def _key(cls: type, name: str, tp: Any, default: Any) -> str:
    try:
        return make_field(name, tp, Scope(cls), None, default, None)[1]
    except FoomtimeConfigError:  # a value can be written even if its type cannot be resolved
        return name


def _plainer(value: Any) -> Any:
    """A value of a simpler type that stands for this one, or the same value."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, abc.MutableSequence | abc.Set | abc.ValuesView | range) and not isinstance(
        value, bytearray
    ):
        return list(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if type(value).__module__ == "ipaddress":
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    return value


def simplify(value: Any) -> tuple[Any] | bytes:
    """A plainer value in a tuple, or else the finished JSON."""
    plainer = _plainer(value)
    return encode(value) if plainer is value else (plainer,)


def _for_msgspec(value: Any) -> Any:
    import msgspec

    cls = type(value)
    if hasattr(cls, "__pydantic_serializer__") or hasattr(cls, "__get_pydantic_core_schema__"):
        import pydantic

        serializer = (
            getattr(cls, "__pydantic_serializer__", None) or pydantic.TypeAdapter(cls).serializer
        )
        return msgspec.Raw(serializer.to_json(value, by_alias=True, round_trip=True))
    plainer = _plainer(value)
    if plainer is value:
        raise TypeError(f"{cls.__name__} has no JSON form")
    return plainer


@functools.cache
def _msgspec() -> tuple[Any, Any, type]:
    import msgspec

    encoder = msgspec.json.Encoder(enc_hook=_for_msgspec)
    return encoder.encode, msgspec.json.Decoder(msgspec.Raw).decode, msgspec.Raw


def encode(value: Any) -> bytes:
    write, check, raw = _msgspec()
    try:
        json: bytes = write(value)
        # These two may hold text that was never checked, such as a bare NaN.
        if type(value) is raw or hasattr(value, "__pydantic_serializer__"):
            check(json)
    except UnicodeEncodeError as error:
        why = "it has half of a surrogate pair, which is not a character"
        raise _refusal(value, why) from error
    except (TypeError, ValueError, RecursionError) as error:
        raise _refusal(value, str(error)) from error
    return json


def _refusal(value: Any, why: str) -> FoomtimeConfigError:
    return FoomtimeConfigError(
        f"a value of type {type(value).__name__} cannot be written as JSON ({why});"
        " use plain data, a dataclass or a model"
    )
