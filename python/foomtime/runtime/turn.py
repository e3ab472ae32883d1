"""A turn: one prompt, worked on by a harness until it gives its result."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from foomtime.config import (
    DEFAULT_MAX_CALL_DEPTH,
    DEFAULT_MAX_STEPS,
    NO_CONFIG,
    AgentConfig,
    limits_of,
    merge_config,
)
from foomtime.content import Part, parts_text
from foomtime.errors import (
    FoomtimeCallDepthError,
    FoomtimeConcurrencyError,
    FoomtimeError,
    FoomtimeTokenLimitExceededError,
)
from foomtime.harness import SessionTurnResult, ToolExecResult
from foomtime.models import StopReason, ToolCall
from foomtime.models.port import CUT_OFF
from foomtime.runtime import control, wording
from foomtime.runtime.conversation import Conversation
from foomtime.runtime.dispatch import Dispatcher
from foomtime.runtime.frame import Frame
from foomtime.runtime.gate import Gate, RequestPolicy
from foomtime.runtime.job import AgentResult, Job, Signal
from foomtime.runtime.limits import Allowance
from foomtime.runtime.output import LLMToken, Output
from foomtime.runtime.request import TurnRequest, UngatedTurnRequest
from foomtime.schema import Schema, dump_json

if TYPE_CHECKING:
    from foomtime.runtime.passes import Passes

T = TypeVar("T", covariant=True)
TurnKind: TypeAlias = Literal["do", "prose", "value"]

ENDINGS = {"do": wording.END_DO, "prose": "", "value": wording.END_VALUE}
DEFAULT_POLICY = RequestPolicy()


class AgentTextStream(AgentResult[str]):
    """A prose turn. Iterating gives all its text as it comes; awaiting gives the final message."""

    __slots__ = ()

    @abstractmethod
    def __aiter__(self) -> AsyncIterator[str]: ...


class Turn(Job[T]):
    """Starts at once, inside `outer`, with `options` as the handle's and the call's config."""

    _clock_started = False
    _waits_for: Job[Any] | None = None

    def __init__(
        self,
        outer: Frame,
        kind: TurnKind,
        prompt: tuple[Part, ...],
        schema: Schema[Any] | None = None,
        options: AgentConfig = NO_CONFIG,
        session: Conversation | None = None,
        *,
        label: str | None = None,
        path: tuple[str, ...] = (),
        on_token: Callable[[LLMToken], object] | None = None,
        signal: Signal | None = None,
        policy: RequestPolicy = DEFAULT_POLICY,
        passes: Passes | None = None,
        default_steps: int = DEFAULT_MAX_STEPS,
    ) -> None:
        super().__init__(outer.job)
        run = outer.run
        self.kind = kind
        self.schema = schema
        self.policy = policy
        self.config = config = merge_config(outer.config, options)
        self.max_steps = config.max_steps or default_steps
        self._passes = passes
        self._ending = None if kind == "prose" else control.return_spec(schema)
        self._in_session = session is not None
        self.conversation = session or Conversation(run, config, ENDINGS[kind])
        self.tool_specs = run.toolbox.advertised(
            control.SESSION_RETURN_SPEC if session else self._ending
        )
        # Not a method of the turn, which a request that someone keeps would then keep alive.
        self.exact_tools = partial(run.toolbox.exact, self._ending)
        self._prompt = (*prompt, self._how_to_end()) if session else prompt

        span = outer.span and outer.span.child(
            self.account,
            "turn",
            label or kind,
            model=self.conversation.model_name,
            input=parts_text(prompt),
        )
        inner = config if config is outer.config else _for_tools(outer.config, options)
        self.frame = Frame(
            run, self, inner, outer.caps, (*outer.accounts, self.account), outer.depth + 1, span
        )
        caps = outer.caps if config.max_concurrency else (*outer.caps, run.default_slots)
        self.allowance = Allowance(caps, nested=outer.depth > 0)
        self.output = Output(self, on_token)
        self.dispatcher = Dispatcher(self)
        self.gate = Gate(self)
        self.entry = None if run.entry is None else run.entry.turn(self, prompt, label, path)
        if session is not None:
            self._join(session)
        self._start(signal)
        if deadline := run.tighter_deadline(config):
            self.keep_timer(deadline)

    def _join(self, session: Conversation) -> None:
        before = session.turn
        if before is not None and not (before.closing or before.stopping):
            self.dispatcher.failure = FoomtimeConcurrencyError(
                "A session takes one turn at a time. Await the turn before, or use fork()."
            )
        else:
            session.turn, self._waits_for = self, before

    async def _work(self) -> T:
        dispatcher = self.dispatcher
        if dispatcher.failure is not None:
            raise dispatcher.failure
        limit = self.config.max_call_depth or DEFAULT_MAX_CALL_DEPTH
        if self.frame.depth > limit:
            raise FoomtimeCallDepthError(
                f"Turns are nested more than {limit} deep. Look for a tool that calls itself "
                "through the model, or raise max_call_depth.",
                limit=limit,
            )
        await self._let_stopped_turn_end()
        if self.entry is not None:
            await self.entry.begin()
        session = await self.conversation.open()
        request_type = TurnRequest if getattr(session, "uses_gate", False) else UngatedTurnRequest
        prompt = self._prompt
        while True:
            try:
                if self.entry is None:
                    result = await request_type(self, prompt).run_on(session)
                else:
                    result = await self.entry.run_on(session, prompt, request_type)
            except Exception:
                if dispatcher.failure is None:
                    raise
            else:
                if not (dispatcher.finished or dispatcher.failure):
                    prompt = await self._conclude(result)
            if dispatcher.failure is not None:
                raise dispatcher.failure
            if dispatcher.finished:
                value: T = dispatcher.value
                return value

    async def _conclude(self, result: SessionTurnResult) -> tuple[Part, ...]:
        """The model stopped calling tools. Finish the turn, or say what to tell it next."""
        cut_off = result.stop in CUT_OFF
        if cut_off and (error := self._cut_off_error(result.stop, final=self.kind == "prose")):
            error.data["partial"] = result.text
            raise error
        if self.kind != "prose":
            hint = wording.MISSING_RETURN.format(ending=self._how_to_end())
        elif not result.text.strip():
            hint = wording.MISSING_TEXT
        elif self._passes is not None:
            return await self._passes.review_answer(self, result.text)
        else:
            if not self.output.chunks:  # a harness that does not stream
                self.output.text(result.text)
            self.dispatcher.finish(result.text)
            return ()
        hint = f"{wording.CUT_OFF} {hint}" if cut_off else hint
        self.dispatcher.missed_ending(hint)
        return (hint,)

    def answer(
        self, calls: Sequence[ToolCall], stop: StopReason
    ) -> Coroutine[Any, Any, list[ToolExecResult]]:
        """Dispatch one reply's calls."""
        cut_off = stop in CUT_OFF
        if cut_off:
            self.dispatcher.failure = self.dispatcher.failure or self._cut_off_error(stop, False)
        elif self._passes is not None:
            return self._passes.review_calls(self, calls)
        return self.dispatcher.answer(calls, cut_off)

    def _cut_off_error(self, stop: StopReason, final: bool) -> FoomtimeError | None:
        """The error for a cut-off reply, or `None` where asking for a shorter one may help."""
        if stop == "context_full":
            return FoomtimeTokenLimitExceededError(
                "The model's context window is full. Send less, or start a new session."
            )
        if self.allowance.shrunk_by is not None:
            return self.allowance.shrunk_by.error("cut the reply off")
        if final:
            return FoomtimeTokenLimitExceededError(
                f"The reply was cut off at {self.allowance.max_tokens} tokens. "
                "Raise max_reply_tokens, or ask for less."
            )
        return None

    def _how_to_end(self) -> str:
        if self._ending is None:
            return wording.END_PROSE_IN_SESSION
        if self.schema is None or not self._in_session:
            return ENDINGS[self.kind]
        schema = wording.VALUE_SCHEMA.format(schema=dump_json(self._ending.parameters))
        return f"{wording.END_VALUE} {schema}"

    def start_clock(self) -> None:
        """The turn's duration counts from its first request."""
        duration = self.config.max_turn_duration
        if duration is not None and not self._clock_started:
            self._clock_started = True
            self.keep_timer(self.stop_at(self.loop.time(), "max_turn_duration", duration))

    async def _let_stopped_turn_end(self) -> None:
        if self._waits_for is not None:
            if not self._waits_for.done():
                await asyncio.wait([self._waits_for.task])
            self._waits_for = None

    async def _close(self, error: BaseException | None, result: Any) -> None:
        self.allowance.close()
        if self.entry is not None:
            self.entry.end(error)
        self.output.wake_readers()
        try:
            if self._in_session:
                await self._let_stopped_turn_end()
            else:
                await self.conversation.close()
        finally:
            if self.frame.span is not None:
                self.frame.span.end(error, None if error or self.kind == "do" else _shown(result))

    def __repr__(self) -> str:
        return f"<{self.kind} turn, {'done' if self.done() else 'running'}>"


class ProseTurn(Turn[str], AgentTextStream):
    def __aiter__(self) -> AsyncIterator[str]:
        self.claimed = True
        return self.output.read()


def _for_tools(outer: AgentConfig, options: AgentConfig) -> AgentConfig:
    """Of a turn's options, its tools get the limits, and the model where they would have none."""
    inner = merge_config(outer, limits_of(options))
    if outer.model is None and outer.harness is None:
        return merge_config(inner, AgentConfig(model=options.model, harness=options.harness))
    return inner


def _shown(result: object) -> str:
    try:
        return result if isinstance(result, str) else dump_json(result)
    except FoomtimeError:  # a custom schema may give any object
        return f"<{type(result).__name__}>"
