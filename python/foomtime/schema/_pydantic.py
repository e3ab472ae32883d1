"""Pydantic's types. Our plan checks and mends the text, and pydantic-core builds the value."""

import json
from typing import Any, ClassVar

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import _shapes as shapes
from foomtime.schema._documents import compacted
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

    def enum_schema(self, schema: Any) -> _Json:
        return _closed(super().enum_schema(schema), schema["cls"])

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
        document = compacted(adapter.json_schema(schema_generator=_Generator))
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise FoomtimeConfigError(f"{name_of(tp)} has no JSON form: {error.message}") from error
    final = tp if isinstance(tp, type) and not issubclass(tp, dict) else None
    return shapes.hook(
        shapes.document(document), adapter.validator.validate_json, takes_text=True, cls=final
    )
