"""What an agent remembers between runs."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable
from copy import copy
from threading import Lock
from typing import Any, Protocol

from foomtime.context import RunContext
from foomtime.errors import FoomtimeConfigError


class Memory(Protocol):
    """Either method may be sync or async."""

    def recall(self, context: RunContext[Any], prompt: str) -> str | Awaitable[str]:
        """Text to put before `prompt`; empty for none."""

    def remember(
        self, context: RunContext[Any], prompt: str, answer: str
    ) -> Awaitable[None] | None:
        """Keep a run that succeeded."""


class _Business:
    """A business value as a key. It need not be hashable."""

    def __init__(self, value: object) -> None:
        # One that can change is copied: a reused dict must not carry its past to the next user.
        self.value = value if isinstance(value, Hashable) else copy(value)

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Business) and self.value == other.value


def _conversation_and_business(context: RunContext[Any]) -> Hashable:
    return context.lineage.conversation_id, _Business(context.business)


class InMemoryMemory:
    """The latest exchanges of the latest conversations, in this process.

    Runs share a conversation when their conversation ids and their business values are equal, so
    two tenants never do. `key` replaces that rule.
    """

    def __init__(
        self,
        *,
        max_exchanges: int = 20,
        max_characters: int = 50_000,
        max_conversations: int = 1_000,
        key: Callable[[RunContext[Any]], Hashable] = _conversation_and_business,
    ) -> None:
        if min(max_exchanges, max_characters, max_conversations) < 1:
            raise FoomtimeConfigError("The limits of InMemoryMemory must be 1 or more.")
        self._max_exchanges = max_exchanges
        self._max_characters = max_characters
        self._max_conversations = max_conversations
        self._key = key
        self._conversations: OrderedDict[Hashable, deque[str]] = OrderedDict()
        self._lock = Lock()

    def recall(self, context: RunContext[Any], prompt: str) -> str:
        with self._lock:
            return "\n".join(self._conversations.get(self._key(context), ()))

    def remember(self, context: RunContext[Any], prompt: str, answer: str) -> None:
        key = self._key(context)
        with self._lock:
            exchanges = self._conversations.setdefault(key, deque(maxlen=self._max_exchanges))
            exchanges.append(f"User: {prompt}\nAssistant: {answer}"[-self._max_characters :])
            while sum(map(len, exchanges)) > self._max_characters:
                exchanges.popleft()
            self._conversations.move_to_end(key)
            if len(self._conversations) > self._max_conversations:
                self._conversations.popitem(last=False)
