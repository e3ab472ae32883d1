"""Listed prices agree with genai-prices, and a reservation covers the bill."""

import asyncio
import random

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from foomtime import (
    FoomtimeBudgetExceededError,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    Program,
    run_program,
    start_program,
)
from foomtime.content import Document
from foomtime.models import UserMessage
from foomtime.models.anthropic import AnthropicModel
from foomtime.models.ceiling import DOCUMENT_TOKENS
from foomtime.models.listed_price import listed_price
from foomtime.models.openai import ChatModel, OpenAIModel
from tests.providers.support import RETURN, Progress, Till, ask, request
from tests.servers import AnthropicServer, ChatServer, HttpError, Reply, ResponsesServer

PDF = Document(b"%PDF-1.7")
COUNTING = pytest.mark.parametrize("serve", [AnthropicServer, ResponsesServer])


@pytest.mark.parametrize("provider", ["anthropic", "openai", "aws", "google", "groq", "x-ai"])
def test_every_listed_model_costs_what_genai_prices_says_and_no_more_than_its_ceiling(provider):
    rng, checked = random.Random(0), 0
    for model in get_snapshot().find_provider(None, provider, None).models:
        pricing = listed_price(model.id, None, provider)
        for input in (0, 900, 100_000, 100_001, 200_000, 200_001, 272_001) if pricing else ():
            cached = rng.randint(0, input)
            written, output = rng.choice([0, input - cached]), rng.randrange(5000)
            usage = Usage(
                input_tokens=input,
                output_tokens=output,
                cache_read_tokens=cached,
                cache_write_tokens=written,
            )
            expected = calc_price(usage, model.id, provider_id=provider).total_price
            cost = pricing.cost_picos(input, output, cached, written)
            assert cost / 1e12 == pytest.approx(float(expected), rel=1e-4), model.id
            ceiling = pricing.ceiling(input)
            assert cost <= input * ceiling.input + output * ceiling.output
            checked += 1
    assert checked


def test_a_small_request_does_not_reserve_at_a_large_ones_rates():
    model = AnthropicModel("claude-haiku-5-5")
    assert model.price_ceiling(1_000).input < model.price_ceiling(900_000).input


def test_whose_price_applies():
    standard = OpenAIModel("gpt-6-luna").price_ceiling(1)
    at_tier = {
        tier: OpenAIModel("gpt-6-luna", extra_body={"service_tier": tier}).price_ceiling(1)
        for tier in ("flex", "priority", "auto")
    }
    assert at_tier["flex"].output < standard.output < at_tier["priority"].output
    assert at_tier["auto"] is None
    assert AnthropicModel("claude-opus-5", extra_body={"speed": "fast"}).price_ceiling(1) is None
    assert ChatModel("gpt-6-luna", base_url="http://127.0.0.1:1/v1").price_ceiling(1) is None
    router = {"base_url": "https://openrouter.ai/api/v1"}
    assert ChatModel("openai/gpt-4o", **router).price_ceiling(1).output > 0
    assert ChatModel("openrouter/auto", **router).price_ceiling(1) is None


async def test_an_unknown_price_is_unknown_and_refuses_a_budget():
    with ChatServer([RETURN]) as server:
        run = start_program(Till, model=server.model(price=None))
        await run
        assert run.usage.cost_usd is None and run.usage.input_tokens
        with pytest.raises(FoomtimeConfigError, match="price=Price"):
            await run_program(Till, model=server.model(price=None), max_budget_usd=1)
    assert len(server.requests) == 1


async def test_the_ceiling_builds_on_the_last_count_without_asking(serve):
    long = "Words. " * 3000
    with serve(["One", "Two"]) as server:
        model, progress = server.model(), Progress()
        sent = request(long, (await ask(model, long)).message, "More")
        ceiling = await model.input_ceiling(sent)
        await model.reply(sent, progress)
    assert 0 <= ceiling - progress.reported.input_tokens < 200
    assert not server.counted


@COUNTING
@pytest.mark.parametrize("part", [PDF, "Words. " * 30_000], ids=["PDF", "long text"])
async def test_large_input_is_counted_by_the_provider(serve, part):
    with serve(["Fine"]) as server:
        model, progress = server.model(), Progress()
        sent = request(UserMessage((part,)), thinking="low")
        ceiling = await model.input_ceiling(sent)
        await model.reply(sent, progress)
    assert 1 <= ceiling / progress.reported.input_tokens < 1.1
    assert len(server.counted) == 1


@COUNTING
async def test_where_counting_fails_the_loose_bound_stands_unless_the_key_is_wrong(serve):
    sent = request(UserMessage((PDF,)))
    with serve([]) as server:
        with pytest.raises(FoomtimeHarnessRejectedError, match="API key"):
            await server.model(api_key="sk-wrong-key").input_ceiling(sent)
        server.count_path = None
        assert await server.model().input_ceiling(sent) > DOCUMENT_TOKENS


async def test_a_passing_failure_to_count_a_pdf_is_retried_and_no_budget_error(no_backoff):
    class Busy(AnthropicServer):
        def read(self, request, counting):
            if counting and not self.refused:
                raise HttpError(429)
            super().read(request, counting)

    class Read(Program):
        async def main(self) -> list[str]:
            return await asyncio.gather(*(self.agent.prose([PDF]) for _ in range(30)))

    with Busy(lambda request: "Read") as server:
        options = {"max_budget_usd": 2, "max_reply_tokens": 100, "max_concurrency": 2}
        assert await run_program(Read, model=server.model(), **options) == ["Read"] * 30
    assert server.connections <= 12


async def test_a_budget_holds_against_the_servers_own_bill(serve):
    class Tickets(Program):
        async def main(self) -> list[object]:
            turns = [self.agent.value(int, f"Ticket {n}: " + "text " * 900) for n in range(50)]
            return await asyncio.gather(*turns, return_exceptions=True)

    with serve(lambda request: Reply(calls=[RETURN], output_tokens=10**6)) as server:
        options = {"max_budget_usd": 0.10, "max_reply_tokens": 300}
        outcomes = await run_program(Tickets, model=server.model(), **options)
    assert 0.07 < server.billed_usd <= 0.10
    assert 5 in outcomes
    assert all(out == 5 or isinstance(out, FoomtimeBudgetExceededError) for out in outcomes)
