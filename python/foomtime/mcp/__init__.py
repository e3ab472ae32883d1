"""The Model Context Protocol, both ways: use a server's tools, or serve your own."""

from foomtime.errors import McpServerError
from foomtime.extras import import_extra

import_extra("mcp", "mcp")

from foomtime.mcp.client import http_tools, stdio_tools  # noqa: E402
from foomtime.mcp.server import make_server, serve_stdio  # noqa: E402

__all__ = ["McpServerError", "http_tools", "make_server", "serve_stdio", "stdio_tools"]
