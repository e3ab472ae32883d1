"""From a `"provider/id"` string to its `Model`."""

import asyncio
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from threading import Lock, Thread

from foomtime.config import did_you_mean
from foomtime.errors import FoomtimeConfigError
from foomtime.extras import import_extra
from foomtime.models.port import Model

DEFAULT_MODEL = "local/HuggingFaceTB/SmolLM2-1.7B-Instruct"

# provider: the module, its class (which takes the id), and the extra that it needs
_PROVIDERS = {
    "anthropic": ("foomtime.models.anthropic", "AnthropicModel", "anthropic"),
    "openai": ("foomtime.models.openai", "OpenAIModel", "openai"),
    "ollama": ("foomtime.models.openai", "OllamaModel", "openai"),
    "local": ("foomtime.models.local", "LocalModel", "local"),
}
_PREFIXES = (*(f"{provider}/" for provider in _PROVIDERS), "claude-code/")

_one_import_at_a_time = Lock()


def names_provider(model: str | None) -> bool:
    """Whether `model` starts with a built-in provider."""
    return model is not None and model.startswith(_PREFIXES)


def resolve_model(model: str | Model) -> Model:
    """The model that a string names. Models are shared, so that clients and weights are too."""
    return _named(model) if isinstance(model, str) else model


async def preload(name: str) -> None:
    """Import a model's SDK and prices off the event loop, which they would hold for a second."""
    loaded = _load_in_thread(name)
    if not loaded.done():
        await asyncio.wrap_future(loaded)


@lru_cache(maxsize=256)
def _load_in_thread(name: str) -> Future[None]:
    loaded: Future[None] = Future()
    loaded.set_running_or_notify_cancel()  # so that no waiter can cancel it for the others

    def load() -> None:
        # After a failure here, each turn meets it for itself.
        with _one_import_at_a_time, suppress(Exception):
            _named(name).price_ceiling(0)
        loaded.set_result(None)

    Thread(target=load, name="foomtime-import").start()
    return loaded


@lru_cache(maxsize=256)
def _named(name: str) -> Model:
    provider, _, model_id = name.partition("/")
    if provider == "claude-code" and model_id:
        raise FoomtimeConfigError(
            f"{name} runs its own loop, so it cannot stand where a raw model must, as in a "
            f'FallbackModel. Use "anthropic/{model_id}" there.'
        )
    if provider not in _PROVIDERS or not model_id:
        raise FoomtimeConfigError(
            f"Unknown model {name!r}.{did_you_mean(provider + '/', _PREFIXES)} Write provider/id, "
            f'such as "anthropic/claude-sonnet-5-6". Providers: {", ".join(_PREFIXES)}.'
        )
    module, factory, extra = _PROVIDERS[provider]
    model: Model = getattr(import_extra(module, extra), factory)(model_id)
    return model
