"""What the adapters for HTTP APIs share: keys, clients, and sending a request."""

from __future__ import annotations

import asyncio
import os
from abc import abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Unpack
from weakref import WeakKeyDictionary

import httpx2
import msgspec

from foomtime.config import did_you_mean
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeHarnessError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.models.ceiling import DOCUMENT_TOKENS, IMAGE_TOKENS, input_bounds
from foomtime.models.clients import loop_client, tls_context
from foomtime.models.options import RemoteOptions, host_of, problem_with, without_login
from foomtime.models.port import Model, ModelReply, ModelRequest, ReplyProgress, TokenPrice
from foomtime.models.price import Pricing
from foomtime.models.sdk_errors import NO_KEY, translated_errors
from foomtime.models.stream import Fold, read_reply
from foomtime.models.wire import Json

# Past this many tokens, a bound taken from bytes is loose enough to be worth a request to count.
_WORTH_COUNTING = 32_000
_MOST_COUNTS_AT_ONCE = 8
_counting: WeakKeyDictionary[Any, asyncio.Semaphore] = WeakKeyDictionary()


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

    def __init__(self, id: str, **options: Unpack[RemoteOptions]) -> None:
        if problem := problem_with(id, options):
            raise FoomtimeConfigError(f"{type(self).__name__} {problem}.")
        self.id = id
        self._api_key = options.get("api_key")
        self._given_client: Any = options.get("client")
        self._price = options.get("price")
        self._extra_body = dict(options.get("extra_body") or {})
        self.max_reply_tokens = options.get("max_reply_tokens")
        client = self._given_client
        self._base_url = options.get("base_url") if client is None else str(client.base_url)
        host = host_of(self._base_url or self._vendor_url)
        self._elsewhere = host != host_of(self._vendor_url)
        # Servers cannot read each other's opaque blocks, so the host is part of the name.
        self.name = f"{self._prefix}/{id}@{host}" if self._elsewhere else f"{self._prefix}/{id}"
        self._send_options: Json = {"max_retries": 0}
        if (idle_seconds := options.get("idle_seconds")) is not None:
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
        with translated_errors(self._sdk, client, self.name, progress):
            response = await self._post(client, self._path, body, stream=True)
            return await read_reply(response, fold, self.name)

    def price_ceiling(self, input_tokens: int) -> TokenPrice | None:
        return None if self._pricing is None else self._pricing.ceiling(input_tokens)

    async def input_ceiling(self, request: ModelRequest) -> int:
        counted, uncounted = input_bounds(request, self.name, self._image_tokens)
        if uncounted < _WORTH_COUNTING or self._count_path is None:
            return counted + uncounted
        try:
            tokens = await self._count(self._count_path, request)
        except FoomtimeHarnessError as error:
            # The loose bound may fail a budget, and so hide a wrong key or a passing fault.
            may_pass = isinstance(error, FoomtimeHarnessUnavailableError)
            if error.data.get("status") == 401 or (may_pass and uncounted >= DOCUMENT_TOKENS):
                raise
            return counted + uncounted
        except msgspec.DecodeError:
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
        headers: Json = {}
        if self._elsewhere:  # The SDKs add these from the environment, whatever the address.
            lines = os.environ.get(f"{variable}_CUSTOM_HEADERS", "").split("\n")
            names = [line.partition(":")[0].strip() for line in lines if ":" in line]
            for name in (*names, "OpenAI-Organization", "OpenAI-Project"):
                if name.lower() != "authorization":
                    headers[name] = self._sdk.omit
            headers["Authorization"] = f"Bearer {api_key}"
        if base_url is not None:
            base_url, login = without_login(base_url)
            if login is not None:
                if self._vendor == "openai" and api_key != NO_KEY:
                    raise FoomtimeConfigError(
                        f"{self.name} has both an API key and a password in its base URL, and "
                        "they need the same header. Give one of them."
                    )
                headers["Authorization"] = login
        try:
            client = self._new_client(
                base_url=base_url,
                api_key=api_key,
                default_headers=headers,
                http_client=self._sdk.DefaultAsyncHttpxClient(verify=tls_context()),
            )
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

    async def _count(self, path: str, request: ModelRequest) -> int:
        client = await self._client()
        # Counting comes before a turn takes its concurrency slot, so it needs a limit of its own.
        async with _counting.setdefault(client, asyncio.Semaphore(_MOST_COUNTS_AT_ONCE)):
            body = self._full_body(request)
            body = {key: body[key] for key in self._counted_fields if key in body}
            with translated_errors(self._sdk, client, self.name):
                response = await self._post(client, path, body, stream=False)
        return msgspec.json.decode(response.content, type=_Count).input_tokens

    async def _post(self, client: Any, path: str, body: Json, *, stream: bool) -> httpx2.Response:
        # A user's client may rewrite the body (Bedrock, Vertex, Azure). Ours is spared the walk.
        ours = self._given_client is None
        payload = {"content": msgspec.json.encode(body)} if ours else {"body": body}
        response: httpx2.Response = await client.post(
            path, cast_to=httpx2.Response, stream=stream, options=self._send_options, **payload
        )
        return response


class _Count(msgspec.Struct):
    input_tokens: int
