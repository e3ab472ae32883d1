"""Everything that the Rust extension looks up in Python."""

from types import GenericAlias, UnionType
from typing import Any, ForwardRef, Literal, Optional, cast

from foomtime._native import Schema
from foomtime.errors import FoomtimeConfigError, SchemaError
from foomtime.schema._documents import embed, make_schema, reserve_name
from foomtime.schema._dump import WAYS, encode, refusal, way_to_write
from foomtime.schema._fields import AnnotatedAlias, enrich_field
from foomtime.schema._functions import arguments_shape, describe_function
from foomtime.schema._issues import Issue, issues_of, locate, name_of
from foomtime.schema._lower import lower
from foomtime.schema._shapes import NOTHING

__all__ = [
    "NOTHING",
    "WAYS",
    "AnnotatedAlias",
    "Any",
    "FoomtimeConfigError",
    "ForwardRef",
    "GenericAlias",
    "Issue",
    "LiteralAlias",
    "SchemaError",
    "UnionAlias",
    "UnionType",
    "arguments_shape",
    "embed",
    "encode",
    "enrich_field",
    "issues_of",
    "locate",
    "lower",
    "recompile",
    "reduce",
    "refusal",
    "represent",
    "reserve_name",
    "way_to_write",
]

LiteralAlias: Any = type(Literal[0])
UnionAlias: Any = type(Optional[int])  # noqa: UP045


def reduce(schema: Schema[Any], origin: tuple[Any, ...]) -> tuple[Any, ...]:
    """A schema pickles as the way to compile it again."""
    if origin[0] in ("document", "made"):
        origin += (schema.json_schema,)
    return remake, (schema.strict, *origin)


def recompile(schema: Schema[Any], strict: bool) -> Schema[Any]:
    _, (_, *origin) = cast(Any, schema.__reduce__())
    return remake(strict, *origin)


def remake(strict: bool, kind: str, source: Any, detail: Any = None) -> Schema[Any]:
    if kind == "function":
        return describe_function(source, method=detail, strict=strict).schema
    if kind == "document":
        return Schema.from_json_schema(source, strict=strict)
    if kind == "made":
        return make_schema(source, detail, strict=strict)
    return Schema(source, strict=strict)


def represent(schema: Schema[Any], origin: tuple[Any, ...]) -> str:
    strict = ", strict=True" if schema.strict else ""
    if origin[0] == "type":
        return f"Schema({name_of(origin[1])}{strict})"
    if origin[0] == "document":
        return f"Schema.from_json_schema(...{strict})"
    maker = "Schema.from_function" if origin[0] == "function" else "make_schema"
    return f"{maker}({getattr(origin[1], '__name__', '...')}{strict})"
