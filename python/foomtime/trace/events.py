"""What `on_event` receives. Listeners are called on the run's event loop, in order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

from msgspec import Struct

from foomtime.errors import RepairChannel
from foomtime.usage import AgentUsage, UsageDelta

SpanKind: TypeAlias = Literal["program", "method", "turn", "scope"]
LogLevel: TypeAlias = Literal["debug", "info", "warning", "error"]


class _Event(Struct, frozen=True):
    time: float
    """Seconds since the epoch."""
    span: int
    """The span that it belongs to. Ids are unique in a process."""


class SpanStart(_Event, frozen=True, tag="span_start"):
    """A program or agent, a method or tool, a turn, or a scope begins."""

    parent: int | None
    kind: SpanKind
    name: str
    """A turn's name is its label, or `do`, `prose` or `value`."""
    model: str | None = None
    """A turn's model."""
    input: str | None = None
    """A turn's prompt, or a tool's arguments."""
    run_id: str | None = None
    """A program's run."""
    call_id: str | None = None
    """The call that a tool answers."""


class SpanEnd(_Event, frozen=True, tag="span_end"):
    """Every span ends once. A scope ends with its `with` block, or else with its run."""

    usage: AgentUsage
    """Everything under the span."""
    output: str | None = None
    """A turn's result, as text or JSON."""
    error_type: str | None = None
    error: str | None = None


class Token(_Event, frozen=True, tag="token"):
    """A piece of a reply, as it streams."""

    kind: Literal["text", "reasoning"]
    text: str


class RequestEnd(_Event, frozen=True, tag="request_end"):
    """One model request of a turn ended. Each span's usage is the sum of these under it."""

    model: str
    usage: UsageDelta
    """Its `started_at` and `ended_at` time the request."""
    stop: str | None = None
    """A `StopReason`, where the request succeeded and the harness says."""
    error_type: str | None = None


class ToolCalled(_Event, frozen=True, tag="tool_called"):
    """The model called a tool: a control tool, a native one, or one of the harness's own."""

    call_id: str
    name: str
    arguments: str


class ToolAnswered(_Event, frozen=True, tag="tool_answered"):
    """What the model was told in answer to a call."""

    call_id: str
    name: str
    content: str
    is_error: bool


class Repair(_Event, frozen=True, tag="repair"):
    """A slip was mended in place (`local`), or went back to the model as a hint."""

    channel: RepairChannel | Literal["local"]
    hint: str


class Retry(_Event, frozen=True, tag="retry"):
    """A request failed, and is sent again to `model` after `delay` seconds."""

    model: str
    attempt: int
    delay: float
    error: str


class Log(_Event, frozen=True, tag="log"):
    """`scope.log(...)`."""

    level: LogLevel
    message: str


class Annotation(_Event, frozen=True, tag="annotation"):
    """`scope.annotate(...)`. The values are the user's own objects."""

    attributes: dict[str, Any]


Event: TypeAlias = (
    SpanStart
    | SpanEnd
    | Token
    | RequestEnd
    | ToolCalled
    | ToolAnswered
    | Repair
    | Retry
    | Log
    | Annotation
)
Listener: TypeAlias = Callable[[Event], object]
