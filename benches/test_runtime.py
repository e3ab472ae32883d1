"""The runtime's own cost, with scripted models, beside pydantic-ai and openai-agents."""

import asyncio
import gc
import os
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass

import agents
import pydantic_ai
import pytest
from agents.models.interface import Model as OpenAIAgentsModel
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from foomtime import Agent, Program, compose_tool_middleware, run_program, tool
from foomtime.models import Price
from foomtime.testing import ScriptedModel, call

BAD, GOOD = '{"order_id": "seven"}', '{"order_id": 7}'
VERDICT = '{"team": "billing", "urgent": true}'
PRICE = Price(3, 15)


@dataclass
class Verdict:
    team: str
    urgent: bool


async def lookup(order_id: int) -> str:
    """Fetch one order."""
    return "charged twice"


class Triage(Program):
    tools = (lookup,)

    async def main(self, turns: int = 1) -> Verdict:
        if turns == 1:
            return await self.agent.value(Verdict, "Triage order 7")
        verdicts = [self.agent.value(Verdict, "Triage order 7") for _ in range(turns)]
        return (await asyncio.gather(*verdicts))[0]


TURN = [call("lookup", BAD), call("lookup", GOOD), call("foom_return", f'{{"value": {VERDICT}}}')]


def scripted(replies, **options):
    model = ScriptedModel(lambda request: replies[request.step], **options)
    model.requests = Discard()
    return model


class Discard:
    """The peers' doubles keep no log of requests either."""

    def append(self, request):
        pass


def pydantic_ai_agent(parts, **options):
    async def reply(messages, info):
        # With usage given, FunctionModel does not spend time on an estimate.
        usage = RequestUsage(input_tokens=10, output_tokens=10)
        return ModelResponse([parts[len(messages) // 2]()], usage=usage)

    return pydantic_ai.Agent(FunctionModel(reply), tools=[lookup], retries=3, **options)


class OpenAIAgentsScript(OpenAIAgentsModel):
    def __init__(self):
        calls = [
            ResponseFunctionToolCall(
                type="function_call", call_id=f"c{n}", name="lookup", arguments=arguments
            )
            for n, arguments in enumerate([BAD, GOOD])
        ]
        text = ResponseOutputText(
            type="output_text", text=f'{{"response": {VERDICT}}}', annotations=[]
        )
        final = ResponseOutputMessage(
            id="m", type="message", role="assistant", status="completed", content=[text]
        )
        self.replies = [*calls, final]

    async def get_response(self, system_instructions, input, *args, **kwargs):
        return agents.ModelResponse([self.replies[len(input) // 2]], agents.Usage(), None)

    def stream_response(self, *args, **kwargs):
        raise NotImplementedError


def measure(benchmark, library, run, expected, repeats, operations=1, rounds=None):
    """Time `repeats` awaits of `run()` inside one running loop."""

    async def batch():
        for _ in range(repeats):
            result = await run()
        return result

    benchmark.extra_info.update(library=library, operations=repeats * operations)
    with asyncio.Runner() as runner:
        run_batch = runner.get_loop().run_until_complete
        assert run_batch(batch()) == expected
        if rounds:
            benchmark.pedantic(lambda: run_batch(batch()), rounds=rounds)
        else:
            benchmark(lambda: run_batch(batch()))


@pytest.mark.parametrize("library", ["foomtime", "pydantic-ai", "openai-agents"])
@pytest.mark.parametrize(
    "budget",
    [
        pytest.param(None, marks=pytest.mark.benchmark(group="scripted turn: no budget")),
        pytest.param(10.0, marks=pytest.mark.benchmark(group="scripted turn: with a budget")),
    ],
)
def test_scripted_turn(benchmark, library, budget):
    """A whole run: a bad call, a good call, a typed result. The peers run with no budget."""
    if library == "foomtime":
        model = scripted(TURN, price=PRICE)

        def run():
            return run_program(Triage, model=model, max_budget_usd=budget)

    elif library == "pydantic-ai":
        parts = [
            lambda: ToolCallPart("lookup", BAD),
            lambda: ToolCallPart("lookup", GOOD),
            lambda: ToolCallPart("final_result", VERDICT),
        ]
        agent = pydantic_ai_agent(parts, output_type=Verdict)

        async def run():
            return (await agent.run("Triage order 7")).output

    else:
        agents.set_tracing_disabled(True)
        peer = agents.Agent(
            name="triage",
            model=OpenAIAgentsScript(),
            tools=[agents.function_tool(lookup)],
            output_type=agents.AgentOutputSchema(Verdict),
        )

        async def run():
            return (await agents.Runner.run(peer, "Triage order 7")).final_output

    measure(benchmark, library, run, Verdict("billing", True), 100 if library == "foomtime" else 5)


@pytest.mark.benchmark(group="agent run: two tool calls")
@pytest.mark.parametrize("library", ["foomtime", "pydantic-ai"])
def test_agent_run(benchmark, library):
    if library == "foomtime":
        agent = Agent(model=scripted([TURN[1], TURN[1], "Done."]), tools=[lookup])
        measure(benchmark, library, lambda: agent.run("Check order 7"), "Done.", 100)
        return
    peer = pydantic_ai_agent(
        [lambda: ToolCallPart("lookup", GOOD)] * 2 + [lambda: TextPart("Done.")]
    )

    async def run():
        return (await peer.run("Check order 7")).output

    measure(benchmark, library, run, "Done.", 5)


@pytest.mark.benchmark(group="middleware: one layer, composed and called")
def test_middleware_layer(benchmark):
    async def layer(ctx, args, next):
        return await next(ctx, args)

    async def handler(ctx, args):
        return args

    layers = [layer] * 10
    run = lambda: compose_tool_middleware(layers, handler)(None, 1)  # noqa: E731
    measure(benchmark, "foomtime", run, 1, 1000, operations=10)


def sizes(case, *counts):
    return [
        pytest.param(n, marks=pytest.mark.benchmark(group=f"scaling: {case.format(f'{n:,}')}"))
        for n in counts
    ]


def yielding_model():
    async def reply(request):
        await asyncio.sleep(0)
        return TURN[request.step]

    model = ScriptedModel(reply, price=PRICE)
    model.requests = Discard()
    return model


@pytest.mark.parametrize("turns", sizes("each of {} concurrent turns", 1_000, 10_000))
def test_concurrent_turns(benchmark, turns):
    model = yielding_model()

    def run():
        return run_program(Triage, turns, model=model, max_budget_usd=1000)

    tracemalloc.start()
    asyncio.run(run())
    benchmark.extra_info["note"] = (
        f"{tracemalloc.get_traced_memory()[1] / turns / 1000:.1f} KB each"
    )
    tracemalloc.stop()
    measure(benchmark, "foomtime", run, Verdict("billing", True), 1, turns, 100_000 // turns)


@pytest.mark.parametrize("turns", sizes("each turn of a {}-turn session", 100, 1_000, 10_000))
def test_long_session(benchmark, turns):
    class Chat(Program):
        async def main(self) -> int:
            session = self.agent.session()
            for _ in range(turns):
                await session.prose("Go on")
            return session.usage.calls

    model = scripted(["Yes."], price=PRICE)

    def run():
        return run_program(Chat, model=model, max_budget_usd=1e6)

    measure(benchmark, "foomtime", run, turns, 1, turns)


@pytest.mark.parametrize("chunks", sizes("each chunk of a {}-chunk stream", 10_000, 100_000))
def test_long_stream(benchmark, chunks):
    class Reader(Program):
        async def main(self) -> int:
            return len([text async for text in self.agent.prose("Go", max_reply_tokens=chunks)])

    class Trickle(ScriptedModel):
        async def reply(self, request, progress):
            for _ in range(chunks - 1):
                progress.text("word")
                await asyncio.sleep(0)
            return await super().reply(request, progress)

    model = Trickle(lambda request: "word")
    measure(benchmark, "foomtime", lambda: run_program(Reader, model=model), chunks, 1, chunks, 3)


@pytest.mark.benchmark(group="scaling: each of 100,000 runs in a row")
def test_memory_is_flat(benchmark):
    model = scripted(TURN)

    async def runs(count):
        for _ in range(count):
            await run_program(Triage, model=model)
        gc.collect()
        return sys.getallocatedblocks()

    before = asyncio.run(runs(1_000))
    after = benchmark.pedantic(lambda: asyncio.run(runs(100_000)), rounds=1)
    note = f"{after - before:+} allocated blocks in all"
    benchmark.extra_info.update(library="foomtime", operations=100_000, note=note)


@pytest.mark.benchmark(group="scaling: a run of a program with 200 tools")
def test_many_tools(benchmark):
    class Wide(Triage):
        tools = (lookup, *(tool(lookup, name=f"lookup_{n}") for n in range(199)))

    model = scripted(TURN)
    measure(
        benchmark, "foomtime", lambda: run_program(Wide, model=model), Verdict("billing", True), 100
    )


@pytest.mark.parametrize(
    ("library", "statement"),
    [
        pytest.param(
            library, statement, marks=pytest.mark.benchmark(group=f"{case}: in a new process")
        )
        for case, statements in {
            "import of the package": {
                "foomtime": "import foomtime",
                "pydantic-ai": "import pydantic_ai",
            },
            "import of Agent": {
                "foomtime": "from foomtime import Agent",
                "pydantic-ai": "from pydantic_ai import Agent",
            },
        }.items()
        for library, statement in statements.items()
    ],
)
def test_import(benchmark, library, statement):
    """The child times the statement alone, so the interpreter's start is on neither side."""
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    seconds = []

    def run():
        seconds.append(
            float(subprocess.check_output([sys.executable, "-c", code], env=environment))
        )

    benchmark.pedantic(run, rounds=9, warmup_rounds=1)
    benchmark.extra_info.update(library=library, seconds=sorted(seconds[1:])[4])
