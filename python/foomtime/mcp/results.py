"""From a server's result to what one of our tools returns."""

from __future__ import annotations

from base64 import b64decode
from typing import TypeAlias

from mcp import types

from foomtime.content import Document, Image, Part
from foomtime.errors import FoomtimeInputError, ToolError
from foomtime.schema import dump_json

McpValue: TypeAlias = str | list[Part] | None


def tool_value(result: types.CallToolResult) -> McpValue:
    """Text; or a list of text and media where there are any; or `None` for an empty result."""
    parts = [_part(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if result.structured_content is not None and not _has_text(result):
        texts.append(dump_json(result.structured_content))
        parts.append(texts[-1])
    if result.is_error:
        raise ToolError("\n".join(texts))
    if len(texts) < len(parts):
        return parts
    return "\n".join(texts) if texts else None


def _has_text(result: types.CallToolResult) -> bool:
    return any(isinstance(block, types.TextContent) and block.text for block in result.content)


def _part(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return " ".join(filter(None, (f"[{block.name}]({block.uri})", block.description)))
    if not isinstance(block, types.EmbeddedResource):
        return _media(block.data, block.mime_type)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return resource.text
    return _media(resource.blob, resource.mime_type or "binary")


def _media(encoded: str, media_type: str) -> Part:
    kind = Image if media_type.startswith("image/") else Document
    try:
        return kind(b64decode(encoded), media_type)
    except (ValueError, FoomtimeInputError):
        return f"[The result holds {media_type} data that cannot be shown.]"
