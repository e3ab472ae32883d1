"""The one route from validated arguments to a tool's body."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from foomtime.approval import after_approval
from foomtime.config import NO_CONFIG
from foomtime.context import ToolContext, new_id
from foomtime.middleware import ToolHandler, compose_tool_middleware
from foomtime.runtime.frame import Frame, current_frame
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
    layers = run.all_middleware + tool.middleware
    handler: ToolHandler = partial(tool.handle, function)
    if run.entry is not None:
        handler = run.entry.route(tool, layers, handler, as_sent)
    else:
        if tool.needs_approval:
            handler = after_approval(run.approver, handler)
        handler = compose_tool_middleware(layers, handler)
    if frame.span is None:
        return await handler(context, arguments)
    with frame.in_method(tool.name, tool.function, NO_CONFIG, input=as_sent, call_id=call_id):
        return await handler(context, arguments)


async def invoke_in_run(tool: Tool[..., Any], arguments: Any) -> Any:
    """The route of `Tool.invoke`, when the program's own code calls it."""
    frame = current_frame.get()
    assert frame is not None, "the route is only set inside a run"
    return await call_tool(frame, tool, tool.function, arguments, new_id())
