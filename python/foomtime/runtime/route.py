"""The one route from validated arguments to a tool's body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from foomtime.config import NO_CONFIG
from foomtime.context import ToolContext, new_id
from foomtime.runtime.frame import Frame, enclosing_frame
from foomtime.tools import Tool


async def call_tool(
    frame: Frame,
    tool: Tool[..., Any],
    function: Callable[..., Any],
    arguments: Any,
    call_id: str,
    as_sent: str | None = None,
) -> Any:
    """Call `function`, which is `tool`'s, through middleware, approval and the journal."""
    run = frame.run
    context = ToolContext(run.context, tool.name, call_id)
    if run.entry is None:
        handler = tool.route(function, run.all_middleware, run.approver)
    else:
        layers = run.all_middleware + tool.middleware
        handler = run.entry.route(tool, layers, partial(tool.handle, function), as_sent)
    if frame.span is None:
        return await handler(context, arguments)
    with frame.in_method(tool.name, tool.function, NO_CONFIG, input=as_sent, call_id=call_id):
        return await handler(context, arguments)


async def invoke_in_run(tool: Tool[..., Any], arguments: Any) -> Any:
    """The route of `Tool.invoke`, when the program's own code calls it."""
    frame = enclosing_frame()
    assert frame is not None, "the route is only set inside a run"
    return await call_tool(frame, tool, tool.function, arguments, new_id())
