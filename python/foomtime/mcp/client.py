"""A server's tools as foomtime tools, for as long as a block lasts."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeAlias, Unpack
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from foomtime.config import Duration, did_you_mean, duration_to_ms
from foomtime.errors import FoomtimeConfigError, McpServerError, ToolError
from foomtime.harness.cleanup import to_the_end
from foomtime.mcp.names import local_names
from foomtime.mcp.results import McpValue, tool_value
from foomtime.models.failures import one_line
from foomtime.schema import Schema
from foomtime.tools import Tool, ToolOptions, check_tool

McpTools: TypeAlias = list[Tool[..., Any]]
_Transport: TypeAlias = AbstractAsyncContextManager[Any]

_CONNECT_SECONDS = 30
_LARGEST_EVENT = 64 * 2**20

# The SDK hides a response's status, but sends each request in its caller's context.
_statuses: ContextVar[list[int]] = ContextVar("foomtime_mcp_statuses")


def stdio_tools(
    command: str | os.PathLike[str],
    *args: str | os.PathLike[str],
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    allow: Sequence[str] | None = None,
    prefix: str = "",
    timeout: Duration = "5m",
    **options: Unpack[ToolOptions],
) -> AbstractAsyncContextManager[McpTools]:
    """Start a server, and give its tools. It gets `env` and a few basics such as `PATH`.

    `allow` names the tools to take; `prefix` goes before each name; `timeout` bounds start-up and
    each call; `options` are those of `tool`, for every tool.
    """
    if "args" in options or not all(isinstance(w, (str, os.PathLike)) for w in (command, *args)):
        raise FoomtimeConfigError(
            'Give each word of the command as text of its own: stdio_tools("python", "server.py").'
        )
    for name, value in (env or {}).items():
        if not isinstance(value, str):
            raise FoomtimeConfigError(f"env[{name!r}] must be text; got {type(value).__name__}.")
    server = StdioServerParameters(
        command=os.fspath(command),
        args=[os.fspath(arg) for arg in args],
        env=dict(env or {}),
        cwd=None if cwd is None else os.fspath(cwd),
    )
    # A child needs a real file, which a notebook's `sys.stderr` is not.
    transport = stdio_client(server, sys.__stderr__ or sys.stderr)
    connection = _Connection(repr(os.path.basename(command)), timeout)
    return connection.tools(transport, allow, prefix, options)


def http_tools(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    auth: httpx2.Auth | None = None,
    allow: Sequence[str] | None = None,
    prefix: str = "",
    timeout: Duration = "5m",
    **options: Unpack[ToolOptions],
) -> AbstractAsyncContextManager[McpTools]:
    """Connect to a Streamable HTTP server, and give its tools. See `stdio_tools`."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise FoomtimeConfigError("An MCP server's URL is text such as http://127.0.0.1:8000/mcp.")
    for name, value in (headers or {}).items():
        if not (isinstance(value, str) and value.isascii() and value.isprintable()):
            raise FoomtimeConfigError(f"The header {name} must be one line of ASCII text.")
    # Only the host is shown, since the rest of a URL may hold a key.
    connection = _Connection(f"at {parts.netloc.rpartition('@')[2]}", timeout)
    stripped = {name: value.strip() for name, value in (headers or {}).items()}
    return connection.tools(_http_transport(url, stripped, auth), allow, prefix, options)


@asynccontextmanager
async def _http_transport(
    url: str, headers: Mapping[str, str], auth: httpx2.Auth | None
) -> AsyncIterator[Any]:
    limits = httpx2.Timeout(_CONNECT_SECONDS, read=None, pool=None)  # Each call has its own.
    async with (
        httpx2.AsyncClient(
            headers=headers, auth=auth, timeout=limits, event_hooks={"response": [_note_status]}
        ) as http,
        streamable_http_client(
            url,
            http_client=http,
            max_sse_event_size=_LARGEST_EVENT,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([])[:] = [response.status_code]


def _refusing_status() -> int | None:
    """The HTTP status that failed the caller's last request. 400 is the protocol's own refusal."""
    return next((status for status in _statuses.get([]) if status > 400), None)


class _Connection:
    """The SDK's client lives in a task of its own, so that its task groups never wrap or cancel
    the user's code."""

    def __init__(self, label: str, timeout: Duration) -> None:
        self._label = f"The MCP server {label}"
        self._timeout = timeout
        self._seconds = (duration_to_ms(timeout) or 0) / 1000
        if not self._seconds:
            raise FoomtimeConfigError(f'timeout is a duration such as "30s"; got {timeout!r}.')
        self._client: Client | None = None
        self._closing = asyncio.Event()

    @asynccontextmanager
    async def tools(
        self, transport: _Transport, allow: Sequence[str] | None, prefix: str, options: ToolOptions
    ) -> AsyncIterator[McpTools]:
        if isinstance(allow, str):
            raise FoomtimeConfigError(f"allow is a list of names: write [{allow!r}].")
        check_tool("MCP", self._call, options)  # before a server is started for nothing
        self._loop = asyncio.get_running_loop()
        listing: asyncio.Future[dict[str, types.Tool]] = self._loop.create_future()
        scope = anyio.CancelScope()
        owner = asyncio.create_task(self._hold(transport, listing, scope))
        try:
            try:
                async with asyncio.timeout(self._seconds):
                    listed = await listing
            except TimeoutError as error:
                raise self._failure("could not be opened", error) from error
            yield self._wrap(listed, allow, prefix, options)
        finally:
            if self._client is None:  # still connecting
                scope.cancel()
            self._client = None
            self._closing.set()
            await to_the_end(owner)

    async def _hold(
        self,
        transport: _Transport,
        listing: asyncio.Future[dict[str, types.Tool]],
        scope: anyio.CancelScope,
    ) -> None:
        _statuses.set([])
        try:
            with scope:
                async with Client(transport, validate_tool_results=False, cache=None) as client:
                    listed = await _every_tool(client)
                    if not listing.done():
                        self._client = client
                        listing.set_result(listed)
                        await self._closing.wait()
        except Exception as error:
            if not listing.done():
                listing.set_exception(self._failure("could not be opened", error))

    def _wrap(
        self,
        listed: dict[str, types.Tool],
        allow: Sequence[str] | None,
        prefix: str,
        options: ToolOptions,
    ) -> McpTools:
        for name in allow or ():
            if name not in listed:
                raise FoomtimeConfigError(
                    f"{self._label} has no tool {name!r}.{did_you_mean(name, listed)} "
                    f"Its tools: {one_line(', '.join(listed))}."
                )
        names = local_names(listed, prefix)
        wanted = listed if allow is None else dict.fromkeys(allow)
        return [self._tool(listed[name], names[name], options) for name in wanted]

    def _tool(self, remote: types.Tool, name: str, options: ToolOptions) -> Tool[..., Any]:
        try:
            schema = Schema.from_json_schema(remote.input_schema)
        except FoomtimeConfigError as error:
            raise FoomtimeConfigError(
                f"{self._label} gives {remote.name!r} a schema that cannot be used: {error} "
                "Leave that tool out with allow=[...]."
            ) from error
        defaults: ToolOptions = {
            "description": remote.description or remote.title or "",
            "parallel": bool(remote.annotations and remote.annotations.read_only_hint),
        }
        return Tool(name, partial(self._call, remote.name), {**defaults, **options}, schema=schema)

    async def _call(self, name: str, arguments: dict[str, Any]) -> McpValue:
        client = self._client
        if client is None or asyncio.get_running_loop() is not self._loop:
            raise McpServerError(
                f"{self._label} is not connected here. Await its tools inside the `async with` "
                "block that gave them."
            )
        outer = _statuses.set([])
        try:
            async with asyncio.timeout(self._seconds):
                result = await client.call_tool(name, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and not _is_failure_of_transport(error):
                raise ToolError(error.message) from error
            raise self._failure(
                f"failed in {name!r}, which may have taken effect", error
            ) from error
        finally:
            _statuses.reset(outer)
        return tool_value(result)

    def _failure(self, what: str, error: BaseException) -> McpServerError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            why = f"no answer came in {self._timeout}. Raise timeout if it needs longer"
        elif status := _refusing_status():
            why = f"it answered HTTP {status}. Check the URL and headers, and that the server runs"
        else:
            detail = one_line(str(error)).rstrip(".") or type(error).__name__
            why = f"{detail}. Check that the server runs, and read its log"
        return McpServerError(f"{self._label} {what}: {why}.")


def _is_failure_of_transport(error: MCPError) -> bool:
    return isinstance(error, ConnectionClosedError) or _refusing_status() is not None


async def _every_tool(client: Client) -> dict[str, types.Tool]:
    listed: dict[str, types.Tool] = {}
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        listed.update((tool.name, tool) for tool in page.tools)
        if not (cursor := page.next_cursor):
            return listed
    raise ValueError("its list of tools goes round in a circle")
