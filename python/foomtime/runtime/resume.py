"""Taking up a journaled run by its id alone."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, Unpack, overload

import msgspec
from typing_extensions import TypeForm

from foomtime.errors import FoomtimeInputError
from foomtime.runtime.entry import HasMain, run_program
from foomtime.runtime.program import NO_INPUT
from foomtime.runtime.run import RunOptions

if TYPE_CHECKING:
    from foomtime.journal import JournalLike
    from foomtime.journal.tables import Start
    from foomtime.schema import Schema

T = TypeVar("T")


class RunsPrompts(Protocol):
    """An `Agent`."""

    async def run(self, prompt: Any) -> str: ...


@overload
async def resume_run(program: type[HasMain[T]], **options: Unpack[RunOptions]) -> T: ...
@overload
async def resume_run(program: HasMain[T], **options: Unpack[RunOptions]) -> T: ...
@overload
async def resume_run(program: RunsPrompts, **options: Unpack[RunOptions]) -> str: ...
@overload
async def resume_run(
    program: RunsPrompts, *, returns: Schema[T] | TypeForm[T], **options: Unpack[RunOptions]
) -> T: ...
async def resume_run(program: Any, **options: Any) -> Any:
    """Resume `run_id` of `journal`, with the input and the config that it last had.

    A live model or harness must be passed again, and so must the type that an agent `returns`.
    """
    journal, run_id = options.get("journal"), options.get("run_id")
    if journal is None or run_id is None:
        raise FoomtimeInputError("resume_run needs journal= and run_id=.")
    start = await asyncio.to_thread(start_of, journal, run_id)
    merged: Any = start.run_options() | options
    if not hasattr(program, "main") and hasattr(program, "run"):
        return await program.run(msgspec.json.decode(start.input or '""'), **merged)
    given = NO_INPUT if start.input is None else msgspec.Raw(start.input)
    return await run_program(program, given, **merged)


def start_of(journal: JournalLike, run_id: str) -> Start:
    """What a run must be given to go on."""
    from foomtime.journal import as_journal

    start = as_journal(journal).row(run_id).start
    if start.input_is_lost:
        raise FoomtimeInputError(
            f"The input of the run {run_id!r} is not in the journal, as JSON cannot hold it. "
            "Start it as you did before, with the same input and run_id."
        )
    return start
