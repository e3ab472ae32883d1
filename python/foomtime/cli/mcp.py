"""`foomtime mcp`: serve a file's programs, agents and tools over standard input and output."""

from __future__ import annotations

import argparse
import asyncio
import inspect
import symtable
import sys
from importlib.util import decode_source
from pathlib import Path
from types import ModuleType
from typing import Any

from foomtime.agent import Agent
from foomtime.cli.loading import load_module, load_target, split_target
from foomtime.cli.streams import claim_stdout
from foomtime.errors import FoomtimeConfigError
from foomtime.runtime.program import Program
from foomtime.tools import Tool, as_tool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="FILE[:NAME]",
        help="serve NAME, or every public program, agent and tool that FILE defines",
    )
    parser.add_argument("--name", help="the server's name (default: the first file's)")


def run(args: argparse.Namespace) -> int:
    from foomtime.mcp import serve_stdio

    protocol = claim_stdout()  # before the user's file can print
    found = {id(value): (name, value) for each in args.targets for name, value in _find(each)}
    tools = [_tool(name, value) for name, value in found.values()]
    name = args.name or Path(split_target(args.targets[0])[0]).stem
    print(f"Serving over stdio: {', '.join(tool.name for tool in tools)}", file=sys.stderr)
    asyncio.run(serve_stdio(tools, name=name, stdout=protocol))
    return 0


def _find(target: str) -> list[tuple[str, object]]:
    file, name = split_target(target)
    if name is not None:
        return [(name.rpartition(".")[2], load_target(target))]
    module = load_module(file)
    public = getattr(module, "__all__", None)
    names = _defined_in(module) if public is None else set(public)
    found = [item for item in vars(module).items() if item[0] in names and _is_servable(item[1])]
    if not found:
        raise FoomtimeConfigError(
            f"{file} defines no program, agent or tool. Mark a function with @tool, "
            f"or name it: {file}:NAME."
        )
    return found


def _defined_in(module: ModuleType) -> set[str]:
    """The public names that the file itself binds, so that an import is never served unasked."""
    source = decode_source(Path(inspect.getfile(module)).read_bytes())
    symbols = symtable.symtable(source, module.__name__, "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_assigned() and not s.get_name().startswith("_")}


def _is_servable(value: object) -> bool:
    if isinstance(value, type):
        return issubclass(value, Program) and hasattr(value, "main")
    return isinstance(value, (Agent, Tool))


def _tool(variable: str, value: Any) -> Tool[..., Any]:
    if isinstance(value, Agent) and value.name == "agent":  # it was given no name
        return value.as_tool(variable)
    return as_tool(value)
