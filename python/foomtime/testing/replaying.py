"""A recorded run as a test."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from foomtime.errors import FoomtimeInputError
from foomtime.runtime.entry import HasMain, run_program
from foomtime.runtime.program import NO_INPUT
from foomtime.runtime.resume import RunsPrompts, resume_run
from foomtime.runtime.run import RunOptions
from foomtime.testing.scripted import ScriptedModel, override

if TYPE_CHECKING:
    from foomtime.journal import JournalLike

T = TypeVar("T")


@overload
async def replay(
    program: type[HasMain[T]], input: object = ..., **options: Unpack[RunOptions]
) -> T: ...
@overload
async def replay(program: HasMain[T], input: object = ..., **options: Unpack[RunOptions]) -> T: ...
@overload
async def replay(
    program: RunsPrompts, input: object = ..., *, returns: Any = ..., **options: Unpack[RunOptions]
) -> Any: ...
async def replay(program: Any, input: object = NO_INPUT, **options: Any) -> Any:
    """Run `program` against the record in `journal`, with no model, no effect and no write.

    It raises `FoomtimeResumeError` where the program has changed. `run_id` may be left out where
    the journal has one run, and `input` defaults to the recorded one.
    """
    from foomtime.journal import as_journal

    given: JournalLike | None = options.get("journal")
    if given is None:
        raise FoomtimeInputError("replay needs journal=.")
    journal = options["journal"] = as_journal(given).using("replay")
    if options.get("run_id") is None:
        runs = await asyncio.to_thread(journal.list)
        if len(runs) != 1:
            raise FoomtimeInputError(f"{journal.name} has {len(runs)} runs. Name one with run_id=.")
        options["run_id"] = runs[0].run_id
    with override(ScriptedModel([])):
        if input is NO_INPUT:
            return await resume_run(program, **options)
        if hasattr(program, "main"):
            return await run_program(program, input, **options)
        return await program.run(input, **options)
