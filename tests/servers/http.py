"""An HTTP/1.1 server on its own thread, with control over each byte of a stream."""

import asyncio
import contextlib
import json
import threading


class Connection:
    """The answering side of one request."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    def send(self, status, body, headers=None, content_type="application/json"):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {"content-type": content_type, "content-length": len(data), **(headers or {})}
        self._writer.write(_head(status, fields) + data)

    def start_stream(self, content_type="text/event-stream"):
        fields = {"content-type": content_type, "transfer-encoding": "chunked"}
        self._writer.write(_head(200, fields))

    def send_chunk(self, data):
        """An empty chunk ends the stream."""
        if self._writer.is_closing():
            raise ConnectionResetError
        self._writer.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def stall(self):
        """Say nothing until the client hangs up."""
        await self._reader.read()
        raise ConnectionResetError


def _head(status, fields):
    lines = [f"HTTP/1.1 {status} Status", *(f"{name}: {value}" for name, value in fields.items())]
    return "\r\n".join([*lines, "", ""]).encode()


class HttpServer:
    """A context manager. Subclasses give `async handle(connection, path, headers, body)`."""

    connections = 0
    """How many were ever opened."""

    def __enter__(self):
        self._handlers = set()
        self._crashes = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._server = self._run(asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=1024))
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    def __exit__(self, *exception):
        self._run(self._stop())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        if self._crashes:
            raise self._crashes[0]

    def all_hung_up(self, seconds=5):
        """Whether every client connection closes within this time. It blocks."""

        async def wait():
            return (
                not self._handlers or not (await asyncio.wait(self._handlers, timeout=seconds))[1]
            )

        return self._run(wait())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _stop(self):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.connections += 1
        self._handlers.add(asyncio.current_task())
        try:
            with contextlib.suppress(
                ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError
            ):
                while True:
                    start, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
                    fields = (line.split(":", 1) for line in lines if line)
                    headers = {name.lower(): value.strip() for name, value in fields}
                    body = await reader.readexactly(int(headers.get("content-length", 0)))
                    await self.handle(Connection(reader, writer), start.split()[1], headers, body)
        except Exception as crash:
            self._crashes.append(crash)
        finally:
            writer.close()
            self._handlers.discard(asyncio.current_task())
