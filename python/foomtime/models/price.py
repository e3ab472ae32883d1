"""What tokens cost: the `Pricing` protocol, and a price that the user states."""

import math
from typing import Protocol

from msgspec import Struct

from foomtime.errors import FoomtimeConfigError
from foomtime.models.port import TokenPrice
from foomtime.usage import UsageDelta

_PICOS_PER_TOKEN = 1_000_000  # at one dollar a million tokens


class Pricing(Protocol):
    """One model's rates. Money is in units of 1e-12 USD."""

    def ceiling(self, input_tokens: int = 0) -> TokenPrice:
        """The dearest rates for a request of at most this size."""

    def cost_picos(self, input: int, output: int, cached: int = 0, written: int = 0) -> int:
        """One request's cost. `input` includes the tokens read from and written to the cache."""


class Price(Struct, frozen=True):
    """US dollars for a million tokens. The cache rates default to `input`."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for rate in (self.input, self.output, self.cached_input or 0, self.cache_write or 0):
            if not isinstance(rate, (int, float)) or not 0 <= rate < math.inf:
                raise FoomtimeConfigError(f"A price is a finite number, 0 or more; got {rate!r}.")

    def ceiling(self, input_tokens: int = 0) -> TokenPrice:
        """The dearest rates."""
        dearest = max(self.input, self.cached_input or 0, self.cache_write or 0)
        return TokenPrice(_picos(dearest), _picos(self.output))

    def cost_picos(self, input: int, output: int, cached: int = 0, written: int = 0) -> int:
        """One request's cost. `input` includes the tokens read from and written to the cache."""
        return (
            (input - cached - written) * _picos(self.input)
            + cached * _picos(self.input if self.cached_input is None else self.cached_input)
            + written * _picos(self.input if self.cache_write is None else self.cache_write)
            + output * _picos(self.output)
        )


FREE = Price(0, 0)


def priced_usage(
    pricing: Pricing | None,
    input: int | None,
    output: int | None,
    *,
    cached: int | None = None,
    written: int | None = None,
    reasoning: int | None = None,
) -> UsageDelta:
    """One request's usage with its cost. `None` stands for a count that was not reported."""
    cost = None
    if pricing is not None and input is not None and output is not None:
        read = min(cached or 0, input)
        cost = pricing.cost_picos(input, output, read, min(written or 0, input - read))
    elif pricing == FREE:
        cost = 0
    return UsageDelta(
        input_tokens=input,
        output_tokens=output,
        reasoning_tokens=reasoning,
        cached_input_tokens=cached,
        cache_write_tokens=written,
        cost_picos=cost,
    )


def _picos(rate: float) -> int:
    return round(rate * _PICOS_PER_TOKEN)
