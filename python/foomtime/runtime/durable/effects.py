"""Journaled steps and tool calls: approval, then the intent, the effect and its result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import msgspec

from foomtime.approval import ApprovalRequest, Approver, ask, check_unchanged, denial
from foomtime.calling import late_result
from foomtime.content import sendable
from foomtime.context import ToolContext
from foomtime.errors import FoomtimeConfigError, FoomtimeResumeError, ToolError
from foomtime.journal import records
from foomtime.journal.history import ENDING, Recorded, usage_of
from foomtime.middleware import ToolHandler, ToolMiddleware, compose_tool_middleware
from foomtime.runtime.durable import identity, places, values
from foomtime.runtime.durable.entry import Entry
from foomtime.runtime.durable.failures import store_error
from foomtime.runtime.durable.identity import canonical, digest
from foomtime.runtime.durable.recorder import Recorder
from foomtime.runtime.durable.turns import TurnEntry
from foomtime.runtime.durable.values import Returns, detail
from foomtime.runtime.frame import current_frame
from foomtime.schema import dump_json
from foomtime.tools import OnResume, Tool

Work = Callable[[], Awaitable[Any]]

ALREADY_CALLED = (
    "Not run. This task was interrupted, and these calls had been made by then:\n{calls}\n"
    "Do not repeat them. If yours is a further call, and not one of those, send it again."
)


class _Effect(Entry):
    on_resume: OnResume
    returns: Returns
    is_typed = True
    """Code reads its result, and not only a model."""

    async def _perform(self, work: Work) -> Any:
        recorded = self.recorded
        if self.on_resume == "rerun":
            with self._recording_failure():
                await self._get_approval()
            with places.inside(self):
                return await work()
        if recorded is not None and recorded.is_closed:
            self._book(recorded)
        if recorded is not None and recorded.outcome is not None:
            if recorded.stands and recorded.failure:  # it finished after it was cancelled
                with self._recording_failure():
                    await self._fail_again(recorded, recorded.failure)
            await self.recorder.pacer.wait_for((self.id, ENDING))
            return self._restored(recorded.outcome)
        with self._recording_failure():
            await self._get_approval()
            await self._get_clearance()
            journal = self.recorder.journal
            journal.effects_running += 1
            if journal.winding_down and not self._is_inside_effect():
                journal.effects_running -= 1
                await self.recorder.loop.create_future()
            try:
                return await self._carry_out(work)
            finally:
                journal.effects_running -= 1

    @contextmanager
    def _recording_failure(self) -> Iterator[None]:
        """A cancellation may fall in any wait, also in one for a person or for the disk."""
        try:
            yield
        except (ToolError, GeneratorExit):
            raise
        except BaseException as error:
            self.fail(error)
            raise

    def _is_inside_effect(self) -> bool:
        entry = self.parent
        while entry is not None and not (isinstance(entry, _Effect) and entry.on_resume != "rerun"):
            entry = entry.parent
        return entry is not None

    async def _get_approval(self) -> None:
        pass

    async def _get_clearance(self) -> None:
        recorded, recorder = self.recorded, self.recorder
        goes_on = recorded and recorded.entered and not (recorded.stands or recorder.is_replay)
        if not goes_on:
            await self.go_live()
        if recorded is not None and recorded.is_cut_off:
            self._doubt()
            recorder.halt(recorder.cut_off([recorded]))
        if not goes_on:
            await recorder.clearance(self)
        elif recorded and not recorded.children:  # or it would wait for the entries inside itself
            await recorder.pacer.wait_for_all()
        recorder.check()

    def _doubt(self) -> None:
        """Leave this effect for a person to resolve."""
        self.recorder.writer.add(records.Doubted(self.id))

    async def _carry_out(self, work: Work) -> Any:
        try:
            await self.record(records.Began(self.id, self.on_resume == "retry"))
        except asyncio.CancelledError:
            self.recorder.writer.add(records.Reopened(self.id))
            raise
        if self.on_resume == "skip":
            result, error = await self._with_grace(work)
        else:
            result, error = await self._outcome_of(work)
        if isinstance(error, ToolError):
            await self.record(records.Returned(self.id, error=store_error(error)))
            raise error
        if error is not None:
            self._keep_if_finished(result, error)
            raise error
        try:
            stored = self._stored(result)
        except FoomtimeConfigError as problem:
            self.recorder.halt(self._unstorable(f"has no JSON form. {problem}"))
        await self.record(records.Returned(self.id, stored))
        if self.is_typed and stored.form == "inexact":
            self.recorder.halt(
                self._unstorable(
                    f"would not come back from the journal as the same {type(result).__name__}. "
                    "Annotate the function's return type, or give the step returns=, and resume. "
                    "JSON holds no secret or excluded field: take those from the run's context."
                )
            )
        return result

    async def _outcome_of(self, work: Work) -> tuple[Any, BaseException | None]:
        try:
            with places.inside(self):
                return await work(), None
        except GeneratorExit:
            raise
        except BaseException as error:
            return None, error

    async def _with_grace(self, work: Work) -> tuple[Any, BaseException | None]:
        """Cut off, it would wait for a person. So a cancellation gives it a moment to finish."""
        loop = self.recorder.loop
        body = asyncio.Task(self._outcome_of(work), loop=loop)
        try:
            await asyncio.wait([body])
        except asyncio.CancelledError as cancelled:
            timer = loop.call_later(self.recorder.grace_seconds, body.cancel)
            while not body.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([body])
            timer.cancel()
            if not body.cancelled():
                self._keep_if_finished(*body.result())
            return None, cancelled
        return body.result()

    def _keep_if_finished(self, result: object, error: BaseException | None) -> None:
        """Record the outcome of an effect whose caller is no longer there for it."""
        writer = self.recorder.writer
        if isinstance(error, ToolError):
            writer.add(records.Returned(self.id, error=store_error(error)))
        elif late := (result,) if error is None else late_result(error):
            with suppress(FoomtimeConfigError):
                stored = self._stored(late[0])
                writer.add(records.Returned(self.id, stored))
        writer.flush_soon()

    def _stored(self, result: object) -> records.Value:
        if self.is_typed:
            return values.store(result, self.returns)
        return values.store_for_the_model(result)

    def _unstorable(self, problem: str) -> FoomtimeConfigError:
        return FoomtimeConfigError(f"{self.name} has run, but its result {problem}")

    def _restored(self, outcome: records.Returned) -> Any:
        if outcome.value is None:
            assert outcome.error is not None
            raise self.restored_error(outcome.error)
        if not self.is_typed:
            return values.for_the_model(outcome.value)
        try:
            return values.restore_or_explain(outcome.value, self.returns, str(self))
        except FoomtimeResumeError as error:
            if outcome.value.form == "given":
                self._doubt()
            self._halt_over_record(error)

    def _book(self, recorded: Recorded) -> None:
        """The turns inside it are not made again, but they were paid for."""
        if recorded.children and (frame := current_frame.get()) is not None:
            usage = usage_of(recorded.walk())
            for account in frame.accounts:
                account.add(usage)
            spending = self.recorder.spending
            for inner in recorded.walk():
                spending.charge(spending.narrower(frame.caps), inner)


class StepEntry(_Effect):
    kind = "step"

    def __init__(
        self,
        recorder: Recorder,
        name: str,
        path: tuple[str, ...],
        function: Callable[..., Any],
        arguments: tuple[object, ...],
        on_resume: OnResume,
        returns: Returns,
    ) -> None:
        content = canonical(arguments)
        super().__init__(recorder, name)
        self.on_resume, self.returns = on_resume, returns or function
        if on_resume != "rerun":
            formless = identity.formless(arguments, content)
            self.is_opaque = len(formless) == len(arguments)
            self.carried = identity.carried({**identity.captured(function), **formless})
        self._content = (path, name, content)
        # Of the arguments, only numbers are stored: text or an object may be a credential.
        shown = ", ".join(str(each) if type(each) in (int, float) else "…" for each in arguments)
        self._detail = detail(f"{shown} in {'/'.join(path)}".strip() if path else shown)

    async def perform(self, work: Work) -> Any:
        await self.claim(self._key(*self._content), self._detail)
        return await self._perform(work)


class _Invocation(Entry):
    """The program's own call of a tool. It stands where a turn would, to give it an id."""

    kind = "invoke"


class _Call(_Effect):
    kind = "call"

    def __init__(
        self, recorder: Recorder, tool: Tool[..., Any], approver: Approver | None, arguments: Any
    ) -> None:
        self._shown = dump_json(arguments) if tool.needs_approval else None
        super().__init__(recorder, tool.name)
        self.on_resume = tool.on_resume or "skip"
        self.returns = tool.function
        self._approver = approver
        self._arguments = arguments

    async def perform(self, call_id: str, key: str, about: str, work: Work) -> Any:
        try:
            matcher = self.recorder.matcher
            while (recorded := matcher.next_of(key)) and self._was_asked_otherwise(recorded):
                if not recorded.children:  # effects in there must stop the run, as drift
                    self.recorder.writer.add(records.Forgotten(recorded.id))
                self.recorder.reach(recorded)
            self._become(recorded, call_id, key, about)
            return await self._perform(partial(self._as_approved, work))
        finally:
            self.close()

    def _was_asked_otherwise(self, recorded: Recorded) -> bool:
        """A default or a validator may have changed the arguments since a person saw them."""
        is_denied = recorded.decision is not None and recorded.decision.denial is not None
        will_not_run = is_denied or recorded.is_closed or recorded.is_cut_off
        if self._shown is None or recorded.asked is None or will_not_run:
            return False
        return recorded.asked.digest != digest(self._arguments)

    async def _get_approval(self) -> None:
        shown, recorded = self._shown, self.recorded
        if recorded is not None and recorded.decision is not None:
            reason = recorded.decision.denial
        elif shown is None:
            return
        else:
            await self._get_clearance()
            await self.record(records.Asked(self.id, shown, digest(self._arguments)))
            request = ApprovalRequest(self.id, self.name, msgspec.json.decode(shown))
            if self._approver is None:
                reason = await self.recorder.decision(self, request)
            else:
                reason = await ask(self._approver, request)
                earlier = [d for d in await self.recorder.writer.decisions() if d.id == self.id]
                reason = earlier[0].denial if earlier else reason
                await self.record(records.Decided(self.id, reason))
        if reason is not None:
            raise denial(self.name, reason)

    async def _get_clearance(self) -> None:
        if isinstance(self.parent, TurnEntry) and not self.parent.closed and not self._has_begun():
            self.parent.check_new_call(self.name)
        await super()._get_clearance()

    def _has_begun(self) -> bool:
        return self.recorded is not None and (self.recorded.entered or self.recorded.stands)

    async def _as_approved(self, work: Work) -> Any:
        if self._shown is not None:
            try:
                check_unchanged(self.name, self._shown, self._arguments)
            except FoomtimeConfigError:
                self.recorder.writer.add(records.Reopened(self.id))
                raise
        return await work()


async def call_tool(
    recorder: Recorder,
    approver: Approver | None,
    tool: Tool[..., Any],
    layers: Sequence[ToolMiddleware],
    handler: ToolHandler,
    as_sent: str | None,
    context: ToolContext[Any],
    arguments: Any,
) -> Any:
    """Give the call an id that every attempt arrives at, and journal each use of `handler`."""
    before = canonical(arguments) if layers or as_sent is None else b""
    about = before.decode() if as_sent is None else sendable(as_sent)

    async def journaled(call_id: str, context: ToolContext[Any], final: Any) -> Any:
        after = canonical(final) if layers else before
        call = _Call(recorder, tool, approver, final)
        call.is_typed = bool(layers) or as_sent is None
        key = call_id if after == before else digest(call_id, after)
        return await call.perform(call_id, key, about, partial(handler, context, final))

    def through_middleware(call_id: str) -> Awaitable[Any]:
        route = compose_tool_middleware(layers, partial(journaled, call_id))
        return route(ToolContext(context.run, context.tool_name, call_id), arguments)

    owner = places.current_strand(recorder, recorder.main_strand).owner
    if as_sent is not None and isinstance(owner, TurnEntry):
        return await through_middleware(_id_in_turn(owner, tool.name, as_sent))
    invocation = _Invocation(recorder, tool.name)
    try:
        await invocation.claim(invocation._key(tool.name, before), detail(about))
        with places.inside(invocation):
            return await through_middleware(digest(invocation.id))
    finally:
        invocation.close()


def _id_in_turn(turn: TurnEntry, name: str, as_sent: str) -> str:
    """By content, since a harness that owns its loop may make its calls in another order."""
    content: object = as_sent
    with suppress(ValueError):  # text that was mended
        content = msgspec.json.decode(as_sent)
    stem = digest(turn.id, name, content)
    turn.calls[stem] = turn.calls.get(stem, 0) + 1
    call_id = stem if turn.calls[stem] == 1 else digest(stem, turn.calls[stem])
    if turn.is_delegated and turn.recorded is not None:
        _remind(turn, turn.recorded, name, call_id)
    return call_id


def _remind(turn: TurnEntry, recorded: Recorded, name: str, call_id: str) -> None:
    """Such a harness begins its turn anew, and its model may word a finished call differently."""
    if any(call.id == call_id for call in recorded.children):
        return
    untold = {
        call.id: f"{name}({call.opened.detail}) gave: {_outcome_text(call.outcome)}"
        for call in recorded.children
        if call.opened.name == name and call.entered and call.id not in turn.told
        if turn.recorder.matcher.is_unclaimed(call)
    }
    if untold:
        turn.told |= frozenset(untold)
        raise ToolError(ALREADY_CALLED.format(calls="\n".join(untold.values())))


def _outcome_text(outcome: records.Returned | None) -> str:
    if outcome is None:
        return "no result. To finish it, send exactly that call."
    return outcome.value.json if outcome.value else outcome.error.message if outcome.error else ""
