"""What a harness is handed for a turn: the runtime's side of `SessionTurnRequest`."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING, Any

from foomtime.config import DEFAULT_MAX_REPLY_TOKENS
from foomtime.content import Part
from foomtime.context import new_id
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.harness import (
    HarnessSession,
    NeutralToolDef,
    SessionTurnResult,
    StreamEvent,
    ToolExecResult,
)
from foomtime.models import Model, ModelReply, ModelRequest, StopReason, ToolCall, ToolSpec
from foomtime.runtime import wording
from foomtime.runtime.dispatch import terminating
from foomtime.runtime.gate import retries_of, retry_delay, unpriced
from foomtime.runtime.limits import MONEY, Cap
from foomtime.trace.events import ToolAnswered, ToolCalled
from foomtime.usage import PICOS_PER_USD, UsageDelta

if TYPE_CHECKING:
    from foomtime.runtime.turn import Turn

# Where a harness states no price, a turn holds one reply at $75 a million tokens.
_ASSUMED_OUTPUT_RATE = 75_000_000


class TurnRequest:
    """The hooks for a harness that sends every request through the gate."""

    _mark = 0
    _retried = 0

    def __init__(self, turn: Turn[Any], prompt: tuple[Part, ...]) -> None:
        self._turn = turn
        self._context = copy_context()
        self._one_at_a_time: asyncio.Lock | None = None
        self._since = time.time()
        self.prompt = prompt
        self.tool_specs: Sequence[ToolSpec] = turn.tool_specs
        self.thinking = turn.config.thinking
        self.max_reply_tokens = turn.config.max_reply_tokens

    def run_on(self, session: HarnessSession) -> Coroutine[Any, Any, SessionTurnResult]:
        return session.run_turn(self)

    def gate(self, model: Model, request: ModelRequest) -> Coroutine[Any, Any, ModelReply]:
        return self._turn.gate.request(model, request)

    def dispatch(
        self, calls: Sequence[ToolCall], stop: StopReason = "complete"
    ) -> Coroutine[Any, Any, Sequence[ToolExecResult]]:
        return self._turn.answer(calls, stop)

    @property
    def tools(self) -> Sequence[NeutralToolDef]:
        return [
            NeutralToolDef(t.name, t.description, t.parameters, partial(self._execute, t.name))
            for t in self.tool_specs
        ]

    @property
    def reserved_reply_tokens(self) -> int:
        return self.max_reply_tokens or DEFAULT_MAX_REPLY_TOKENS

    @property
    def retries(self) -> int:
        return retries_of(self._turn)

    @property
    def remaining_budget_usd(self) -> float | None:
        left = [cap.limit - cap.spent for cap in self._turn.allowance.caps if cap.kind == MONEY]
        return max(min(left), 0) / PICOS_PER_USD if left else None

    def emit(self, event: StreamEvent) -> None:
        span = self._turn.frame.span
        if event.kind == "text":
            self._turn.output.text(event.text)
        elif event.kind == "reasoning":
            self._turn.output.reasoning(event.text)
        elif event.kind == "message_start":
            self._mark = self._turn.output.mark()
        elif span and event.kind == "tool_call":
            span.record(ToolCalled, event.call_id, event.name, event.text)
        elif span and event.kind == "tool_result":
            span.record(ToolAnswered, event.call_id, event.name, event.text, event.is_error)

    def report_usage(self, usage: UsageDelta) -> None:
        turn = self._turn
        name = self._model_name
        started, self._since = self._since, time.time()
        turn.gate.book(name, usage, started, None, None)
        if passed := turn.allowance.charge(usage.cost_picos or 0, usage.output_tokens or 0):
            turn.stop(passed.error("was passed by a harness that cannot reserve its requests"))
        elif usage.calls and usage.cost_picos is None and turn.allowance.budgeted:
            turn.stop(unpriced(name))

    async def retry(self, error: FoomtimeHarnessError) -> None:
        if not isinstance(error, FoomtimeHarnessUnavailableError) or self._retried >= self.retries:
            raise error
        self._retried += 1
        delay = retry_delay(self._retried, error, self._turn.policy)
        self._turn.gate.withdraw(self._mark, error, self._model_name, self._retried, delay)
        await asyncio.sleep(delay)

    @property
    def _model_name(self) -> str:
        return self._turn.conversation.model_name or "the harness's model"

    async def _execute(self, name: str, arguments: str | Mapping[str, Any]) -> ToolExecResult:
        turn = self._turn
        if turn.closing:
            return ToolExecResult(wording.NOT_RUN, True, True)
        call = ToolCall(
            new_id(), name, arguments if isinstance(arguments, str) else _text(arguments)
        )
        # The caller may be an SDK's own task, so the call moves into the turn's context and life.
        result: ToolExecResult = await self._context.copy().run(turn.spawn, self._in_order(call))
        return result

    async def _in_order(self, call: ToolCall) -> ToolExecResult:
        self._one_at_a_time = self._one_at_a_time or asyncio.Lock()
        async with self._one_at_a_time:
            return (await self.dispatch([call]))[0]


class UngatedTurnRequest(TurnRequest):
    """For a harness that sends its own requests: it holds one reservation, except in our tools."""

    _shrunk_by: Cap | None = None
    _told_of: Cap | None = None
    """The cap behind the reply limit that the harness read."""

    async def run_on(self, session: HarnessSession) -> SessionTurnResult:
        turn = self._turn
        if turn.policy.timeout is not None:
            raise FoomtimeConfigError(
                f"{self._model_name} sends its own requests, so model_timeout_ms cannot hold. "
                "Use max_turn_duration."
            )
        price = getattr(session, "output_price", None)
        self._rate: int = _ASSUMED_OUTPUT_RATE if price is None else price
        self._mark = turn.output.mark()
        turn.gate.next_step()
        await self._hold()
        turn.start_clock()
        try:
            result = await session.run_turn(self)
        except (FoomtimeConfigError, FoomtimeHarnessRejectedError):
            raise
        except BaseException as error:
            self._settle_failure(error)
            raise
        turn.allowance.settle(0, 0)
        return result

    @property
    def reserved_reply_tokens(self) -> int:
        allowance = self._turn.allowance
        allowance.shrunk_by = self._told_of = self._shrunk_by
        return allowance.max_tokens

    async def retry(self, error: FoomtimeHarnessError) -> None:
        if isinstance(error, FoomtimeHarnessUnavailableError):
            self._settle_failure(error)
        await super().retry(error)
        await self._hold()

    def _settle_failure(self, error: BaseException) -> None:
        """A request may have been lost before its report, unless the provider turned it away."""
        answered = isinstance(error, FoomtimeHarnessError) and error.data.get("status")
        unknown = 0 if answered else None
        self._turn.allowance.settle(unknown, unknown)

    def gate(self, model: Model, request: ModelRequest) -> Coroutine[Any, Any, ModelReply]:
        raise FoomtimeConfigError("A harness session that calls gate must set uses_gate = True.")

    async def dispatch(
        self, calls: Sequence[ToolCall], stop: StopReason = "complete"
    ) -> Sequence[ToolExecResult]:
        turn = self._turn
        turn.allowance.settle(0, 0)  # a tool's nested turns may need what this turn holds
        self._mark, self._retried = turn.output.mark(), 0
        results = await turn.answer(calls, stop) if calls else []
        if any(result.terminate for result in results):
            return results
        try:
            turn.gate.next_step()
            await self._hold()
        except (Exception, asyncio.CancelledError) as error:
            if not results:
                raise
            turn.dispatcher.failure = error
            return terminating(results)
        return results

    async def _hold(self) -> None:
        allowance = self._turn.allowance
        wanted = self.max_reply_tokens or DEFAULT_MAX_REPLY_TOKENS
        rate = self._rate if allowance.budgeted else 0
        if blocker := allowance.reserve(0, rate, wanted, 1):
            await allowance.wait(blocker)
        self._shrunk_by, allowance.shrunk_by = allowance.shrunk_by, self._told_of


def _text(arguments: Mapping[str, Any]) -> str:
    # Not our own encoder, which would hide a NaN that the validator must refuse.
    import json

    return json.dumps(arguments, default=dict)
