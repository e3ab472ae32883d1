"""Putting JSON Schema documents inside each other, with their references kept right."""

import collections
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from foomtime._native import Schema, compile_shape
from foomtime.schema import _shapes as shapes

T = TypeVar("T")
_Json = dict[str, Any]

_DEFINITIONS = ("$defs", "definitions")
_BY_NAME = {*_DEFINITIONS, "properties", "patternProperties", "dependentSchemas", "dependencies"}
_DATA = {"const", "enum", "default", "examples"}


def _rewritten(schema: Any, rewrite: Callable[[_Json], _Json]) -> Any:
    """A copy in which `rewrite` has been applied to each subschema that has a `$ref`."""
    if isinstance(schema, list):
        return [_rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = {}
    for keyword, value in schema.items():
        if keyword in _BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: _rewritten(each, rewrite) for name, each in value.items()}
        else:
            copy[keyword] = value if keyword in _DATA else _rewritten(value, rewrite)
    return rewrite(copy) if isinstance(copy.get("$ref"), str) else copy


def reserve_name(name: str, definitions: _Json) -> str:
    """Take a free name in `definitions`: `name`, made safe for a reference, or one like it."""
    safe = "".join(each if each.isascii() and each.isalnum() else "_" for each in name)
    stem = free = safe.strip("_")[:48] or "Value"
    count = 1
    while free in definitions:
        count += 1
        free = f"{stem}{count}"
    definitions[free] = {}
    return free


def embed(document: _Json, definitions: _Json) -> _Json:
    """A whole document as a subschema of another, whose `$defs` are `definitions`."""
    body = {
        key: each for key, each in document.items() if key not in (*_DEFINITIONS, "$schema", "$id")
    }
    own = {
        (section, name): each
        for section in _DEFINITIONS
        for name, each in document.get(section, {}).items()
    }
    names = {place: reserve_name(place[1], definitions) for place in own}
    root: list[str] = []

    def move(schema: _Json) -> _Json:
        reference = schema["$ref"].removeprefix(document.get("$id", ""))
        if reference != "#" and not reference.startswith("#/"):
            return schema
        _, *path = reference.split("/")
        place: Any = tuple(map(_unescaped, path[:2]))
        if place in names:
            path[:2] = [names[place]]
        else:
            root[:] = root or [reserve_name("Root", definitions)]
            path.insert(0, root[0])
        return schema | {"$ref": "/".join(["#/$defs", *path])}

    for place, definition in own.items():
        definitions[names[place]] = _rewritten(definition, move)
    embedded: _Json = _rewritten(body, move)
    if root:
        definitions[root[0]] = _rewritten(body, move)
    return embedded


def _unescaped(token: str) -> str:
    if "%" in token:
        from urllib.parse import unquote

        token = unquote(token)
    return token.replace("~1", "/").replace("~0", "~")


def compacted(document: _Json) -> _Json:
    """Write out the root and each definition with one use. References must be `#/$defs/NAME`."""
    definitions = document.pop("$defs", {})
    uses = collections.Counter[str]()

    def count(schema: _Json) -> _Json:
        uses[schema["$ref"].removeprefix("#/$defs/")] += 1
        return schema

    def write_out(schema: _Json, always: bool = False) -> _Json:
        name = schema["$ref"].removeprefix("#/$defs/")
        if name not in definitions or not (always or uses[name] == 1):
            return schema
        del schema["$ref"]
        return dict(_rewritten(definitions[name], write_out) | schema)

    _rewritten([document, *definitions.values()], count)
    root: _Json = _rewritten(document, write_out)
    if "$ref" in root:
        root = write_out(root, always=True)
    shared = {
        name: _rewritten(each, write_out) for name, each in definitions.items() if uses[name] > 1
    }
    return root | {"$defs": shared} if shared else root


def object_schema(properties: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """A closed object with these required properties, each of which is a whole document."""
    definitions: _Json = {}
    schema = {
        "type": "object",
        "properties": {name: embed(each, definitions) for name, each in properties.items()},
        "required": list(properties),
        "additionalProperties": False,
    }
    return schema | {"$defs": definitions} if definitions else schema


def make_schema(
    validate: Callable[[Any], T], json_schema: Mapping[str, Any], *, strict: bool = False
) -> Schema[T]:
    """A schema whose value is `validate(data)`, for data that fits `json_schema`.

    A `ValueError` from `validate` becomes the hint.
    """
    shape = shapes.hook(shapes.document(json_schema), validate)
    return compile_shape(shape, ("made", validate), strict)
