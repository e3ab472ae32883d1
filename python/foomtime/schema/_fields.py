"""One field of a class, or one parameter of a function."""

from collections.abc import Callable
from typing import Annotated, Any, ForwardRef, cast

from foomtime.errors import FoomtimeConfigError
from foomtime.schema._issues import locate
from foomtime.schema._scope import Scope, resolve
from foomtime.schema._shapes import NOTHING, Field

AnnotatedAlias: Any = type(Annotated[int, ""])
POSTPONED = frozenset([str, ForwardRef])


def is_qualifier(origin: Any) -> bool:
    return getattr(origin, "_name", None) in ("Required", "NotRequired", "ReadOnly", "Final")


def is_field_info(value: Any) -> bool:
    """Whether it is the result of pydantic's `Field(...)`."""
    return hasattr(value, "_attributes_set") and hasattr(value, "default_factory")


def resolve_field(name: str, tp: Any, scope: Scope) -> Any:
    try:
        return resolve(tp, scope)
    except FoomtimeConfigError as error:
        raise locate(error, scope.owner, name) from error.__cause__


def enrich_field(
    name: str,
    tp: Any,
    scope: Scope,
    description: str | None,
    default: Any,
    factory: Callable[[], Any] | None,
) -> Field:
    """The rest of `make_field`: metadata, or a `Field(...)` as the default, may change any part."""
    if type(tp) in POSTPONED:
        tp = resolve_field(name, tp, scope)
    key = name
    if is_field_info(default):
        tp, default = Annotated[tp, default], NOTHING
    if type(tp) is AnnotatedAlias:
        for item in tp.__metadata__:
            if isinstance(item, str) or getattr(item, "description", None):
                description = None
            if is_field_info(item):
                key = _alias_of(item) or key
                if getattr(item, "default_factory_takes_validated_data", False):
                    why = "its default_factory takes an argument, which only a model can give it"
                    raise locate(FoomtimeConfigError(why), scope.owner, name)
                if item.default_factory is not None:
                    factory = item.default_factory
                elif not item.is_required() and default is NOTHING:
                    default = item.default
                    factory = _copier(default) or factory
    return (name, key, tp, default is NOTHING and factory is None, default, factory, description)


def _copier(default: Any) -> Callable[[], Any] | None:
    """As in pydantic, a default that cannot be hashed is copied for each use."""
    try:
        hash(default)
    except TypeError:
        import copy

        return lambda: copy.deepcopy(default)
    return None


def _alias_of(info: Any) -> str | None:
    aliases = getattr(info.validation_alias, "choices", [info.validation_alias])
    return next((alias for alias in [*aliases, info.alias] if isinstance(alias, str)), None)


def changed(field: Field, **parts: Any) -> Field:
    names = ("name", "key", "tp", "required", "default", "factory", "description")
    return cast(Field, tuple(parts.get(name, old) for name, old in zip(names, field, strict=True)))


def default_of(field: Field) -> Any:
    *_, default, factory, _ = field
    return default if factory is None else factory()
