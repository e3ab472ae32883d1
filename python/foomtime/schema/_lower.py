"""Annotations that the Rust compiler does not read itself, lowered to ones that it does."""

import collections
import enum
import typing
from collections import abc
from types import GenericAlias, UnionType
from typing import Any, ForwardRef, NewType, TypeVar, get_args, get_origin

from foomtime._native import Schema, compile_shape
from foomtime.errors import FoomtimeConfigError, SchemaError
from foomtime.schema import _shapes as shapes
from foomtime.schema._classes import class_shape
from foomtime.schema._fields import AnnotatedAlias, is_qualifier
from foomtime.schema._issues import name_of
from foomtime.schema._scope import Scope, resolve
from foomtime.schema._shapes import NOTHING

_ARRAYS: dict[Any, str] = {
    **dict.fromkeys(
        [list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable], "list"
    ),
    **dict.fromkeys([set, abc.MutableSet, abc.Set], "set"),
    frozenset: "frozenset",
}
_MAPPINGS = (dict, abc.Mapping, abc.MutableMapping)
_BUILT_IN = {*_ARRAYS, *_MAPPINGS, tuple, collections.deque}
_BUILT_IN |= {collections.OrderedDict, collections.Counter}


def lower(tp: Any, scope: Scope | None) -> Any:
    """A shape, or a simpler annotation."""
    if isinstance(tp, type) and tp not in _BUILT_IN:
        return class_shape(tp, tp, Scope(tp, scope))
    if type(tp) is AnnotatedAlias:
        from foomtime.schema._metadata import annotated_shape

        return annotated_shape(tp.__origin__, tp.__metadata__, scope)
    if isinstance(tp, str | ForwardRef):
        # An alias of the old kind can contain itself only through a string.
        target = resolve(tp, scope)
        if isinstance(target, type) or not _has_strings(target):
            return target
        name = tp if isinstance(tp, str) else tp.__forward_arg__
        return shapes.named((name, key_of(target, scope, False)), name, None, target, scope)
    if isinstance(tp, TypeVar):
        return _type_variable(tp, scope)
    if isinstance(tp, NewType):
        return shapes.scoped(tp.__supertype__, Scope(tp, scope))
    origin, arguments = get_origin(tp) or tp, get_args(tp)
    if type(origin).__name__ == "TypeAliasType":
        inner = Scope(origin, scope, dict(zip(origin.__type_params__, arguments, strict=False)))
        return shapes.named(key_of(tp, scope), origin.__name__, None, origin.__value__, inner)
    if isinstance(origin, type) and origin in _BUILT_IN:
        return _container(tp, origin, arguments, scope)
    if isinstance(origin, type) and hasattr(origin, "__parameters__"):
        inner = Scope(origin, scope, dict(zip(origin.__parameters__, arguments, strict=False)))
        return class_shape(origin, key_of(tp, scope), inner, tp)
    return _special_form(tp, origin, arguments, scope)


def _special_form(tp: Any, origin: Any, arguments: tuple[Any, ...], scope: Scope | None) -> Any:
    name = getattr(origin, "_name", None)
    if is_qualifier(origin) and arguments:
        return arguments[0]
    if name == "Literal":
        return shapes.choice([(value, value) for value in arguments])
    if name == "LiteralString":
        return str
    if name == "Self" and scope is not None and isinstance(scope.owner, type):
        return scope.owner
    raise FoomtimeConfigError(
        f"{name_of(tp)} has no JSON form; use a type such as str, list[int] or a dataclass"
    )


def _has_strings(tp: Any) -> bool:
    if get_origin(tp) is typing.Literal:
        return False
    return isinstance(tp, str | ForwardRef) or any(map(_has_strings, getattr(tp, "__args__", ())))


def _type_variable(tp: Any, scope: Scope | None) -> Any:
    if scope is not None and scope.bindings and tp in scope.bindings:
        return shapes.scoped(scope.bindings[tp], scope.outer)
    if hasattr(tp, "has_default") and tp.has_default():
        return tp.__default__
    if tp.__constraints__:
        return shapes.union(*tp.__constraints__)
    return tp.__bound__ or Any


def key_of(tp: Any, scope: Scope | None, follow_strings: bool = True) -> Any:
    """A key that is equal for two annotations only if they give the same plan.

    Annotations themselves will not do: `int | str` equals `str | int`, and `Ge(1)` is `Ge(1.0)`.
    """
    if isinstance(tp, type):
        return tp
    if isinstance(tp, str | ForwardRef) and follow_strings:
        return key_of(resolve(tp, scope), scope, False)
    if isinstance(tp, TypeVar) and scope is not None and scope.bindings and tp in scope.bindings:
        return key_of(scope.bindings[tp], scope.outer)
    origin = UnionType if type(tp) is UnionType else getattr(tp, "__origin__", None)
    if origin is None or not hasattr(tp, "__args__"):
        return tp
    if origin is typing.Literal:
        return (origin, *[(type(value), value) for value in tp.__args__])
    if type(tp) is AnnotatedAlias:
        return (key_of(origin, scope, follow_strings), *map(_metadata_key, tp.__metadata__))
    arguments = [key_of(argument, scope, follow_strings) for argument in tp.__args__]
    return (origin, _is_starred(tp), *arguments)


def _metadata_key(item: Any) -> Any:
    if isinstance(item, str | enum.Enum):
        return (type(item), item)
    # Holding the item keeps any address in its text from being used again.
    return (repr(item), _Held(item))


class _Held:
    """Keeps metadata alive, and compares as it does, whether or not it can be hashed."""

    def __init__(self, item: Any) -> None:
        self.item = item

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _Held) or type(self.item) is not type(other.item):
            return False
        if hasattr(self.item, "asdict"):  # pydantic's Field has no equality of its own
            return bool(self.item.asdict() == other.item.asdict())
        return bool(self.item == other.item)


def _container(tp: Any, origin: Any, arguments: tuple[Any, ...], scope: Scope | None) -> Any:
    padded: list[Any] = [*arguments, Any, Any]
    first, second, *_ = padded
    if origin is tuple:
        if second is ... or not hasattr(tp, "__args__"):
            return shapes.array(first, "tuple")
        return _tuple(arguments)
    if origin is collections.deque:
        return shapes.hook(shapes.array(first, "list"), origin)
    if origin in _ARRAYS:
        if _ARRAYS[origin] != "list" and (get_origin(first) or first).__hash__ is None:
            raise FoomtimeConfigError(f"a set cannot hold {name_of(first)}; use a list")
        return shapes.array(first, _ARRAYS[origin])
    value = int if origin is collections.Counter else second
    mapping = shapes.mapping(first, lambda: _quoted_key(first, scope), value)
    return mapping if origin in _MAPPINGS else shapes.hook(mapping, origin)


def _is_starred(tp: Any) -> bool:
    return type(tp) is GenericAlias and tp.__unpacked__


def _tuple(items: tuple[Any, ...]) -> shapes.Shape:
    """Items may be unpacked tuples, as in `tuple[int, *tuple[str, ...]]`."""
    prefix, rest, pending = [], NOTHING, list(items)
    while pending:
        if rest is not NOTHING:
            raise FoomtimeConfigError("in JSON Schema, only the end of a tuple can vary in length")
        item = pending.pop(0)
        if getattr(get_origin(item), "_name", None) == "Unpack":
            item = get_args(item)[0]
            if get_origin(item) is not tuple:
                raise FoomtimeConfigError(f"*{name_of(item)} has no JSON form; name each item")
        elif not _is_starred(item):
            prefix.append(item)
            continue
        if get_args(item)[1:] == (...,):
            rest = get_args(item)[0]
        else:
            pending[:0] = get_args(item)
    return shapes.array(rest, "tuple", prefix, len(prefix))


def _quoted_key(tp: Any, scope: Scope | None) -> Any:
    """JSON's keys are strings, so a key of another type is its own JSON in quotes."""
    schema: Schema[Any] = compile_shape(shapes.scoped(tp, scope), ("type", tp), True)
    described = schema.json_schema
    if described.get("type") in ("object", "array"):
        raise FoomtimeConfigError(f"{name_of(tp)} cannot be the key of a JSON object")
    if "enum" in described:
        from foomtime._native import dump_json

        return shapes.choice(
            [(key, schema.validate_json(key)) for key in map(dump_json, described["enum"])]
        )

    def convert(key: str) -> Any:
        try:
            return schema.validate_json(key)
        except SchemaError:
            raise ValueError from None

    rules = {"pattern": "^-?[0-9]+$"} if described.get("type") == "integer" else None
    return shapes.hook(shapes.refined(str, rules), convert, expects=f"{name_of(tp)} in quotes")
