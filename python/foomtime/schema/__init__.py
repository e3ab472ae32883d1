"""Derive a JSON Schema from a type or a signature, validate JSON against it, and explain misses."""

from foomtime._native import Schema, dump_json
from foomtime.errors import SchemaError
from foomtime.schema._cache import schema_for
from foomtime.schema._documents import make_schema, object_schema
from foomtime.schema._functions import (
    FunctionSpec,
    derive_method_parameters,
    derive_program_input,
    describe_function,
)
from foomtime.schema._issues import Issue
from foomtime.schema._scope import capture_scope

__all__ = [
    "FunctionSpec",
    "Issue",
    "Schema",
    "SchemaError",
    "capture_scope",
    "derive_method_parameters",
    "derive_program_input",
    "describe_function",
    "dump_json",
    "make_schema",
    "object_schema",
    "schema_for",
]
