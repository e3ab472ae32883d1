"""An agent's passes: rewriting a reply's instructions before dispatch sees them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias

from msgspec import Raw, Struct
from msgspec.structs import replace

from foomtime.calling import resolved
from foomtime.content import Part
from foomtime.context import new_id
from foomtime.errors import FoomtimeConfigError, SchemaError
from foomtime.harness import ToolExecResult
from foomtime.models import ToolCall
from foomtime.runtime import control, wording
from foomtime.runtime.dispatch import terminating
from foomtime.schema import Schema, dump_json

if TYPE_CHECKING:
    from foomtime.runtime.turn import Turn

_OBJECT = Schema(dict[str, Any])
_MEMBERS = Schema(dict[str, Raw])
_ANY = Schema(Any)
_REMOVED = ToolExecResult(wording.REMOVED, True)


class CallInstruction(Struct, frozen=True):
    """Call a tool. Keep `id` when you change a call, and leave it out when you add one."""

    name: str
    arguments: dict[str, Any]
    id: str | None = None


class FinalAnswer(Struct, frozen=True):
    """End the run with `text`, which is JSON where the run gives a typed value."""

    text: str


Instruction: TypeAlias = CallInstruction | FinalAnswer
Pass: TypeAlias = Callable[
    [list[Instruction]], Sequence[Instruction] | Awaitable[Sequence[Instruction]]
]


class Passes:
    """Whatever the passes give is dispatched, and so validated, like a model's own calls."""

    def __init__(self, passes: Sequence[Pass]) -> None:
        self._passes = passes

    async def review_answer(self, turn: Turn[Any], text: str) -> tuple[Part, ...]:
        """Review a final text. Gives the next prompt, unless the turn has finished."""
        notes = _notes(await self._carry_out(turn, [FinalAnswer(text)], None, (), {}))
        return notes or (wording.ANSWER_REMOVED,)

    async def review_calls(
        self, turn: Turn[Any], calls: Sequence[ToolCall]
    ) -> list[ToolExecResult]:
        """Review a reply's calls. Gives one result for each, whatever became of it."""
        read = [(call, _instruction(call, turn.kind == "value")) for call in calls]
        instructions = [instruction for _, instruction in read if instruction is not None]
        # An unreadable call skips the passes, and can only earn its hint.
        unreadable = [call for call, instruction in read if instruction is None]
        return_id = next((call.id for call, i in read if isinstance(i, FinalAnswer)), None)
        try:
            answered = await self._carry_out(
                turn, instructions, return_id, unreadable, {c.id: c for c in calls}
            )
        except (Exception, asyncio.CancelledError) as error:
            turn.dispatcher.failure = error
            return await turn.dispatcher.answer(calls, False)
        results = [answered.pop(call.id, (call, _REMOVED))[1] for call in calls]
        if notes := _notes(answered):
            # The transcript cannot gain calls, so added ones are told with the last result.
            last = results[-1]
            results[-1] = replace(
                last,
                content="\n\n".join([last.content, *(n for n in notes if isinstance(n, str))]),
                attachments=(*last.attachments, *(n for n in notes if not isinstance(n, str))),
            )
        ended = turn.dispatcher.finished or turn.dispatcher.failure
        return terminating(results) if ended else results

    async def _carry_out(
        self,
        turn: Turn[Any],
        instructions: list[Instruction],
        return_id: str | None,
        unreadable: Sequence[ToolCall],
        sent: Mapping[str | None, ToolCall],
    ) -> dict[str, tuple[ToolCall, ToolExecResult]]:
        for rewrite in self._passes:
            instructions = _checked(await resolved(rewrite(instructions)))
        calls = {call.id: call for call in unreadable}
        answer = None
        for instruction in instructions:
            if isinstance(instruction, CallInstruction):
                call_id, name = instruction.id, instruction.name
                text = _arguments_text(instruction.arguments, sent.get(call_id))
            elif turn.kind == "value":
                call_id, name, text = return_id, control.RETURN, f'{{"value":{instruction.text}}}'
            else:
                answer = instruction.text
                break
            call_id = new_id() if call_id is None or call_id in calls else call_id
            calls[call_id] = ToolCall(call_id, name, text)
        results = await turn.dispatcher.answer(list(calls.values()), False)
        if answer is not None:
            turn.dispatcher.finish(answer)
        return {call.id: (call, done) for call, done in zip(calls.values(), results, strict=True)}


def _instruction(call: ToolCall, typed: bool) -> Instruction | None:
    """A call as passes see it; `None` where its arguments are no object, which no tool accepts."""
    try:
        if typed and call.name == control.RETURN:
            value = control.RETURN_ARGUMENTS.validate_json(call.arguments).value
            return FinalAnswer(bytes(value).decode())
        text = "{}" if call.arguments.strip() in ("", "null") else call.arguments
        return CallInstruction(call.name, _OBJECT.validate_json(text), call.id)
    except SchemaError:
        return None


def _arguments_text(arguments: dict[str, Any], original: ToolCall | None) -> str:
    """A member that no pass changed keeps its text, since a float would lose digits."""
    members: dict[str, object] = dict(arguments)
    with suppress(SchemaError):
        for name, raw in _MEMBERS.validate_json(original.arguments if original else "{}").items():
            if name in members and dump_json(members[name]) == dump_json(_ANY.validate_json(raw)):
                members[name] = raw
    return dump_json(members)


def _checked(instructions: Sequence[Instruction]) -> list[Instruction]:
    if not isinstance(instructions, Sequence) or not all(
        isinstance(instruction, (CallInstruction, FinalAnswer)) for instruction in instructions
    ):
        raise FoomtimeConfigError(
            f"A pass returns a list of CallInstruction and FinalAnswer; got {instructions!r}."
        )
    return list(instructions)


def _notes(added: dict[str, tuple[ToolCall, ToolExecResult]]) -> tuple[Part, ...]:
    notes: list[Part] = []
    for call, done in added.values():
        notes.append(
            wording.ADDED.format(name=call.name, arguments=call.arguments, content=done.content)
        )
        notes += done.attachments
    return tuple(notes)
