"""A JSON Schema in its two local forms: a grammar to decode by, and a few words to read."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from foomtime.models.wire import Json

# No free whitespace, in which a small model can wander for ever. `lenient` passes over keywords
# that a grammar cannot express, such as uniqueItems: the runtime still validates every reply.
_GUIDANCE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}
_NOT_REGULAR = re.compile(r"\(\?<?[=!]|\(\?P=|\\[bBk1-9]")
_SHOWN_LIMITS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "over {}",
    "exclusiveMaximum": "under {}",
    "minItems": "{} or more items",
    "maxItems": "up to {} items",
    "maxLength": "up to {} characters",
    "format": "{}",
    "pattern": "matches {}",
}


def to_json(value: object) -> str:
    """JSON as the grammar spells it."""
    return json.dumps(value, ensure_ascii=False)


def grammar(choices: Mapping[str, Json | None]) -> str:
    """An llguidance grammar for one of the openings, each followed by JSON that fits its schema."""
    starts, rules = [], []
    for index, (opening, schema) in enumerate(choices.items()):
        start = [to_json(opening)] if opening else []
        if schema is not None:
            start.append(f"json{index}")
            rules.append(
                f"json{index}: %json {to_json(_regular(schema) | {'x-guidance': _GUIDANCE})}"
            )
        starts.append(" ".join(start))
    return "\n".join(["%llguidance {}", f"start: {' | '.join(starts)}", *rules])


def _regular(node: Any) -> Any:
    """A copy without the patterns that look round or back, which would void the whole grammar."""
    if isinstance(node, list):
        return [_regular(item) for item in node]
    if not isinstance(node, dict):
        return node
    return {
        key: value if key in ("const", "enum") else _regular(value)
        for key, value in node.items()
        if not (key == "pattern" and isinstance(value, str) and _NOT_REGULAR.search(value))
    }


def member(schema: Json, name: str) -> Json:
    """The schema of one property, able to stand alone."""
    definitions = {"$defs": schema["$defs"]} if "$defs" in schema else {}
    inner = schema["properties"][name]
    return {**definitions, **(inner if isinstance(inner, dict) else {})}


class Outline:
    """Writes a schema much as TypeScript would, in a fraction of its tokens."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._seen: set[str] = set()

    def __str__(self) -> str:
        # A recursive root is a copy of its own definition.
        body = {key: value for key, value in self._root.items() if key != "$defs"}
        self._seen = {name for name, node in self._root.get("$defs", {}).items() if node == body}
        return self._outline(self._root)

    def _outline(self, node: Any) -> str:
        if not isinstance(node, dict):
            return "any"
        notes = [text.format(node[key]) for key, text in _SHOWN_LIMITS.items() if key in node]
        if "prefixItems" in node:
            notes.clear()  # A tuple's length shows in its shape.
        if description := node.get("description"):
            notes.insert(0, " ".join(description.split()))
        shape = self._shape(node)
        return f"{shape} ({'; '.join(notes)})" if notes else shape

    def _shape(self, node: Json) -> str:
        if reference := node.get("$ref"):
            name: str = reference.rpartition("/")[2]
            target = self._root.get("$defs", {}).get(name)
            if target is None or name in self._seen:
                return name
            self._seen.add(name)
            return self._outline(target)
        if "const" in node:
            return to_json(node["const"])
        if "enum" in node:
            return " | ".join(map(to_json, node["enum"]))
        if branches := node.get("anyOf") or node.get("oneOf"):
            return " | ".join(map(self._outline, branches))
        kind = node.get("type", "object" if "properties" in node else "any")
        if isinstance(kind, list):
            return " | ".join(self._shape({**node, "type": one}) for one in kind)
        if kind == "array":
            if "prefixItems" in node:
                return f"[{', '.join(map(self._outline, node['prefixItems']))}]"
            return f"[{self._outline(node.get('items'))}, ...]"
        if kind != "object":
            return "true | false" if kind == "boolean" else str(kind)
        fields = [
            f"{to_json(name)}: {self._outline(field)}"
            for name, field in node.get("properties", {}).items()
        ]
        if isinstance(values := node.get("additionalProperties"), dict):
            fields.append(f"string: {self._outline(values)}, ...")
        return f"{{{', '.join(fields)}}}"
