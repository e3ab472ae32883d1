"""A program or an agent named on the command line, behind one way to run it."""

from __future__ import annotations

import inspect
from typing import Any, TypeGuard

import msgspec

from foomtime.agent import Agent
from foomtime.cli.inputs import read_input
from foomtime.cli.loading import load_target
from foomtime.errors import FoomtimeConfigError
from foomtime.runtime.entry import run_program
from foomtime.runtime.program import NO_INPUT, Program, blueprint_of
from foomtime.schema import Schema

Target = type[Program[Any]] | Program[Any] | Agent


def is_target(value: object) -> TypeGuard[Target]:
    if inspect.isclass(value):
        return issubclass(value, Program) and hasattr(value, "main")
    return isinstance(value, (Program, Agent))


def load_named(target: str) -> object:
    """The object that `FILE:NAME` names, or the one program or agent in `FILE`."""
    return load_target(target, is_target, "program or agent")


def load_runnable(target: str) -> Target:
    """Like `load_named`, for a command that will run it."""
    found = load_named(target)
    if not is_target(found):
        raise FoomtimeConfigError(
            f"{target} cannot be run. Name an Agent, or a Program that has `async def main`."
        )
    return found


def input_for(target: Target, argument: str | None) -> str | None:
    """The JSON text of the input that an INPUT argument gives, or `None` for no input."""
    if isinstance(target, Agent):
        return read_input(argument, Schema(str), is_optional=False)
    blueprint = blueprint_of(target if isinstance(target, type) else type(target))
    schema, parameter = blueprint.input_schema, blueprint.parameter
    if schema is None or parameter is None:
        return read_input(argument, None, is_optional=True)
    has_default = parameter.default is not parameter.empty
    return read_input(argument, schema, has_default or schema.is_valid_json("null"))


async def run_target(target: Target, input_json: str | None, **options: Any) -> object:
    """Run it with the options of `run_program`."""
    if isinstance(target, Agent):
        return await target.run(Schema(str).validate_json(input_json or '""'), **options)
    program: Any = target
    given = NO_INPUT if input_json is None else msgspec.Raw(input_json)
    return await run_program(program, given, **options)
