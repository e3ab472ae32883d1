"""What the adapters for HTTP APIs share: options, clients, one streamed request, its failures."""

from __future__ import annotations

import asyncio
import inspect
import math
import os
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import aclosing, contextmanager
from functools import cached_property
from traceback import walk_tb
from typing import Any, ClassVar, Protocol, TypedDict
from urllib.parse import urlsplit

import httpx2
import msgspec

from foomtime.config import did_you_mean
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.models.ceiling import IMAGE_TOKENS, input_bounds
from foomtime.models.clients import loop_client
from foomtime.models.failures import one_line, reported_failure, stream_stopped
from foomtime.models.port import Model, ModelReply, ModelRequest, ReplyProgress, TokenPrice
from foomtime.models.price import Price, Pricing
from foomtime.models.sse import DONE, EventParser, decode_event
from foomtime.models.wire import Json

# Past this many tokens, a bound taken from bytes is loose enough to be worth a request to count.
_WORTH_COUNTING = 32_000
NO_KEY = "no-key"  # The SDKs insist on one, even for a server that takes none.
_DRAIN_SECONDS = 1.0
# A gateway that gives up says nothing of the request behind it, which may run on and be billed.
_FAILED_UNBILLED = (500, 503, 529)
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_OUR_FIELDS = frozenset(
    ("model", "messages", "input", "system", "instructions", "tools", "stream", "n")
) | {"max_tokens", "max_output_tokens", "max_completion_tokens"}


class RemoteOptions(TypedDict, total=False):
    """The keyword arguments of `RemoteModel`."""

    base_url: str | None
    api_key: str | None
    client: Any
    price: Price | None
    max_reply_tokens: int | None
    idle_seconds: float | None
    extra_body: Mapping[str, Any] | None


class Fold(Protocol):
    """Builds one reply from a stream's events."""

    complete: bool
    """The event that ends the reply has come."""

    def add(self, event: Json, /) -> None: ...
    def finish(self, *, ended: bool) -> ModelReply: ...


class RemoteModel(Model):
    """A model behind an official SDK, which authenticates and sends; we read the raw events."""

    _sdk: ClassVar[Any]
    """`anthropic` or `openai`, whose clients and errors have one shape."""
    _vendor: ClassVar[str]
    _vendor_url: ClassVar[str]
    _prefix: ClassVar[str]
    _path: ClassVar[str]
    _count_path: ClassVar[str | None] = None
    _counted_fields: ClassVar[tuple[str, ...]] = ()
    _image_tokens: ClassVar[int] = IMAGE_TOKENS
    _thinking_levels: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        client: Any = None,
        price: Price | None = None,
        max_reply_tokens: int | None = None,
        idle_seconds: float | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        """
        Args:
            id: The provider's name for the model.
            base_url: Another server's address. The key in the environment is not sent there.
            api_key: The key, where it is not the environment's.
            client: Your own async SDK client, which you close. Its retries are not used.
            price: The price, where none is listed or yours differs.
            max_reply_tokens: The model's own limit on one reply.
            idle_seconds: The longest silence to wait through, in place of the SDK's default.
            extra_body: More fields for each request.
        """
        self.id = id
        self._api_key = api_key
        self._given_client = client
        self._price = price
        self._extra_body = dict(extra_body or {})
        self.max_reply_tokens = max_reply_tokens
        self._check_options(base_url, idle_seconds)
        self._base_url = base_url if client is None else str(client.base_url)
        host = _host(self._base_url or self._vendor_url)
        self._elsewhere = host != _host(self._vendor_url)
        # Servers cannot read each other's opaque blocks, so the host is part of the name.
        self.name = f"{self._prefix}/{id}@{host}" if self._elsewhere else f"{self._prefix}/{id}"
        self._send_options: Json = {"max_retries": 0}
        if idle_seconds is not None:
            self._send_options["timeout"] = httpx2.Timeout(idle_seconds, connect=5, pool=None)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    async def reply(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        try:
            client = await self._client()
            body = self._full_body(request)
        except FoomtimeError:
            progress.unbilled()
            raise
        fold = self._fold(progress)
        with self._translated_errors(client, progress):
            response = await self._post(client, self._path, body, stream=True)
            try:
                ended = await self._read(response, fold)
            finally:
                await response.aclose()
            return fold.finish(ended=ended)

    def price_ceiling(self, input_tokens: int) -> TokenPrice | None:
        return None if self._pricing is None else self._pricing.ceiling(input_tokens)

    async def input_ceiling(self, request: ModelRequest) -> int:
        counted, uncounted = input_bounds(request, self.name, self._image_tokens)
        if uncounted < _WORTH_COUNTING or self._count_path is None:
            return counted + uncounted
        client, body = await self._client(), self._full_body(request)
        body = {key: value for key, value in body.items() if key in self._counted_fields}
        try:
            with self._translated_errors(client):
                response = await self._post(client, self._count_path, body, stream=False)
            tokens = msgspec.json.decode(response.content, type=_Count).input_tokens
        except (FoomtimeHarnessError, msgspec.DecodeError) as error:
            if isinstance(error, FoomtimeError) and error.data.get("status") == 401:
                raise  # The loose bound might fail a budget, and hide the real fault.
            return counted + uncounted
        return tokens + tokens // 20 + 256  # Providers call the count an estimate.

    @abstractmethod
    def _body(self, request: ModelRequest) -> Json:
        """The request in the API's format."""

    @abstractmethod
    def _fold(self, progress: ReplyProgress) -> Fold:
        """A reader for one reply."""

    @abstractmethod
    def _new_client(self, **options: Any) -> Any:
        """The SDK's async client, or `None` where it finds no credential."""

    @abstractmethod
    def _listed_price(self) -> Pricing | None:
        """The published price. Loading the list is slow, so this is called once, and late."""

    @cached_property
    def _pricing(self) -> Pricing | None:
        return self._listed_price() if self._price is None else self._price

    def _check_options(self, base_url: str | None, idle_seconds: float | None) -> None:
        client, problem = self._given_client, None
        if not isinstance(self.id, str) or not self.id.strip():
            problem = f"needs the provider's id for the model; got {self.id!r}"
        elif client is not None and not inspect.iscoroutinefunction(getattr(client, "post", None)):
            problem = f"needs the SDK's async client; got {type(client).__name__}"
        elif client is not None and (base_url or self._api_key):
            problem = "takes client, or base_url and api_key, but not both: set them on the client"
        elif self._price is not None and not isinstance(self._price, Price):
            problem = "takes price=Price(input, output), in dollars for a million tokens"
        elif not isinstance(self._api_key, str | None):
            problem = f"takes text for api_key; got {type(self._api_key).__name__}"
        elif not _is_positive(self.max_reply_tokens, int):
            problem = f"takes a whole number for max_reply_tokens; got {self.max_reply_tokens!r}"
        elif not _is_positive(idle_seconds, int, float):
            problem = f"takes a positive number for idle_seconds; got {idle_seconds!r}"
        elif taken := _OUR_FIELDS & self._extra_body.keys():
            problem = f"sets {', '.join(sorted(taken))} itself; drop that from extra_body"
        else:
            try:
                msgspec.json.encode(self._extra_body)
            except (TypeError, ValueError) as error:
                problem = f"takes only JSON data in extra_body ({error})"
        if problem:
            raise FoomtimeConfigError(f"{type(self).__name__} {problem}.")

    def _full_body(self, request: ModelRequest) -> Json:
        level = request.thinking
        if level is not None and level not in self._thinking_levels:
            raise FoomtimeConfigError(
                f"{self.name} has no thinking level {level!r}."
                f"{did_you_mean(level, self._thinking_levels)} "
                f"Use one of: {', '.join(self._thinking_levels)}."
            )
        body = self._body(request)
        for key, value in self._extra_body.items():
            both_objects = isinstance(value, dict) and isinstance(body.get(key), dict)
            body[key] = {**body[key], **value} if both_objects else value
        return body

    def _endpoint(self) -> tuple[str | None, str | None]:
        """The base URL and key, read anew each time, so that a corrected variable takes effect."""
        if self._elsewhere:
            return self._base_url, self._api_key or NO_KEY
        variable = self._vendor.upper()
        return (
            self._base_url or os.environ.get(f"{variable}_BASE_URL") or None,
            self._api_key or os.environ.get(f"{variable}_API_KEY") or None,
        )

    async def _client(self) -> Any:
        if self._given_client is not None:
            return self._given_client
        endpoint = self._endpoint()
        key = (self._vendor, self._elsewhere, endpoint)
        return await loop_client(key, lambda: self._connect(*endpoint))

    def _connect(self, base_url: str | None, api_key: str | None) -> Any:
        variable = self._vendor.upper()
        if api_key is not None:
            api_key = api_key.strip()
            if not (api_key and api_key.isascii() and api_key.isprintable()):
                raise FoomtimeConfigError(
                    f"The API key for {self.name} has characters that no key has. Copy it again."
                )
        if base_url is not None:
            _host(base_url)
        headers: Json = {}
        if self._elsewhere:  # The SDKs add these from the environment, whatever the address.
            lines = os.environ.get(f"{variable}_CUSTOM_HEADERS", "").split("\n")
            names = [line.partition(":")[0].strip() for line in lines if ":" in line]
            for name in (*names, "OpenAI-Organization", "OpenAI-Project"):
                if name.lower() != "authorization":
                    headers[name] = self._sdk.omit
            headers["Authorization"] = f"Bearer {api_key}"
        try:
            client = self._new_client(base_url=base_url, api_key=api_key, default_headers=headers)
        except self._sdk.APIError.__base__ as error:
            raise FoomtimeConfigError(
                f"{self.name} has no usable credential: {error} Or set {variable}_API_KEY."
            ) from error
        if client is None:
            raise FoomtimeConfigError(
                f"{self.name} needs an API key. Set {variable}_API_KEY, "
                f"or use {type(self).__name__}({self.id!r}, api_key=...)."
            )
        return client

    async def _post(self, client: Any, path: str, body: Json, *, stream: bool) -> httpx2.Response:
        # A user's client may rewrite the body (Bedrock, Vertex, Azure). Ours is spared the walk.
        ours = self._given_client is None
        payload = {"content": msgspec.json.encode(body)} if ours else {"body": body}
        response: httpx2.Response = await client.post(
            path, cast_to=httpx2.Response, stream=stream, options=self._send_options, **payload
        )
        return response

    async def _read(self, response: httpx2.Response, fold: Fold) -> bool:
        """Give `fold` the events. Returns whether the server marked the reply's end."""
        kind = response.headers.get("content-type", "")
        if kind.startswith(("application/json", "text/html")):  # No stream: perhaps an error.
            self._add(fold, await response.aread())
            if not fold.complete:
                raise self._unreadable()
            return True
        parser, ended = EventParser(), False
        try:
            async with asyncio.timeout(None) as drain, aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    if not ended and any(self._add(fold, data) for data in parser.feed(chunk)):
                        # Only a connection that is read to its end can be used again.
                        ended = True
                        drain.reschedule(asyncio.get_running_loop().time() + _DRAIN_SECONDS)
        except Exception:
            if not ended:
                raise
        if ended:
            return True
        for data in parser.feed(b"\n\n"):
            if decode_event(data) is None:
                raise stream_stopped(self.name)
            ended = self._add(fold, data)
        return ended

    def _add(self, fold: Fold, data: bytes) -> bool:
        """Returns whether this event ends the reply."""
        event = decode_event(data)
        if event is DONE:
            return True
        try:
            fold.add(event)
        except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
            modules = (frame.f_globals["__name__"] for frame, _ in walk_tb(error.__traceback__))
            if not all(module.startswith(__package__) for module in modules):
                raise  # A reader of the tokens raised it, so it is the program's.
            raise self._unreadable() from error
        return fold.complete

    def _unreadable(self) -> FoomtimeHarnessRejectedError:
        return FoomtimeHarnessRejectedError(
            f"The answer from {self.name} is not a stream in the format of {self._path}. "
            "Check the base URL, and that the server offers this API.",
            reason="unreadable",
        )

    @contextmanager
    def _translated_errors(
        self, client: Any, progress: ReplyProgress | None = None
    ) -> Iterator[None]:
        """Raise our errors for the SDK's, without the key, and say where nothing was billed."""
        sdk = self._sdk
        try:
            yield
        except (FoomtimeHarnessError, sdk.APIError.__base__, httpx2.RequestError) as error:
            unbilled = False
            if isinstance(error, FoomtimeHarnessError):
                failure = error
            elif isinstance(error, sdk.APIStatusError):
                status = error.status_code
                unbilled = status in _FAILED_UNBILLED or (status < 500 and status not in (408, 499))
                failure = reported_failure(self.name, error.body, status, error.response.headers)
            elif isinstance(error, (sdk.APIConnectionError, httpx2.RequestError)):
                cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
                unbilled = isinstance(cause, _NEVER_CONNECTED)
                failure = self._connection_failure(client, cause or error)
            else:
                unbilled = True
                failure = FoomtimeHarnessRejectedError(
                    f"Cannot use {self.name}: {one_line(str(error))}", reason="auth"
                )
            if unbilled and progress is not None:
                progress.unbilled()
            key = _key_of(client)
            if len(key) >= 8 and key in f"{error} {failure}":  # Some servers quote the key.
                failure.args = (str(failure).replace(key, "[API key]"),)
                raise failure from None
            if failure is error:
                raise
            raise failure from error

    def _connection_failure(self, client: Any, cause: BaseException) -> FoomtimeHarnessError:
        host = _host(str(client.base_url))
        if isinstance(cause, _NEVER_CONNECTED):
            message = f"Cannot reach {self.name} at {host}. Check the network, and that it is up."
        elif isinstance(cause, httpx2.TimeoutException):
            message = f"{self.name} went silent for too long. Try again, or raise idle_seconds."
        else:
            message = f"The connection to {self.name} broke ({type(cause).__name__}). Try again."
        return FoomtimeHarnessUnavailableError(message, reason="connection")


class _Count(msgspec.Struct):
    input_tokens: int


def _is_positive(option: Any, *kinds: type) -> bool:
    return option is None or (type(option) in kinds and 0 < option < math.inf)


def _key_of(client: Any) -> str:
    return getattr(client, "api_key", None) or getattr(client, "auth_token", None) or ""


def _host(url: str) -> str:
    """A URL's host and port, without any password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except (ValueError, AttributeError):
        pass
    raise FoomtimeConfigError("A base URL is text such as http://127.0.0.1:8080/v1; check yours.")
