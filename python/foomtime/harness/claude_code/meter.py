"""Usage: each reply's as it ends, and then whatever the CLI spent out of sight."""

from __future__ import annotations

from claude_agent_sdk import ResultMessage

from foomtime.harness.claude_code.launch import Launch
from foomtime.harness.port import SessionTurnRequest, StreamEvent
from foomtime.models.anthropic_format import AnthropicFold
from foomtime.models.listed_price import listed_price
from foomtime.models.price import priced_usage
from foomtime.usage import PICOS_PER_USD, UsageAccount, UsageDelta

_ROUNDING_PICOS = 1_000


class Meter:
    """The `ReplyProgress` of the reply that is streaming."""

    def __init__(self, launch: Launch, request: SessionTurnRequest) -> None:
        self.muted = False
        """Set while the CLI is being stopped: what it still says is paid for, and not used."""
        self._launch = launch
        self._request = request
        self._pending: UsageDelta | None = None
        self._reported = UsageAccount()

    def begin(self, model_id: str) -> AnthropicFold:
        """The fold for a new reply."""
        self.flush()
        launch = self._launch
        pricing = launch.pricing or listed_price(model_id, None, "anthropic")
        return AnthropicFold(launch.name, self, pricing, pricing)

    def emit(self, event: StreamEvent) -> None:
        if not self.muted:
            self._request.emit(event)

    def text(self, text: str) -> None:
        self.emit(StreamEvent("text", text))

    def reasoning(self, text: str) -> None:
        self.emit(StreamEvent("reasoning", text))

    def usage(self, usage: UsageDelta, *, final: bool = False) -> None:
        self._pending = usage

    def unbilled(self) -> None:
        self._pending = None

    def flush(self) -> None:
        """Report the latest reply, whole or not."""
        usage, self._pending = self._pending, None
        if usage is not None:
            self._report(usage)

    def reconcile(self, result: ResultMessage) -> None:
        """Add what the CLI's totals hold beyond the stream: subagents, compaction and fees."""
        self.flush()
        seen, models = self._reported.usage, (result.model_usage or {}).values()
        cached = sum(model["cacheReadInputTokens"] for model in models)
        written = sum(model["cacheCreationInputTokens"] for model in models)
        input = sum(model["inputTokens"] for model in models) + cached + written
        input = _beyond(input, seen.input_tokens)
        output = _beyond(sum(model["outputTokens"] for model in models), seen.output_tokens)
        cached = _beyond(cached, seen.cached_input_tokens)
        written = _beyond(written, seen.cache_write_tokens)
        cost = _beyond(round((result.total_cost_usd or 0) * PICOS_PER_USD), seen.cost_picos)
        if (price := self._launch.settings.price) is not None:
            rest = priced_usage(price, input, output, cached=cached, written=written)
            cost = rest.cost_picos or 0
        if input or output or cost > _ROUNDING_PICOS:
            self._report(
                UsageDelta(
                    input_tokens=input,
                    output_tokens=output,
                    cached_input_tokens=cached,
                    cache_write_tokens=written,
                    cost_picos=cost,
                    calls=1 if input else 0,
                )
            )

    def _report(self, usage: UsageDelta) -> None:
        self._reported.add(usage)
        self._request.report_usage(usage)


def _beyond(total: int, seen: int | None) -> int:
    return max(total - (seen or 0), 0)
