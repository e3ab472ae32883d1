"""What a value is made of, to tell whether its JSON gives all of it back."""

from __future__ import annotations

import dataclasses
import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from functools import cached_property
from itertools import chain, filterfalse
from typing import Any

_PLAIN_LEAVES = frozenset({str, int, bool, type(None)})
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class Inventory:
    """Of a value that `dump_json` accepts. It is taken a level and a class at a time, for speed."""

    def __init__(self, value: object) -> None:
        self.types: Counter[str] = Counter()
        """How many objects it holds of each class that JSON lacks."""
        self.unwritten: Counter[object] = Counter()
        """The leaves under attributes that JSON leaves out, which only a class can rebuild."""
        self._left_out: list[Any] = []
        level = [value]
        while level:
            level = self._members(_by_class(level))
        self._take_left_out()

    def _take_left_out(self) -> None:
        seen: dict[int, object] = {}  # A link to a parent leads back to where it came from.
        while self._left_out:
            groups, self._left_out = _by_class(self._left_out), []
            # These need not be finite, and as text a NaN equals itself.
            self.unwritten.update(map(repr, groups.pop(float, ())))
            for kind, items in groups.items():
                if issubclass(kind, (*_COLLECTIONS, Mapping)) or any(_fields(kind)):
                    groups[kind] = [seen.setdefault(id(x), x) for x in items if id(x) not in seen]
                elif kind.__hash__ not in (None, object.__hash__):
                    self.unwritten.update(items)
            members = self._members(groups)
            self._left_out += members

    def _members(self, groups: dict[type, list[Any]]) -> list[Any]:
        """Count these objects, and give the ones that JSON writes inside them."""
        members: list[Any] = []
        for kind, items in groups.items():
            if kind in _PLAIN_LEAVES or not items:
                continue
            if kind is float:
                for number in filterfalse(math.isfinite, items):
                    raise ValueError(f"JSON has no {number}")
                continue
            if kind is not list and kind is not dict:
                self.types[kind.__name__] += len(items)
            if issubclass(kind, _COLLECTIONS):
                members += chain.from_iterable(items)
            elif issubclass(kind, Mapping):
                members += chain.from_iterable([item.values() for item in items])
                for key_kind, count in Counter(map(type, chain.from_iterable(items))).items():
                    if key_kind is not str:
                        self.types[f"{key_kind.__name__} key"] += count
            else:
                members += self._attributes(kind, items)
        return members

    def _attributes(self, kind: type, records: list[Any]) -> list[Any]:
        written, left_out = _fields(kind)
        if written or left_out:
            assigned = set(chain.from_iterable([getattr(it, "__dict__", ()) for it in records]))
            left_out += [
                name
                for name in assigned.difference(written, left_out, ["__orig_class__"])
                if not isinstance(getattr(kind, name, None), cached_property)
            ]
        self._left_out += [getattr(it, name, None) for name in left_out for it in records]
        return [getattr(it, name, None) for name in written for it in records]


def _by_class(items: list[Any]) -> dict[type, list[Any]]:
    groups: defaultdict[type, list[Any]] = defaultdict(list)
    for item in items:
        groups[type(item)].append(item)
    return groups


def _fields(kind: Any) -> tuple[list[str], list[str]]:
    """A record's fields: those that JSON holds, and the others."""
    if dataclasses.is_dataclass(kind):
        fields = {field.name: field.init for field in dataclasses.fields(kind)}
    elif hasattr(kind, "__pydantic_fields__"):
        fields = {name: not field.exclude for name, field in kind.__pydantic_fields__.items()}
        fields["__pydantic_extra__"] = True
    elif hasattr(kind, "__attrs_attrs__"):
        fields = {field.name: field.init for field in kind.__attrs_attrs__}
    else:
        fields = dict.fromkeys(getattr(kind, "__struct_fields__", ()), True)
    return [name for name in fields if fields[name]], [name for name in fields if not fields[name]]
