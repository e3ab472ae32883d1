"""Our tools and results in the Model Context Protocol's types. It needs the `mcp` package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mcp import types

from foomtime.content import Document, Image
from foomtime.models import ToolSpec
from foomtime.models.wire import base64_data


def mcp_tool(spec: ToolSpec, meta: dict[str, Any] | None = None) -> types.Tool:
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, _meta=meta
    )


def mcp_result(
    text: str, attachments: Sequence[Image | Document] = (), *, is_error: bool = False
) -> types.CallToolResult:
    content: list[types.ContentBlock] = []
    if text or not attachments:
        content.append(types.TextContent(type="text", text=text))
    for number, media in enumerate(attachments, 1):
        data, kind = base64_data(media), media.media_type
        if isinstance(media, Image):
            content.append(types.ImageContent(type="image", data=data, mime_type=kind))
        else:
            uri = f"attachment:///{number}.pdf"
            resource = types.BlobResourceContents(uri=uri, blob=data, mime_type=kind)
            content.append(types.EmbeddedResource(type="resource", resource=resource))
    return types.CallToolResult(content=content, is_error=is_error)
