"""Seeded programs that fan out, nest, fail and cancel, against a server that bills honestly."""

import asyncio
import random
from collections import Counter, defaultdict
from contextlib import suppress

import pytest

from foomtime import FoomtimeError, Program, foom, run_program
from foomtime.trace import RequestEnd, SpanEnd, SpanStart
from tests.servers import AnthropicServer, Call, HttpError, Reply


class Broken(Exception):
    pass


def behave(request):
    """The prompt is a seed, so the server's choices do not depend on timing."""
    seed = request.prompt.split()[0]
    rng = random.Random(f"{seed} {request.step}")
    roll = rng.random()
    if roll < 0.05:
        return HttpError(400)
    if request.step < 2 and roll < 0.6 and seed.count(".") < 4:
        answer = [
            Call("nest", {"seed": f"{seed}.{request.step}{n}"}) for n in range(rng.randint(1, 2))
        ]
    else:
        answer = [Call("foom_return", {"value": 1 if roll < 0.9 else "bad"})]
    return Reply(calls=answer, delay=rng.random() * 0.005, output_tokens=rng.randint(20, 300))


class Random(Program):
    def __init__(self):
        self.capped = []

    @foom.expose(tool=True, parallel=True)
    async def nest(self, seed: str) -> None:
        await self.branch(self.agent, seed)

    async def branch(self, agent, seed):
        rng = random.Random(seed)
        if rng.random() < 0.1:
            raise Broken
        if rng.random() < 0.4:
            budget, tokens = rng.uniform(0.005, 0.05), rng.randint(100, 2000)
            agent = agent.scope(seed, max_budget_usd=budget, max_output_tokens=tokens)
            self.capped.append((agent, budget, tokens))
        agent = agent.session() if rng.random() < 0.3 else agent
        turns = [agent.value(int, f"{seed}.{n}") for n in range(rng.randint(1, 2))]
        if rng.random() < 0.15:
            await asyncio.sleep(rng.random() * 0.02)
            turns[0].abort()
        waits = [asyncio.wait_for(t, 0.02 if rng.random() < 0.1 else None) for t in turns]
        for outcome in await asyncio.gather(*waits, return_exceptions=True):
            assert isinstance(outcome, (int, FoomtimeError, Broken, TimeoutError)), outcome

    async def main(self, seed: int) -> None:
        async def top(n):
            with suppress(Broken):
                await self.branch(self.agent, f"{seed}-{n}")

        with suppress(FoomtimeError):  # one request for certain, whatever the others lose
            await self.agent.value(int, "first....", max_reply_tokens=300)
        await asyncio.gather(*map(top, range(6)))


@pytest.mark.parametrize("seed", range(25))
async def test_caps_hold_and_usage_adds_up(seed):
    rng, events, program = random.Random(seed), [], Random()
    budget, tokens = rng.uniform(0.02, 0.3), rng.randint(1000, 10_000)
    with AnthropicServer(behave) as server:
        await run_program(
            program,
            seed,
            model=server.model(),
            max_budget_usd=budget,
            max_output_tokens=tokens,
            max_reply_tokens=rng.choice([300, 1000, 16_000]),
            max_concurrency=rng.choice([1, 4, 64]),
            on_event=events.append,
        )
    assert server.requests and not server.refused
    assert server.billed_usd <= budget
    assert server.billed_output_tokens <= tokens
    for scope, scope_budget, scope_tokens in program.capped:
        assert scope.usage.cost_usd <= scope_budget
        assert (scope.usage.output_tokens or 0) <= scope_tokens

    parents = {e.span: e.parent for e in events if isinstance(e, SpanStart)}
    ends = [e for e in events if isinstance(e, SpanEnd)]
    assert Counter(e.span for e in ends) == Counter(parents.keys())
    parts = defaultdict(int)
    for event in events:
        if isinstance(event, (SpanEnd, RequestEnd)):
            owner = parents[event.span] if isinstance(event, SpanEnd) else event.span
            parts[owner] += event.usage.cost_picos or 0
    assert all(end.usage.cost_picos == parts[end.span] for end in ends)


async def test_fifty_tickets_under_ten_cents():
    class Tickets(Program):
        @foom.expose(tool=True)
        def lookup(self, order: int) -> str:
            return "shipped"

        async def main(self) -> list[object]:
            turns = [self.agent.value(int, f"Triage ticket {n}") for n in range(50)]
            return await asyncio.gather(*turns, return_exceptions=True)

    def script(request):
        calls = [Call("lookup", {"order": 1}), Call("foom_return", {"value": 1})]
        return Reply(calls=[calls[request.step]], delay=0.002, output_tokens=200)

    with AnthropicServer(script) as server:
        outcomes = await run_program(Tickets, model=server.model(), max_budget_usd=0.10)
    finished = outcomes.count(1)
    assert 0.08 < server.billed_usd <= 0.10
    assert finished >= 5
    assert len(server.requests) <= 2 * finished + 2  # at most one ticket was left half done
