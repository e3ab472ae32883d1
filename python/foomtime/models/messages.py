"""The provider-neutral transcript. Every record can be stored as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, TypeAlias, overload

from msgspec import Struct

from foomtime.content import Document, Image, Part


class ToolCall(Struct, frozen=True):
    """A call that the model wrote. `arguments` is its text as sent, which may be malformed."""

    id: str
    name: str
    arguments: str


class ToolResult(Struct, frozen=True):
    """The one answer to a call."""

    call_id: str
    name: str
    content: str
    is_error: bool = False
    attachments: tuple[Image | Document, ...] = ()


class UserMessage(Struct, frozen=True, tag="user"):
    """A prompt. It may follow another one, or tool results, where a turn was cut short."""

    parts: tuple[Part, ...]


class AssistantMessage(Struct, frozen=True, tag="assistant"):
    """A reply. It may be empty."""

    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    model: str = ""
    """The `Model.name` of its author."""
    native: Any = None
    """The author's own form, as JSON data, such as signed thinking. No other model is sent it."""
    context_tokens: int | None = None
    """The reported input and output tokens of its request: a bound on the history so far."""


class ToolResults(Struct, frozen=True, tag="results"):
    """One result for each call of the reply before it, in order."""

    results: tuple[ToolResult, ...]


Message: TypeAlias = UserMessage | AssistantMessage | ToolResults


class History(Sequence[Message]):
    """An append-only list as it stands now, without a copy, so long sessions stay linear."""

    __slots__ = ("_length", "_messages")

    def __init__(self, messages: list[Message]) -> None:
        self._messages = messages
        self._length = len(messages)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return [self._messages[i] for i in range(self._length)[index]]
        return self._messages[range(self._length)[index]]

    def __iter__(self) -> Iterator[Message]:
        return islice(self._messages, self._length)

    def __reversed__(self) -> Iterator[Message]:
        return map(self._messages.__getitem__, range(self._length - 1, -1, -1))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
