"""The port for a raw API: one request in, one streamed reply out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

from foomtime.content import parts_text
from foomtime.models.messages import AssistantMessage, Message, UserMessage
from foomtime.usage import UsageDelta


class ToolSpec(Struct, frozen=True):
    """A tool as the model sees it. Do not mutate `parameters`, which requests share."""

    name: str
    description: str
    parameters: dict[str, Any]


class ModelRequest(Struct, frozen=True):
    """Everything that one request needs."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int = 16_000
    thinking: str | None = None
    step: int = 0
    """Counts the turn's requests from 0. A retry keeps its step."""
    needs_call: bool = False
    """Text cannot end this turn: it is a `do` or a `value`."""
    exact_tools: Callable[[], Sequence[ToolSpec]] | None = None
    """For constrained decoding: the calls that are valid now, each with its exact schema.

    `tools` may be looser, since it never changes in a session. A name may come several times
    (`foom_call`, once for each method). Where this is `None`, `tools` is exact.
    """

    @property
    def prompt(self) -> str:
        """The text of the latest user message."""
        latest = next(m for m in reversed(self.messages) if isinstance(m, UserMessage))
        return parts_text(latest.parts)


StopReason: TypeAlias = Literal["complete", "paused", "max_tokens", "context_full"]
"""`paused` asks for another request with the reply appended. The last two are cut-off replies."""

CUT_OFF = ("max_tokens", "context_full")


class ModelReply(Struct, frozen=True):
    """A finished reply. Calls in it are run only where `stop` is `complete`."""

    message: AssistantMessage
    stop: StopReason = "complete"


class ReplyProgress(Protocol):
    """Where a model reports while it streams. Call it on the event loop's thread."""

    def text(self, text: str) -> None:
        """More of the reply's text."""

    def reasoning(self, text: str) -> None:
        """More of the model's reasoning."""

    def usage(self, usage: UsageDelta, *, final: bool = False) -> None:
        """The request's usage so far, with its cost. Each report replaces the one before.

        Until a `final` report comes, caps count the request's whole reservation as spent.
        """

    def unbilled(self) -> None:
        """The request certainly cost nothing: it was never sent, or the provider refused it."""


class TokenPrice(Struct, frozen=True):
    """The most that one token can cost, in units of 1e-12 USD."""

    input: int
    output: int


class Model(ABC):
    """A raw model. Retries, caps and tools are the runtime's job: send once, and report."""

    name: str = "model"
    """`provider/id`. Models with one name can read each other's `native` messages."""
    max_reply_tokens: int | None = None
    """The model's own limit on `max_tokens`, where known."""
    min_reply_tokens: int = 1
    """The smallest `max_tokens` that it accepts."""
    fallback: Model | None = None
    """The model to try next when this one is unavailable."""

    @abstractmethod
    async def reply(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Send one request. When cancelled, close the stream.

        Raise `FoomtimeHarnessUnavailableError` where trying again may help, and
        `FoomtimeHarnessRejectedError` where it will not.
        """

    def price_ceiling(self, input_tokens: int) -> TokenPrice | None:
        """The dearest rates for a request of at most this size; `None` where unknown."""
        return None

    async def input_ceiling(self, request: ModelRequest) -> int:
        """A number of tokens that the request's input cannot exceed."""
        from foomtime.models.ceiling import input_ceiling

        return input_ceiling(request, self.name)
