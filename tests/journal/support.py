import asyncio
import itertools
from contextlib import suppress

from foomtime import FoomtimeError, Program, start_program
from foomtime.journal import tables
from foomtime.testing import ScriptedModel, call

RUN = "run-1"


def ret(value):
    return call("foom_return", {"value": value})


def fresh_answers(**options):
    """A model that never says the same thing twice."""
    numbers = itertools.count()
    return ScriptedModel(lambda request: f"{request.prompt} #{next(numbers)}", **options)


def uses_tool(name, **options):
    """A model that calls `name` with the prompt as `item`, and then repeats the result."""

    def reply(request):
        if request.step == 0:
            return call(name, {"item": request.prompt})
        return request.messages[-1].results[0].content

    return ScriptedModel(reply, **options)


def program(body, base=Program, tools=()):
    class Played(base):
        async def main(self):
            return await body(self.agent)

    Played.tools = tools
    return Played


def attempt(journal, body, model=None, tools=(), base=Program, **options):
    """Start `body(agent)` as the main of the journal's one run."""
    played = program(body, base, tools)
    return start_program(played, journal=journal, run_id=RUN, model=model, **options)


class Crash:
    """`await crash()` hangs. `await crash.of(run)` then ends the run as a dead process would."""

    def __init__(self, journal):
        self._journal = journal
        self._reached = asyncio.Event()
        self.is_over = False

    async def __call__(self):
        if not self.is_over:
            self._reached.set()
            await asyncio.Event().wait()

    async def of(self, run, after=0.0):
        reached = asyncio.create_task(self._reached.wait())
        await asyncio.wait([reached, run.task], return_when=asyncio.FIRST_COMPLETED)
        reached.cancel()
        if run.done():
            raise AssertionError(f"the run ended before its crash, with {await run!r}")
        await asyncio.sleep(after)
        self._journal.transact("write", lambda _, db: tables.shut_out(db, tables.get_run(db, RUN)))
        run.entry.recorder.writer.flush_soon()  # it finds that it is shut out, and stops
        with suppress(FoomtimeError):
            await run
        self.is_over = True


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)
