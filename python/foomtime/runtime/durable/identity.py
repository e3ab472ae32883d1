"""What entries are known by. These digests are stored, so a change here is a change of format."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import blake2b
from itertools import islice
from pathlib import PurePath
from types import FunctionType, MethodType
from typing import Any
from uuid import UUID

import msgspec

from foomtime.errors import FoomtimeError
from foomtime.schema import dump_json

_BARE_IDS = (str, int, UUID, Enum, PurePath)
_ID_FIELDS = ("id", "pk", "key", "name")
_MAX_FIELDS = 32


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


def business_mark(business: object, run_id: str) -> str | None:
    """Only a bare id is compared: an object may hold a client, or the id of one request."""
    kind = None if business is None else type(business).__name__
    if isinstance(business, (str, int, UUID, Enum)):
        return f"{kind}#{digest(run_id, str(business))[:8]}"
    return kind


def formless(arguments: tuple[object, ...], content: bytes) -> dict[str, object]:
    """The arguments that count only as their type in `content`. A list goes by its first item."""
    found: dict[str, object] = {}
    for number, value in enumerate(arguments if b'"<' in content else (), 1):
        item = value[0] if isinstance(value, (list, tuple)) and value else value
        if canonical(item) == canonical(f"<{type(item).__name__}>"):
            found[f"argument {number}"] = item
    return found


def captured(function: Callable[..., Any]) -> dict[str, object]:
    """The values that a function brings with it, by name."""
    if isinstance(function, partial):
        given = {f"bound argument {n}": value for n, value in enumerate(function.args, 1)}
        return {**captured(function.func), **given, **function.keywords}
    if not isinstance(function, FunctionType):
        return {"self": function.__self__ if isinstance(function, MethodType) else function}
    code = function.__code__
    parameters = reversed(code.co_varnames[: code.co_argcount])
    found = dict(zip(parameters, reversed(function.__defaults__ or ()), strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            found[name] = cell.cell_contents
    return found | (function.__kwdefaults__ or {})


def carried(named: dict[str, object]) -> dict[str, str]:
    """Short digests of what may name an item: bare ids, and the id fields of objects."""
    ids: dict[str, object] = {}
    for name, value in named.items():
        if isinstance(value, _BARE_IDS):
            ids[name] = value
            continue
        for field, inner in list(islice(_fields(value), _MAX_FIELDS)):  # a thread may add one
            if isinstance(field, str) and (field in _ID_FIELDS or field.endswith("_id")):
                ids[f"{name}.{field}"] = inner
    return {
        name: digest(value)[:8]
        for name, value in ids.items()
        if isinstance(value, _BARE_IDS) and not isinstance(value, bool)
    }


def _fields(value: object) -> Iterable[tuple[object, object]]:
    """Stored ones only: a property may query a database."""
    if isinstance(value, dict):
        return value.items()
    if stored := getattr(value, "__dict__", None):
        return stored.items()  # type: ignore[no-any-return]
    names = getattr(type(value), "_fields" if isinstance(value, tuple) else "__slots__", ())
    return ((name, getattr(value, name, None)) for name in names)
