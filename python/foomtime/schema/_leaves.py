"""Classes whose values are single strings or numbers in JSON."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import msgspec

from foomtime.schema import _shapes as shapes
from foomtime.schema._classes import unsupported

# By module and name, so that nothing has to be imported to be recognised.
_FORMATS = {
    "datetime.datetime": ("date-time", "a date and time like 2025-01-31T14:30:00Z"),
    "datetime.date": ("date", "a date like 2025-01-31"),
    "datetime.time": ("time", "a time like 14:30:00"),
    "datetime.timedelta": ("duration", "an ISO 8601 duration like PT1H30M"),
    "decimal.Decimal": ("", "a decimal number"),
    "uuid.UUID": ("uuid", "a UUID"),
}
_ADDRESS_FORMATS = {"IPv4Address": "ipv4", "IPv6Address": "ipv6"}


def _is_path(cls: type) -> bool:
    return "pathlib" in sys.modules and issubclass(cls, sys.modules["pathlib"].PurePath)


def _finite_decimal(decode: Callable[[bytes], Any], text: bytes) -> Any:
    value = decode(text)
    # Arithmetic on a huge exponent takes time and memory without bound.
    if not value.is_finite() or abs(value.adjusted()) > 4300:
        raise ValueError
    return value


def _string(**annotations: str) -> shapes.Shape:
    return shapes.refined(str, annotations=annotations)


def words_for(cls: Any) -> str | None:
    """What a hint calls the class, if its values are converted from another JSON form."""
    if not isinstance(cls, type):
        return None
    if cls is bytes or cls is bytearray:
        return "base64 data"
    if _is_path(cls):
        return "a path"
    if cls.__module__ == "ipaddress":
        return f"an {cls.__name__}"
    return _FORMATS.get(f"{cls.__module__}.{cls.__name__}", (None, None))[1]


def format_of(cls: type) -> str:
    """The `format` that JSON Schema has for the class, if any."""
    return _FORMATS.get(f"{cls.__module__}.{cls.__name__}", ("", ""))[0]


def leaf_shape(cls: Any) -> Any:
    if cls is object:
        return Any
    if cls is msgspec.Raw:
        return shapes.raw(cls)
    if cls is msgspec.UnsetType:
        return shapes.union()
    words = words_for(cls)
    if words is None:
        for base in (str, int, float):
            if issubclass(cls, base):
                return shapes.hook(base, cls, cls=cls)
        raise unsupported(cls)
    if _is_path(cls):
        return shapes.hook(str, cls, expects=words, cls=cls)
    if cls.__module__ == "ipaddress":
        known = _ADDRESS_FORMATS.get(cls.__name__)
        return shapes.hook(_string(format=known) if known else str, cls, expects=words)
    decode = msgspec.json.Decoder(cls).decode
    if cls.__module__ == "decimal":
        convert = functools.partial(_finite_decimal, decode)
        return shapes.hook(shapes.union(float, str), convert, takes_text=True, expects=words)
    format = format_of(cls)
    sent = _string(format=format) if format else _string(contentEncoding="base64")
    # Every datetime is an instance of date, but not a valid one.
    final = None if cls.__name__ == "date" else cls
    return shapes.hook(sent, decode, takes_text=True, expects=words, cls=final, format=format)
