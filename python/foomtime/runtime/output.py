"""A turn's streamed text, on its way to readers, `on_token` and the trace."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, Literal

from msgspec import Struct

from foomtime.runtime.job import Job
from foomtime.trace.events import Token


class LLMToken(Struct, frozen=True):
    """A piece of a reply, as `on_token` gets it."""

    kind: Literal["text", "reasoning"]
    text: str


class Output:
    """Keeps the text, so that any number of readers each get all of it."""

    __slots__ = ("_on_token", "_readers", "_taken", "_turn", "chunks")

    def __init__(self, turn: Job[Any], on_token: Callable[[LLMToken], object] | None) -> None:
        self._turn = turn
        self._on_token = on_token
        self._readers: list[asyncio.Future[None]] = []
        self._taken = 0
        self.chunks: list[str] = []

    def text(self, text: str) -> None:
        if text:
            self.chunks.append(text)
            if self._on_token is not None:
                self._taken = len(self.chunks)
            self._announce("text", text)
            if self._readers:
                self.wake_readers()

    def reasoning(self, text: str) -> None:
        if text:
            self._announce("reasoning", text)

    def _announce(self, kind: Literal["text", "reasoning"], text: str) -> None:
        if (span := self._turn.frame.span) is not None:
            span.record(Token, kind, text)
        if self._on_token is not None:
            try:
                self._on_token(LLMToken(kind, text))
            except Exception as error:
                # The program's own failure: it must not pass through an adapter's error mapping.
                self._on_token = None
                self._turn.stop(error)

    def mark(self) -> int:
        return len(self.chunks)

    def retract(self, mark: int) -> bool:
        """Drop a failed reply's text, unless a reader has already taken some of it."""
        if self._taken > mark:
            return False
        del self.chunks[mark:]
        return True

    def wake_readers(self) -> None:
        for reader in self._readers:
            if not reader.done():
                reader.set_result(None)
        self._readers.clear()

    async def read(self) -> AsyncIterator[str]:
        turn, chunks, position = self._turn, self.chunks, 0
        while True:
            while position < len(chunks):
                position += 1
                if position > self._taken:
                    self._taken = position
                yield chunks[position - 1]
            if turn.closing:
                await turn
                return
            reader = turn.loop.create_future()
            self._readers.append(reader)
            try:
                await reader
            except asyncio.CancelledError:
                turn.cancel()
                raise
