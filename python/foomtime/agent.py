"""`Agent`: instructions and tools, as a run of one turn."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any, TypeVar, Unpack, overload

from msgspec import Struct
from typing_extensions import TypeForm

from foomtime.calling import resolved
from foomtime.config import AgentConfig, ConfigOptions, merge_config
from foomtime.content import Part, Prompt, parts_text, prompt_parts, render_result
from foomtime.context import RunContext
from foomtime.errors import (
    FoomtimeConfigError,
    FoomtimeRepairExhaustedError,
    ToolError,
    ToolNotFoundError,
    ToolValidationError,
)
from foomtime.memory import Memory
from foomtime.middleware import ToolMiddleware, checked_middleware
from foomtime.runtime import wording
from foomtime.runtime.entry import run_sync
from foomtime.runtime.gate import RequestPolicy
from foomtime.runtime.handles import AgentProgramContext
from foomtime.runtime.output import LLMToken
from foomtime.runtime.passes import Pass, Passes
from foomtime.runtime.run import Run, RunOptions, Signature, check_hooks
from foomtime.runtime.toolbox import Exposure, Toolbox
from foomtime.runtime.turn import Turn
from foomtime.schema import Schema, schema_for
from foomtime.tools import Tool, ToolLike, ToolOptions, as_tools
from foomtime.trace.events import Listener
from foomtime.usage import AgentUsage

T = TypeVar("T")

DEFAULT_AGENT_STEPS = 20
_TEXT: Any = object()


class ModelRetry(Struct, frozen=True):
    """`max_attempts` in all for a request; the wait before retry n is `n * backoff_ms`."""

    max_attempts: int = 1
    backoff_ms: float = 0

    def __post_init__(self) -> None:
        if self.max_attempts < 1 or not self.backoff_ms >= 0:
            raise FoomtimeConfigError("ModelRetry needs max_attempts >= 1 and backoff_ms >= 0.")


class RuntimePolicy(Struct, frozen=True):
    """A limit on each model request, and retries. Where given, it beats `retries`."""

    model_timeout_ms: float | None = None
    model_retry: ModelRetry | None = None

    def __post_init__(self) -> None:
        if self.model_timeout_ms is not None and not self.model_timeout_ms > 0:
            raise FoomtimeConfigError("model_timeout_ms must be above zero.")


class AgentState(Struct, frozen=True):
    """What hooks are told about a run."""

    input: str
    context: RunContext[Any]
    usage: AgentUsage


class AgentHooks(Struct, frozen=True):
    """Sync or async callbacks. Any object with either method serves as well."""

    on_start: Callable[[AgentState], object] | None = None
    on_end: Callable[[AgentState, Any], object] | None = None
    """Called with the result, when the run succeeds."""


class AgentRunOptions(RunOptions, total=False):
    """The keywords of `Agent.run`."""

    on_token: Callable[[LLMToken], object] | None


class Agent:
    """A model with tools. It keeps no state of its own, so concurrent runs may share it."""

    def __init__(
        self,
        *,
        name: str = "agent",
        instructions: str | None = None,
        tools: Sequence[ToolLike] = (),
        passes: Sequence[Pass] = (),
        hooks: object = (),
        memory: Memory | None = None,
        middleware: Sequence[ToolMiddleware] = (),
        runtime_policy: RuntimePolicy | None = None,
        context: object = None,
        on_event: Listener | None = None,
        **config: Unpack[ConfigOptions],
    ) -> None:
        _check_parts(instructions, passes, memory, runtime_policy)
        self.name = name
        self.config = merge_config(AgentConfig(system_prompt=instructions), AgentConfig(**config))
        self.toolbox = Toolbox(map(Exposure, as_tools(tools)), has_control=False)
        self._passes = Passes(tuple(passes)) if passes else None
        self._on_start, self._on_end = _hook_functions(hooks)
        self._memory = memory
        self._middleware = checked_middleware(middleware)
        check_hooks(None, "on_event", on_event)
        self._context, self._on_event = context, on_event
        policy = runtime_policy or RuntimePolicy()
        retry, timeout = policy.model_retry, policy.model_timeout_ms
        self._retries = AgentConfig(retries=retry.max_attempts - 1 if retry else None)
        self._policy = RequestPolicy(
            timeout / 1000 if timeout else None, retry.backoff_ms / 1000 if retry else None
        )

    @overload
    async def run(self, prompt: Prompt, **options: Unpack[AgentRunOptions]) -> str: ...
    @overload
    async def run(
        self, prompt: Prompt, returns: Schema[T], **options: Unpack[AgentRunOptions]
    ) -> T: ...
    @overload
    async def run(
        self, prompt: Prompt, returns: TypeForm[T], **options: Unpack[AgentRunOptions]
    ) -> T: ...
    async def run(
        self, prompt: Prompt, returns: Any = _TEXT, **options: Unpack[AgentRunOptions]
    ) -> Any:
        """Work on `prompt`, and give the final text, or a value of the type `returns`."""
        parts = prompt_parts(prompt)
        schema = None if returns is _TEXT else schema_for(returns)
        on_token = options.pop("on_token", None)
        check_hooks(None, "on_token", on_token)
        if options.get("context") is None:
            options["context"] = self._context
        return await Run(
            self.name,
            lambda run: self._main(run, parts, schema, on_token),
            self.config,
            options,
            self.toolbox,
            middleware=self._middleware,
            own_listener=self._on_event,
            signature=Signature(parts if len(parts) == 1 else (parts,), None, schema),
        )

    @overload
    def run_sync(self, prompt: Prompt, **options: Unpack[AgentRunOptions]) -> str: ...
    @overload
    def run_sync(
        self, prompt: Prompt, returns: Schema[T], **options: Unpack[AgentRunOptions]
    ) -> T: ...
    @overload
    def run_sync(
        self, prompt: Prompt, returns: TypeForm[T], **options: Unpack[AgentRunOptions]
    ) -> T: ...
    def run_sync(
        self, prompt: Prompt, returns: Any = _TEXT, **options: Unpack[AgentRunOptions]
    ) -> Any:
        """`run` for sync code."""
        return run_sync(lambda: self.run(prompt, returns, **options))

    async def stream(self, prompt: Prompt, **options: Unpack[RunOptions]) -> AsyncGenerator[str]:
        """A run's text as it comes. Closing the iterator or cancelling its reader stops it."""
        texts: asyncio.Queue[str | None] = asyncio.Queue()

        def on_token(token: LLMToken) -> None:
            if token.kind == "text":
                texts.put_nowait(token.text)

        run = asyncio.create_task(self.run(prompt, on_token=on_token, **options))
        run.add_done_callback(lambda _: texts.put_nowait(None))
        try:
            while (text := await texts.get()) is not None:
                yield text
            await run
        finally:
            if run.cancel():
                await asyncio.wait([run])

    def as_tool(self, name: str | None = None, **options: Unpack[ToolOptions]) -> Tool[..., Any]:
        """This agent as a tool that takes `input`. Each call is a nested run."""

        async def ask(input: str) -> str:
            if not input.strip():
                raise ToolError(wording.EMPTY_INPUT)
            return await self.run(input)

        name = name or self.name
        description = wording.ASK_AGENT.format(name=name)
        return Tool(name, ask, {"description": description, "on_resume": "rerun", **options})

    async def _main(
        self,
        run: Run[Any],
        parts: tuple[Part, ...],
        schema: Schema[Any] | None,
        on_token: Callable[[LLMToken], object] | None,
    ) -> Any:
        text, context = parts_text(parts), run.context
        for hook in self._on_start:
            await resolved(hook(AgentState(text, context, run.usage)))
        if self._memory is not None and (past := await _recall(run, self._memory, text)):
            parts = (wording.RECALLED.format(text=past), *parts)
        turn: Turn[Any] = Turn(
            run.frame,
            "prose" if schema is None else "value",
            parts,
            schema,
            self._retries,
            on_token=on_token,
            policy=self._policy,
            passes=self._passes,
            default_steps=DEFAULT_AGENT_STEPS,
        )
        try:
            result = await turn
        except FoomtimeRepairExhaustedError as error:
            if error.channel == "return" or not turn.dispatcher.is_exhausted():  # a nested run's
                raise
            kind = ToolNotFoundError if error.channel == "dispatch" else ToolValidationError
            raise kind(str(error), **error.data) from error
        if self._memory is not None:
            await resolved(self._memory.remember(context, text, render_result(result)[0]))
        for hook in self._on_end:
            await resolved(hook(AgentState(text, context, run.usage), result))
        return result


async def _recall(run: Run[Any], memory: Memory, prompt: str) -> str:
    async def recall() -> str:
        return await resolved(memory.recall(run.context, prompt))

    # What is recalled goes into the prompt, so a resumed run must get the same.
    if run.entry is None:
        return await recall()
    return await AgentProgramContext(run).step("recall", recall, on_resume="retry")


def _check_parts(instructions: object, passes: object, memory: object, policy: object) -> None:
    if not isinstance(instructions, (str, type(None))):
        raise FoomtimeConfigError(f"instructions must be text; got {instructions!r}.")
    if not isinstance(passes, (list, tuple)) or not all(map(callable, passes)):
        raise FoomtimeConfigError(f"passes must be a list of functions; got {passes!r}.")
    if memory is not None and not (hasattr(memory, "recall") and hasattr(memory, "remember")):
        raise FoomtimeConfigError("memory needs recall and remember, as InMemoryMemory() has.")
    if not isinstance(policy, (RuntimePolicy, type(None))):
        raise FoomtimeConfigError(f"runtime_policy must be a RuntimePolicy; got {policy!r}.")


def _hook_functions(hooks: object) -> tuple[list[Callable[..., object]], ...]:
    sources = hooks if isinstance(hooks, (list, tuple)) else () if hooks is None else (hooks,)
    for source in sources:
        if not (hasattr(source, "on_start") or hasattr(source, "on_end")):
            raise FoomtimeConfigError(
                f"hooks takes AgentHooks, or objects with on_start or on_end; got {source!r}."
            )
    return tuple(
        [hook for source in sources if (hook := getattr(source, name, None))]
        for name in ("on_start", "on_end")
    )
