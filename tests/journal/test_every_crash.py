"""A program of many shapes, resumed from each record of its log in turn."""

import asyncio
import random
import shutil
import sqlite3
from contextlib import closing
from zlib import crc32

from foomtime import Agent, FoomtimeHarnessRejectedError, Program, ToolError, foom, tool
from foomtime.journal import Journal, records
from foomtime.testing import ScriptedModel, call
from tests.journal.support import attempt, ret


class World:
    def __init__(self, seed):
        self.effects = []
        self.random = random.Random(seed)
        self.model = ScriptedModel(self.reply)

    async def reply(self, request):
        await asyncio.sleep(self.random.random() / 500)
        word, item = request.prompt.split()[:2]
        if word == "refuse":
            return FoomtimeHarnessRejectedError(f"no {item}")
        if request.step == 0 and word == "both":
            return [call("ship", {"item": f"{item}{part}"}) for part in "ab"]
        if request.step == 0 and word != "say":
            return call(word, {"input" if word == "clerk" else "item": f"ship {item}"})
        said = [r.content for m in request.messages for r in getattr(m, "results", ())]
        text = f"{item}:{len(request.messages)}:{said}"
        return ret(text) if request.needs_call else text

    def start(self, journal):
        effects = self.effects

        @tool(parallel=True, on_resume="retry")
        async def ship(item: str) -> str:
            effects.append(item)
            await asyncio.sleep(self.random.random() / 500)
            return f"shipped {item}"

        @tool(on_resume="retry", approval=True)
        def flaky(item: str) -> str:
            effects.append(f"flaky {item}")
            raise ConnectionError(item)

        async def soften(ctx, args, next):
            try:
                return await next(ctx, args)
            except ConnectionError as error:
                raise ToolError(f"down: {error}") from error

        class Base(Program):
            @foom.expose(tool=True, on_resume="retry")
            async def nest(self, item: str) -> str:
                await self.agent.step("inner", effects.append, f"inner {item}", on_resume="retry")
                return await self.agent.prose(f"ship in{item[-1]}")

        async def branch(agent, n):
            session = agent.session()
            seen = [await session.prose(f"both {n}"), await session.value(str, f"nest {n}")]
            seen += await asyncio.gather(session.fork().prose("say x"), agent.prose(f"clerk c{n}"))
            try:
                await agent.prose(f"refuse {n}")
            except FoomtimeHarnessRejectedError as error:
                seen.append(str(error))
            seen.append(await agent.prose(f"flaky {n}"))
            mark = await agent.step("end", lambda: effects.append(n) or n, on_resume="retry")
            return [*seen, mark, await ship.invoke({"item": f"last {n}"})]

        async def body(agent):
            return await asyncio.gather(*(branch(agent, n) for n in range(3)))

        tools = [ship, flaky, Agent(name="clerk", tools=[ship])]
        options = {"middleware": [soften], "approve": lambda _: True, "max_output_tokens": 10**7}
        return attempt(journal, body, self.model, tools, Base, **options)


def keep_only(path, kept):
    batch = records.encode(kept)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE foomtime_runs SET status = 'running', result = NULL")
        connection.execute("DELETE FROM foomtime_batches WHERE number > 0")
        connection.execute(
            "UPDATE foomtime_batches SET records = ?, checksum = ?", (batch, crc32(batch))
        )


async def test_a_resume_from_any_record_gives_the_same_result(tmp_path):
    whole, unbroken = tmp_path / "whole.db", World(0)
    expected = await unbroken.start(whole)
    with closing(sqlite3.connect(whole)) as connection:
        batches = connection.execute("SELECT records FROM foomtime_batches ORDER BY number")
        log = [record for (batch,) in batches for record in records.decode(batch)]

    for length in range(0, len(log), 11):
        journal, world = Journal(shutil.copy(whole, tmp_path / f"{length}.db")), World(length)
        keep_only(journal.location, log[:length])
        assert await world.start(journal) == expected, length
        replies = sum(isinstance(record, records.Replied) for record in log[length:])
        answered = [r for r in world.model.requests if not r.prompt.startswith("refuse")]
        assert len(answered) == replies, length
        unfinished = sum(isinstance(record, records.Returned) for record in log[length:])
        certain = [each for each in world.effects if not str(each).startswith("flaky")]
        assert len(certain) <= unfinished and len(set(world.effects)) == len(world.effects), length
