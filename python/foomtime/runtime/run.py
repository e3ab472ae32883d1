"""A run: the root of turns, and the state that they share."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from msgspec.structs import replace

from foomtime.approval import Approver, no_approver
from foomtime.calling import is_async, wait_out
from foomtime.config import (
    DEFAULT_MAX_CONCURRENCY,
    AgentConfig,
    ConfigOptions,
    as_config,
    limits_of,
    merge_config,
    with_depth_from,
)
from foomtime.context import RunContext, child_lineage, root_lineage
from foomtime.errors import FoomtimeCancelledError, FoomtimeConcurrencyError, FoomtimeConfigError
from foomtime.harness import OpenSession
from foomtime.middleware import ToolMiddleware, checked_middleware
from foomtime.runtime.frame import Frame, Span, current_frame, enclosing_frame, guarded
from foomtime.runtime.job import Job, Signal
from foomtime.runtime.limits import SLOTS, Cap, caps_declared_by
from foomtime.runtime.route import invoke_in_run
from foomtime.tools import active_route
from foomtime.trace.events import Listener

if TYPE_CHECKING:
    from foomtime.journal import JournalLike
    from foomtime.runtime.conversation import Conversation
    from foomtime.runtime.durable.runs import RunEntry
    from foomtime.runtime.program import Program
    from foomtime.runtime.toolbox import Toolbox
    from foomtime.schema import Schema

T = TypeVar("T", covariant=True)


class RunOptions(ConfigOptions, total=False):
    """The keywords of `run_program` and `Agent.run`: any config field, and these."""

    defaults: AgentConfig | ConfigOptions | None
    """Config that the program's own overrides."""
    harnesses: Mapping[str, OpenSession] | None
    default_harness: str | None
    signal: Signal | None
    on_event: Listener | None
    context: object
    """A `RunContext`, or just the business value."""
    conversation_id: str | None
    middleware: Sequence[ToolMiddleware] | None
    run_id: str | None
    journal: JournalLike | None
    """A SQLite file or a Postgres URL. Running a `run_id` that it already has resumes that run."""
    approve: Approver | None
    """Asked before each call of a tool with `approval=True`."""


class Signature(NamedTuple):
    """What a journal needs to know a run again, and to give back its result."""

    inputs: tuple[object, ...]
    input_schema: Schema[Any] | None = None
    returns: Schema[Any] | Callable[..., Any] | None = None


_RUN_ONLY = RunOptions.__annotations__.keys() - ConfigOptions.__annotations__.keys()


class Run(Job[T]):
    """Runs `body`. Inside another run, it inherits that run's limits, context and trace."""

    entry: RunEntry | None = None
    """Its link to the journal, if it has one."""

    def __init__(
        self,
        name: str,
        body: Callable[[Run[Any]], Awaitable[T]],
        own_config: AgentConfig,
        options: RunOptions,
        toolbox: Toolbox,
        *,
        instance: Program[Any] | None = None,
        middleware: tuple[ToolMiddleware, ...] = (),
        own_listener: Listener | None = None,
        signature: Signature | None = None,
    ) -> None:
        outer = enclosing_frame()
        super().__init__(outer.job if outer else None)
        if self.parent is not None and self.parent.stopping:
            raise FoomtimeCancelledError(f"{name} was not started: its caller is being stopped.")
        if outer and outer.job.loop is not self.loop:
            raise FoomtimeConcurrencyError(
                f"{name} was started on a second event loop inside a run, whose limits could not "
                "hold there. In a tool's thread, call run_program_sync."
            )
        signal, listener = options.get("signal"), options.get("on_event")
        check_hooks(signal, "on_event", listener)
        self.name = name
        self.outer = outer
        self.toolbox = toolbox
        self.instance = instance
        self.context = _context(name, options, outer)
        self.started = self.loop.time()
        self.to_close: dict[Conversation, Callable[[], Awaitable[object]]] = {}
        """The open harness sessions that have an `aclose`."""
        self.open_scopes: dict[Span, None] = {}
        self._body = body
        self._inherit(options, outer.run if outer else None)
        self.all_middleware = self.run_middleware + middleware

        config = merge_config(as_config(options.get("defaults")), own_config)
        config = merge_config(
            config, as_config({k: v for k, v in options.items() if k not in _RUN_ONLY})
        )
        caps, accounts, span = caps_declared_by(config), (self.account,), None
        if outer is None:
            self.frame = Frame(self, self, config, caps, accounts, 0, None)
        else:
            span = outer.span
            if config.max_call_depth is not None:  # it counts this run's own turns
                config = with_depth_from(config, outer.depth)
            self.frame = Frame(
                self,
                self,
                merge_config(_inherited(outer.config, config), config),
                outer.caps + caps,
                outer.accounts + accounts,
                outer.depth,
                None,
            )
        if options.get("journal") is not None or (outer and outer.run.entry):
            from foomtime.runtime.durable.runs import journal_run

            self.entry = journal_run(self, options, signature)
        elif toolbox.needing_approval and self.approver is None:
            raise no_approver(toolbox.needing_approval[0])
        emit = span.emit if span else None
        self._listeners: tuple[Listener, ...] = outer.run._listeners if outer else ()
        for each in (listener, own_listener):
            if each is not None and each not in self._listeners:
                self._listeners += (each,)
                emit = guarded(each, emit)
        if emit is not None:
            run_id = self.context.lineage.run_id
            self.frame.span = Span(emit, span, self.account, "program", name, run_id=run_id)
        self._start(signal)
        if (duration := config.max_program_duration) is not None:
            self.keep_timer(self.stop_at(self.started, "max_program_duration", duration))

    def _inherit(self, options: RunOptions, parent: Run[Any] | None) -> None:
        middleware = options.get("middleware")
        self.run_middleware: tuple[ToolMiddleware, ...] = (
            () if middleware is None else checked_middleware(middleware)
        )
        self.harnesses: Mapping[str, OpenSession] = options.get("harnesses") or {}
        self.default_harness: str | None = options.get("default_harness")
        self.approver: Approver | None = options.get("approve")
        if self.approver is not None and not callable(self.approver):
            raise FoomtimeConfigError(f"approve must be a function; got {self.approver!r}.")
        if parent is None:
            self.default_slots: Cap = Cap(SLOTS, DEFAULT_MAX_CONCURRENCY)
        else:
            self.default_slots = parent.default_slots
            self.run_middleware = parent.run_middleware + self.run_middleware
            self.harnesses = {**parent.harnesses, **self.harnesses}
            self.default_harness = self.default_harness or parent.default_harness
            self.approver = self.approver or parent.approver

    def here(self) -> Frame:
        """This run's view of the calling code, which may be inside a nested run."""
        frame = own = current_frame.get()
        while own is not None and own.run is not self:
            own = own.run.outer
        if frame is None or own is None:
            return self.frame
        if own is frame:
            return frame
        config = merge_config(own.config, limits_of(frame.config))
        return Frame(self, frame.job, config, frame.caps, frame.accounts, frame.depth, frame.span)

    def tighter_deadline(self, config: AgentConfig) -> asyncio.TimerHandle | None:
        """A timer for a narrower scope's `max_program_duration`, to cancel when it ends."""
        duration = config.max_program_duration
        if duration is None or duration is self.frame.config.max_program_duration:
            return None
        return self.stop_at(self.started, "max_program_duration", duration)

    async def _work(self) -> T:
        active_route.set(invoke_in_run)
        result: T = await (
            self._body(self) if self.entry is None else self.entry.perform(self._body)
        )
        if forgotten := sum(not job.claimed and not job.closing for job in self.children):
            warnings.warn(
                f"{self.name} ended with {forgotten} turn(s) that nobody awaited, which were "
                "cancelled. Await or abort each turn.",
                RuntimeWarning,
                stacklevel=1,
            )
        return result

    def _keeps_children(self) -> bool:
        return False

    async def _close(self, error: BaseException | None, result: Any) -> None:
        try:
            if self.to_close:
                await wait_out([self.loop.create_task(each.close()) for each in self.to_close])
        finally:
            if self.instance is not None:
                del vars(self.instance)["_foomtime_run"]
            for scope in reversed(self.open_scopes):
                scope.end()
            self.open_scopes.clear()
            if self.frame.span is not None:
                self.frame.span.end(error)
            if self.entry is not None:
                await self.entry.end(error, result)


def check_hooks(signal: object, name: str, callback: object) -> None:
    """Refuse a signal or a callback that would otherwise be ignored in silence."""
    if signal is not None and not isinstance(signal, Signal):
        raise FoomtimeConfigError(
            f"signal must be an asyncio.Event or a threading.Event; got {signal!r}."
        )
    if callback is not None and (not callable(callback) or is_async(callback)):
        raise FoomtimeConfigError(
            f"{name} must be a plain function, not async: it is called as the reply streams. "
            "To await things, have it call put_nowait on a queue."
        )


def _context(name: str, options: RunOptions, outer: Frame | None) -> RunContext[Any]:
    business, run_id = options.get("context"), options.get("run_id")
    conversation_id = options.get("conversation_id")
    if outer is not None and business is outer.run.context:
        business = None
    if isinstance(business, RunContext):
        business, lineage = business.business, business.lineage
    elif outer is None:
        return RunContext(business, root_lineage(name, run_id, conversation_id))
    else:
        parent = outer.run.context
        business = parent.business if business is None else business
        lineage = child_lineage(parent.lineage, name)
    if run_id is not None:
        root_run_id = lineage.root_run_id if lineage.parent_run_id else run_id
        lineage = replace(lineage, run_id=run_id, root_run_id=root_run_id)
    if conversation_id is not None:
        lineage = replace(lineage, conversation_id=conversation_id)
    return RunContext(business, lineage)


def _inherited(outer: AgentConfig, own: AgentConfig) -> AgentConfig:
    """A nested run takes its caller's limits, and its model unless it names one."""
    limits = limits_of(outer)
    if own.model is not None or own.harness is not None:
        return limits
    return merge_config(limits, AgentConfig(model=outer.model, harness=outer.harness))
