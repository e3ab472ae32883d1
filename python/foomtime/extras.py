"""Loading the parts of foomtime that need an extra."""

from importlib import import_module
from types import ModuleType

from foomtime.errors import FoomtimeConfigError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`; if a package is missing, say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise FoomtimeConfigError(
            f"This needs foomtime's {extra!r} extra ({error.name} is not installed). "
            f'In the foomtime checkout, run: pip install ".[{extra}]"',
            extra=extra,
        ) from error
