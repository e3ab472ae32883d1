"""Reads one streamed HTTP response into a reply."""

from __future__ import annotations

import asyncio
from contextlib import aclosing
from typing import Any, Protocol

import httpx2

from foomtime.errors import FoomtimeHarnessRejectedError
from foomtime.models.failures import stream_stopped
from foomtime.models.port import ModelReply
from foomtime.models.sse import DONE, EventParser
from foomtime.models.wire import Json

_DRAIN_SECONDS = 1.0
_WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError)


class Fold(Protocol):
    """Builds one reply from a stream's events."""

    complete: bool
    """The event that ends the reply has come."""

    def add(self, event: Json, /) -> None: ...
    def finish(self, *, ended: bool) -> ModelReply: ...


async def read_reply(response: httpx2.Response, fold: Fold, model_name: str) -> ModelReply:
    """Give `fold` the response's events, and close the response whatever happens."""
    try:
        if response.headers.get("content-type", "").startswith(("application/json", "text/html")):
            # No stream: an error, a whole reply, or the wrong server.
            if not _ends(fold, EventParser().decode(await response.aread())):
                raise _unreadable(response, model_name)
            return fold.finish(ended=True)
        return fold.finish(ended=await _read_events(response, fold, model_name))
    except _WRONG_SHAPE as error:
        raise _unreadable(response, model_name) from error
    finally:
        await response.aclose()


async def _read_events(response: httpx2.Response, fold: Fold, model_name: str) -> bool:
    """Returns whether the server marked the reply's end."""
    parser, ended = EventParser(), False
    try:
        async with asyncio.timeout(None) as drain, aclosing(response.aiter_bytes()) as chunks:
            async for chunk in chunks:
                for data in () if ended else parser.feed(chunk):
                    if ended := _ends(fold, parser.decode(data)):
                        # Only a connection that is read to its end can be used again.
                        drain.reschedule(asyncio.get_running_loop().time() + _DRAIN_SECONDS)
                        break
    except Exception:
        if not ended:
            raise
    for data in () if ended else parser.feed(b"\n\n"):
        if (event := parser.decode(data)) is None:
            raise stream_stopped(model_name)
        ended = _ends(fold, event)
    return ended


def _ends(fold: Fold, event: Any) -> bool:
    if event is DONE:
        return True
    fold.add(event)
    return fold.complete


def _unreadable(response: httpx2.Response, model_name: str) -> FoomtimeHarnessRejectedError:
    return FoomtimeHarnessRejectedError(
        f"The answer from {model_name} is not in the format of {response.url.path}. "
        "Check the base URL, and that the server offers this API.",
        reason="unreadable",
    )
