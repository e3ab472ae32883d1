"""`Annotated`: plain strings, annotated-types, `msgspec.Meta` and pydantic's `Field`."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, NewType, TypeVar, Union, get_args, get_origin

from foomtime._native import compile_shape
from foomtime.schema import _shapes as shapes
from foomtime.schema._fields import is_field_info
from foomtime.schema._issues import name_of
from foomtime.schema._scope import Scope, resolve

# Each constraint's keyword, and its test and wording for types that are not plain JSON.
_CONSTRAINTS: dict[str, tuple[str, Callable[[Any, Any], bool], str]] = {
    "ge": ("minimum", operator.ge, "at least {}"),
    "gt": ("exclusiveMinimum", operator.gt, "more than {}"),
    "le": ("maximum", operator.le, "at most {}"),
    "lt": ("exclusiveMaximum", operator.lt, "less than {}"),
    "multiple_of": (
        "multipleOf",
        lambda value, step: not value % type(value)(str(step)),
        "a multiple of {}",
    ),
    "min_length": ("minLength", lambda value, size: len(value) >= size, "of length {} or more"),
    "max_length": ("maxLength", lambda value, size: len(value) <= size, "of length {} or less"),
    "pattern": ("pattern", operator.eq, ""),
    "tz": ("", lambda value, zoned: (value.tzinfo is not None) == zoned, ""),
}
_SHOWN = {"title", "description", "examples", "deprecated", "format", "default", "$comment"}
_PYDANTIC_HARMLESS = {"strict", "fail_fast", "union_mode"}


def _flattened(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        if is_field_info(item):
            yield item
            yield from _flattened(item.metadata)
        elif getattr(item, "__is_annotated_types_grouped_metadata__", False):
            yield from _flattened(item)
        else:
            yield item


def _needs_pydantic(item: Any) -> bool:
    if is_field_info(item):
        return not isinstance(item.discriminator, str | None)
    if not type(item).__module__.startswith("pydantic"):
        return hasattr(item, "__get_pydantic_core_schema__")
    if hasattr(item, "__get_pydantic_core_schema__") or not hasattr(item, "__dict__"):
        return True
    given = {name: value for name, value in vars(item).items() if value is not None}
    return bool(given.keys() - _PYDANTIC_HARMLESS - {"pattern"}) or not isinstance(
        given.get("pattern", ""), str
    )


def _is_pydantics(tp: Any) -> bool:
    if get_origin(tp) in (Union, UnionType):
        return any(map(_is_pydantics, get_args(tp)))
    return hasattr(tp, "__get_pydantic_core_schema__")


def annotated_shape(tp: Any, metadata: Iterable[Any], scope: Scope | None) -> Any:
    description = None
    constraints: dict[str, Any] = {}
    shown: dict[str, Any] = {}
    predicates = []
    items = list(_flattened(metadata))
    for item in items:
        package = type(item).__module__.partition(".")[0]
        if isinstance(item, str):
            description = item
        elif type(item).__name__ in ("Doc", "DocInfo"):
            description = item.documentation
        elif package == "annotated_types" and hasattr(item, "func"):
            predicates.append(item.func)
        elif package in ("annotated_types", "msgspec", "pydantic") or is_field_info(item):
            constraints |= _attributes(item, _CONSTRAINTS)
            if type(item).__name__ == "Timezone":
                constraints["tz"] = item.tz is not None
            shown |= _attributes(item, ("title", "description", "examples"))
            for extra in _attributes(item, ("extra_json_schema", "json_schema_extra")).values():
                shown |= extra if isinstance(extra, dict) else {}
            description = shown.pop("description", description)
    if any(map(_needs_pydantic, items)) or (constraints and _is_pydantics(resolve(tp, scope))):
        from foomtime.schema._pydantic import pydantic_shape

        kept = [_for_pydantic(item) for item in items]
        return shapes.refined(
            pydantic_shape(Annotated[resolve(tp, scope), *kept], scope), None, description, shown
        )
    shape, description = _constrained(tp, constraints, description, scope)
    for predicate in predicates:
        shape = shapes.hook(shape, functools.partial(_satisfying, predicate))
    shape = shapes.refined(shape, None, description, shown)
    if any(keyword not in _SHOWN and not keyword.startswith("x-") for keyword in shown):
        # Keywords of the user's own may assert something, and what is shown must be enforced.
        schema = compile_shape(shapes.scoped(shape, scope), ("type", tp), True)
        return shapes.hook(
            shapes.document(schema.json_schema), schema.validate_json, takes_text=True
        )
    return shape


def _attributes(item: Any, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(item, name, None)) is not None}


def _for_pydantic(item: Any) -> Any:
    """An item as pydantic should see it. A field's constraints are already among the others."""
    import pydantic

    if is_field_info(item):
        return pydantic.Field(discriminator=item.discriminator)
    if type(item).__module__.startswith("msgspec"):
        return pydantic.Field(**_attributes(item, _CONSTRAINTS.keys() - {"tz"}))
    return item


def _satisfying(predicate: Callable[[Any], bool], value: Any) -> Any:
    if value is not None and not predicate(value):
        raise ValueError(
            f"the value must satisfy {getattr(predicate, '__name__', 'its predicate')}"
        )
    return value


def _is_json_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 2**63)


def _constrained(
    tp: Any, constraints: dict[str, Any], description: str | None, scope: Scope | None
) -> tuple[Any, str | None]:
    """Keywords where JSON Schema has them. Other constraints are described, and checked here."""
    if not constraints:
        return tp, description
    words = _converted_words(tp, scope)
    rules, checks, wording = {}, [], []
    for name, operand in constraints.items():
        keyword, test, phrase = _CONSTRAINTS[name]
        if name == "pattern" or (keyword and words is None and _is_json_number(operand)):
            if not (name in ("ge", "gt", "le", "lt") and abs(operand) == float("inf")):
                rules[keyword] = operand
        else:
            checks.append((test, operand))
            wording.append(phrase.format(operand) or f"with{'' if operand else 'out'} a time zone")
    shape = shapes.refined(tp, rules)
    if not checks:
        return shape, description

    def check(value: Any) -> Any:
        try:
            if value is None or all(test(value, operand) for test, operand in checks):
                return value
        except (TypeError, ArithmeticError):  # such as a time with no zone against one with a zone
            pass
        raise ValueError

    expects = ", ".join([words or name_of(tp), *wording])
    return shapes.hook(
        shape, check, expects=expects
    ), f"{description} ({expects})" if description else expects


def _converted_words(tp: Any, scope: Scope | None, depth: int = 0) -> str | None:
    """What a hint calls the type, if keywords on its JSON would not constrain its values."""
    tp = resolve(tp, scope)
    inner: tuple[Any, ...] = ()
    if get_origin(tp) in (Union, UnionType):
        inner = get_args(tp)
    elif get_origin(tp) is Annotated:
        inner = (tp.__origin__,)
    elif isinstance(tp, NewType):
        inner, scope = (tp.__supertype__,), Scope(tp, scope)
    elif type(tp).__name__ == "TypeAliasType":
        inner, scope = (tp.__value__,), Scope(tp, scope)
    elif isinstance(tp, TypeVar) and scope is not None and scope.bindings and tp in scope.bindings:
        inner, scope = (scope.bindings[tp],), scope.outer
    if inner and depth < 20:  # an alias may refer to itself, which the compiler reports
        return next(
            filter(None, (_converted_words(each, scope, depth + 1) for each in inner)), None
        )
    if not isinstance(tp, type) or tp in (int, float, str, NoneType):
        return None
    from foomtime.schema._leaves import words_for

    return words_for(tp)
