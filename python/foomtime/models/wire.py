"""Makes any history valid for a provider, whichever model wrote it and however badly."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Container, Sequence
from functools import lru_cache
from secrets import token_hex
from typing import Any, TypeAlias

import msgspec

from foomtime.content import Document, Image, sendable
from foomtime.models.messages import AssistantMessage, ToolResult
from foomtime.models.port import ToolSpec

Json: TypeAlias = dict[str, Any]

NO_OUTPUT = "(no output)"
_decode_object = msgspec.json.Decoder(Json).decode
_encode = msgspec.json.Encoder().encode
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NOT_AT_THE_ROOT = frozenset(("oneOf", "anyOf", "allOf", "not", "enum", "const"))
_HOLDS_DATA = frozenset(("const", "default", "enum", "examples", "required"))
_HOLDS_NAMES = frozenset(("properties", "patternProperties", "$defs", "definitions"))


def portable_tools(tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """The tools with portable schemas, which requests share and so must not change."""
    return [ToolSpec(t.name, t.description, _portable(_encode(t.parameters))) for t in tools]


@lru_cache(maxsize=1024)
def _portable(schema: bytes) -> Json:
    # Every request has the same tools, and encoding one costs far less than walking it.
    return portable_schema(_decode_object(schema))


def portable_schema(schema: Json) -> Json:
    """A tool's schema in the shape that providers demand. One that they refuse fails the request.

    Root keywords that they refuse become text. Calls are still validated against the original.
    """
    root = {"type": "object", "properties": {}, **_with_items(schema)}
    root["type"] = "object"
    if not _NOT_AT_THE_ROOT.isdisjoint(root):
        rules = {key: root.pop(key) for key in schema if key in _NOT_AT_THE_ROOT}
        for key in ("oneOf", "anyOf", "allOf"):
            for branch in rules.get(key, ()):
                if isinstance(branch, dict):
                    for name, field in branch.get("properties", {}).items():
                        known = root["properties"].setdefault(name, field)
                        if known != field and name not in schema.get("properties", ()):
                            root["properties"][name] = {"anyOf": [known, field]}
        note = f"The arguments must also fit: {_encode(rules).decode()}"
        root["description"] = f"{root.get('description', '')} {note}".lstrip()
    return root


def _with_items(node: Any) -> Any:
    """A copy in which every array has `items`, without which OpenAI refuses it."""
    if isinstance(node, list):
        return [_with_items(item) for item in node]
    if not isinstance(node, dict):
        return node
    copy = node.copy()
    for key, value in node.items():
        if key in _HOLDS_NAMES and isinstance(value, dict):
            copy[key] = {name: _with_items(field) for name, field in value.items()}
        elif key not in _HOLDS_DATA and not isinstance(value, str):
            copy[key] = _with_items(value)
    kind = node.get("type")
    if kind == "array" or (isinstance(kind, list) and "array" in kind):
        copy.setdefault("items", {})
    return copy


def arguments_object(text: str) -> Json:
    """A call's arguments as the object that providers demand; other text goes under one key."""
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        if text.strip() in ("", "null"):
            return {}
    try:  # A raw line break in a string was accepted by the validator, so it is not shown as bad.
        return _decode_object(json.dumps(json.loads(text, strict=False)))
    except (ValueError, RecursionError):
        return {"INVALID_JSON": sendable(text)}


def arguments_text(text: str) -> str:
    """`arguments_object` as text. Servers that render a chat template parse old arguments."""
    try:
        _decode_object(text)
    except (ValueError, RecursionError):
        return _encode(arguments_object(text)).decode()
    return text


def unique_id(sent: str | None, taken: Container[str]) -> str:
    """A call's id, or a new one where the server left it out or repeated it."""
    return sent if sent and sent not in taken else f"call_{token_hex(12)}"


def call_ids(message: AssistantMessage, position: int, model_name: str) -> list[str]:
    """Ids for a reply's calls. Another model's may repeat or break this one's rules."""
    if message.model == model_name:
        return [call.id for call in message.calls]
    # Nine letters and digits suit even the strictest provider, Mistral.
    return [f"c{position:05x}{index:03x}" for index in range(len(message.calls))]


def call_name(name: str) -> str:
    """The name of a past call, which a model may have made up, in the characters allowed."""
    return _NOT_IN_A_NAME.sub("_", name)[:64] or "unnamed"


def result_text(result: ToolResult) -> str:
    """A result's text, never blank, for an API that has no flag for errors."""
    if result.is_error:
        return f"Error: {result.content}"
    return result.content if result.content.strip() else NO_OUTPUT


def base64_data(media: Image | Document) -> str:
    return b64encode(media.data).decode()


def data_url(media: Image | Document) -> str:
    return f"data:{media.media_type};base64,{base64_data(media)}"
