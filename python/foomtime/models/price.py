"""A price that the user states."""

import math

from msgspec import Struct

from foomtime.errors import FoomtimeConfigError
from foomtime.models.port import TokenPrice

_PICOS_PER_TOKEN = 1_000_000  # at one dollar a million tokens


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

    def ceiling(self) -> TokenPrice:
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


def _picos(rate: float) -> int:
    return round(rate * _PICOS_PER_TOKEN)
