"""The steps that follow a model: its text as it is, or as a typed value."""

from __future__ import annotations

import re
from typing import Any, overload

from typing_extensions import TypeForm

from foomtime.compose import readers
from foomtime.compose.readers import Reader
from foomtime.compose.runnable import Out, Runnable
from foomtime.errors import OutputParserError, SchemaError
from foomtime.schema import Schema, dump_json, schema_for

_FENCE = "```"
# After an opening fence: "json", or any word on a line of its own with more to follow.
_LANGUAGE = re.compile(r"[ \t]*(?:(?i:json[c5]?)|[A-Za-z]++(?=[ \t]*+\r?\n\s*+\S))")


class StringOutputParser(Runnable[str, str]):
    """Returns the text unchanged, and refuses anything else."""

    def parse(self, text: str, /) -> str:
        """`invoke` without awaiting."""
        return _checked_text(text)

    async def invoke(self, input: str, /) -> str:
        return self.parse(input)


class JsonOutputParser(Runnable[str, Out]):
    """Validates JSON text, bare or in one code fence, as the type or the `Schema` `returns`."""

    @overload
    def __init__(self: JsonOutputParser[Any]) -> None: ...
    @overload
    def __init__(self, returns: Schema[Out]) -> None: ...
    @overload
    def __init__(self, returns: TypeForm[Out]) -> None: ...
    def __init__(self, returns: Any = Any) -> None:
        self.schema: Schema[Out] = schema_for(returns)

    @property
    def format_instructions(self) -> str:
        """A sentence for the prompt that asks for JSON of this schema."""
        return f"Reply with only JSON that fits this schema: {dump_json(self.schema.json_schema)}"

    def parse(self, text: str, /) -> Out:
        """`invoke` without awaiting."""
        body = _unfenced(_checked_text(text))
        if not body:
            raise OutputParserError("The text is empty, where JSON was expected.", text=text)
        try:
            return self.schema.validate_json(body)
        except SchemaError as error:
            several = " It has several code fences; ask for one." if f"\n{_FENCE}" in body else ""
            raise OutputParserError(
                f"The text is not the JSON that was expected.{several} {error.hint}",
                text=text,
                issues=error.issues,
            ) from error

    async def invoke(self, input: str, /) -> Out:
        return self.parse(input)

    def _output_reader(self) -> Reader:
        return readers.of_schema(self.schema)


def _checked_text(text: object) -> str:
    if not isinstance(text, str):
        raise OutputParserError(
            f"A parser takes text; got {type(text).__name__}. Put it straight after the model."
        )
    return text


def _unfenced(text: str) -> str:
    bare = text.removeprefix("\ufeff").strip()
    # A fence inside bare JSON is part of a string.
    if bare[:1] + bare[-1:] in ("{}", "[]", '""'):
        return bare
    # From the first fence to the last, so two blocks are an error and never a guess.
    _, opened, rest = bare.partition(_FENCE)
    if not opened:
        return bare
    body, closed, _ = rest.lstrip("`").rpartition(_FENCE)
    if not closed:
        raise OutputParserError(
            "The text's code fence is never closed, so it may have been cut off.", text=text
        )
    body = body.rstrip("`")
    language = _LANGUAGE.match(body)
    return body[language.end() if language else 0 :].strip()
