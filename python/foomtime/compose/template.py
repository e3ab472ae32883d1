"""`PromptTemplate`: text with named gaps."""

from __future__ import annotations

import re
from collections.abc import Mapping
from string import Formatter
from typing import NamedTuple

from foomtime.compose.runnable import Runnable
from foomtime.content import render_in_template
from foomtime.errors import FoomtimeConfigError, PromptTemplateError

_FORMATTER = Formatter()
# A nested gap, or a width that would make megabytes of padding.
_BAD_SPEC = re.compile(r"[{}]|\d{5}")
_BRACES = "A variable is a plain name, as in {name}. Write {{ and }} for literal braces."


class _Gap(NamedTuple):
    name: str
    conversion: str | None
    spec: str

    def fill(self, value: object) -> str:
        try:
            text, media = render_in_template(
                _FORMATTER.convert_field(value, self.conversion), self.spec
            )
        except (FoomtimeConfigError, TypeError, ValueError) as error:
            raise PromptTemplateError(
                f"{{{self.name}}} cannot show this {type(value).__name__}: {error}",
                variable=self.name,
            ) from error
        if media:
            raise PromptTemplateError(
                f"{{{self.name}}} holds {media[0]!r}, and a template makes only text. "
                "Use a function that returns [text, attachment].",
                variable=self.name,
            )
        return text


class PromptTemplate(Runnable[Mapping[str, object], str]):
    """Fills each `{name}` from a mapping. Text goes in as it is, and other values as JSON."""

    def __init__(self, template: str) -> None:
        self.template = template
        self._pieces = _parse(template)
        self.variables = tuple({p.name: None for p in self._pieces if isinstance(p, _Gap)})
        """The names that it needs, in order of first use."""

    def format(self, values: Mapping[str, object] | None = None, /, **named: object) -> str:
        """The filled text, without awaiting."""
        if values is None:
            values = named
        elif not isinstance(values, Mapping):
            raise PromptTemplateError(
                f"A PromptTemplate takes a mapping with the keys {list(self.variables)}; "
                f"got {type(values).__name__}. Put a step before it that makes one."
            )
        elif named:
            values = {**values, **named}
        if missing := [name for name in self.variables if name not in values]:
            raise PromptTemplateError(
                f"The prompt template has no value for {', '.join(map(repr, missing))}. "
                "Add each to its input.",
                missing=missing,
            )
        return "".join([p if isinstance(p, str) else p.fill(values[p.name]) for p in self._pieces])

    async def invoke(self, input: Mapping[str, object], /) -> str:
        return self.format(input)


def _parse(template: str) -> list[str | _Gap]:
    try:
        fields = list(_FORMATTER.parse(template))
    except (TypeError, ValueError) as error:
        raise PromptTemplateError(f"This is not a prompt template: {error}. {_BRACES}") from None
    pieces: list[str | _Gap] = []
    for text, name, spec, conversion in fields:
        pieces.append(text)
        if name is None:
            continue
        if not name.isidentifier():
            raise PromptTemplateError(f"{name[:40]!r} cannot be a template's variable. {_BRACES}")
        if conversion not in (None, "r", "s", "a") or _BAD_SPEC.search(spec or ""):
            raise PromptTemplateError(
                f"The format of {{{name}}} is not allowed: use !r, !s or !a, no nested braces, "
                f"and widths below 10,000. {_BRACES}"
            )
        pieces.append(_Gap(name, conversion, spec or ""))
    return pieces
