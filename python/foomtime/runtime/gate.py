"""The gate round each model request: count the step, reserve, send, settle, retry."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from foomtime.config import DEFAULT_MAX_REPLY_TOKENS, DEFAULT_RETRIES
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTimeoutError,
    MaxStepsExceededError,
)
from foomtime.models import Model, ModelReply, ModelRequest, TokenPrice
from foomtime.trace.events import RequestEnd, Retry
from foomtime.usage import UsageDelta

if TYPE_CHECKING:
    from foomtime.runtime.turn import Turn

MAX_RETRY_AFTER_SECONDS = 60.0
_FIRST_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_NO_REQUEST = UsageDelta(calls=0)
_UNREPORTED = UsageDelta()


class RequestPolicy(Struct, frozen=True):
    """A limit on each request, and a linear back-off in place of the exponential one."""

    timeout: float | None = None
    backoff: float | None = None


class Gate:
    """One turn's requests. It is also the `ReplyProgress` of the one in flight."""

    __slots__ = ("_final", "_turn", "_usage", "reasoning", "steps", "text")

    def __init__(self, turn: Turn[Any]) -> None:
        self._turn = turn
        self.steps = 0
        self.text = turn.output.text
        self.reasoning = turn.output.reasoning

    def usage(self, usage: UsageDelta, *, final: bool = False) -> None:
        self._usage: UsageDelta | None = usage
        self._final = final

    def unbilled(self) -> None:
        self.usage(_NO_REQUEST, final=True)

    def next_step(self) -> int:
        """Count a request, or refuse it because the turn must end."""
        turn = self._turn
        if failure := turn.dispatcher.failure or turn.stop_reason:
            raise failure
        limit = turn.max_steps
        if self.steps >= limit:
            raise MaxStepsExceededError(
                f"The turn did not finish in {limit} requests. Raise max_steps, or split the task.",
                limit=limit,
            )
        self.steps += 1
        return self.steps - 1

    async def request(self, first: Model, request: ModelRequest) -> ModelReply:
        """Get one reply, from `first` or a model behind it."""
        turn, step = self._turn, self.next_step()
        model, retried = first, 0
        while True:
            mark = turn.output.mark()
            try:
                return await self._attempt(model, request, step)
            except (FoomtimeHarnessUnavailableError, FoomtimeTimeoutError) as error:
                if model.fallback is not None:
                    model, delay = model.fallback, 0.0
                elif retried < retries_of(turn):
                    retried += 1
                    model, delay = first, retry_delay(retried, error, turn.policy)
                else:
                    raise
                self.withdraw(mark, error, model.name, retried, delay)
            await asyncio.sleep(delay)

    def withdraw(self, mark: int, error: Exception, model: str, retry: int, delay: float) -> None:
        """Take back a failed reply's text before a retry, or raise `error` if that is too late."""
        if not self._turn.output.retract(mark):
            raise error
        if span := self._turn.frame.span:
            span.record(Retry, model, retry, delay, str(error))

    async def _attempt(self, model: Model, request: ModelRequest, step: int) -> ModelReply:
        turn = self._turn
        allowance, config = turn.allowance, turn.config
        wanted = config.max_reply_tokens or DEFAULT_MAX_REPLY_TOKENS
        if model.max_reply_tokens is not None and model.max_reply_tokens < wanted:
            wanted = model.max_reply_tokens
        input_cost = output_rate = 0
        if allowance.budgeted:
            input_tokens = await model.input_ceiling(request)
            price = _price(model, input_tokens)
            input_cost, output_rate = input_tokens * price.input, price.output
        if blocker := allowance.reserve(input_cost, output_rate, wanted, model.min_reply_tokens):
            await allowance.wait(blocker)
        turn.start_clock()
        request = ModelRequest(
            request.system,
            request.messages,
            request.tools,
            allowance.max_tokens,
            config.thinking,
            step,
            turn.kind != "prose",
            turn.exact_tools,
        )
        self._usage, self._final, started, mark = None, False, time.time(), turn.output.mark()
        try:
            if turn.policy.timeout is None:
                reply = await model.reply(request, self)
            else:
                reply = await self._reply_within(turn.policy.timeout, model, request)
        except BaseException as error:
            if _provider_gave_up(error):
                streamed = len("".join(turn.output.chunks[mark:]).encode(errors="replace"))
                allowance.narrow(streamed + _unseen_tokens(time.time() - started))
            self._settle(model, self._usage or _NO_REQUEST, started, None, type(error).__name__)
            raise
        self._settle(model, self._usage or _UNREPORTED, started, reply.stop, None)
        return reply

    async def _reply_within(
        self, seconds: float, model: Model, request: ModelRequest
    ) -> ModelReply:
        try:
            async with asyncio.timeout(seconds) as limit:
                return await model.reply(request, self)
        except TimeoutError:
            if not limit.expired():
                raise
            raise FoomtimeTimeoutError(
                f"{model.name} did not reply in {seconds:g} s. Raise model_timeout_ms.",
                limit="model_timeout_ms",
            ) from None

    def _settle(
        self, model: Model, usage: UsageDelta, started: float, stop: str | None, error: str | None
    ) -> None:
        allowance = self._turn.allowance
        if usage is _NO_REQUEST and self._final:
            allowance.settle(0, 0)
        elif self._final or error is None:
            allowance.settle(usage.cost_picos, usage.output_tokens)
        else:
            allowance.settle(None, None)
        self.book(model.name, usage, started, stop, error)

    def book(
        self, model: str, usage: UsageDelta, started: float, stop: str | None, error: str | None
    ) -> None:
        """Add a request's usage to every account above it."""
        frame = self._turn.frame
        usage = usage.stamped(frame.depth, started, time.time())
        for account in frame.accounts:
            account.add(usage)
        if frame.span is not None:
            frame.span.record(RequestEnd, model, usage, stop, error)


def _provider_gave_up(error: BaseException) -> bool:
    """Whether generation stopped with the error. Behind a broken connection it may run on."""
    return (
        isinstance(error, FoomtimeHarnessUnavailableError)
        and error.data.get("reason") != "connection"
        and error.data.get("status") in (None, 200)
    )


def _unseen_tokens(seconds: float) -> int:
    """A generous count of the thinking and arguments that a model writes in this time."""
    return 256 + int(500 * seconds)


def retries_of(turn: Turn[Any]) -> int:
    return DEFAULT_RETRIES if turn.config.retries is None else turn.config.retries


def unpriced(model_name: str) -> FoomtimeConfigError:
    return FoomtimeConfigError(
        f"max_budget_usd cannot hold, because the price of {model_name} is not known. "
        "Give the model a price=Price(...), or cap max_output_tokens instead."
    )


def _price(model: Model, input_tokens: int) -> TokenPrice:
    price = model.price_ceiling(input_tokens)
    if price is None:
        raise unpriced(model.name)
    if model.fallback is not None:  # fail now, and not in the middle of an outage
        _price(model.fallback, input_tokens)
    return price


def retry_delay(
    retry: int, error: FoomtimeHarnessUnavailableError | FoomtimeTimeoutError, policy: RequestPolicy
) -> float:
    from random import uniform

    if policy.backoff is not None:
        return policy.backoff * retry
    asked = error.data.get("retry_after")
    if isinstance(asked, (int, float)) and asked >= 0:
        return min(asked * uniform(1.0, 1.2), MAX_RETRY_AFTER_SECONDS)
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(retry - 1, 16), _MAX_BACKOFF_SECONDS)
    return longest * uniform(0.5, 1.0)
