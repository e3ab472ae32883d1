"""Layers round a tool call."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from foomtime.context import ToolContext
from foomtime.errors import FoomtimeConfigError

ToolHandler: TypeAlias = Callable[[ToolContext[Any], Any], Awaitable[Any]]
"""`async (ctx, args) -> result`: a tool's handler, and a middleware's `next`."""
ToolMiddleware: TypeAlias = Callable[[ToolContext[Any], Any, ToolHandler], Awaitable[Any]]
"""`async (ctx, args, next) -> result`."""


def compose_tool_middleware(layers: Sequence[ToolMiddleware], handler: ToolHandler) -> ToolHandler:
    """Wrap `handler` in `layers`, the first outermost."""
    for layer in reversed(layers):
        handler = _wrap(layer, handler)
    return handler


def _wrap(layer: ToolMiddleware, inner: ToolHandler) -> ToolHandler:
    # Not `async`: handing the layer's own coroutine back saves one for each layer.
    return lambda context, arguments: layer(context, arguments, inner)


def checked_middleware(layers: Sequence[ToolMiddleware]) -> tuple[ToolMiddleware, ...]:
    """`layers` as a tuple, refused now if it would fail at the first tool call."""
    if not isinstance(layers, (list, tuple)) or not all(map(callable, layers)):
        raise FoomtimeConfigError(
            f"middleware must be a list of `async (ctx, args, next)` functions; got {layers!r}."
        )
    return tuple(layers)
