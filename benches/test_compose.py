"""Ten steps that do next to nothing, so that the time is each library's own.

Each peer runs both ways: `invoke` over sync steps, and `ainvoke` over async ones. foomtime always
keeps snapshots. LangGraph keeps them only with a checkpointer, so it runs with and without one.
"""

import asyncio
from functools import reduce
from itertools import count, pairwise
from operator import or_
from typing import Any, TypedDict

import pytest
from langchain_core.runnables import RunnableLambda as ChainLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, StateGraph

from foomtime import RunnableLambda, Workflow, WorkflowResumeState, WorkflowStep

STEPS = [f"step{n}" for n in range(10)]
PAYLOADS = {
    "small": lambda: "order 7",
    "1 MB text": lambda: "word " * 200_000,
    "10,000 records": lambda: [
        {"id": n, "name": f"item {n}", "price": n / 4, "tags": ["a", "b"]} for n in range(10_000)
    ],
}


class State(TypedDict):
    count: int
    payload: Any


def advance(state: State) -> State:
    return {"count": state["count"] + 1, "payload": state["payload"]}


async def advance_async(state: State) -> State:
    return {"count": state["count"] + 1, "payload": state["payload"]}


def node(state: State):
    # Only the changed key, so that a checkpointer stores the payload once.
    return {"count": state["count"] + 1}


async def node_async(state: State):
    return {"count": state["count"] + 1}


def measure(benchmark, case, library, variant, payload, run, *, is_async=True):
    """Times `run(state)`, several to a round where entering a loop would be much of the cost."""
    state = {"count": 0, "payload": PAYLOADS[payload]()}
    operations = 20 if payload == "small" else 1
    benchmark.group = f"{case}: {payload}"
    benchmark.extra_info.update(library=library, variant=variant, operations=operations)

    async def several():
        return [await run(state) for _ in range(operations)]

    if is_async:
        with asyncio.Runner() as runner:
            loop = runner.get_loop()
            results = benchmark(lambda: loop.run_until_complete(several()))
    else:
        results = benchmark(lambda: [run(state) for _ in range(operations)])
    assert results[-1] == {**state, "count": len(STEPS)}


ways = pytest.mark.parametrize("way", ["sync", "async"])
chain_payloads = pytest.mark.parametrize("payload", ["small", "10,000 records"])
all_payloads = pytest.mark.parametrize("payload", PAYLOADS)


@chain_payloads
@ways
def test_pipeline_foomtime(benchmark, way, payload):
    chain = reduce(or_, [RunnableLambda(advance if way == "sync" else advance_async)] * len(STEPS))
    measure(benchmark, "ten-step pipeline", "foomtime", f"{way} steps", payload, chain.invoke)


@chain_payloads
@ways
def test_pipeline_langchain(benchmark, way, payload):
    chain = reduce(or_, [ChainLambda(advance if way == "sync" else advance_async)] * len(STEPS))
    run = chain.invoke if way == "sync" else chain.ainvoke
    case = "ten-step pipeline"
    measure(benchmark, case, "langchain-core", way, payload, run, is_async=way == "async")


def workflow(step):
    return Workflow([WorkflowStep(id, step) for id in STEPS])


def graph(step, **options):
    builder = StateGraph(State)
    for name in STEPS:
        builder.add_node(name, step)
    for before, after in pairwise([START, *STEPS, END]):
        builder.add_edge(before, after)
    return builder.compile(**options)


@all_payloads
@ways
def test_workflow_foomtime(benchmark, way, payload):
    run = workflow(advance if way == "sync" else advance_async).invoke
    measure(benchmark, "ten-step workflow", "foomtime", f"{way} steps", payload, run)


@all_payloads
@ways
@pytest.mark.parametrize("history", ["no snapshots", "checkpointer"])
def test_workflow_langgraph(benchmark, history, way, payload):
    saver = InMemorySaver() if history == "checkpointer" else None
    compiled = graph(node if way == "sync" else node_async, checkpointer=saver)
    invoke, threads = compiled.invoke if way == "sync" else compiled.ainvoke, count()

    def run(state):
        if saver is None:
            return invoke(state)
        for kept in (saver.storage, saver.writes, saver.blobs):
            kept.clear()
        return invoke(state, {"configurable": {"thread_id": next(threads)}})

    library = "langgraph" if saver is None else "langgraph with a checkpointer"
    measure(benchmark, "ten-step workflow", library, way, payload, run, is_async=way == "async")


@all_payloads
def test_resume_foomtime(benchmark, payload):
    flow = workflow(advance)

    async def run(state):
        saved = (await flow.run(state)).resume_state.to_json()
        return (await flow.run(resume_from=WorkflowResumeState.from_json(saved))).output

    measure(
        benchmark, "workflow run, saved as JSON and resumed", "foomtime", "sync steps", payload, run
    )
