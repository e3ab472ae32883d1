"""`Program`, and what the runtime reads from its subclasses."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from types import NoneType, UnionType
from typing import Any, ClassVar, Generic, Protocol, Union, Unpack, get_args, get_origin

from msgspec import Raw

from foomtime.config import AgentConfig, merge_config_chain
from foomtime.context import B
from foomtime.errors import (
    FoomtimeConcurrencyError,
    FoomtimeConfigError,
    FoomtimeInputError,
    SchemaError,
)
from foomtime.middleware import ToolMiddleware
from foomtime.runtime.decorators import CONFIG_MARK
from foomtime.runtime.handles import AgentProgramContext
from foomtime.runtime.run import Run
from foomtime.runtime.toolbox import Exposure, Toolbox
from foomtime.schema import Schema, capture_scope, derive_program_input
from foomtime.tools import Tool, ToolLike, ToolOptions, as_tools, exposed_as

NO_INPUT: Any = object()
_BLUEPRINT = "_foomtime_blueprint"


class _MakesTool(Protocol):
    def __call__(
        self, name: str | None = None, **options: Unpack[ToolOptions]
    ) -> Tool[..., Any]: ...


class _AsTool:
    """Like a class method, but an instance's tool runs that instance and not a fresh one."""

    def __get__(self, instance: object, owner: type) -> _MakesTool:
        from foomtime.runtime.program_tool import program_tool

        return partial(program_tool, owner if instance is None else instance)


class Program(Generic[B]):
    """Subclass this with `async def main(self, input: T)`. `Program[B]` types the context."""

    input_schema: ClassVar[Any] = None
    """A type or a `Schema` for the input, in place of `main`'s annotation."""
    tools: Sequence[ToolLike] = ()
    """Native tools beside the exposed methods: tools, functions, agents and program classes."""
    middleware: Sequence[ToolMiddleware] = ()

    _foomtime_run: Run[Any] | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if inspect.isfunction(main := vars(cls).get("main")):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_name in ("__init_subclass__", "__new__"):
                frame = frame.f_back
            capture_scope(main, frame)

    @property
    def agent(self) -> AgentProgramContext[B]:
        """Where turns are made. It exists only while a run is under way."""
        if self._foomtime_run is None:
            raise FoomtimeConcurrencyError(
                f"{type(self).__name__} is not running, so it has no agent. "
                "Start it with run_program."
            )
        return AgentProgramContext(self._foomtime_run)

    as_tool = _AsTool()
    """`as_tool(name, **options)`: a tool with `main`'s parameter. Each call is a nested run."""


class Blueprint:
    """A program class, read once."""

    def __init__(self, cls: type[Program[Any]]) -> None:
        self.name = cls.__name__
        main = getattr(cls, "main", None)
        if main is None or not (
            inspect.iscoroutinefunction(main) or inspect.iscoroutinefunction(inspect.unwrap(main))
        ):
            raise FoomtimeConfigError(f"{self.name} needs an `async def main(self, input: T)`.")
        self.main: Callable[..., Any] = main
        self.config: AgentConfig = merge_config_chain(
            vars(base)[CONFIG_MARK] for base in reversed(cls.__mro__) if CONFIG_MARK in vars(base)
        )
        self.input_schema: Schema[Any] | None = derive_program_input(cls)
        self.parameter = next(iter(list(inspect.signature(main).parameters.values())[1:]), None)
        self.needs_context = any(
            get_origin(base) is Program and _excludes_none(get_args(base)[0])
            for each in cls.__mro__
            for base in vars(each).get("__orig_bases__", ())
        )
        self._methods = list(_exposed_methods(cls))
        self._toolbox = self._build(cls.tools)
        self._tools = tuple(cls.tools)

    def toolbox(self, program: Program[Any] | type[Program[Any]]) -> Toolbox:
        """The class's toolbox, unless `tools` has changed or is the instance's own."""
        tools = program.tools
        unchanged = tools is self._tools or (
            isinstance(tools, list) and tuple(tools) == self._tools
        )
        return self._toolbox if unchanged else self._build(tools)

    def _build(self, tools: Sequence[ToolLike]) -> Toolbox:
        return Toolbox([*self._methods, *map(Exposure, as_tools(tools))], has_control=True)

    def arguments(self, input: object) -> dict[str, Any]:
        """The validated input under its parameter's name; empty where `main` gets none."""
        schema, parameter = self.input_schema, self.parameter
        if schema is None or parameter is None:
            if input is not NO_INPUT and input is not None:
                raise FoomtimeInputError(f"{self.name}.main takes no input. Leave it out.")
            return {}
        if input is NO_INPUT and parameter.default is not parameter.empty:
            return {}
        try:
            if isinstance(input, Raw):
                return {parameter.name: schema.validate_json(input)}
            return {parameter.name: schema.validate(None if input is NO_INPUT else input)}
        except SchemaError as error:
            problem = "needs an input" if input is NO_INPUT else "cannot take this input"
            raise FoomtimeInputError(
                f"{self.name}.main({parameter.name}) {problem}. {error.hint}", issues=error.issues
            ) from error


def blueprint_of(cls: type[Program[Any]]) -> Blueprint:
    """Kept on the class itself, so that it goes when the class does."""
    blueprint: Blueprint | None = vars(cls).get(_BLUEPRINT)
    if blueprint is None:
        blueprint = Blueprint(cls)
        setattr(cls, _BLUEPRINT, blueprint)
    return blueprint


def _excludes_none(business: object) -> bool:
    kind = get_origin(business) or business
    return isinstance(kind, type) and kind not in (Any, object, NoneType, UnionType, Union)


def _exposed_methods(cls: type) -> Iterator[Exposure]:
    # The nearest definition decides, so an override without the decorator is not exposed.
    members = {
        name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()
    }
    for name, member in members.items():
        function = getattr(member, "__func__", member)
        if isinstance(member, Tool) and "self" in inspect.signature(member.function).parameters:
            raise FoomtimeConfigError(f"{name} is a method, so use @foom.expose(tool=True) on it.")
        if (exposed := exposed_as(function)) and not name.startswith("_"):
            method = not isinstance(member, staticmethod)
            tool = Tool(name, function, exposed.tool_options, method=method)
            yield Exposure(tool, exposed.native, exposed.announcement, name)
