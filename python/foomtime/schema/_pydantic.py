"""Pydantic's types. Our plan checks and mends the text, and pydantic-core builds the value.

A model that is only typed fields, and validators that get nothing but the finished value, is built
directly, since the result is sure to be the same.
"""

import enum
import inspect
import json
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema

from foomtime._native import make_field
from foomtime.errors import FoomtimeConfigError
from foomtime.schema import _shapes as shapes
from foomtime.schema._documents import compacted
from foomtime.schema._fields import changed, default_of
from foomtime.schema._issues import name_of
from foomtime.schema._scope import Scope

_Json = dict[str, Any]


def _closed(json_schema: _Json, cls: Any) -> _Json:
    if "properties" in json_schema:
        json_schema.setdefault("additionalProperties", False)
    if json_schema.get("title") == getattr(cls, "__name__", None):
        json_schema.pop("title", None)
    return json_schema


class _Generator(GenerateJsonSchema):
    """Pydantic's JSON Schema under our rules: closed objects, strict JSON, no made-up titles."""

    ignored_warning_kinds: ClassVar[Any] = {"skipped-choice", "non-serializable-default"}  # type: ignore[misc]

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: Any, parent_key: str | None = None) -> Any:
        return value

    def model_schema(self, schema: Any) -> _Json:
        return _closed(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: Any) -> _Json:
        return _closed(super().dataclass_schema(schema), schema["cls"])

    def typed_dict_schema(self, schema: Any) -> _Json:
        return _closed(super().typed_dict_schema(schema), schema.get("cls"))

    def _get_alias_name(self, field: Any, name: str) -> str:
        # Pydantic would show the name of a field that it reads only by a path, and then drop it.
        key = super()._get_alias_name(field, name)
        alias = field.get("validation_alias")
        by_name = any(map(self._config.config_dict.get, ("validate_by_name", "populate_by_name")))
        if isinstance(alias, list) and not by_name and alias != [key] and [key] not in alias:
            raise FoomtimeConfigError(
                f"the field {name!r} is read only through an AliasPath; give it a plain alias too"
            )
        return key

    def tagged_union_schema(self, schema: Any) -> _Json:
        # A function may tell apart members that overlap, and providers take `anyOf` more readily.
        return {"anyOf": super().tagged_union_schema(schema)["oneOf"]}

    def default_schema(self, schema: Any) -> _Json:
        json_schema = super().default_schema(schema)
        try:
            json.dumps(json_schema.get("default"), allow_nan=False, ensure_ascii=False).encode()
        except (TypeError, ValueError):
            del json_schema["default"]
        return json_schema


def _adapter(tp: Any, scope: Scope | None) -> pydantic.TypeAdapter[Any]:
    """An adapter whose forward references are resolved, with names from `scope` where needed."""
    names: dict[str, Any] = {}
    while True:
        try:
            if isinstance(tp, type) and issubclass(tp, pydantic.BaseModel):
                tp.model_rebuild(_types_namespace=names)
            adapter = pydantic.TypeAdapter(tp)
            adapter.rebuild(_types_namespace=names)
            return adapter
        except pydantic.PydanticUndefinedAnnotation as error:
            if scope is None or error.name is None or error.name in names:
                raise
            try:
                names[error.name] = scope[error.name]
            except KeyError:
                raise error from None


def pydantic_shape(tp: Any, scope: Scope | None) -> shapes.Shape:
    try:
        adapter = _adapter(tp, scope)
        document = adapter.json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise FoomtimeConfigError(f"{name_of(tp)} has no JSON form: {error.message}") from error
    for name, definition in document.get("$defs", {}).items():
        if definition.get("title") == name:
            del definition["title"]
    document = compacted(document)
    final = tp if isinstance(tp, type) and not issubclass(tp, dict) else None
    return shapes.hook(
        shapes.document(document, floats=True),
        adapter.validator.validate_json,
        takes_text=True,
        cls=final,
    )


_PLAIN_CONFIG = {
    "frozen",
    "extra",
    "strict",
    "from_attributes",
    "validate_assignment",
    "defer_build",
}
_PLAIN_CONSTRAINTS = {"Ge", "Gt", "Le", "Lt", "MinLen", "MaxLen"}
_CUSTOMISERS = ("__get_pydantic_core_schema__", "__get_pydantic_json_schema__", "__new__")


def is_plain_model(cls: type) -> bool:
    """Whether pydantic would do no more than check the fields' types, store them and call the
    validators that take the finished value."""
    return (
        issubclass(cls, pydantic.BaseModel)
        and cls.__pydantic_complete__
        and not (
            cls.__pydantic_post_init__
            or cls.__pydantic_custom_init__
            or cls.__pydantic_root_model__
        )
        and cls.model_config.keys() <= _PLAIN_CONFIG
        and cls.model_config.get("extra") != "allow"
        and _has_plain_validators(cls.__pydantic_decorators__)
        and not any(
            name in vars(base)
            for base in cls.__mro__[:-1]
            if base is not pydantic.BaseModel
            for name in _CUSTOMISERS
        )
        and all(map(_is_plain_field, cls.model_fields.values()))
    )


def _has_plain_validators(decorators: Any) -> bool:
    return not (decorators.validators or decorators.root_validators) and all(
        each.info.mode == "after" and len(inspect.signature(each.func).parameters) == 1
        for each in [*decorators.field_validators.values(), *decorators.model_validators.values()]
    )


def _is_plain_field(info: Any) -> bool:
    return (
        _is_plain_type(info.annotation)
        and isinstance(info.validation_alias, str | None)
        and not (
            info.validate_default or info.json_schema_extra or info.deprecated or info.discriminator
        )
        and info.default_factory in (None, list, dict)
        and all(type(item).__name__ in _PLAIN_CONSTRAINTS for item in info.metadata)
        and (
            not info.metadata
            or (get_origin(info.annotation) or info.annotation) in (int, float, str, list)
        )
    )


def _is_plain_type(tp: Any) -> bool:
    origin, arguments = get_origin(tp), get_args(tp)
    if origin is Literal:
        return all(type(value) is str for value in arguments)
    if origin in (Union, UnionType):
        # Among several members, pydantic has its own way to choose.
        return len(arguments) == 2 and NoneType in arguments and all(map(_is_plain_type, arguments))
    if origin is list or (origin is dict and arguments[:1] == (str,)):
        return all(map(_is_plain_type, arguments))
    if isinstance(tp, enum.EnumType):
        return not issubclass(tp, enum.Flag) and not hasattr(tp, "__get_pydantic_core_schema__")
    if isinstance(tp, type) and issubclass(tp, pydantic.BaseModel):
        return True
    return tp in (str, int, float, bool, NoneType, Any)


def _in_turn(validators: list[Any], field: shapes.Field | None = None) -> Callable[[Any], Any]:
    """Pydantic-core calls them, since it knows what each of their exceptions means."""
    schema: core_schema.CoreSchema = core_schema.any_schema()
    for each in validators:
        schema = core_schema.no_info_after_validator_function(each.func, schema)
    if field is not None and not field[3]:
        schema = core_schema.with_default_schema(schema, default_factory=lambda: default_of(field))
    return SchemaValidator(schema).validate_python


def plain_model_shape(cls: Any, scope: Scope, described: dict[str, str]) -> shapes.Shape:
    decorators, fields = cls.__pydantic_decorators__, []
    for name, info in cls.model_fields.items():
        field = make_field(name, info.annotation, scope, described.get(name), info, None)
        validators = [
            each
            for each in decorators.field_validators.values()
            if {name, "*"} & {*each.info.fields}
        ]
        if validators:
            field = changed(field, tp=shapes.hook(field[2], _in_turn(validators, field)))
        fields.append(field)
    record = shapes.record(fields, shapes.NOTHING, cls, "model", cls)
    validators = list(decorators.model_validators.values())
    return shapes.hook(record, _in_turn(validators), cls=cls) if validators else record
