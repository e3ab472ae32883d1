"""The one dispatch: from a reply's calls to one result each, with the repair count."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from foomtime.calling import late_result, wait_out
from foomtime.config import DEFAULT_REPAIR_ATTEMPTS, did_you_mean
from foomtime.content import render_result, sendable
from foomtime.errors import (
    FoomtimeDispatchError,
    FoomtimeRepairExhaustedError,
    FoomtimeThrowError,
    RepairChannel,
    SchemaError,
    ToolError,
)
from foomtime.harness import ToolExecResult
from foomtime.models import ToolCall
from foomtime.runtime import control, wording
from foomtime.runtime.frame import log_failure
from foomtime.runtime.route import call_tool
from foomtime.runtime.toolbox import Exposure
from foomtime.schema import Schema, dump_json
from foomtime.trace.events import Repair, ToolAnswered, ToolCalled

if TYPE_CHECKING:
    from foomtime.runtime.turn import Turn

_NOT_RUN = ToolExecResult(wording.NOT_RUN, True, True)
_FAILED = ToolExecResult(wording.FAILED, True, True)
_INTERRUPTED = ToolExecResult(wording.INTERRUPTED, True, True)
_RETURNED = ToolExecResult(wording.RETURNED, False, True)
_LISTED_TOOLS = 40


class Miss(Exception):
    """A model's mistake, which goes back to it as a hint."""

    def __init__(self, channel: RepairChannel, hint: str, cause: SchemaError | None = None) -> None:
        self.channel = channel
        self.hint = hint
        self.cause = cause


class _Slot:
    """One call on its way to its result."""

    __slots__ = ("arguments", "call", "exposure", "gave_nothing", "result")

    def __init__(self, call: ToolCall) -> None:
        self.call = call
        self.exposure: Exposure | None = None
        self.arguments: Any = None
        self.result = _NOT_RUN
        self.gave_nothing = False


class Dispatcher:
    """Answers one turn's calls. It never raises: the turn reads `failure` and `finished`."""

    __slots__ = ("_misses", "_turn", "failure", "finished", "value")

    def __init__(self, turn: Turn[Any]) -> None:
        self._turn = turn
        self._misses = 0
        self.failure: BaseException | None = None
        self.finished = False
        self.value: Any = None

    async def answer(self, calls: Sequence[ToolCall], cut_off: bool) -> list[ToolExecResult]:
        """Run the calls of one reply, in order."""
        span = self._turn.frame.span
        slots = [_Slot(call) for call in calls]
        if span is not None:
            for call in calls:
                span.record(ToolCalled, call.id, call.name, call.arguments)
        if not (self.finished or self.failure):
            try:
                await self._answer(slots, cut_off)
            except GeneratorExit:
                raise
            except BaseException as error:
                self.failure = self.failure or error
        results = [slot.result for slot in slots]
        if self.failure is not None:
            results = terminating(results)
        if span is not None:
            for call, result in zip(calls, results, strict=True):
                span.record(ToolAnswered, call.id, call.name, result.content, result.is_error)
        return results

    async def _answer(self, slots: list[_Slot], cut_off: bool) -> None:
        miss: Miss | None = None
        returns: list[_Slot] = []
        together: list[_Slot] = []
        for slot in slots:
            name = slot.call.name
            if together and not self._is_parallel(slot.call):
                await self._run_together(together)
            if self.failure or self._turn.stop_reason:
                self.failure = self.failure or self._turn.stop_reason
                return
            try:
                if cut_off:
                    raise Miss("return" if name == control.RETURN else "args", wording.CUT_OFF)
                self._read(slot)
            except Miss as mistake:
                miss = self._hint(slot, mistake)
                continue
            if name == control.RETURN:
                returns.append(slot)
                continue
            self._misses = 0
            if slot.exposure is None:
                continue
            if slot.exposure.tool.parallel:
                together.append(slot)
            else:
                await self._run(slot, slot.exposure)
        if together:
            await self._run_together(together)
        if returns and self.failure is None:
            miss = self._judge(returns, slots) or miss
        if miss is not None and self.failure is None:
            self._count(miss)

    def _is_parallel(self, call: ToolCall) -> bool:
        """Whether `call` may join a batch. It is read only once the calls before it have run."""
        name = call.name
        if name == control.CALL:
            try:
                name = control.CALL_ARGUMENTS.validate_json(call.arguments).method
            except SchemaError:
                return False
        exposure = self._turn.frame.run.toolbox.exposures.get(name)
        return exposure is not None and exposure.tool.parallel

    def _read(self, slot: _Slot) -> None:
        """Validate a call. Leaves a tool to run or a returned value in `slot`, or answers it."""
        turn, name, text = self._turn, slot.call.name, slot.call.arguments
        toolbox = turn.frame.run.toolbox
        exposure = toolbox.exposures.get(name)
        if exposure is not None and exposure.native:
            slot.arguments = self._check(exposure.tool.schema, text, name)
            slot.exposure = exposure
        elif name == control.RETURN:
            if turn.kind == "prose":
                raise Miss("return", wording.MISSING_TEXT)
            if turn.schema is None:
                self._check(control.DONE_ARGUMENTS, text, name)
            else:
                value = self._check(control.RETURN_ARGUMENTS, text, name).value
                slot.arguments = self._check(turn.schema, value, name)
        elif name == control.CALL and toolbox.exposures and toolbox.has_control:
            envelope = self._check(control.CALL_ARGUMENTS, text, name)
            exposure = self._method(envelope.method)
            slot.arguments = self._check(exposure.tool.schema, envelope.arguments, envelope.method)
            slot.exposure = exposure
        elif name == control.INSPECT and toolbox.exposures and toolbox.has_control:
            method = self._method(self._check(control.INSPECT_ARGUMENTS, text, name).method)
            slot.result = ToolExecResult(dump_json(toolbox.specs[method.tool.name]))
        elif name == control.THROW and toolbox.has_control:
            thrown = self._check(control.THROW_ARGUMENTS, text, name)
            slot.result = ToolExecResult(wording.THROWN, False, True)
            raise FoomtimeThrowError(thrown.message, code=thrown.code)
        elif exposure is not None:
            raise Miss("dispatch", wording.USE_CALL.format(name=name))
        else:
            known = [spec.name for spec in turn.tool_specs]
            hint = wording.UNKNOWN_TOOL.format(
                name=name[:100],
                suggestion=did_you_mean(name, [*known, *toolbox.exposures]),
                known=", ".join(known[:_LISTED_TOOLS]) or "none",
            )
            raise Miss("dispatch", hint)

    def _method(self, name: str) -> Exposure:
        exposures = self._turn.frame.run.toolbox.exposures
        if name not in exposures:
            suggestion = did_you_mean(name, exposures)
            raise Miss(
                "dispatch", wording.UNKNOWN_METHOD.format(name=name[:100], suggestion=suggestion)
            )
        return exposures[name]

    def _check(self, schema: Schema[Any], text: Any, name: str) -> Any:
        try:
            value, repairs = schema.read_json(text)
        except SchemaError as error:
            if name == control.RETURN:
                raise Miss("return", wording.BAD_RETURN.format(hint=error.hint), error) from None
            hint = wording.BAD_ARGUMENTS.format(name=name, hint=error.hint)
            raise Miss("args", hint, error) from None
        if repairs and (span := self._turn.frame.span):
            span.record(Repair, "local", f"{name}: {'; '.join(repairs)}")
        return value

    async def _run(self, slot: _Slot, exposure: Exposure) -> None:
        frame, tool, call = self._turn.frame, exposure.tool, slot.call
        slot.result = _FAILED
        function = _bound(exposure, frame.run.instance)
        try:
            value = await call_tool(frame, tool, function, slot.arguments, call.id, call.arguments)
        except ToolError as error:
            slot.result = ToolExecResult(sendable(str(error)) or wording.TOOL_FAILED, True)
        except asyncio.CancelledError as cancelled:
            slot.result = _INTERRUPTED
            # Middleware may redact results, and it has not seen a late one.
            if (late := late_result(cancelled)) and not (
                frame.run.all_middleware or tool.middleware
            ):
                slot.result = _success(*late)
            raise
        else:
            slot.result = _success(value)
            slot.gave_nothing = value is None

    async def _run_together(self, slots: list[_Slot]) -> None:
        """Run a batch and empty it. A failure waits for the others, whose effects then stand."""
        loop = self._turn.loop
        tasks = [
            loop.create_task(self._run(slot, slot.exposure)) for slot in slots if slot.exposure
        ]
        slots.clear()
        cancelled = await wait_out(tasks) or any(task.cancelled() for task in tasks)
        errors = [error for task in tasks if not task.cancelled() and (error := task.exception())]
        if cancelled:
            errors.insert(0, asyncio.CancelledError())
        for error in errors[1:]:
            log_failure("Another tool of the same reply failed too.", error)
        if errors:
            raise errors[0]

    def _judge(self, returns: list[_Slot], slots: list[_Slot]) -> Miss | None:
        """A return stands only if the model had nothing to learn from its other calls."""
        if any(slot.call.arguments != returns[0].call.arguments for slot in returns):
            miss = Miss("return", wording.RETURN_ONCE)
            for slot in returns:
                self._hint(slot, miss)
            return miss
        stands = sum(slot.gave_nothing for slot in slots) + len(returns) == len(slots)
        for slot in returns:
            slot.result = _RETURNED if stands else ToolExecResult(wording.RETURN_AGAIN, True)
        if stands:
            self.finish(returns[0].arguments)
        return None

    def finish(self, value: object) -> None:
        self.finished, self.value = True, value

    def _hint(self, slot: _Slot, miss: Miss) -> Miss:
        slot.result = ToolExecResult(sendable(miss.hint), True)
        self._trace(miss)
        return miss

    def missed_ending(self, hint: str) -> None:
        """Count a reply that neither called a tool nor ended the turn."""
        miss = Miss("return", hint)
        self._trace(miss)
        self._count(miss)

    def _trace(self, miss: Miss) -> None:
        if span := self._turn.frame.span:
            span.record(Repair, miss.channel, miss.hint)

    def is_exhausted(self) -> bool:
        allowed = self._turn.config.repair_attempts
        return self._misses > (DEFAULT_REPAIR_ATTEMPTS if allowed is None else allowed)

    def _count(self, miss: Miss) -> None:
        self._misses += 1
        if self.is_exhausted():
            raise FoomtimeRepairExhaustedError(
                f"The model missed {self._misses} time(s) in a row. Clarify the prompt, use a "
                f"stronger model or raise repair_attempts. Its last hint: {miss.hint}",
                channel=miss.channel,
                hint=miss.hint,
            ) from miss.cause


def terminating(results: Sequence[ToolExecResult]) -> list[ToolExecResult]:
    """The same results, each telling the harness to stop."""
    return [ToolExecResult(r.content, r.is_error, True, r.attachments) for r in results]


def _bound(exposure: Exposure, instance: object) -> Callable[..., Any]:
    if exposure.attribute is None:
        return exposure.tool.function
    method = getattr(instance, exposure.attribute, None)
    if not callable(method):
        raise FoomtimeDispatchError(
            f"{exposure.attribute} is exposed, but on this instance it is a "
            f"{type(method).__name__}. Rename the attribute that hides the method."
        )
    return method  # type: ignore[no-any-return]


def _success(value: object) -> ToolExecResult:
    content, attachments = render_result(value)
    return ToolExecResult(content, False, False, attachments)
