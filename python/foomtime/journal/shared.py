"""Things that a process must have only one of for each journal."""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from typing import Any, ClassVar, Generic, Self, TypeVar

T = TypeVar("T")


class Shared(ABC, Generic[T]):
    """One instance for each location, while it has users. `acquire` it, and `release` it once."""

    _open: ClassVar[dict[str, Any]]
    _registry: ClassVar[threading.Lock]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls._forget_all()
        if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads or locks
            os.register_at_fork(after_in_child=cls._forget_all)

    @classmethod
    def _forget_all(cls) -> None:
        cls._open, cls._registry = {}, threading.Lock()

    def __init__(self, location: str) -> None:
        self._location = location
        self._users = 0

    @classmethod
    def acquire(cls, location: str) -> Self:
        with cls._registry:
            if location not in cls._open:
                cls._open[location] = cls(location)
            shared: Self = cls._open[location]
            shared._users += 1
            return shared

    def release(self) -> T | None:
        """The last user gets what `_close` gives."""
        with self._registry:
            self._users -= 1
            if self._users:
                return None
            self._open.pop(self._location, None)
            return self._close()

    @abstractmethod
    def _close(self) -> T:
        """No other instance is made for the location until this returns."""
