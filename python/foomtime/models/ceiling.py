"""An upper bound on a request's input tokens, without a tokenizer: a token is a byte or more."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec

from foomtime.content import Image, Part
from foomtime.models.messages import AssistantMessage, UserMessage

if TYPE_CHECKING:
    from foomtime.models.port import ModelRequest

# What providers add round our text: role markers, and their own prompt on how to use tools.
MESSAGE_OVERHEAD = 32
TOOL_USE_OVERHEAD = 800
# Providers scale pictures down before they count them.
IMAGE_TOKENS = 6_000
# A PDF's size says little about its pages, so only a full context window bounds it.
DOCUMENT_TOKENS = 1_100_000


def input_ceiling(request: ModelRequest, model_name: str, image_tokens: int = IMAGE_TOKENS) -> int:
    """A number of tokens that the request's input cannot exceed."""
    return sum(input_bounds(request, model_name, image_tokens))


def input_bounds(request: ModelRequest, model_name: str, image_tokens: int) -> tuple[int, int]:
    """The model's own count up to its last reply, and a bound on what came after."""
    total = 0
    messages = request.messages
    for index in range(len(messages) - 1, -1, -1):
        message = messages[index]
        total += MESSAGE_OVERHEAD
        if isinstance(message, UserMessage):
            total += _size(message.parts, image_tokens)
        elif isinstance(message, AssistantMessage):
            # Calls go back in another form than they were counted in: escaped, if malformed.
            total += MESSAGE_OVERHEAD * len(message.calls) + len(msgspec.json.encode(message.calls))
            own = message.model == model_name
            if own and message.context_tokens is not None:
                return message.context_tokens, total
            total += len(msgspec.json.encode((message.text, own and message.native)))
        else:
            for result in message.results:
                parts = (result.call_id, result.content, *result.attachments)
                total += MESSAGE_OVERHEAD + _size(parts, image_tokens)
    if request.tools:
        total += TOOL_USE_OVERHEAD + MESSAGE_OVERHEAD * len(request.tools)
        total += len(msgspec.json.encode(request.tools))
    return 0, total + MESSAGE_OVERHEAD + _size((request.system,), image_tokens)


def _size(parts: Iterable[Part], image_tokens: int) -> int:
    total = 0
    for part in parts:
        if isinstance(part, str):
            total += len(part) if part.isascii() else len(part.encode())
        else:
            total += image_tokens if isinstance(part, Image) else DOCUMENT_TOKENS
    return total
