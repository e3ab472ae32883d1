"""A function that a model may call, with its schema."""

from __future__ import annotations

import inspect
import re
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from typing import (
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypedDict,
    TypeVar,
    Unpack,
    get_args,
    overload,
)

from msgspec import Struct
from typing_extensions import TypeForm

from foomtime.approval import Approver, after_approval
from foomtime.calling import has_blocked, in_thread, is_async
from foomtime.config import did_you_mean
from foomtime.context import RunContext, ToolContext, new_id, root_lineage
from foomtime.errors import FoomtimeConfigError, SchemaError, ToolValidationError
from foomtime.middleware import (
    ToolHandler,
    ToolMiddleware,
    checked_middleware,
    compose_tool_middleware,
)
from foomtime.schema import FunctionSpec, Schema, capture_scope, describe_function, schema_for

P = ParamSpec("P")
A = TypeVar("A")
R = TypeVar("R", covariant=True)
T = TypeVar("T")

OnResume: TypeAlias = Literal["skip", "retry", "rerun"]

RESERVED_PREFIX = "foom_"
# The strictest provider's rule, so that a tool works with them all.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
EXPOSE_MARK = "__foomtime_exposed__"


class ToolOptions(TypedDict, total=False):
    """What `tool` and `foom.expose` share."""

    description: str
    """Defaults to the docstring."""
    parallel: bool
    """May run at the same time as neighbouring calls that also say so."""
    thread: bool
    """Whether a sync body runs in a worker thread. Functions do by default; methods do not."""
    middleware: Sequence[ToolMiddleware]
    approval: bool
    """Each call waits for `approve=`, or for a decision in the journal."""
    on_resume: OnResume
    """In a resumed run, `skip` and `retry` give a finished call's result, and `rerun` calls again.

    A call that was cut off waits for a person under `skip`, and runs again under `retry`.
    """
    prompt_snippet: str
    """A line about the tool for the system prompt."""
    prompt_guidelines: Sequence[str]
    """Rules for using it, for the system prompt."""


class Exposed(Struct, frozen=True):
    """What `foom.expose` was told about a method."""

    native: bool
    announcement: str | None
    options: ToolOptions

    @property
    def tool_options(self) -> ToolOptions:
        return {"thread": False, **self.options}


def exposed_as(function: object) -> Exposed | None:
    """The mark that `foom.expose` left on a function, bound or not."""
    mark = getattr(getattr(function, "func", function), EXPOSE_MARK, None)
    return mark if isinstance(mark, Exposed) else None


class Tool(Generic[P, R]):
    """Made by `tool`. Calling it calls the plain function; `invoke` takes the model's route."""

    def __init__(
        self,
        name: str,
        function: Callable[P, R],
        options: ToolOptions,
        *,
        schema: Schema[Any] | None = None,
        method: bool = False,
    ) -> None:
        check_tool(name, function, options)
        self.name = name
        self.function = function
        self.options = options
        self.parallel = options.get("parallel", False)
        self.needs_approval = options.get("approval", False)
        self.on_resume: OnResume | None = options.get("on_resume", None if method else "skip")
        """`None` for a method that does not say: it may change `self`, so no default is right."""
        self.middleware = checked_middleware(options.get("middleware", ()))
        self._given_schema = schema
        self._method = method
        self._threaded = options.get("thread", True) and not is_async(function)
        self._may_block = not is_async(function)
        # With its own schema, the function takes the value and, if it asks for it, the context.
        self._takes_context = schema is not None and _wants_context(function)

    @cached_property
    def _spec(self) -> FunctionSpec:
        return describe_function(self.function, method=self._method)

    @cached_property
    def schema(self) -> Schema[Any]:
        """The schema of the arguments. It is derived on first use."""
        return self._spec.schema if self._given_schema is None else self._given_schema

    @cached_property
    def description(self) -> str:
        if "description" in self.options or self._given_schema is not None:
            return self.options.get("description", "")
        return self._spec.description

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if self.needs_approval:
            raise FoomtimeConfigError(f"{self.name} needs approval. Call it through invoke().")
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def as_tool(self) -> Tool[P, R]:
        return self

    @overload
    async def invoke(
        self: Tool[P, Coroutine[Any, Any, T]], arguments: object = ..., *, approve: Approver = ...
    ) -> T: ...
    @overload
    async def invoke(self, arguments: object = ..., *, approve: Approver = ...) -> R: ...
    async def invoke(self, arguments: object = "{}", *, approve: Approver | None = None) -> Any:
        """Validate `arguments` (JSON text or a mapping), and call the tool through middleware.

        `approve` is for a call outside any run. Inside one, the run's own approval applies.
        """
        try:
            if isinstance(arguments, (str, bytes)):
                checked = self.schema.validate_json(arguments)
            else:
                checked = self.schema.validate(arguments)
        except SchemaError as error:
            raise ToolValidationError(
                f"Bad arguments for {self.name}: {error.hint}", tool=self.name, issues=error.issues
            ) from error
        route = active_route.get()
        if route is not None:
            if approve is not None:
                raise FoomtimeConfigError("Inside a run, pass approve= to the run, not to invoke.")
            return await route(self, checked)
        context = ToolContext(RunContext(None, root_lineage(self.name)), self.name, new_id())
        return await self.route(self.function, (), approve)(context, checked)

    def route(
        self,
        function: Callable[..., Any],
        outer: tuple[ToolMiddleware, ...],
        approver: Approver | None,
    ) -> ToolHandler:
        """The `outer` middleware, this tool's own, approval, and then `handle`."""
        handler: ToolHandler = partial(self.handle, function)
        if self.needs_approval:
            handler = after_approval(approver, handler)
        return compose_tool_middleware(outer + self.middleware, handler)

    async def handle(
        self, function: Callable[..., Any], context: ToolContext[Any], arguments: Any
    ) -> Any:
        """The innermost step of a call. `function` is this tool's own, bound if it is a method."""
        if self._given_schema is None:
            if self._spec.injected:
                arguments = {**arguments, **dict.fromkeys(self._spec.injected, context)}
            call = partial(self._spec.call, function, arguments)
        elif self._takes_context:
            call = partial(function, arguments, context)
        else:
            call = partial(function, arguments)
        if self._threaded:
            result = await in_thread(f"The tool {self.name}", call)
        elif self._may_block:
            started = time.monotonic()
            result = call()
            self._may_block = not has_blocked(self.name, started)
        else:
            result = call()
        return await result if isinstance(result, Awaitable) else result


class SupportsTool(Protocol):
    """A tool, an agent or a program class."""

    def as_tool(self) -> Tool[..., Any]: ...


ToolLike: TypeAlias = SupportsTool | Callable[..., Any]

active_route: ContextVar[Callable[[Tool[..., Any], Any], Awaitable[Any]] | None] = ContextVar(
    "foomtime_route", default=None
)
"""Set inside a run, so that `invoke` passes that run's middleware too."""


@overload
def tool(
    function: Callable[P, T], /, *, name: str = ..., **options: Unpack[ToolOptions]
) -> Tool[P, T]: ...
@overload
def tool(
    *,
    name: str,
    schema: Schema[A],
    execute: Callable[[A], T] | Callable[[A, ToolContext[Any]], T],
    **options: Unpack[ToolOptions],
) -> Tool[..., T]: ...
@overload
def tool(
    *,
    name: str,
    schema: Mapping[str, Any],
    execute: Callable[[Any], T] | Callable[[Any, ToolContext[Any]], T],
    **options: Unpack[ToolOptions],
) -> Tool[..., T]: ...
@overload
def tool(
    *,
    name: str,
    schema: TypeForm[A],
    execute: Callable[[A], T] | Callable[[A, ToolContext[Any]], T],
    **options: Unpack[ToolOptions],
) -> Tool[..., T]: ...
@overload
def tool(
    *, name: str = ..., execute: Callable[P, T], **options: Unpack[ToolOptions]
) -> Tool[P, T]: ...
@overload
def tool(
    *, name: str = ..., **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, T]], Tool[P, T]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    schema: Any = None,
    execute: Callable[..., Any] | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Make a tool from a typed function, or from a `schema` and `execute(value[, ctx])`.

    `schema` is a `Schema`, a type, or a JSON Schema document.
    """
    if isinstance(schema, Mapping):
        schema = Schema.from_json_schema(dict(schema))
    elif schema is not None:
        schema = schema_for(schema)

    def build(function: Callable[..., Any], frames_up: int = 1) -> Tool[..., Any]:
        if schema is None and inspect.isfunction(function):
            capture_scope(function, sys._getframe(frames_up))
        own_name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        exposed = exposed_as(function)  # its guards go wherever the method does
        merged = options if exposed is None else exposed.tool_options | options
        return Tool(own_name if name is None else name, function, merged, schema=schema)

    given = function if function is not None else execute
    return build if given is None else build(given, frames_up=2)


def as_tools(candidates: Sequence[ToolLike]) -> list[Tool[..., Any]]:
    """The tools for a `tools` list."""
    if not isinstance(candidates, Iterable) or isinstance(candidates, (str, Mapping)):
        raise FoomtimeConfigError(f"tools must be a list of tools; got {candidates!r}.")
    return [as_tool(candidate) for candidate in candidates]


def as_tool(candidate: ToolLike) -> Tool[..., Any]:
    """The tool for an entry of a `tools` list."""
    if hasattr(candidate, "as_tool"):
        made: Tool[..., Any] = candidate.as_tool()
        return made
    return tool(candidate)


def _wants_context(function: Callable[..., Any]) -> bool:
    """Whether `execute` has a second parameter that is required, or annotated `ToolContext`."""
    try:
        second = list(inspect.signature(function).parameters.values())[1]
    except (IndexError, ValueError):  # ValueError: a builtin with no signature
        return False
    positional = second.kind in (second.POSITIONAL_ONLY, second.POSITIONAL_OR_KEYWORD)
    return positional and (
        second.default is second.empty or "ToolContext" in str(second.annotation)
    )


def check_tool(name: str, function: object, options: Mapping[str, object]) -> None:
    """Refuse a tool that could not work, where it is defined."""
    if not callable(function):
        raise FoomtimeConfigError(f"A tool is a function, an agent or a program; got {function!r}.")
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise FoomtimeConfigError(
            f"{name!r} cannot name a tool: use 1 to 64 ASCII letters, digits, _ and -."
        )
    if name.startswith(RESERVED_PREFIX):
        raise FoomtimeConfigError(f"Rename {name!r}: the prefix {RESERVED_PREFIX} is reserved.")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise FoomtimeConfigError(f"{name} is a generator. A tool returns one result.")
    known = ToolOptions.__annotations__
    for option in options.keys() - known.keys():
        raise FoomtimeConfigError(
            f"{name}: a tool has no option {option!r}.{did_you_mean(option, known)}"
        )
    if isinstance(options.get("prompt_guidelines"), str):
        raise FoomtimeConfigError(f"{name}: prompt_guidelines must be a list of lines.")
    if not isinstance(options.get("approval", False), bool):
        raise FoomtimeConfigError(f"{name}: approval is True or False. The run takes approve=.")
    check_on_resume(name, options.get("on_resume", "skip"))


def check_on_resume(name: str, on_resume: object) -> None:
    if on_resume not in get_args(OnResume):
        raise FoomtimeConfigError(
            f"{name}: on_resume is one of {get_args(OnResume)}; got {on_resume!r}."
        )
