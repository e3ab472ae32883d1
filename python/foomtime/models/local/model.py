"""`LocalModel`: loads its weights on first use, and answers through the engine."""

from __future__ import annotations

import asyncio
import math
import os
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from foomtime.errors import FoomtimeConfigError
from foomtime.extras import import_extra
from foomtime.models.local.transcript import Transcript
from foomtime.models.local.weights import gguf_path
from foomtime.models.port import Model, ModelReply, ModelRequest, ReplyProgress, TokenPrice
from foomtime.models.price import FREE

if TYPE_CHECKING:
    from foomtime.models.local.engine import Engine

_SMALL_MODEL_PARAMETERS = 3_000_000_000


class LocalModel(Model):
    """A model that llama.cpp runs in this process. It is free, and reads only text.

    Args:
        model: A GGUF file, a folder of safetensors, or a Hugging Face repository.
        context_tokens: The most that a prompt and its reply can hold. Memory grows with it.
        threads: CPU threads. The default is one for each physical core.
        temperature: 0 always takes the likeliest token.
        guard_calls: Drop a call that repeats one of the same turn, or whose id the model made
            up. The default is to do so for models under three billion parameters.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        context_tokens: int = 8192,
        threads: int | None = None,
        temperature: float = 0.0,
        guard_calls: bool | None = None,
    ) -> None:
        for option, count in (("context_tokens", context_tokens), ("threads", threads)):
            if count is not None and (type(count) is not int or not 0 < count < 2**31):
                raise FoomtimeConfigError(f"{option} is a whole number above 0; got {count!r}.")
        if not isinstance(temperature, (int, float)) or not 0 <= temperature < math.inf:
            raise FoomtimeConfigError(f"temperature is a number, 0 or more; got {temperature!r}.")
        self._source = os.fspath(model)
        self.name = f"local/{self._source}"
        self._context_tokens = context_tokens
        self._threads = threads
        self._temperature = temperature
        self._guard_calls = guard_calls
        self._lock = threading.Lock()
        self._loading: Future[Engine] | None = None

    async def load(self) -> None:
        """Download and load the weights now, and not during the first turn."""
        await self._engine()

    def close(self) -> None:
        """Free the weights once the replies under way are done. A later turn loads them again."""
        self._loading = None

    async def reply(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        progress.unbilled()
        if request.thinking is not None:
            raise FoomtimeConfigError(f"{self.name} cannot think first. Leave thinking unset.")
        transcript = Transcript(request, self.name)
        engine = await self._engine()
        if self._guard_calls is None:
            self._guard_calls = await engine.parameter_count() < _SMALL_MODEL_PARAMETERS

        from foomtime.models.local.reply import Reply

        reply = Reply(
            engine,
            self.name,
            request,
            transcript,
            progress,
            temperature=self._temperature,
            guarded=self._guard_calls,
        )
        try:
            return await reply.write()
        finally:
            reply.report_usage()

    def price_ceiling(self, input_tokens: int) -> TokenPrice:
        return FREE.ceiling()

    async def _engine(self) -> Engine:
        with self._lock:
            loading = self._loading
            if loading is None or (loading.done() and loading.exception()):
                loading = self._loading = Future()
                loading.set_running_or_notify_cancel()  # One waiter's cancellation spares the rest.
                # A daemon, so that Ctrl-C does not wait for a download.
                threading.Thread(target=self._load, args=(loading,), daemon=True).start()
        return await asyncio.wrap_future(loading)

    def _load(self, loading: Future[Engine]) -> None:
        try:
            engine = import_extra("foomtime.models.local.engine", "local").Engine
            path = gguf_path(self._source)
            loading.set_result(engine(path, self.name, self._context_tokens, self._threads))
        except BaseException as error:
            loading.set_exception(error)
