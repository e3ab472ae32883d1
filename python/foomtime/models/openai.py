"""`openai/ID` on the Responses API, and Chat Completions for `ollama/ID` and its kind."""

from __future__ import annotations

import os
from hashlib import sha256
from typing import Any, ClassVar, Unpack
from urllib.parse import urlsplit

import openai

from foomtime.errors import FoomtimeConfigError, FoomtimeTokenLimitExceededError
from foomtime.models.chat_format import ChatFold, chat_messages, chat_tools
from foomtime.models.options import RemoteOptions
from foomtime.models.port import ModelRequest, ReplyProgress
from foomtime.models.price import FREE, Pricing
from foomtime.models.remote import RemoteModel
from foomtime.models.responses_format import ResponsesFold, responses_input
from foomtime.models.sdk_errors import NO_KEY
from foomtime.models.wire import Json, portable_tools

_OLLAMA_PORT = 11434


class _OnOpenAISdk(RemoteModel):
    _sdk: ClassVar[Any] = openai
    _vendor = "openai"
    _vendor_url = "https://api.openai.com/v1"
    _image_tokens = 50_000  # gpt-4o-mini counts up to 48,169 for one picture.
    _thinking_levels = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

    def _new_client(self, **options: Any) -> openai.AsyncOpenAI | None:
        return openai.AsyncOpenAI(**options) if options["api_key"] else None

    def _price_at(self, provider: str | None) -> Pricing | None:
        from foomtime.models.listed_price import listed_price

        return listed_price(self.id, self._base_url, provider, self._extra_body.get("service_tier"))

    def _common_fields(self) -> Json:
        body: Json = {"model": self.id, "stream": True}
        if not self._elsewhere and self._price is None:
            body["service_tier"] = "default"  # A project's own default may cost more than listed.
        return body


class OpenAIModel(_OnOpenAISdk):
    """A model on the Responses API, with nothing stored. The key is `OPENAI_API_KEY`.

    For the options, see `RemoteOptions`.
    """

    min_reply_tokens = 16
    _prefix = "openai"
    _path = "/responses"
    _count_path = "/responses/input_tokens"
    _counted_fields = ("model", "input", "instructions", "tools", "tool_choice", "reasoning")

    def _body(self, request: ModelRequest) -> Json:
        if request.max_tokens < self.min_reply_tokens:
            raise FoomtimeTokenLimitExceededError(
                f"{self.name} needs room for {self.min_reply_tokens} reply tokens, and has "
                f"{request.max_tokens}. Raise max_reply_tokens."
            )
        body = self._common_fields()
        body["store"] = False
        body["max_output_tokens"] = request.max_tokens
        body["input"] = responses_input(request, self.name, self._account())
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            # Strict mode would refuse maps and optional fields; the arguments are checked here.
            body["tools"] = [
                {"type": "function", "strict": False, **tool["function"]}
                for tool in chat_tools(portable_tools(request.tools))
            ]
            if request.needs_call and not self._elsewhere:
                body["tool_choice"] = "required"
        if request.thinking is not None:
            body["reasoning"] = {"effort": request.thinking}
        return body

    def _fold(self, progress: ReplyProgress) -> ResponsesFold:
        return ResponsesFold(self.name, progress, self._pricing, self._account())

    def _listed_price(self) -> Pricing | None:
        return self._price_at(self._vendor)

    def _account(self) -> str:
        """Tells keys apart, without revealing them: each account seals its own reasoning."""
        client = self._given_client
        key = self._endpoint()[1] if client is None else client.api_key
        return sha256((key or "").encode()).hexdigest()[:6]


class ChatModel(_OnOpenAISdk):
    """A model on a Chat Completions server, such as vLLM, llama.cpp or OpenRouter.

    For the options, see `RemoteOptions`.
    """

    _prefix = "chat"
    _path = "/chat/completions"

    def _body(self, request: ModelRequest) -> Json:
        body = self._common_fields()
        body["stream_options"] = {"include_usage": True}
        # OpenAI's reasoning models refuse the old name. Other servers may ignore the new one.
        openai_hosts = not self._elsewhere or ".azure.com" in self.name
        body["max_completion_tokens" if openai_hosts else "max_tokens"] = request.max_tokens
        body["messages"] = chat_messages(request, self.name)
        if request.tools:
            body["tools"] = chat_tools(portable_tools(request.tools))
        if request.thinking is not None:
            body["reasoning_effort"] = request.thinking
        return body

    def _fold(self, progress: ReplyProgress) -> ChatFold:
        return ChatFold(self.name, progress, self._pricing)

    def _listed_price(self) -> Pricing | None:
        return self._price_at(None if self._elsewhere else self._vendor)


class OllamaModel(ChatModel):
    """A model on the Ollama server at `OLLAMA_HOST`, or on this machine.

    It costs nothing, unless it runs in Ollama's cloud. For the options, see `RemoteOptions`.
    """

    _prefix = "ollama"

    def __init__(self, id: str, **options: Unpack[RemoteOptions]) -> None:
        super().__init__(id, **options)
        self._elsewhere = True

    def _endpoint(self) -> tuple[str, str]:
        if self._base_url is not None:
            return self._base_url, self._api_key or NO_KEY
        url = _ollama_url(os.environ.get("OLLAMA_HOST", "").strip())
        return url, self._api_key or os.environ.get("OLLAMA_API_KEY") or NO_KEY

    def _listed_price(self) -> Pricing | None:
        in_cloud = self.id.endswith("cloud") or "//ollama.com" in self._endpoint()[0]
        return None if in_cloud else FREE


def _ollama_url(host: str) -> str:
    """`OLLAMA_HOST` as Ollama reads it: the scheme, the host and the port may each be missing."""
    try:
        parts = urlsplit(host if "://" in host else f"http://{host}")
        port = parts.port or (None if "://" in host else _OLLAMA_PORT)
    except ValueError:
        raise FoomtimeConfigError("OLLAMA_HOST is not an address such as host:11434.") from None
    name = parts.hostname if parts.hostname not in (None, "0.0.0.0", "::") else "127.0.0.1"
    address = f"[{name}]" if ":" in str(name) else name
    path = parts.path.rstrip("/").removesuffix("/v1")
    return f"{parts.scheme}://{address}{f':{port}' if port else ''}{path}/v1"
