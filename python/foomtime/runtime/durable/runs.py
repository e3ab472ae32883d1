"""A journaled run, and the runs nested in it. The runtime reaches the journal through these."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from foomtime.approval import Approver
from foomtime.config import AgentConfig, as_config, limits_of, merge_config
from foomtime.content import Part, sendable
from foomtime.errors import (
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeError,
    FoomtimeSuspendedError,
)
from foomtime.journal import RunStatus, as_journal, records
from foomtime.journal.api import checked_run_id
from foomtime.journal.history import usage_of
from foomtime.journal.tables import Start, plain_options
from foomtime.middleware import ToolHandler, ToolMiddleware
from foomtime.runtime.durable import effects, identity, places, values
from foomtime.runtime.durable.entry import Entry
from foomtime.runtime.durable.recorder import Recorder
from foomtime.runtime.durable.turns import TurnEntry
from foomtime.runtime.toolbox import Toolbox
from foomtime.schema import Schema
from foomtime.tools import OnResume, Tool

if TYPE_CHECKING:
    from foomtime.runtime.run import Run, RunOptions, Signature
    from foomtime.runtime.turn import Turn

Body = Callable[["Run[Any]"], Awaitable[Any]]
_MAX_ERROR_LENGTH = 2_000


def journal_run(run: Run[Any], options: RunOptions, signature: Signature | None) -> RunEntry:
    """The entry of a run that has a journal, or is inside a run that has."""
    check_declared(run.name, run.toolbox)
    outer = run.outer and run.outer.run.entry
    if not outer:
        return _Root(run, options, signature)
    if options.get("journal") is not None:
        raise FoomtimeConfigError(
            f"{run.name} is inside a journaled run, and is recorded with it. Drop its journal=."
        )
    return _Nested(outer.recorder, run, options, signature)


def check_declared(name: str, toolbox: Toolbox) -> None:
    undeclared = [n for n, each in toolbox.exposures.items() if each.tool.on_resume is None]
    if undeclared:
        raise FoomtimeConfigError(
            f"A journaled run must know what a resume does with {', '.join(undeclared)} of "
            f'{name}. Pass on_resume= to foom.expose: "skip" for an outside effect, "retry" '
            'for one that is safe to repeat, or "rerun" for a method that changes self.'
        )


class RunEntry(Entry):
    kind = "run"
    _approver: Approver | None

    async def perform(self, body: Body) -> Any:
        raise NotImplementedError

    async def end(self, error: BaseException | None, result: Any) -> None:
        """Called once all that the run started has ended."""
        self.close()

    def turn(
        self, turn: Turn[Any], prompt: tuple[Part, ...], label: str | None, path: tuple[str, ...]
    ) -> TurnEntry:
        return TurnEntry(self.recorder, turn, prompt, label, path)

    def step(
        self,
        name: str,
        path: tuple[str, ...],
        function: Callable[..., Any],
        arguments: tuple[object, ...],
        on_resume: OnResume,
        returns: values.Returns,
    ) -> effects.StepEntry:
        return effects.StepEntry(self.recorder, name, path, function, arguments, on_resume, returns)

    def route(
        self,
        tool: Tool[..., Any],
        layers: Sequence[ToolMiddleware],
        handler: ToolHandler,
        as_sent: str | None,
    ) -> ToolHandler:
        """`handler` behind `layers`, approval and the journal. `as_sent` is a model's text."""
        return partial(
            effects.call_tool, self.recorder, self._approver, tool, layers, handler, as_sent
        )


class _Nested(RunEntry):
    """It is entered again on every resume."""

    def __init__(
        self, recorder: Recorder, run: Run[Any], options: RunOptions, signature: Signature | None
    ) -> None:
        self._input = identity.canonical(signature and signature.inputs)
        super().__init__(recorder, run.name)
        self._wait(1)  # only its turns, steps and calls count as work
        self._run, self._approver = run, run.approver
        self._has_own_id = options.get("run_id") is not None
        context, outer = run.context, (run.outer.run if run.outer else run).context
        business = None if context.business is outer.business else context.business
        conversation = context.lineage.conversation_id
        self._tenant = (
            identity.business_mark(business, recorder.run_id),
            None if conversation == outer.lineage.conversation_id else conversation,
        )
        """Whom it works for, where that is not whom its caller works for."""
        self.carried = identity.carried({"context": business, "run_id": options.get("run_id")})

    async def perform(self, body: Body) -> Any:
        run = self._run
        del self._run
        key = self._key(run.name, self._input, *self._tenant)
        await self.claim(key, values.detail(self._input.decode()))
        if not self._has_own_id:
            lineage = replace(run.context.lineage, run_id=self.id)
            run.context = replace(run.context, lineage=lineage)
        places.enter(self)
        return await body(run)


class _Root(RunEntry):
    """Holds the run in its journal from before `main` starts until all its work has ended."""

    def __init__(self, run: Run[Any], options: RunOptions, signature: Signature | None) -> None:
        journal = as_journal(options["journal"] or "")
        run_id = checked_run_id(run.context.lineage.run_id)
        self._run, self._signature, self._approver = run, signature, run.approver
        self._start = _start_of(run, options, signature)
        self._start.source = journal.source or self._start.source
        self._start.business = identity.business_mark(run.context.business, run_id)
        self._start.conversation_id = run.context.lineage.conversation_id
        self._cleanup = ExitStack()
        self._stored: records.Value | None = None
        self.name = run.name
        self.recorder = Recorder(journal, run_id, run)

    async def perform(self, body: Body) -> Any:
        run, recorder = self._run, self.recorder
        history = (await recorder.writer.open(run.name, self._start)).history()
        returns = self._signature and self._signature.returns
        if not (recorder.writer.is_writing or recorder.is_replay):
            if (stored := recorder.writer.row.result) is not None:
                run.account.add(usage_of(history.entries.values()))
                return values.restore_or_explain(stored, returns, run.name)
            recorder.is_replay = True  # it has finished, with a result that JSON cannot hold
        recorder.load(history)
        if not recorder.is_replay and (cut_off := history.cut_off()):
            recorder.halt(recorder.cut_off(cut_off))
        recorder.spending.charge_run(run.frame.caps)
        self._cleanup.enter_context(places.watching_tasks(run.loop))
        recorder.main_strand = places.begin(recorder)
        result = await body(run)
        if (missed := recorder.missed()) is not None:
            recorder.halt(missed)
        self._stored = _exactly(result, returns) if self._signature else None
        return result

    async def end(self, error: BaseException | None, result: Any) -> None:
        recorder = self.recorder
        self._cleanup.close()
        closing = asyncio.Task(self._store_ending(recorder.halted or error), loop=recorder.loop)
        cancelled = False
        while not closing.done():  # not even a cancellation may leave the run locked
            try:
                await asyncio.wait([closing])
            except asyncio.CancelledError:
                cancelled = True
        closing.result()
        if recorder.halted is None and cancelled:
            raise asyncio.CancelledError
        if recorder.halted is not None and recorder.halted is not error:
            raise recorder.halted

    async def _store_ending(self, error: BaseException | None) -> None:
        recorder, writer = self.recorder, self.recorder.writer
        try:
            await recorder.close()
            if writer.is_writing and hasattr(recorder, "history"):
                fatal = recorder.fatal_entries(error)
                pending = error.pending if isinstance(error, FoomtimeSuspendedError) else ()
                unreached = [] if error else list(recorder.unreached)
                writer.add(records.Ended(fatal, [call.call_id for call in pending], unreached))
                stored = None if error else self._stored
                await writer.end(self._status(error), self._cost(), summary_of(error), stored)
        finally:
            await writer.release()

    def _status(self, error: BaseException | None) -> RunStatus:
        if error is None:
            return "finished"
        if error is self.recorder.halted:
            return "suspended" if isinstance(error, FoomtimeSuspendedError) else "blocked"
        if self.recorder.journal.mode == "take_over":  # only its scheduler knows of a cancellation
            return "queued" if isinstance(error, asyncio.CancelledError) else "failed"
        if isinstance(error, Exception) and not isinstance(error, FoomtimeCancelledError):
            return "failed"
        return "cancelled"

    def _cost(self) -> float | None:
        unreached = self.recorder.unreached.values()
        skipped = (inner for e in unreached for inner in (e.walk() if e.is_closed else (e,)))
        usage = self._run.usage + usage_of(skipped)
        return usage.cost_usd if usage.calls else 0.0


def _exactly(value: object, returns: values.Returns) -> records.Value | None:
    """`None` where JSON cannot hold it. A finished run is then replayed to get its result."""
    try:
        stored = values.store(value, returns)
    except FoomtimeError:
        return None
    return None if stored.form == "inexact" else stored


def _start_of(run: Run[Any], options: RunOptions, signature: Signature | None) -> Start:
    if signature is None:
        return Start("", input_is_lost=True)
    start = Start(identity.digest(signature.inputs), is_typed=signature.returns is not None)
    for given in signature.inputs:
        start.input = input_json(given, signature.input_schema)
        start.input_is_lost = start.input is None
    cls = type(run.instance)
    if run.instance is not None and "<" not in cls.__qualname__:
        file = getattr(sys.modules.get(cls.__module__), "__file__", None)
        start.source = file and f"{file}:{cls.__qualname__}"
    own = {name: value for name, value in options.items() if hasattr(AgentConfig, name)}
    defaults = as_config(options.get("defaults"))
    limits = limits_of(defaults)  # they go with the options, where a resume can raise them
    start.options = plain_options(merge_config(limits, as_config(own)))
    start.defaults = {k: v for k, v in plain_options(defaults).items() if k not in vars(limits)}
    return start


def input_json(given: object, schema: Schema[Any] | None) -> str | None:
    """JSON from which `schema` makes the same input again, if there is such."""
    stored = _exactly(given, schema)
    return stored.json if stored and stored.form in ("plain", "annotation") else None


def summary_of(error: BaseException | None) -> str | None:
    if error is None or isinstance(error, asyncio.CancelledError):
        return None
    return sendable(f"{type(error).__name__}: {error}"[:_MAX_ERROR_LENGTH]).replace("\0", "")
