"""Journaled turns, beside LangGraph's SQLite saver and DBOS on SQLite.

Equal work: a conversation is a row of turns, each with an instant fake reply that is on disk
before the next turn begins. Every database is a new file in WAL mode with `synchronous = FULL`,
and stays open between rounds. A peer's turn is one bare node or step, with no model loop in it.
"""

import asyncio
import itertools
import operator
import shutil
import sqlite3
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

import aiosqlite
import pytest
import sqlalchemy
from dbos import DBOS
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from foomtime import FoomtimeCancelledError, Program, run_program
from foomtime.journal import Journal
from foomtime.testing import ScriptedModel

REPLY = "The order was charged twice, so it goes to the billing team. " * 3
TURNS = {1: 100, 100: 10}
"""For each conversation, by how many go on at once."""
DURABLE = ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL")
ids = map(str, itertools.count())


def model():
    return ScriptedModel(lambda _: REPLY)


class Conversations(Program):
    async def main(self, shape: tuple[int, int]) -> int:
        async def converse(number):
            for turn in range(shape[1]):
                await self.agent.prose(f"Ticket {number}, turn {turn}")
            return shape[1]

        return sum(await asyncio.gather(*map(converse, range(shape[0]))))


async def foomtime_one_run(path, width, turns):
    with Journal(path) as journal:
        yield lambda: run_program(
            Conversations, (width, turns), journal=journal, model=model(), max_concurrency=width
        )


async def foomtime_a_run_each(path, width, turns):
    with Journal(path) as journal:
        yield at_once(
            width, lambda: run_program(Conversations, (1, turns), journal=journal, model=model())
        )


def at_once(width, converse):
    async def work():
        return sum(await asyncio.gather(*(converse() for _ in range(width))))

    return work


class State(TypedDict):
    turn: int
    reply: str


class Batch(TypedDict):
    done: Annotated[int, operator.add]
    reply: Annotated[str, lambda _, latest: latest]


@asynccontextmanager
async def durable_saver(path):
    async with aiosqlite.connect(path) as connection:
        for pragma in DURABLE:
            await connection.executescript(pragma)
        yield AsyncSqliteSaver(connection)


async def invoke(graph, state, turns):
    config = {"configurable": {"thread_id": next(ids)}, "recursion_limit": turns + 2}
    return await graph.ainvoke(state, config, durability="sync")


async def langgraph_one_run(path, width, turns):
    """A fan-out at each step. The functional API's tasks do not wait for their writes."""

    async def node(_):
        return {"done": 1, "reply": REPLY}

    async def gathered(_):
        return {}

    async def fan_out(state):
        return [Send("turn", n) for n in range(width)] if state["done"] < width * turns else END

    builder = StateGraph(Batch).add_node("turn", node).add_node("gathered", gathered)
    builder.add_edge(START, "gathered").add_edge("turn", "gathered")
    builder.add_conditional_edges("gathered", fan_out)
    async with durable_saver(path) as saver:
        graph = builder.compile(checkpointer=saver)

        async def work():
            return (await invoke(graph, {"done": 0}, 2 * turns))["done"]

        yield work


async def langgraph_a_run_each(path, width, turns):
    async def node(state):
        return {"turn": state["turn"] + 1, "reply": REPLY}

    async def following(state):
        return "turn" if state["turn"] < turns else END

    builder = StateGraph(State).add_node("turn", node).add_edge(START, "turn")
    builder.add_conditional_edges("turn", following)
    async with durable_saver(path) as saver:
        graph = builder.compile(checkpointer=saver)

        async def converse():
            return (await invoke(graph, {"turn": 0}, turns))["turn"]

        yield at_once(width, converse)


async def dbos(path, width, turns, in_one_run=False):
    def make_durable(connection, _):
        for pragma in DURABLE:
            connection.execute(pragma)

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "connect", make_durable)
    DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"})

    @DBOS.step()
    async def reply(prompt):
        return REPLY

    async def converse():
        for turn in range(turns):
            await reply(f"Turn {turn}")
        return turns

    if in_one_run:
        work = DBOS.workflow()(at_once(width, converse))
    else:
        work = at_once(width, DBOS.workflow()(converse))
    DBOS.launch()
    try:
        yield work
    finally:
        DBOS.destroy(destroy_registry=True)
        sqlalchemy.event.remove(sqlalchemy.pool.Pool, "connect", make_durable)


def dbos_one_run(path, width, turns):
    return dbos(path, width, turns, in_one_run=True)


@pytest.mark.parametrize(
    ("width", "case", "library", "set_up"),
    [
        (1, "1 at a time", "foomtime", foomtime_one_run),
        (1, "1 at a time", "langgraph", langgraph_a_run_each),
        (1, "1 at a time", "dbos", dbos),
        (100, "100 at a time in one run", "foomtime", foomtime_one_run),
        (100, "100 at a time in one run", "langgraph", langgraph_one_run),
        (100, "100 at a time in one run", "dbos", dbos_one_run),
        (100, "100 runs at a time", "foomtime", foomtime_a_run_each),
        (100, "100 runs at a time", "langgraph", langgraph_a_run_each),
        (100, "100 runs at a time", "dbos", dbos),
    ],
)
def test_turns(benchmark, tmp_path, width, case, library, set_up):
    path, total = tmp_path / "bench.db", width * TURNS[width]
    benchmark.group = f"journaled turn: {case}"
    benchmark.extra_info.update(library=library, operations=total)
    with asyncio.Runner() as runner:
        opened = set_up(path, width, TURNS[width])
        work = runner.run(anext(opened))
        done = benchmark.pedantic(lambda: runner.run(work()), rounds=5, warmup_rounds=1)
        runner.run(opened.aclose())
    assert done == total
    assert sqlite3.connect(path).execute("PRAGMA journal_mode").fetchall() == [("wal",)]


class LongSession(Program):
    stops = False

    async def main(self, turns: int) -> int:
        session = self.agent.session()
        for turn in range(turns):
            await session.prose(f"Turn {turn}")
        if self.stops:
            raise FoomtimeCancelledError
        return turns


@pytest.mark.parametrize("turns", [1_000, 10_000])
def test_resume(benchmark, tmp_path, turns):
    """Linear if the time for a turn, and its bytes, are the same at both sizes."""
    recorded, copy, program = tmp_path / "recorded.db", tmp_path / "copy.db", LongSession()
    program.stops = True
    with pytest.raises(FoomtimeCancelledError):
        asyncio.run(run_program(program, turns, journal=recorded, run_id="a", model=model()))
    benchmark.group = f"journaled turn: replayed, in a session of {turns:,}"
    bytes_per_turn = recorded.stat().st_size // turns
    benchmark.extra_info.update(library="foomtime", operations=turns, bytes_per_turn=bytes_per_turn)

    def resume():
        options = {"journal": copy, "run_id": "a", "model": ScriptedModel([])}
        return asyncio.run(run_program(LongSession, turns, **options))

    assert benchmark.pedantic(resume, setup=lambda: shutil.copy(recorded, copy) and None, rounds=3)
