"""`foomtime schema`: print what the model will see."""

from __future__ import annotations

import argparse
from typing import Any


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE[:NAME]",
        help="a Python file, and a program, agent, tool, function or type in it",
    )


def run(args: argparse.Namespace) -> int:
    import msgspec

    from foomtime.cli.streams import claim_stdout, write_text
    from foomtime.cli.targets import load_named

    out = claim_stdout()
    description = _describe(load_named(args.target), args.target)
    write_text(out, msgspec.json.format(msgspec.json.encode(description)).decode())
    return 0


def _describe(subject: Any, target: str) -> object:
    import inspect
    from functools import partial

    from foomtime.cli.loading import split_target
    from foomtime.cli.targets import is_target, load_named
    from foomtime.errors import FoomtimeConfigError
    from foomtime.models import ToolSpec
    from foomtime.runtime.preview import preview
    from foomtime.schema import schema_for
    from foomtime.tools import Tool, as_tool

    if is_target(subject):
        return preview(subject)
    owner, _, name = target.rpartition(".")
    if "." in (split_target(target)[1] or "") and is_target(program := load_named(owner)):
        seen = preview(program)
        for spec in (*seen.tools, *seen.methods):
            if spec.name == name:
                return spec
        raise FoomtimeConfigError(f"The model cannot see {name}. Mark it with @foom.expose.")
    if isinstance(subject, (Tool, partial)) or inspect.isroutine(subject):
        tool = as_tool(subject)
        return ToolSpec(tool.name, tool.description, tool.schema.json_schema)
    if subject is None or isinstance(subject, (str, int, float, list, dict)):
        raise FoomtimeConfigError(
            f"{target} is a plain value. Name a program, an agent, a tool, a function or a type."
        )
    return schema_for(subject).json_schema
