"""Client CPU for one streamed tool turn over loopback HTTP, beside pydantic-ai on the same SDK.

A turn is two requests: a tool call, then a streamed answer, which each library hands to a
callback. The server runs in another process, and the timer counts only this one's CPU.
In the `paced` case events come 2 ms apart, as from a real model, so each costs a socket read.
"""

import asyncio
import multiprocessing
import time

import pytest
from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

from foomtime import Program, foom, run_program
from tests.servers import API_KEY, AnthropicServer, Call, ChatServer, Reply, ResponsesServer

SYSTEM = "You answer customers' questions about their orders."
STATUS = "Order 7 left the warehouse on Monday."
ANSWERS = {
    "25 deltas": Reply("abc " * 25),
    "500 deltas": Reply("abc " * 500),
    "100 deltas, paced": Reply("abc " * 100, gap=0.002),
}
APIS = {
    "anthropic": (AnthropicServer, AnthropicModel, "claude-sonnet-5-6"),
    "responses": (ResponsesServer, OpenAIResponsesModel, "gpt-6-sol"),
    "chat": (ChatServer, OpenAIChatModel, "gpt-4.1"),
}


def script(request):
    if request.results == [STATUS]:
        return ANSWERS[request.prompt]
    return Call("lookup", {"order_id": 7})


def serve(api, pipe):
    with APIS[api][0](script) as server:
        pipe.send(server.url)
        pipe.recv()


@pytest.fixture(scope="module", params=APIS)
def endpoint(request):
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(request.param, theirs), daemon=True)
    process.start()
    theirs.close()
    yield request.param, ours.recv()
    ours.send("stop")
    process.join()


def foomtime_turn(api, url):
    server_class, _, model_id = APIS[api]
    server = server_class(script)
    server.url = url
    model = server.model(model_id)

    @foom.config(model=model, system_prompt=SYSTEM)
    class Support(Program):
        async def main(self, question: str) -> list[str]:
            seen = []
            reading = self.agent.with_options(on_token=lambda token: seen.append(token.text))
            await reading.prose(question)
            return seen

        @foom.expose(tool=True)
        async def lookup(self, order_id: int) -> str:
            """Fetch one order's status."""
            return STATUS

    async def turn(question):
        return await run_program(Support, question)

    return turn


def pydantic_ai_turn(api, url):
    _, model_class, model_id = APIS[api]
    if api == "anthropic":
        provider = AnthropicProvider(base_url=url, api_key=API_KEY)
    else:
        provider = OpenAIProvider(base_url=f"{url}/v1", api_key=API_KEY)
    agent = Agent(model_class(model_id, provider=provider), instructions=SYSTEM)

    @agent.tool_plain
    async def lookup(order_id: int) -> str:
        """Fetch one order's status."""
        return STATUS

    async def turn(question):
        seen = []

        async def read(context, events):
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    seen.append(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    seen.append(event.delta.content_delta)

        await agent.run(question, event_stream_handler=read)
        return seen

    return turn


LIBRARIES = {"foomtime": foomtime_turn, "pydantic-ai": pydantic_ai_turn}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("case", ANSWERS)
@pytest.mark.benchmark(timer=time.process_time)
def test_streamed_tool_turn(benchmark, endpoint, case, library):
    api, url = endpoint
    benchmark.group = f"CPU for a streamed tool turn: {api}, {case}"
    benchmark.extra_info["library"] = library
    turn = LIBRARIES[library](api, url)
    rounds = 10 if ANSWERS[case].gap else 50
    with asyncio.Runner() as runner:
        seen = benchmark.pedantic(lambda: runner.run(turn(case)), rounds=rounds, warmup_rounds=3)
    assert "".join(seen) == ANSWERS[case].text
