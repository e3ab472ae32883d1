"""Classes: dataclasses, TypedDicts, Structs, attrs classes, named tuples and enums."""

import enum
import sys
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Annotated, Any, get_args, get_origin

from foomtime._native import make_field, parse_docstring
from foomtime.errors import FoomtimeConfigError
from foomtime.schema import _shapes as shapes
from foomtime.schema._fields import (
    AnnotatedAlias,
    changed,
    default_of,
    is_field_info,
    is_qualifier,
    resolve_field,
)
from foomtime.schema._issues import name_of
from foomtime.schema._scope import Scope, annotations_of
from foomtime.schema._shapes import NOTHING, Field, Shape

_NO_DESCRIPTIONS: dict[str, str] = {}
_Described = dict[str, str]
_ABSTRACT = 1 << 20  # `inspect.TPFLAGS_IS_ABSTRACT`; that module is slow to import


def class_shape(cls: Any, key: Any, scope: Scope, alias: Any = None) -> Any:
    """`alias` is the class with its type arguments, if it was given some."""
    members = cls.__dict__
    reader: Callable[[Any, Scope, _Described], Shape]
    if "__pydantic_config__" in members or "__pydantic_validator__" in members:
        from foomtime.schema._pydantic import is_plain_model, plain_model_shape

        if not is_plain_model(cls):
            return _by_pydantic(cls, key, scope, alias)
        reader = plain_model_shape
    elif hasattr(cls, "__dataclass_fields__"):
        reader = _dataclass
    elif "__required_keys__" in members:
        reader = _typed_dict
    elif isinstance(cls, enum.EnumType):
        reader = _enum
    elif hasattr(cls, "__struct_fields__"):
        reader = _struct
    elif hasattr(cls, "__attrs_attrs__"):
        reader = _attrs
    elif issubclass(cls, tuple) and hasattr(cls, "_fields"):
        reader = _named_tuple
    elif hasattr(cls, "__get_pydantic_core_schema__"):
        return _by_pydantic(cls, key, scope, alias)
    else:
        from foomtime.schema._leaves import leaf_shape

        return leaf_shape(cls)
    name, doc = cls.__name__, cls.__doc__
    description, described = None, _NO_DESCRIPTIONS
    # A dataclass or a named tuple with no docstring is given its signature as one.
    if doc and not doc.startswith(name + "("):
        description, described = parse_docstring(doc)
    shape = reader(cls, scope, described)
    if alias is not None:
        name = "_".join([name, *(getattr(each, "__name__", "") for each in get_args(alias))])
    return shapes.named(key, None if reader is _enum else name, description or None, shape, scope)


def _by_pydantic(cls: Any, key: Any, scope: Scope, alias: Any) -> Shape:
    from foomtime.schema._pydantic import pydantic_shape

    return shapes.named(key, cls.__name__, None, pydantic_shape(alias or cls, scope), scope)


def _declaration(cls: Any, name: str, scope: Scope) -> tuple[Any, Scope] | None:
    """A field's annotation, and the scope of the class that declares it."""
    own = annotations_of(cls)
    # A TypedDict repeats the annotations of its bases.
    if name in own and "__required_keys__" not in cls.__dict__:
        return own[name], scope
    for base in cls.__dict__.get("__orig_bases__", cls.__bases__):
        origin = get_origin(base) or base
        if isinstance(origin, type) and origin is not object and origin is not dict:
            bindings = dict(
                zip(getattr(origin, "__parameters__", ()), get_args(base), strict=False)
            )
            found = _declaration(origin, name, Scope(origin, scope, bindings))
            if found is not None and own.get(name, found[0]) == found[0]:
                return found
    return (own[name], scope) if name in own else None


def _field(
    cls: Any, name: str, scope: Scope, described: _Described, default: Any, factory: Any = None
) -> Field:
    """The field `name`, whichever of the class and its bases declares it."""
    tp, home = _declaration(cls, name, scope) or (Any, scope)
    field = make_field(name, tp, home, described.get(name), default, factory)
    return field if home is scope else changed(field, tp=shapes.scoped(field[2], home))


def _constructor(cls: Any, fields: list[Field]) -> Callable[[dict[str, Any]], Any]:
    """Call the class. It does not know a default that a pydantic `Field` gives, so add those."""
    filled = [field for field in fields if not field[3] and _has_field_default(field[2])]

    def construct(arguments: dict[str, Any]) -> Any:
        for field in filled:
            if field[0] is not None and field[0] not in arguments:
                arguments[field[0]] = default_of(field)
        return cls(**arguments)

    return construct


def _has_field_default(tp: Any) -> bool:
    if type(tp) is tuple:  # an inherited field's type, with its scope
        tp = tp[1]
    metadata = getattr(tp, "__metadata__", ())
    return any(is_field_info(item) and not item.is_required() for item in metadata)


def _called(cls: Any, fields: list[Field]) -> Shape:
    """A record for the class's own constructor."""
    return shapes.hook(shapes.record(fields, NOTHING, cls), _constructor(cls, fields), cls=cls)


def _dataclass(cls: Any, scope: Scope, described: _Described) -> Shape:
    dataclasses: Any = sys.modules["dataclasses"]
    missing, ordinary, declarations = (
        dataclasses.MISSING,
        dataclasses._FIELD,
        cls.__dataclass_fields__,
    )
    own = (
        declarations if cls.__base__ is object and len(cls.__bases__) == 1 else annotations_of(cls)
    )
    fields, storage = [], _dataclass_storage(cls)
    for name, declared in declarations.items():
        tp, default, factory = declared.type, declared.default, declared.default_factory
        is_own = name in own
        if declared._field_type is not ordinary or not declared.init:
            if declared._field_type is dataclasses._FIELD_CLASSVAR:
                continue
            storage = None
            if not declared.init:
                continue
            tp, is_own = getattr(resolve_field(name, tp, scope), "type", Any), True  # an InitVar
        if default is missing:
            default = NOTHING
        if factory is missing:
            factory = None
        if is_own:
            field = make_field(name, tp, scope, described.get(name), default, factory)
        else:
            field = _field(cls, name, scope, described, default, factory)
        fields.append(field)
    return shapes.record(fields, NOTHING, cls, storage, cls) if storage else _called(cls, fields)


def _dataclass_storage(cls: Any) -> shapes.Storage | None:
    """Where the fields go, or None if calling the class may do more than store them."""
    members = cls.__dict__
    options, code = (
        members.get("__dataclass_params__"),
        getattr(members.get("__init__"), "__code__", None),
    )
    if (
        options is None
        or code is None
        # The generated method is compiled inside a factory, and one that the user wrote is not.
        or not code.co_qualname.startswith("__create_fn__")
        or "__post_init__" in code.co_names
        or cls.__new__ is not object.__new__
        or (type(cls) is not type and type(cls).__call__ is not type.__call__)
        or cls.__flags__ & _ABSTRACT
        or not (options.frozen or cls.__setattr__ is object.__setattr__)
    ):
        return None
    storage: shapes.Storage = "attributes"
    for base in cls.__mro__[:-1]:
        inherited = base.__dict__
        for name in members["__dataclass_fields__"]:
            if name in inherited and hasattr(inherited[name], "__set__"):
                if type(inherited[name]) is not MemberDescriptorType:
                    return None
                storage = "slots"
    return storage


def _typed_dict(cls: Any, scope: Scope, described: _Described) -> Shape:
    fields: list[Field] = []
    required_keys = cls.__required_keys__
    inherits = (
        len(cls.__dict__.get("__orig_bases__", ())) > 0
        and cls.__orig_bases__[0].__name__ != "TypedDict"
    )
    for name, tp in annotations_of(cls).items():
        home, required = scope, name in required_keys
        if inherits:
            tp, home = _declaration(cls, name, scope) or (tp, scope)
        if not isinstance(tp, type):
            # `__required_keys__` cannot see a qualifier in a postponed annotation.
            tp, required = _unqualified(resolve_field(name, tp, home), required)
        _, key, tp, _, default, _, description = make_field(
            name, tp, home, described.get(name), NOTHING, None
        )
        tp = tp if home is scope else shapes.scoped(tp, home)
        fields.append((name, key, tp, required, default, None, description))
    extra = getattr(cls, "__extra_items__", None)
    if extra is None or "NoExtraItems" in repr(extra) or getattr(extra, "_name", "") == "Never":
        return shapes.record(fields, NOTHING, cls)
    return shapes.record(
        fields + [shapes.reserved(name) for name, key, *_ in fields if name and name != key],
        extra,
        cls,
    )


def _unqualified(tp: Any, required: bool) -> tuple[Any, bool]:
    origin = getattr(tp, "__origin__", None)
    if type(tp) is AnnotatedAlias:
        inner, required = _unqualified(origin, required)
        return (tp if inner is origin else Annotated[inner, *tp.__metadata__]), required
    if origin is not None and is_qualifier(origin):
        required = {"Required": True, "NotRequired": False}.get(origin._name, required)
        return _unqualified(tp.__args__[0], required)
    return tp, required


def _enum(cls: Any, scope: Scope, described: _Described) -> Shape:
    if issubclass(cls, enum.Flag):
        flags = ", ".join(f"{member.value} ({member.name})" for member in cls)
        return shapes.hook(shapes.refined(int, {"minimum": 0}, f"A sum of {flags}"), cls, cls=cls)
    if not cls._member_map_:
        raise FoomtimeConfigError(f"the enum {cls.__name__} has no members")
    return shapes.choice([(member._value_, member) for member in cls._member_map_.values()])


def _struct(cls: Any, scope: Scope, described: _Described) -> Shape:
    import msgspec

    config, names = cls.__struct_config__, cls.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
    fields: list[Field] = []
    if config.tag is not None:
        tag = shapes.choice([(config.tag, None)])
        fields.append((None, config.tag_field, tag, True, NOTHING, None, None))
    for name, key in zip(names, cls.__struct_encode_fields__, strict=True):
        default, factory = defaults.get(name, msgspec.NODEFAULT), None
        if type(default).__name__ == "Factory":
            default, factory = NOTHING, default.factory
        default = NOTHING if default is msgspec.NODEFAULT else default
        fields.append(changed(_field(cls, name, scope, described, default, factory), key=key))
    if config.array_like:
        return _positional(cls, fields)
    if hasattr(cls, "__post_init__"):
        return _called(cls, fields)
    return shapes.record(fields, NOTHING, cls, "struct", cls)


def _attrs(cls: Any, scope: Scope, described: _Described) -> Shape:
    attr: Any = sys.modules["attr"]
    fields = []
    for each in cls.__attrs_attrs__:
        if each.init:
            computed = isinstance(each.default, attr.Factory)
            default = NOTHING if computed or each.default is attr.NOTHING else each.default
            field = _field(cls, each.name, scope, described, default)
            key = each.alias if field[1] == each.name else field[1]
            tp = each.type if field[2] is Any and each.type is not None else field[2]
            required = field[3] and not computed
            fields.append(changed(field, name=each.alias, key=key, tp=tp, required=required))
    return _called(cls, fields)


def _named_tuple(cls: Any, scope: Scope, described: _Described) -> Shape:
    defaults = cls._field_defaults
    fields = [
        _field(cls, name, scope, described, defaults.get(name, NOTHING)) for name in cls._fields
    ]
    return _positional(cls, fields)


def _positional(cls: Any, fields: list[Field]) -> Shape:
    """A class that is sent as an array, where each item is titled with its field's name."""
    names = [field[0] for field in fields]
    items = [shapes.refined(tp, None, text, {"title": key}) for _, key, tp, *_, text in fields]
    required = max((index + 1 for index, field in enumerate(fields) if field[3]), default=0)

    call = _constructor(cls, fields)

    def construct(values: list[Any]) -> Any:
        return call({name: value for name, value in zip(names, values, strict=False) if name})

    return shapes.hook(shapes.array(NOTHING, "list", items, required), construct, cls=cls)


def unsupported(cls: Any) -> FoomtimeConfigError:
    return FoomtimeConfigError(
        f"{name_of(cls)} has no JSON form; make it a dataclass, a TypedDict, a msgspec Struct or a"
        " pydantic model, or take a str and convert it yourself"
    )
