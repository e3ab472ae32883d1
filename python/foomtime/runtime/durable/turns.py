"""A journaled turn: its replies come from the record for as long as that lasts."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn
from weakref import WeakKeyDictionary

from foomtime.config import prompt_text
from foomtime.content import Part, parts_text
from foomtime.harness import HarnessSession, SessionTurnResult, ToolExecResult
from foomtime.journal import records
from foomtime.journal.history import Recorded
from foomtime.models import Model, ModelReply, ModelRequest, StopReason, ToolCall, ToolResults
from foomtime.models.port import CUT_OFF
from foomtime.runtime.durable import places
from foomtime.runtime.durable.entry import Entry
from foomtime.runtime.durable.identity import digest
from foomtime.runtime.durable.recorder import Recorder, changed
from foomtime.runtime.durable.spending import RecordedAllowance
from foomtime.runtime.durable.values import detail
from foomtime.runtime.gate import Gate
from foomtime.runtime.limits import SLOTS
from foomtime.runtime.request import TurnRequest, UngatedTurnRequest
from foomtime.runtime.toolbox import Toolbox
from foomtime.schema import Schema
from foomtime.usage import UsageDelta

if TYPE_CHECKING:
    from foomtime.runtime.turn import Turn

RECAP = (
    "This conversation was interrupted. Here it is so far; all of it has been carried out."
    "\n\n{history}\n\nIt goes on now."
)

_digests: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def _shape_of(subject: Schema[Any] | Toolbox | None) -> str:
    """A digest of a schema, or of the tools that a turn offers."""
    if subject is None:
        return ""
    if (found := _digests.get(subject)) is None:
        if isinstance(subject, Toolbox):
            found = _digests[subject] = digest(subject.specs, subject.system_prompt)[:8]
        else:
            found = _digests[subject] = digest(subject.json_schema)[:8]
    return found


class TurnEntry(Entry):
    kind = "turn"
    is_delegated = False
    told: frozenset[str] = frozenset()
    """The recorded calls that its harness has been reminded of."""
    _exchanges = 0
    _untold: tuple[str, ...] = ()
    """What it replayed, which a harness that owns its loop has not seen."""
    _streamed = 0

    def __init__(
        self,
        recorder: Recorder,
        turn: Turn[Any],
        prompt: tuple[Part, ...],
        label: str | None,
        path: tuple[str, ...],
    ) -> None:
        super().__init__(recorder, label or turn.kind)
        self.turn = turn
        self.calls: dict[str, int] = {}
        self._prompt, self._path = prompt, path
        self._before: TurnEntry | None = turn.conversation.entry
        turn.conversation.entry = self
        turn.gate = _RecordedGate(turn, self)
        caps = turn.allowance.caps
        if any(cap.kind != SLOTS for cap in caps):
            turn.allowance = RecordedAllowance(self, caps, nested=turn.frame.depth > 1)

    async def begin(self) -> None:
        """Claim it, in the turn's own task."""
        turn, recorder = self.turn, self.recorder
        while (before := self._before) is not None and not before.id:
            await before.known()
            self._before = before if before.id else before._before
        # Only the program's own words: foomtime's, and the schemas that it derives, may change.
        system = prompt_text(turn.config.system_prompt)
        key = self._key(
            self._path, self.name, turn.kind, before and before.id, system, self._prompt
        )
        caps = recorder.spending.narrower(turn.allowance.caps)
        self.check = _shape_of(turn.frame.run.toolbox) + _shape_of(turn.schema)
        about = detail(parts_text(self._prompt))
        await self.claim(key, about, recorder.spending.names(caps, key) if caps else ())
        self.inner = places.enter(self)
        if (recorded := self.recorded) is not None:
            if recorder.is_test and recorded.opened.check != self.check:
                recorder.halt(changed(f"{self} ({about}) has other tools, or another return type"))
            recorder.spending.charge(caps, recorded)
            for spent in recorded.spends:
                usage = UsageDelta(**spent.usage)
                Gate.book(turn.gate, spent.model, usage, time.time(), None, None)

    async def run_on(
        self, session: HarnessSession, prompt: tuple[Part, ...], kind: type[TurnRequest]
    ) -> SessionTurnResult:
        """Give one prompt to the harness, and end as before if the record ends with it."""
        result, recorded = await self._exchange(session, prompt, kind), self.recorded
        if recorded and recorded.stands and recorded.failure and not self.turn.dispatcher.failure:
            handed_out = self.turn.gate.steps + self._exchanges
            if handed_out >= len(recorded.replies) + len(recorded.exchanges):
                # It was stopped while its last reply was being stored.
                await self._fail_again(recorded, recorded.failure)
        return result

    async def _exchange(
        self, session: HarnessSession, prompt: tuple[Part, ...], kind: type[TurnRequest]
    ) -> SessionTurnResult:
        """The harness's work on one prompt, or the record of it if the harness has no gate."""
        turn, recorded = self.turn, self.recorded
        if recorded is not None and self._exchanges < len(recorded.exchanges):
            return await self._replay(recorded, prompt)
        if kind is TurnRequest:
            return await kind(turn, (*self._recap(), *prompt)).run_on(session)
        await self.go_live()
        self.is_delegated = True
        self.recorder.writer.add(records.Delegated(self.id))
        request = _RecordedRequest(turn, (*self._recap(), *prompt))
        request.dispatched = []
        result = await request.run_on(session)
        if turn.dispatcher.failure is None and result.stop not in CUT_OFF:
            self._exchanges += 1
            self._streamed = turn.output.mark()
            exchange = records.Exchanged(self.id, request.dispatched, result.text, result.stop)
            await self.record(exchange)
        return result

    async def _replay(self, recorded: Recorded, prompt: tuple[Part, ...]) -> SessionTurnResult:
        turn, number = self.turn, self._exchanges
        exchange = recorded.exchanges[number]
        self._exchanges += 1
        self.is_delegated = True
        told = [f"User: {parts_text(prompt)}"]
        for calls, stop in exchange.calls:
            for call, result in zip(calls, await turn.answer(calls, stop), strict=True):
                told.append(f"You called {call.name}({call.arguments}), and got: {result.content}")
        if turn.dispatcher.failure is None:
            await self.recorder.pacer.wait_for((self.id, number))
            turn.output.text(exchange.text)
        self._untold += (*told, f"You: {exchange.text}") if exchange.text else tuple(told)
        return SessionTurnResult(exchange.text, exchange.stop)

    def _recap(self) -> tuple[str, ...]:
        """The exchanges replayed since the harness last took part, where the chain is cut."""
        untold: list[str] = []
        entry: TurnEntry | None = self
        while entry is not None:
            untold += reversed(entry._untold)
            entry = entry._before
        self._untold, self._before = (), None
        return (RECAP.format(history="\n\n".join(reversed(untold))),) if untold else ()

    async def reply(self, gate: Gate, model: Model, request: ModelRequest) -> ModelReply:
        recorded, step, output = self.recorded, gate.steps, self.turn.output
        if recorded is not None and step < len(recorded.replies):
            replied = recorded.replies[gate.next_step()]
            if self.recorder.is_test and replied.heard != _heard(request):
                self.recorder.halt(changed(f"a tool of {self} gives another result"))
            await self.recorder.pacer.wait_for((self.id, step))
            output.text(replied.message.text)
            reply = ModelReply(replied.message, replied.stop)
        else:
            if recorded is not None and recorded.stands and recorded.failure is not None:
                output.text(recorded.failure.text)
            await self.go_live()
            reply = await Gate.request(gate, model, request)
            heard = _heard(request)
            await self.record(records.Replied(self.id, step, reply.message, reply.stop, heard))
        if reply.stop == "complete":
            self._streamed = output.mark()
        return reply

    def check_new_call(self, name: str) -> None:
        """Refuse an effect that the recorded replies after it know nothing of."""
        recorded = self.recorded
        if recorded and not recorded.forgotten and self.turn.gate.steps < len(recorded.replies):
            self.recorder.halt(self.recorder.diverged(recorded, name))

    def _end_with(self, error: Exception) -> NoReturn:
        self.turn.stop(error)
        raise asyncio.CancelledError

    def end(self, error: BaseException | None) -> None:
        caller = self.turn.parent
        if error is not None and error is self.turn.stop_reason and caller and caller.stopping:
            error = asyncio.CancelledError()  # it was aborted for its caller's sake, not its own
        if error is not None:
            self.fail(error, "".join(self.turn.output.chunks[self._streamed :]))
        self.close()
        del self.turn, self._prompt
        if self.inner is not None:
            self.inner.place.strand = None
            self.inner = None


class _RecordedGate(Gate):
    __slots__ = ("_entry",)

    def __init__(self, turn: Turn[Any], entry: TurnEntry) -> None:
        super().__init__(turn)
        self._entry = entry

    async def request(self, first: Model, request: ModelRequest) -> ModelReply:
        return await self._entry.reply(self, first, request)

    def book(
        self, model: str, usage: UsageDelta, started: float, stop: str | None, error: str | None
    ) -> None:
        super().book(model, usage, started, stop, error)
        if usage.calls or usage.cost_picos or usage.total_tokens:
            fields = {k: v for k, v in usage.__getnewargs_ex__()[1].items() if v is not None}
            fields["call_depth"] = self._turn.frame.depth
            writer = self._entry.recorder.writer
            writer.add(records.Spent(self._entry.id, model, fields))
            if stop is None:  # no reply follows that would commit it
                writer.flush_soon()


class _RecordedRequest(UngatedTurnRequest):
    dispatched: list[tuple[tuple[ToolCall, ...], StopReason]]

    async def dispatch(
        self, calls: Sequence[ToolCall], stop: StopReason = "complete"
    ) -> Sequence[ToolExecResult]:
        if calls:
            self.dispatched.append((tuple(calls), stop))
        return await super().dispatch(calls, stop)


def _heard(request: ModelRequest) -> str:
    """Hints are left out, since their wording is foomtime's."""
    last = request.messages[-1]
    if not isinstance(last, ToolResults):
        return ""
    return digest([result.content for result in last.results if not result.is_error])
