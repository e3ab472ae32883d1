"""Published prices, from the data that genai-prices bundles. Nothing is fetched."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta
from decimal import Decimal

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from foomtime.models.port import TokenPrice
from foomtime.models.price import FREE, Price, Pricing

_RATES = ("input_mtok", "output_mtok", "cache_read_mtok", "cache_write_mtok")
# Charges that the four rates of a `Price` cannot express, and so cannot bound.
_OTHER_CHARGES = ("requests_kcount", "output_reasoning_mtok", "output_citation_mtok")
_LONGEST_REQUEST = timedelta(hours=1)


def listed_price(
    model_id: str, address: str | None, provider: str | None, service_tier: str | None = None
) -> Pricing | None:
    """The price at the provider that owns `address`, or else at `provider`; `None` if unlisted."""
    snapshot = get_snapshot()
    try:
        if address is not None:
            provider = snapshot.find_provider(None, None, address).id
    except LookupError:
        pass
    if provider is None:
        return None
    if provider == "openrouter" and model_id.endswith(":free"):
        return FREE
    try:
        _, model = snapshot.find_provider_model(model_id, None, provider, None)
    except LookupError:
        return None
    context = {"service_tier": service_tier} if service_tier not in (None, "default") else {}
    if context and all(variant.when != context for variant in model.price_variants or ()):
        return None
    prices = model.get_prices(datetime.now(UTC))
    if None in (prices.input_mtok, prices.output_mtok):
        return None
    if any(getattr(prices, charge) for charge in _OTHER_CHARGES):
        return None
    return _ListedPrice(model, service_tier if context else None)


class _ListedPrice:
    """Rates that may depend on the request's size, the date and the time of day."""

    def __init__(self, model: ModelInfo, service_tier: str | None) -> None:
        self._model = model
        self._service_tier = service_tier
        self._tier_tables: dict[int, list[tuple[int, Price, TokenPrice]]] = {}

    def ceiling(self, input_tokens: int = 0) -> TokenPrice:
        now = datetime.now(UTC)
        input = output = 0
        for when in (now, now + _LONGEST_REQUEST):
            for start, _, dearest in self._tiers(when):
                if input_tokens > start:
                    input, output = max(input, dearest.input), max(output, dearest.output)
        return TokenPrice(input, output)

    def cost_picos(self, input: int, output: int, cached: int = 0, written: int = 0) -> int:
        # Crossing into a tier reprices the whole request.
        for start, price, _ in self._tiers(datetime.now(UTC)):
            if input > start:
                return price.cost_picos(input, output, cached, written)
        raise ValueError(f"A token count cannot be negative; got {input}.")

    def _tiers(self, when: datetime) -> list[tuple[int, Price, TokenPrice]]:
        """Each tier's rates, and the input size above which they apply, largest first."""
        key = id(self._model.get_prices(when))  # The model keeps each of its price lists alive.
        if key not in self._tier_tables:
            context = {"service_tier": self._service_tier} if self._service_tier else None
            self._tier_tables[key] = _tier_table(self._model.get_prices(when, context))
        return self._tier_tables[key]


def _tier_table(prices: ModelPrice) -> list[tuple[int, Price, TokenPrice]]:
    rates = [getattr(prices, name) for name in _RATES]
    tiers = [tier for rate in rates if isinstance(rate, TieredPrices) for tier in rate.tiers]
    table = []
    for start in sorted({-1, *(tier.start for tier in tiers)}, reverse=True):
        input, output, cached, written = (_rate_above(rate, start) for rate in rates)
        price = Price(input or 0, output or 0, cached, written)
        table.append((start, price, price.ceiling()))
    return table


def _rate_above(rate: Decimal | TieredPrices | None, start: int) -> float | None:
    if isinstance(rate, TieredPrices):
        rate = [rate.base, *(tier.price for tier in rate.tiers if tier.start <= start)][-1]
    return None if rate is None else float(rate)
