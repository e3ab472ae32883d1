"""Values that later mutation cannot change, and their stored form."""

from __future__ import annotations

import pickle
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import cached_property, partial
from io import BytesIO
from typing import Any

from msgspec import Raw, Struct

from foomtime.compose import readers
from foomtime.compose.inventory import Inventory
from foomtime.compose.readers import ReaderSource
from foomtime.errors import WorkflowError
from foomtime.schema import dump_json

_IMMUTABLE = frozenset({str, int, float, bool, bytes, type(None)})
_LONG = 32_768
_MANY = 1_000


class StoredValue(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One value in the resume JSON."""

    json: Raw = Raw()
    types: dict[str, int] = {}
    """How many objects of each class that JSON lacks it held. The names are only compared."""
    unsaved: str | None = None
    """Why there is no `json`."""


class Frozen(ABC):
    """A value as it was. `sources` give the annotations that may rebuild it from JSON."""

    sources: tuple[ReaderSource, ...] = ()
    is_bulky = False

    @abstractmethod
    def thaw(self) -> Any:
        """A new copy of the value."""

    @cached_property
    def stored(self) -> StoredValue:
        try:
            value = self.thaw()
            json, held = Raw(dump_json(value)), Inventory(value)
            stored = StoredValue(json, dict(held.types))
            if stored.types and self._comes_back_changed(value, held, stored):
                raise ValueError("it comes back from JSON changed")
        except Exception as error:
            return StoredValue(unsaved=str(error))
        return stored

    def _comes_back_changed(self, value: object, held: Inventory, stored: StoredValue) -> bool:
        # Its own class stands in for an annotation that may be added before it is resumed.
        own_class = partial(readers.of_result, type(value))
        if (found := _restored(stored, (*self.sources, own_class), [])) is None:
            return False
        restored, holds = found
        # Two copies differ where a class has no equality, which then tells nothing.
        return holds.unwritten != held.unwritten or (restored != value and self.thaw() == value)

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return _Pickled, (pickle.dumps(self.thaw()),)
        except Exception:
            return Loaded, (self.stored,)


class _Immutable(Frozen):
    def __init__(self, value: object) -> None:
        self._value = value

    def thaw(self) -> Any:
        return self._value


class _Copied(_Immutable):
    def thaw(self) -> Any:
        return deepcopy(self._value)


class _Pickled(Frozen):
    """Only a copy in memory, which is many times faster to make than with deepcopy."""

    def __init__(self, image: bytes, texts: Sequence[str | bytes] = ()) -> None:
        self._image = image
        self._texts = texts
        self.is_bulky = bool(texts) or len(image) > _LONG

    def thaw(self) -> Any:
        unpickler = _TextUnpickler(BytesIO(self._image))
        unpickler.texts = self._texts
        try:
            return unpickler.load()
        except Exception as error:
            raise _cannot_copy(error) from error


class _TextPickler(pickle.Pickler):
    """Keeps long texts by reference. That costs a call for each object, so it stops at many."""

    def __init__(self, file: BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.texts: list[str | bytes] = []
        self._objects = 0

    def persistent_id(self, obj: Any) -> int | None:
        self._objects += 1
        if self._objects > _MANY:
            raise OverflowError
        if type(obj) in (str, bytes) and len(obj) > _LONG:
            self.texts.append(obj)
            return len(self.texts) - 1
        return None


class _TextUnpickler(pickle.Unpickler):
    texts: Sequence[str | bytes]

    def persistent_load(self, pid: int) -> str | bytes:
        return self.texts[pid]


class Loaded(Frozen):
    """A value read from JSON. It is plain data until a workflow gives it `sources`."""

    def __init__(self, stored: StoredValue, sources: tuple[ReaderSource, ...] = ()) -> None:
        self.stored = stored
        self.sources = sources

    def thaw(self) -> Any:
        stored = self.stored
        if stored.unsaved is not None:
            raise WorkflowError(f"This value was left out of the JSON: {stored.unsaved}")
        if not self.sources or not stored.types:
            return readers.plain(stored.json)
        problems: list[str] = []
        if found := _restored(stored, self.sources, problems):
            return found[0]
        raise WorkflowError(
            f"The saved value held {', '.join(stored.types)}, and the annotations of the steps "
            "round it do not rebuild that. Annotate the return of the step that made it, or the "
            "parameter of the next, or give the value with state.with_data(value)."
            + "".join(f"\n{problem}" for problem in dict.fromkeys(problems))
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Loaded, (self.stored,)


def freeze(value: object, sources: tuple[ReaderSource, ...] = (), bulky: bool = True) -> Frozen:
    """Keep `value` as it is now. `bulky` says whether to expect long texts in it."""
    frozen: Frozen
    if type(value) in _IMMUTABLE:
        frozen = _Immutable(value)
    else:
        try:
            frozen = _pickled(value, bulky)
        except Exception:  # such as an instance of a local class
            frozen = _Copied(_copy(value))
    frozen.sources = sources
    return frozen


def _pickled(value: object, bulky: bool) -> _Pickled:
    if bulky:
        pickler = _TextPickler(file := BytesIO())
        with suppress(OverflowError):
            pickler.dump(value)
            return _Pickled(file.getvalue(), pickler.texts)
    return _Pickled(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _copy(value: object) -> object:
    try:
        return deepcopy(value)
    except Exception as error:
        raise _cannot_copy(error) from error


def _cannot_copy(error: Exception) -> WorkflowError:
    return WorkflowError(
        f"A snapshot cannot copy the value ({error}). Pass data between steps, and keep clients, "
        "files, locks and generators outside them."
    )


def _restored(
    stored: StoredValue, sources: Iterable[ReaderSource], problems: list[str]
) -> tuple[object, Inventory] | None:
    """`stored` by the first annotation that gives back all the classes that it had."""
    for source in sources:
        try:
            value = source()(stored.json)
            if Counter(stored.types) <= (holds := Inventory(value)).types:
                return value, holds
        except Exception as error:  # users' validators run here
            problems.append(str(error))
    return None
