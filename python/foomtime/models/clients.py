"""One SDK client for each event loop and endpoint, closed when the loop shuts down."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator, Callable, Hashable
from functools import lru_cache
from typing import Any

import httpx2

# A client's connections belong to the loop that opened them, so no loop can use another's.
_by_loop: dict[asyncio.AbstractEventLoop, tuple[dict[Hashable, Any], object]] = {}


async def loop_client(endpoint: Hashable, make: Callable[[], Any]) -> Any:
    """The running loop's client for `endpoint`, made on first use."""
    loop = asyncio.get_running_loop()
    if loop not in _by_loop:
        for other in _by_loop.copy():
            if other.is_closed():  # It was closed by hand, without `shutdown_asyncgens`.
                _by_loop.pop(other, None)
        closer = _close_at_shutdown(loop)
        _by_loop[loop] = ({}, closer)
        await anext(closer)
    clients = _by_loop[loop][0]
    if endpoint not in clients:
        clients[endpoint] = make()
    return clients[endpoint]


def tls_context() -> ssl.SSLContext:
    """The default context, shared: loading its certificates would dominate a short sync run."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=1)
def _tls_context(*settings: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


async def _close_at_shutdown(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
    # Closing unfinished generators is the only shutdown hook that asyncio has.
    try:
        yield
    finally:
        clients, _ = _by_loop.pop(loop, ({}, None))
        for client in clients.values():
            await client.close()
