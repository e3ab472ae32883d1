"""A model that says what a test tells it to."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from foomtime.errors import FoomtimeHarnessRejectedError
from foomtime.models import (
    AssistantMessage,
    Model,
    ModelReply,
    ModelRequest,
    Price,
    ReplyProgress,
    TokenPrice,
    ToolCall,
    UserMessage,
)
from foomtime.models.price import FREE
from foomtime.runtime.conversation import model_override
from foomtime.schema import dump_json
from foomtime.usage import UsageDelta

Piece: TypeAlias = str | ToolCall | BaseException
Reply: TypeAlias = Piece | Sequence[Piece]

_CHARACTERS_PER_TOKEN = 4


def call(name: str, arguments: Mapping[str, Any] | str = "{}") -> ToolCall:
    """A tool call for a script. Text is sent as it is, so it may be malformed."""
    return ToolCall("", name, arguments if isinstance(arguments, str) else dump_json(arguments))


class ScriptedModel(Model):
    """Gives `replies` in order, or what a function of the request returns, sync or async.

    A reply is text, a `call`, an exception, or a list of those. Tokens count as four characters
    each, and a reply longer than the request's `max_tokens` is cut off, as a real one would be.
    """

    def __init__(
        self,
        replies: Sequence[Reply] | Callable[[ModelRequest], Reply | Awaitable[Reply]],
        *,
        price: Price = FREE,
        name: str = "scripted",
    ) -> None:
        self.name = name
        self.requests: list[ModelRequest] = []
        """Every request that was sent, as it was then."""
        self._script = replies if callable(replies) else _in_order(replies)
        self._price = price
        self._ceiling = price.ceiling()
        self._calls_made = 0

    def price_ceiling(self, input_tokens: int) -> TokenPrice:
        return self._ceiling

    async def input_ceiling(self, request: ModelRequest) -> int:
        return _input_tokens(request)

    async def reply(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        self.requests.append(request)
        try:
            reply = self._script(request)
            if not isinstance(reply, (str, ToolCall)) and inspect.isawaitable(reply):
                reply = await reply
            if isinstance(reply, BaseException):
                raise reply
        except Exception:
            progress.unbilled()
            raise
        room = limit = request.max_tokens * _CHARACTERS_PER_TOKEN
        texts: list[str] = []
        calls: list[ToolCall] = []
        for piece in reply if isinstance(reply, (list, tuple)) else (reply,):
            if isinstance(piece, BaseException):
                raise piece
            if isinstance(piece, str):
                texts.append(piece[:room])
                progress.text(texts[-1])
                room -= len(piece)
            else:
                if not isinstance(piece, ToolCall):
                    raise TypeError(
                        f"A scripted reply is text, call(...) or an exception: {piece!r}"
                    )
                self._calls_made += 1
                call_id = piece.id or f"call_{self._calls_made}"
                calls.append(ToolCall(call_id, piece.name, piece.arguments[:room]))
                room -= len(piece.arguments)
            if room < 0:
                break
        read, written = _input_tokens(request), _tokens(limit - max(room, 0))
        cost = 0 if self._price is FREE else self._price.cost_picos(read, written)
        progress.usage(
            UsageDelta(input_tokens=read, output_tokens=written, cost_picos=cost), final=True
        )
        message = AssistantMessage("".join(texts), tuple(calls), self.name, None, read + written)
        return ModelReply(message, "complete" if room >= 0 else "max_tokens")


def _in_order(replies: Sequence[Reply]) -> Callable[[ModelRequest], Reply]:
    script = [replies] if isinstance(replies, str) else list(replies)
    remaining = iter(script)

    def next_reply(request: ModelRequest) -> Reply:
        for reply in remaining:
            return reply
        return FoomtimeHarnessRejectedError(
            f"The script has no reply left after its {len(script)}. "
            f"The request ended with: {request.messages[-1]!r}"
        )

    return next_reply


def _tokens(characters: int) -> int:
    return -(-characters // _CHARACTERS_PER_TOKEN)


def _input_tokens(request: ModelRequest) -> int:
    characters = 0
    for message in reversed(request.messages):
        if isinstance(message, AssistantMessage):
            if message.context_tokens is not None:
                return message.context_tokens + _tokens(characters)
        elif isinstance(message, UserMessage):
            for part in message.parts:
                characters += len(part) if isinstance(part, str) else 0
        else:
            for result in message.results:
                characters += len(result.content)
    return _tokens(characters + len(request.system))


@contextmanager
def override(model: Model) -> Iterator[Model]:
    """Send every turn made in this block, and in tasks that it starts, to `model`."""
    token = model_override.set(model)
    try:
        yield model
    finally:
        model_override.reset(token)
