"""Loopback model APIs that refuse what the real ones refuse, and keep an honest bill.

    with AnthropicServer([Call("add", {"a": 1}), "Done."]) as server:
        await run_program(Sum, model=server.model())
        assert server.billed_usd <= 0.10 and not server.refused

A script is a list, or a function of the `Request`. Each answer is text, a `Call`, a list of
those, a `Reply` or an `HttpError`.
"""

from tests.servers.anthropic import AnthropicServer
from tests.servers.base import API_KEY, Call, HttpError, Reply, Request
from tests.servers.openai import ChatServer, ResponsesServer

__all__ = [
    "API_KEY",
    "AnthropicServer",
    "Call",
    "ChatServer",
    "HttpError",
    "Reply",
    "Request",
    "ResponsesServer",
]
