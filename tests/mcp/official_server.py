"""A server written with the official SDK alone: `official_server.py MODE [SOCKET_FD]`."""

import asyncio
import os
import socket
import sys

from mcp import MCPError, types
from mcp.server import MCPServer
from mcp.server.lowlevel import Server
from mcp.server.mcpserver import Image
from mcp.server.stdio import stdio_server

shop = MCPServer("shop", log_level="CRITICAL")
NAMES = ["files.read", "files/read", "files_read", "foom_return", "查询", "x" * 100, "x" * 101]
RESULTS = {
    "structured": {"content": [], "structuredContent": {"total": 3}},
    "empty": {"content": []},
    "error": {"content": [{"type": "text", "text": "Out of stock."}], "isError": True},
    "mixed": {
        "content": [
            {"type": "resource", "resource": {"uri": "a:b", "text": "Embedded."}},
            {"type": "resource_link", "uri": "file:///a", "name": "a"},
            {"type": "audio", "data": "AAAA", "mimeType": "audio/wav"},
            {"type": "image", "data": "AAAA", "mimeType": "image/svg+xml"},
            {
                "type": "resource",
                "resource": {"uri": "a:c", "blob": "JVBERg==", "mimeType": "application/pdf"},
            },
        ]
    },
}


@shop.tool(annotations=types.ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@shop.tool()
def photo():
    return ["A photo.", Image(data=b"not really a picture", format="png")]


@shop.tool()
def about(variable: str) -> str:
    return str(os.getpid()) if variable == "pid" else os.environ.get(variable, "unset")


@shop.tool()
def big(size: int) -> str:
    return "x" * size


@shop.tool()
def die():
    os._exit(1)


@shop.tool()
async def hang():
    await asyncio.Event().wait()


async def list_tools(context, params):
    """One tool to a page."""
    page = int(params.cursor) if params and params.cursor else 0
    schema = {"type": "object"}
    if sys.argv[1] == "bad-schema" and page == 0:
        schema["properties"] = {"a": {"$ref": "#/$defs/missing"}}
    after_last = "0" if sys.argv[1] == "circle" else None
    return types.ListToolsResult(
        tools=[types.Tool(name=NAMES[page], input_schema=schema)],
        next_cursor=str(page + 1) if page + 1 < len(NAMES) else after_last,
    )


async def call_tool(context, params):
    kind = params.arguments.get("kind")
    if kind == "refused":
        raise MCPError(types.INVALID_PARAMS, "Not today.")
    echo = {"content": [{"type": "text", "text": params.name}]}
    return types.CallToolResult.model_validate(RESULTS.get(kind, echo))


async def serve_pages():
    server = Server("pages", on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def serve_http():
    import uvicorn
    from starlette.responses import Response

    app, status = shop.streamable_http_app(), []

    async def guarded(scope, receive, send):
        if scope["type"] == "http":
            if dict(scope["headers"]).get(b"authorization") != b"Bearer secret-token":
                return await Response(status_code=401)(scope, receive, send)
            if status:
                return await Response(status_code=status.pop())(scope, receive, send)
        return await app(scope, receive, send)

    @shop.tool()
    def fail_next(code: int):
        status.append(code)

    server = uvicorn.Server(uvicorn.Config(guarded, log_level="critical"))
    server.run([socket.socket(fileno=int(sys.argv[2]))])


if __name__ == "__main__":
    {"shop": shop.run, "http": serve_http}.get(sys.argv[1], lambda: asyncio.run(serve_pages()))()
