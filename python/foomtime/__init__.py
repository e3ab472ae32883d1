"""Typed Python programs that coordinate language models."""

from importlib import import_module
from importlib.util import find_spec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from foomtime._api import *  # noqa: F403
else:
    # The runtime loads on first use, so `foomtime.schema` and the command line start without it.
    def __getattr__(name: str) -> object:
        if name.isidentifier() and not name.startswith("__") and find_spec(f"foomtime.{name}"):
            return import_module(f"foomtime.{name}")
        if name == "__all__" or not name.startswith("_"):
            api = import_module("foomtime._api")
            globals().update({public: getattr(api, public) for public in api.__all__})
            globals()["__all__"] = api.__all__
            if name in globals():
                return globals()[name]
        raise AttributeError(f"module 'foomtime' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return import_module("foomtime._api").__all__
