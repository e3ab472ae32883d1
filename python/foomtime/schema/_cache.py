"""Compile each type once, without keeping any type alive."""

import contextlib
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar, overload

from foomtime._native import Schema
from foomtime.schema._lower import key_of

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

_OWN_CACHE = "__foomtime_schemas__"
_CAPACITY = 512
_shared: dict[Any, Schema[Any]] = {}


class _OwnCache(dict[Any, Schema[Any]]):
    def __reduce__(self) -> tuple[Any, ...]:
        """A class that is pickled by value, as in a notebook, leaves its schemas behind."""
        return dict, ()


@overload
def schema_for(tp: Schema[T]) -> Schema[T]: ...
@overload
def schema_for(tp: "TypeForm[T]") -> Schema[T]: ...
@overload
def schema_for(tp: object) -> Schema[Any]: ...
def schema_for(tp: Any) -> Schema[Any]:
    """`Schema(tp)`, from a cache. A `Schema` is given back as it is."""
    if type(tp) is Schema:
        return tp
    key = key_of(tp, None, False)
    try:
        own = tp.__dict__.get(_OWN_CACHE) if key is tp and isinstance(tp, type) else None
        schema = (own or _shared).get(key)
    except TypeError:  # it cannot be hashed
        return Schema(tp)
    if schema is not None:
        return schema
    # A schema refers to its classes. Where one of them may be thrown away, the schema is kept on
    # that class, and the two are collected together.
    owner = next((cls for cls in _classes_in(tp) if not _is_importable(cls)), None)
    cache = _shared if owner is None else vars(owner).get(_OWN_CACHE) or _OwnCache()
    schema = cache.get(key)
    if schema is None:
        schema = Schema(tp)
        if len(cache) >= _CAPACITY:
            for old in list(cache)[: _CAPACITY // 2]:
                cache.pop(old, None)
        cache[key] = schema
        if owner is not None:
            with contextlib.suppress(TypeError, AttributeError):
                type.__setattr__(owner, _OWN_CACHE, cache)
    return schema


def _classes_in(tp: Any) -> Iterator[type]:
    """The classes in an annotation, the last one first."""
    for argument in reversed(getattr(tp, "__args__", ())):
        yield from _classes_in(argument)
    origin = getattr(tp, "__origin__", tp)
    yield origin if isinstance(origin, type) else type(origin)


def _is_importable(cls: type) -> bool:
    found: Any = sys.modules.get(cls.__module__)
    for name in cls.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is cls or cls.__module__ == "builtins"
