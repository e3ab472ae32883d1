"""A small program, and ways to call a model without the runtime."""

import json

from foomtime import Program, foom
from foomtime.models import ModelRequest, UserMessage
from tests.servers import API_KEY, Call
from tests.servers.base import sse
from tests.servers.http import HttpServer

CHARGE = Call("charge", {"cents": 5})
RETURN = Call("foom_return", {"value": 5})


class Till(Program):
    def __init__(self):
        self.charges = []

    async def main(self) -> int:
        return await self.agent.value(int, "Charge five cents, and return the total.")

    @foom.expose(tool=True)
    def charge(self, cents: int) -> int:
        """Charge the card, and give the total so far."""
        self.charges.append(cents)
        return sum(self.charges)


class Progress:
    """Records what a model reports."""

    def __init__(self):
        self.texts, self.thoughts = [], []
        self.text, self.reasoning = self.texts.append, self.thoughts.append
        self.reported = None
        self.final = self.free = False

    def usage(self, usage, *, final=False):
        self.reported, self.final = usage, final

    def unbilled(self):
        self.free = True


def request(*messages, system="Be brief.", **fields):
    history = [UserMessage((m,)) if isinstance(m, str) else m for m in messages or ["Hello"]]
    return ModelRequest(system, history, **fields)


async def ask(model, *messages, progress=None, **fields):
    return await model.reply(request(*messages, **fields), progress or Progress())


class Canned(HttpServer):
    """Answers every request with the same chunks: events, or raw bytes."""

    def __init__(self, *chunks, content_type="text/event-stream", then_stall=False):
        self._chunks = [chunk if isinstance(chunk, bytes) else sse(chunk) for chunk in chunks]
        self._content_type, self._then_stall = content_type, then_stall
        self.requests = []

    def options(self):
        return {"base_url": self.url, "api_key": API_KEY}

    async def handle(self, connection, path, headers, body):
        self.requests.append((path, headers, json.loads(body)))
        connection.start_stream(self._content_type)
        for chunk in self._chunks:
            connection.send_chunk(chunk)
        if self._then_stall:
            await connection.stall()
        connection.send_chunk(b"")
