"""Programs, agents and tools as an MCP server. Each call is a `Tool.invoke`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any, TextIO

import anyio
from mcp import MCPError, types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from foomtime._native import __version__
from foomtime.config import did_you_mean
from foomtime.content import render_result, sendable
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    SchemaError,
    ToolError,
    ToolValidationError,
)
from foomtime.harness.mcp_format import mcp_result, mcp_tool
from foomtime.runtime import wording
from foomtime.runtime.toolbox import Exposure, Toolbox
from foomtime.tools import Tool, ToolLike, as_tool

_log = logging.getLogger("foomtime")


def make_server(tools: Sequence[ToolLike], *, name: str = "foomtime") -> Server[Any]:
    """The official SDK's low-level server for these tools, to run over any of its transports."""
    toolbox = Toolbox([Exposure(as_tool(each)) for each in tools], has_control=False)
    for tool_name, exposure in toolbox.exposures.items():
        if exposure.tool.needs_approval:
            raise FoomtimeConfigError(
                f"{tool_name} needs approval, and a server has nobody to ask. Leave it out."
            )
    specs = toolbox.specs
    listed = [mcp_tool(spec) for spec in specs.values()]

    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listed)

    async def call_tool(
        context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if params.name not in specs:
            message = f"There is no tool {params.name[:100]!r}.{did_you_mean(params.name, specs)}"
            raise MCPError(types.INVALID_PARAMS, message)
        return await _result(toolbox.exposures[params.name].tool, params.arguments or {})

    return Server(
        name,
        version=__version__,
        instructions=toolbox.system_prompt or None,
        get_tool_input_schema=lambda name: specs[name].parameters if name in specs else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )


async def serve_stdio(
    tools: Sequence[ToolLike], *, name: str = "foomtime", stdout: TextIO | None = None
) -> None:
    """Serve until standard input closes. Meanwhile, `print` goes to standard error."""
    server = make_server(tools, name=name)
    async with stdio_server(stdout=anyio.wrap_file(stdout) if stdout else None) as (read, write):
        await server.run(read, write, server.create_initialization_options())


async def _result(tool: Tool[..., Any], arguments: dict[str, Any]) -> types.CallToolResult:
    try:
        return mcp_result(*render_result(await tool.invoke(arguments)))
    except (Exception, SystemExit) as error:
        return mcp_result(sendable(_for_the_client(tool, error)), is_error=True)


def _for_the_client(tool: Tool[..., Any], error: BaseException) -> str:
    if isinstance(error, ToolError):
        return str(error) or wording.TOOL_FAILED
    # The same error from inside the tool is about the program's own data.
    if (
        isinstance(error, ToolValidationError)
        and isinstance(error.__cause__, SchemaError)
        and error.data.get("tool") == tool.name
    ):
        return wording.BAD_ARGUMENTS.format(name=tool.name, hint=error.__cause__.hint)
    _log.error("The tool %s failed.", tool.name, exc_info=error)
    code = f" ({error.code})" if isinstance(error, FoomtimeError) else ""
    return f"{tool.name} failed{code}. The server's log has the details."
