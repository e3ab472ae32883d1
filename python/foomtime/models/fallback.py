"""A model with others behind it."""

from foomtime.errors import FoomtimeConfigError
from foomtime.models.port import Model, ModelReply, ModelRequest, ReplyProgress, TokenPrice
from foomtime.models.resolve import resolve_model


class FallbackModel(Model):
    """Uses `first`, and each of `rest` in turn while the one before is unavailable.

    The runtime walks the chain, so that each attempt is reserved and priced as its own model.
    """

    def __init__(self, first: str | Model, *rest: str | Model) -> None:
        if not isinstance(first, (str, Model)):
            raise FoomtimeConfigError(
                'FallbackModel takes each model as an argument: a Model or a "provider/id"; '
                f"got {type(first).__name__}."
            )
        self._model = resolve_model(first)
        self.name = self._model.name
        self.max_reply_tokens = self._model.max_reply_tokens
        self.min_reply_tokens = self._model.min_reply_tokens
        later = (self._model.fallback, *rest) if self._model.fallback else rest
        self.fallback = FallbackModel(*later) if later else None

    async def reply(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        return await self._model.reply(request, progress)

    def price_ceiling(self, input_tokens: int) -> TokenPrice | None:
        return self._model.price_ceiling(input_tokens)

    async def input_ceiling(self, request: ModelRequest) -> int:
        return await self._model.input_ceiling(request)
