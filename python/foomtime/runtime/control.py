"""The control tools: the only way in which a model steers a turn."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

from msgspec import Raw, Struct

from foomtime.models import ToolSpec
from foomtime.runtime import wording
from foomtime.schema import Schema, object_schema

CALL, INSPECT, RETURN, THROW = CONTROL_TOOLS = (
    "foom_call",
    "foom_inspect",
    "foom_return",
    "foom_throw",
)


def is_control_tool(name: str) -> bool:
    """Whether `name` is one of `CONTROL_TOOLS`."""
    return name in CONTROL_TOOLS


# The envelopes. `Raw` keeps the inner text as sent, for the method's or the turn's own schema.
class Call(Struct):
    method: str
    arguments: Raw = Raw(b"{}")


class Inspect(Struct):
    method: str


class Return(Struct):
    value: Raw


class Done(Struct):
    # A session's foom_return admits a value, so a `do` turn tolerates an empty one.
    value: None = None


class Throw(Struct):
    message: str
    code: str = "error_unspecified"


CALL_ARGUMENTS = Schema(Call)
INSPECT_ARGUMENTS = Schema(Inspect)
RETURN_ARGUMENTS = Schema(Return)
DONE_ARGUMENTS = Schema(Done)
THROW_ARGUMENTS = Schema(Throw)

_NAME = {"type": "string"}
CALL_SPEC = ToolSpec(
    CALL,
    wording.CALL,
    {**object_schema({"method": _NAME, "arguments": {"type": "object"}}), "required": ["method"]},
)
INSPECT_SPEC = ToolSpec(INSPECT, wording.INSPECT, INSPECT_ARGUMENTS.json_schema)
THROW_SPEC = ToolSpec(THROW, wording.THROW, THROW_ARGUMENTS.json_schema)
DONE_SPEC = ToolSpec(RETURN, wording.RETURN_NOTHING, object_schema({}))
SESSION_RETURN_SPEC = ToolSpec(
    RETURN, wording.RETURN_IN_SESSION, {**object_schema({"value": {}}), "required": []}
)

_return_specs: WeakKeyDictionary[Schema[Any], ToolSpec] = WeakKeyDictionary()


def return_spec(schema: Schema[Any] | None) -> ToolSpec:
    """`foom_return` as it is for a turn that gives `schema`, or nothing."""
    if schema is None:
        return DONE_SPEC
    spec = _return_specs.get(schema)
    if spec is None:
        parameters = object_schema({"value": schema.json_schema})
        spec = _return_specs[schema] = ToolSpec(RETURN, wording.RETURN_VALUE, parameters)
    return spec
