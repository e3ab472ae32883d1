"""The port for anything that owns its own model loop."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

from foomtime.content import Document, Image, Part
from foomtime.errors import FoomtimeHarnessError
from foomtime.models import Model, ModelReply, ModelRequest, StopReason, ToolCall, ToolSpec
from foomtime.usage import UsageDelta


class HarnessSessionOptions(Struct, frozen=True):
    """What is fixed for a session. Refuse what you cannot honour, with `FoomtimeConfigError`."""

    model: str | Model | None
    system_prompt: str
    harness_tools: tuple[str, ...] | None = None
    skills: tuple[str, ...] | None = None
    plugins: tuple[str, ...] | None = None


class ToolExecResult(Struct, frozen=True):
    """What to give the model for a call. After `terminate`, make no more requests."""

    content: str
    is_error: bool = False
    terminate: bool = False
    attachments: tuple[Image | Document, ...] = ()


class NeutralToolDef(Struct, frozen=True):
    """A tool to offer. `execute` takes JSON text or parsed arguments, from any task."""

    name: str
    description: str
    parameters: dict[str, Any]
    execute: Callable[[str | Mapping[str, Any]], Awaitable[ToolExecResult]]


class StreamEvent(Struct, frozen=True):
    """Progress from a harness.

    `tool_call` and `tool_result` are for the harness's own tools; the runtime traces ours.
    There, `text` holds the arguments or the result.
    """

    kind: Literal["text", "reasoning", "message_start", "message_end", "tool_call", "tool_result"]
    text: str = ""
    call_id: str = ""
    name: str = ""
    is_error: bool = False


class SessionTurnRequest(Protocol):
    """One prompt to work on, and the runtime's hooks. The tools never change in a session."""

    @property
    def prompt(self) -> tuple[Part, ...]: ...
    @property
    def tools(self) -> Sequence[NeutralToolDef]: ...
    @property
    def tool_specs(self) -> Sequence[ToolSpec]:
        """The tools without `execute`, for a harness that uses `dispatch`."""

    @property
    def thinking(self) -> str | None: ...
    @property
    def max_reply_tokens(self) -> int | None:
        """The limit on one reply, where the program set one."""

    @property
    def reserved_reply_tokens(self) -> int:
        """The limit to put on a reply sent without the gate: the program's, or what caps leave."""

    @property
    def retries(self) -> int:
        """How often a harness without the gate may repeat a failed request."""

    @property
    def remaining_budget_usd(self) -> float | None:
        """What the tightest budget has left, or `None` without one."""

    def emit(self, event: StreamEvent) -> None:
        """Report progress. Requests sent through the gate report their own."""

    def report_usage(self, usage: UsageDelta) -> None:
        """Add the usage of a request made without the gate. Past a cap, the turn is stopped."""

    async def retry(self, error: FoomtimeHarnessError) -> None:
        """A request made without the gate failed: wait until it may be sent again, or raise.

        The text emitted since `message_start` is withdrawn. It raises `error` if that is final,
        if the retries are spent, or if a reader has taken some of the text.
        """

    async def dispatch(
        self, calls: Sequence[ToolCall], stop: StopReason = "complete"
    ) -> Sequence[ToolExecResult]:
        """Answer all the calls of one reply, in order, unknown names included.

        It gives a result for each call even when the turn fails or is cancelled, so that the
        transcript stays valid: record them, and return if any says `terminate`. The runtime
        then raises the failure.

        Without the gate, this also admits the next request under `max_steps` and the caps. So
        pass no calls where a reply had none of ours; then it raises if the turn must end.
        """

    async def gate(self, model: Model, request: ModelRequest) -> ModelReply:
        """Send one request under the run's rules: steps, caps, retries, journal and trace.

        The runtime fills in the turn's `max_tokens`, `thinking`, `step` and reply constraints.
        """


class SessionTurnResult(Struct, frozen=True):
    """The final message of a turn, and whether it was cut off."""

    text: str = ""
    stop: StopReason = "complete"


class HarnessSession(Protocol):
    """One transcript. These members are optional:

    - `fork() -> HarnessSession`: a branch from the transcript as it stands;
    - `system_prompt() -> str`: the whole prompt, where the harness adds its own;
    - `async aclose()`: called once, when the turn (outside a session) or the run ends;
    - `uses_gate = True`: every request goes through `gate`. Otherwise a whole `run_turn` holds
      one concurrency slot, and caps act on what `report_usage` says;
    - `output_price`: without the gate, the most that an output token costs, in 1e-12 USD.
    """

    async def run_turn(self, request: SessionTurnRequest) -> SessionTurnResult:
        """Loop until the model stops or a result says `terminate`. Stop when cancelled.

        The runtime calls this again, with a reminder, where a `foom_return` is missing.
        """


OpenSession: TypeAlias = Callable[
    [HarnessSessionOptions], HarnessSession | Awaitable[HarnessSession]
]
