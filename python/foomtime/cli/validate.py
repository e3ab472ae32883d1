"""`foomtime validate`: check a file of tool calls against a schema, a line at a time."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from foomtime.errors import FoomtimeConfigError, FoomtimeInputError, SchemaError

if TYPE_CHECKING:
    from foomtime.schema import Schema

# Just past the schema layer's limit on a text, so that it refuses a longer line itself.
_LONGEST_LINE = (64 << 20) + 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "schema",
        metavar="SCHEMA",
        help="a JSON Schema file, or FILE:NAME for a function, a tool or a type",
    )
    parser.add_argument(
        "calls",
        metavar="CALLS.jsonl",
        help="one call's arguments on each line; - for standard input",
    )
    parser.add_argument(
        "--strict", action="store_true", help="refuse the slips that would be mended"
    )
    parser.add_argument("--json", action="store_true", help="report each line as JSON")


def run(args: argparse.Namespace) -> int:
    from foomtime.cli.streams import claim_stdout

    out = claim_stdout()
    schema = _load_schema(args.schema, args.strict)
    report: Callable[..., str] = _as_json if args.json else _as_text
    valid = mended = invalid = 0
    piped = args.calls == "-"
    with contextlib.nullcontext(sys.stdin.buffer) if piped else open(args.calls, "rb") as calls:
        for number, line in _lines(calls, args.calls):
            try:
                repairs = schema.read_json(line)[1]
            except SchemaError as error:
                invalid += 1
                out.write(report(number, "invalid", error.hint.split("\n"), error.issues))
            else:
                if not repairs:
                    valid += 1
                    continue
                mended += 1
                out.write(report(number, "mended", repairs, ()))
            if piped:
                out.flush()
    out.flush()
    print(f"{valid} valid, {mended} mended, {invalid} invalid", file=sys.stderr)
    return 1 if invalid else 0


def _load_schema(target: str, strict: bool) -> Schema[Any]:
    from foomtime.cli.loading import load_target, split_target
    from foomtime.schema import Schema

    file, name = split_target(target)
    if name is None and not file.endswith(".py"):
        text = Path(file).read_bytes().removeprefix(codecs.BOM_UTF8)
        try:
            document = Schema(Any, strict=True).validate_json(text)
        except SchemaError as error:
            raise FoomtimeConfigError(f"{file} cannot be read as JSON: {error.hint}") from None
        return Schema.from_json_schema(document, strict=strict)
    found: Any = load_target(target)
    # A tool carries its schema.
    for candidate in (found, None if isinstance(found, type) else getattr(found, "schema", None)):
        if isinstance(candidate, Schema):
            return Schema(candidate, strict=True) if strict else candidate
    if isinstance(found, dict):
        return Schema.from_json_schema(found, strict=strict)
    is_type = isinstance(found, type) or hasattr(found, "__args__") or not callable(found)
    return Schema(found, strict=strict) if is_type else Schema.from_function(found, strict=strict)


def _lines(calls: BinaryIO, name: str) -> Iterator[tuple[int, bytes]]:
    """The lines that are not blank, with their numbers."""
    for number, line in enumerate(iter(lambda: calls.readline(_LONGEST_LINE), b""), 1):
        rest = line
        while len(rest) == _LONGEST_LINE and not rest.endswith(b"\n"):
            rest = calls.readline(_LONGEST_LINE)
        if number == 1:
            if line.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise FoomtimeInputError(f"{name} is UTF-16. Save it as UTF-8.")
            line = line.removeprefix(codecs.BOM_UTF8)
        if line and not line.isspace():
            yield number, line.rstrip(b"\r\n")


def _as_text(number: int, status: str, messages: list[str], issues: object) -> str:
    from foomtime.trace.text import one_line

    label = "mended: " if status == "mended" else ""
    return "".join(f"line {number}: {label}{one_line(message, 1000)}\n" for message in messages)


def _as_json(number: int, status: str, messages: list[str], issues: Any) -> str:
    from foomtime.schema import dump_json

    details = {"issues": [issue._asdict() for issue in issues]} if issues else {"repairs": messages}
    return dump_json({"line": number, "status": status, **details}) + "\n"
