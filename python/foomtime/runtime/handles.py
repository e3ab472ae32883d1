"""`self.agent`, and the narrower handles made from it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any, Generic, Protocol, Self, TypeVar, TypeVarTuple, Unpack, get_args, overload

from msgspec.structs import replace
from typing_extensions import TypeForm

from foomtime.config import NO_CONFIG, ConfigOptions, as_config, limits_of, merge_config
from foomtime.content import Prompt, prompt_parts
from foomtime.context import B, RunContext
from foomtime.errors import FoomtimeConcurrencyError, FoomtimeConfigError
from foomtime.runtime.conversation import Conversation
from foomtime.runtime.frame import Frame, Span, current_frame
from foomtime.runtime.job import AgentResult, Signal
from foomtime.runtime.limits import Cap, caps_declared_by
from foomtime.runtime.output import LLMToken
from foomtime.runtime.run import Run, check_hooks
from foomtime.runtime.step import Step
from foomtime.runtime.turn import AgentTextStream, ProseTurn, Turn, TurnKind
from foomtime.schema import Schema, schema_for
from foomtime.tools import OnResume
from foomtime.trace.events import Annotation, Log, LogLevel
from foomtime.usage import AgentUsage, UsageAccount

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
AnyHandle = TypeVar("AnyHandle", bound="Handle")
AnyTurn = TypeVar("AnyTurn", bound=Turn[Any])


class AgentOptions(ConfigOptions, total=False):
    """The keywords of a turn or a handle: any config field, and these three."""

    on_token: Callable[[LLMToken], object] | None
    signal: Signal | None
    label: str | None


_PER_CALL = ("on_token", "signal", "label")


class AgentRun(Protocol):
    """Anything that makes turns: `self.agent`, a session or a scope."""

    def do(self, prompt: Prompt, **options: Unpack[AgentOptions]) -> AgentResult[None]: ...
    def prose(self, prompt: Prompt, **options: Unpack[AgentOptions]) -> AgentTextStream: ...
    @overload
    def value(
        self, returns: Schema[T], /, prompt: Prompt, **options: Unpack[AgentOptions]
    ) -> AgentResult[T]: ...
    @overload
    def value(
        self, returns: TypeForm[T], /, prompt: Prompt, **options: Unpack[AgentOptions]
    ) -> AgentResult[T]: ...


class Handle:
    """Holds only what it adds. The rest comes from the frame in which a turn is made."""

    _config = NO_CONFIG
    _caps: tuple[Cap, ...] = ()
    _accounts: tuple[UsageAccount, ...] = ()
    _span: Span | None = None
    _session: Conversation | None = None

    def __init__(self, run: Run[Any]) -> None:
        self._run = run
        self._per_call: dict[str, Any] = {}

    def do(self, prompt: Prompt, **options: Unpack[AgentOptions]) -> AgentResult[None]:
        """Have the model carry a task out with the exposed methods."""
        return self._turn(Turn, "do", prompt, None, options)

    def prose(self, prompt: Prompt, **options: Unpack[AgentOptions]) -> AgentTextStream:
        """Have the model write text. Await it, or iterate over it."""
        return self._turn(ProseTurn, "prose", prompt, None, options)

    @overload
    def value(
        self, returns: Schema[T], /, prompt: Prompt, **options: Unpack[AgentOptions]
    ) -> AgentResult[T]: ...
    @overload
    def value(
        self, returns: TypeForm[T], /, prompt: Prompt, **options: Unpack[AgentOptions]
    ) -> AgentResult[T]: ...
    def value(
        self, returns: Any, /, prompt: Prompt, **options: Unpack[AgentOptions]
    ) -> AgentResult[Any]:
        """Have the model give a validated value of the type, or the `Schema`, `returns`."""
        if isinstance(returns, str):
            raise FoomtimeConfigError('value takes the type first: value(int, "How many?").')
        return self._turn(Turn, "value", prompt, schema_for(returns), options)

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Ts], Awaitable[T]],
        /,
        *arguments: *Ts,
        on_resume: OnResume = ...,
        returns: object = ...,
    ) -> AgentResult[T]: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Ts], T],
        /,
        *arguments: *Ts,
        on_resume: OnResume = ...,
        returns: object = ...,
    ) -> AgentResult[T]: ...
    def step(
        self,
        name: str,
        function: Callable[[*Ts], Any],
        /,
        *arguments: *Ts,
        on_resume: OnResume = "skip",
        returns: Any = None,
    ) -> AgentResult[Any]:
        """Call `function(*arguments)` as an effect that a resumed run does not repeat.

        Its recorded result is restored through the type `returns`, or its return annotation.
        """
        self._check_running()
        schema = None if returns is None else schema_for(returns)
        path, signal = self._per_call.get("path", ()), self._per_call.get("signal")
        if label := self._per_call.get("label"):
            path += (label,)
        return Step(self._frame(), name, function, arguments, on_resume, schema, path, signal)

    @property
    def usage(self) -> AgentUsage:
        """What turns made through this handle have used; on `self.agent`, the whole run's."""
        return (self._accounts[-1] if self._accounts else self._run.account).usage

    def with_options(self, **options: Unpack[AgentOptions]) -> Self:
        """A narrower handle. A cap set here is shared by all the turns made through it."""
        return self._narrowed(type(self), options)

    def session(self, **options: Unpack[AgentOptions]) -> AgentSession:
        """A new transcript, which its turns share."""
        outside = copy(self)
        outside._session = None
        session = outside._narrowed(AgentSession, options)
        config = merge_config(self._run.here().config, session._config)
        session._session = Conversation(self._run, config)
        session._outer_accounts = self._accounts
        return session

    def scope(self, name: str, **options: Unpack[AgentOptions]) -> AgentScope:
        """A named group of turns, with a span of its own in the trace."""
        scope = self._narrowed(AgentScope, options)
        scope._per_call["path"] = (*self._per_call.get("path", ()), name)
        if parent := self._frame().span:
            scope._span = parent.child(scope._accounts[-1], "scope", name)
            self._run.open_scopes[scope._span] = None
        return scope

    def _narrowed(self, kind: type[AnyHandle], options: AgentOptions) -> AnyHandle:
        per_call = {k: v for k, v in options.items() if k in _PER_CALL}
        check_hooks(per_call.get("signal"), "on_token", per_call.get("on_token"))
        config = as_config({k: v for k, v in options.items() if k not in _PER_CALL})
        if self._session is not None:
            self._session.refuse_changes(config)
        handle = object.__new__(kind)
        handle.__dict__.update(self.__dict__)
        handle._config = merge_config(self._config, config)
        # It may be used outside the method that made it, whose caps still hold.
        handle._caps = _joined(self._run.here().caps, self._caps) + caps_declared_by(config)
        handle._accounts = (*self._accounts, UsageAccount())
        handle._per_call = self._per_call | per_call
        return handle

    def _frame(self) -> Frame:
        """The calling code's frame, with what this handle adds."""
        frame = self._run.here()
        if not self._accounts:
            return frame
        # A tool may use the handle that its own turn came from; nothing is counted twice.
        caps = _joined(frame.caps, self._caps)
        seen = set(map(id, frame.accounts))
        accounts = frame.accounts + tuple([a for a in self._accounts if id(a) not in seen])
        span = self._span if self._span and id(self._span.account) not in seen else frame.span
        return Frame(frame.run, frame.job, frame.config, caps, accounts, frame.depth, span)

    def _check_running(self) -> None:
        run = self._run
        if run.closing:
            raise FoomtimeConcurrencyError(
                f"The run of {run.name} has ended. Make and await every turn before main returns."
            )
        if asyncio._get_running_loop() is not run.loop:
            raise FoomtimeConcurrencyError(
                "Turns are made on the run's event loop, not in a thread. Make this method async."
            )
        if run.stop_reason is not None:
            raise run.stop_reason

    def _turn(
        self,
        turn: type[AnyTurn],
        kind: TurnKind,
        prompt: Prompt,
        schema: Schema[Any] | None,
        options: AgentOptions,
    ) -> AnyTurn:
        self._check_running()
        handle = self._narrowed(Handle, options) if options else self
        frame = handle._frame()
        if handle._session is not None and frame.config is not self._run.frame.config:
            handle._session.refuse_method_config(frame.config, handle._config)
        return turn(
            frame,
            kind,
            prompt_parts(prompt),
            schema,
            handle._config,
            handle._session,
            **handle._per_call,
        )


class AgentProgramContext(Handle, Generic[B]):
    """A program's `self.agent`."""

    @property
    def context(self) -> RunContext[B]:
        """The run's business value and lineage."""
        return self._run.context


class AgentSession(Handle):
    """Turns that share a transcript, one at a time."""

    _outer_accounts: tuple[UsageAccount, ...]
    _session: Conversation

    def fork(self) -> AgentSession:
        """A branch from the transcript as it stands. It has its own usage, and shares the caps."""
        branch = copy(self)
        branch._accounts = (*self._outer_accounts, UsageAccount())
        branch._session = self._session.fork()
        return branch


class AgentScope(Handle):
    """Turns under one span. In a `with` block, its span and limits cover all that runs there."""

    def annotate(self, **attributes: object) -> None:
        """Attach values to the span."""
        if self._span is not None:
            self._span.record(Annotation, attributes)

    def log(self, message: str, level: LogLevel = "info") -> None:
        """Put a line in the trace."""
        if level not in get_args(LogLevel):
            raise FoomtimeConfigError(f"level is one of {get_args(LogLevel)}; got {level!r}.")
        if self._span is not None:
            self._span.record(Log, level, message)

    def __enter__(self) -> Self:
        inside = self._frame()
        self._outside = current_frame.get()
        current_frame.set(
            replace(inside, config=merge_config(inside.config, limits_of(self._config)))
        )
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        current_frame.set(self._outside)
        if self._span is not None and self._span in self._run.open_scopes:
            del self._run.open_scopes[self._span]
            self._span.end(error)


def _joined(caps: tuple[Cap, ...], more: tuple[Cap, ...]) -> tuple[Cap, ...]:
    return caps + tuple([cap for cap in more if cap not in caps])
