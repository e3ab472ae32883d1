"""The part that a fake API plays in a check: it reads each request, and gives an `Answer`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Literal, TypeAlias

from msgspec import Struct

from foomtime.errors import FoomtimeHarnessRejectedError, FoomtimeHarnessUnavailableError
from foomtime.models import AssistantMessage, ModelRequest, Price, ToolCall
from foomtime.testing.scripted import Piece, ScriptedModel


class Answer(Struct, frozen=True):
    """What the API should do with one request."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    """Each has a name and raw arguments. The API makes up the ids."""
    ending: Literal["complete", "cut_off", "lost", "hangs", "overloaded", "rejected"] = "complete"
    """After the text and calls: the reply ends; it hits the token limit; the stream closes
    early; or it goes silent. The last two are error statuses in place of a reply: 503 and 400."""


Play: TypeAlias = Callable[[list[str]], Answer]
"""From the requests so far to the answer for the last."""


class Script:
    """Call it with the whole of each request as text, such as its JSON body, from any thread."""

    def __init__(self, answer: Play) -> None:
        self._answer = answer
        self.requests: list[str] = []

    def __call__(self, request: str) -> Answer:
        self.requests.append(request)
        return self._answer(self.requests)

    def model(self) -> ScriptedModel:
        """A model that plays this script, for a harness that is built on a `Model`."""
        return ScriptedModel(self._play, price=Price(1, 5))

    async def _play(self, request: ModelRequest) -> list[Piece] | BaseException:
        messages = [
            (each.text, each.calls) if isinstance(each, AssistantMessage) else each
            for each in request.messages
        ]
        answer = self(repr((request.system, request.tools, messages, request.max_tokens)))
        pieces: list[Piece] = [answer.text, *answer.calls]
        match answer.ending:
            case "overloaded":
                return FoomtimeHarnessUnavailableError("Overloaded.")
            case "rejected":
                return FoomtimeHarnessRejectedError("Rejected.")
            case "hangs":
                await asyncio.Event().wait()
            case "lost":
                pieces.append(FoomtimeHarnessUnavailableError("The stream stopped."))
            case "cut_off":
                pieces.append(" " * (4 * request.max_tokens + 1))
        return pieces
