"""`anthropic/ID`: Claude, through the official SDK."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any, ClassVar, Unpack

import anthropic

from foomtime.errors import FoomtimeTokenLimitExceededError
from foomtime.models.anthropic_format import AnthropicFold, anthropic_messages
from foomtime.models.options import RemoteOptions
from foomtime.models.port import ModelRequest, ReplyProgress, TokenPrice
from foomtime.models.price import Pricing
from foomtime.models.remote import RemoteModel
from foomtime.models.wire import Json, portable_tools

# Models before 4.6 think within a budget. Later ones take an effort, and refuse a budget.
_BEFORE_4_6 = re.compile(r"claude-(3|[a-z]+-4(-[0-5](?!\d)|-\d{8}|@|$))")
_BUDGETS = {"low": 2_048, "medium": 8_192, "high": 16_384, "xhigh": 32_768, "max": 64_000}
_SMALLEST_BUDGET = 1_024
_THINKING_MODES = ("disabled", "between_tools")
_CACHE = {"type": "ephemeral"}
# Fields of `extra_body` that change what a token costs.
_REPRICING_FIELDS = ("speed", "cache_control")


class AnthropicModel(RemoteModel):
    """A model on the Messages API. The key is `ANTHROPIC_API_KEY`, or any that the SDK finds.

    `cache=False` turns prompt caching off. For the other options, see `RemoteOptions`.
    """

    _sdk: ClassVar[Any] = anthropic
    _vendor = _prefix = "anthropic"
    _vendor_url = "https://api.anthropic.com"
    _path = "/v1/messages"
    _count_path = "/v1/messages/count_tokens"
    _counted_fields = ("model", "messages", "system", "tools", "thinking", "output_config")
    _thinking_levels = (*_BUDGETS, *_THINKING_MODES)

    def __init__(self, id: str, *, cache: bool = True, **options: Unpack[RemoteOptions]) -> None:
        super().__init__(id, **options)
        self._cache = cache
        self._thinks_on_a_budget = _BEFORE_4_6.search(id) is not None
        if self.max_reply_tokens is None and "claude-" in id:
            self.max_reply_tokens = 64_000 if self._thinks_on_a_budget else 128_000
        if self._given_client is not None:
            # With any middleware, the SDK turns Bedrock's binary frames into ordinary events.
            self._given_client = self._given_client.with_middleware(_pass_on)

    def price_ceiling(self, input_tokens: int) -> TokenPrice | None:
        return None if self._us_pricing is None else self._us_pricing.ceiling(input_tokens)

    def _body(self, request: ModelRequest) -> Json:
        messages = anthropic_messages(request, self.name)
        body: Json = {"model": self.id, "max_tokens": request.max_tokens, "stream": True}
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": tool.parameters,
                }
                for tool in portable_tools(request.tools)
            ]
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system}]
        body["messages"] = messages
        if self._cache:
            # One mark serves every turn with this prompt and these tools; one, the next step.
            if shared := body.get("system") or body.get("tools"):
                shared[-1]["cache_control"] = _CACHE
            if messages and messages[-1]["role"] == "user":
                messages[-1]["content"][-1]["cache_control"] = _CACHE
        if request.thinking is not None:
            body |= self._thinking_fields(request.thinking, request.max_tokens)
        return body

    def _thinking_fields(self, level: str, max_tokens: int) -> Json:
        if level in _THINKING_MODES:
            return {"thinking": {"type": level}}
        if not self._thinks_on_a_budget:
            thinking = {"type": "adaptive", "display": "summarized"}
            return {"thinking": thinking, "output_config": {"effort": level}}
        if max_tokens <= _SMALLEST_BUDGET:
            raise FoomtimeTokenLimitExceededError(
                f"{self.name} needs over {_SMALLEST_BUDGET} reply tokens to think, and has "
                f"{max_tokens}. Raise max_reply_tokens or the caps, or leave thinking unset."
            )
        budget = max(min(_BUDGETS[level], max_tokens * 3 // 4), _SMALLEST_BUDGET)
        return {"thinking": {"type": "enabled", "budget_tokens": budget}}

    def _fold(self, progress: ReplyProgress) -> AnthropicFold:
        return AnthropicFold(self.name, progress, self._pricing, self._us_pricing)

    def _new_client(self, **options: Any) -> anthropic.AsyncAnthropic | None:
        client = anthropic.AsyncAnthropic(open_telemetry=False, **options)
        return client if client.api_key or client.auth_token or client.credentials else None

    def _listed_price(self) -> Pricing | None:
        from foomtime.models.listed_price import listed_price

        if any(field in self._extra_body for field in _REPRICING_FIELDS):
            return None
        return listed_price(self.id, self._base_url, self._vendor)

    @cached_property
    def _us_pricing(self) -> Pricing | None:
        """A workspace may keep inference in the US, which only the reply reveals."""
        if self._pricing is None or self._price is not None:
            return self._price
        return _TenthDearer(self._pricing)


class _TenthDearer:
    def __init__(self, base: Pricing) -> None:
        self._base = base

    def ceiling(self, input_tokens: int = 0) -> TokenPrice:
        base = self._base.ceiling(input_tokens)
        return TokenPrice(-(-base.input * 11 // 10), -(-base.output * 11 // 10))

    def cost_picos(self, input: int, output: int, cached: int = 0, written: int = 0) -> int:
        return self._base.cost_picos(input, output, cached, written) * 11 // 10


async def _pass_on(request: Any, call_next: Any) -> Any:
    return await call_next(request)
