"""Concurrent branches get their own answers, in whatever order they come."""

import asyncio
import random
from contextvars import copy_context
from functools import partial
from uuid import UUID

import pytest

from foomtime import Agent, FoomtimeResumeError
from foomtime.journal import Journal
from foomtime.testing import ScriptedModel
from tests.journal.support import Crash, attempt, fresh_answers

TICKETS = range(50)
SEEDS = range(2)


@pytest.fixture
def journal(tmp_path):
    """Patient enough that a resume which has to wait it out fails its test."""
    return Journal(tmp_path / "runs.db", patience="60s")


class World:
    """Runs `body` until some tickets are charged, crashes between effects, and resumes it."""

    def __init__(self, journal, seed):
        self.journal = journal
        self.random = random.Random(seed)
        self.crash = Crash(journal)
        self.charged = []
        self.answers = {}
        self.model = ScriptedModel(self._reply)
        self._begun = 0

    async def _reply(self, request):
        await self.jitter()
        return f"{request.prompt} #{self.random.random()}"

    async def jitter(self):
        await asyncio.sleep(self.random.random() * 0.01)

    async def may_go_on(self, quota=20):
        self._begun += 1
        if self._begun > quota:
            await self.crash()

    async def pay(self, ticket):
        self.charged.append(ticket)
        return f"receipt {ticket}"

    def saw(self, ticket, answer):
        assert self.answers.setdefault(ticket, answer) == answer

    async def play(self, body):
        await self.crash.of(attempt(self.journal, body, self.model), after=0.3)
        assert 0 < len(self.charged) < len(TICKETS)
        async with asyncio.timeout(20):
            result = await attempt(self.journal, body, self.model)
        assert sorted(self.charged) == list(TICKETS)
        return result


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("before", ["turn", "turn in a subtask", "nothing"])
async def test_gathered_branches_with_identical_entries(journal, seed, before):
    world = World(journal, seed)

    async def branch(agent, ticket):
        async def triage():
            await agent.prose(f"Triage {ticket}")

        await world.jitter()
        if before == "turn":
            await triage()
        elif before == "turn in a subtask":
            await asyncio.create_task(triage())
        await world.jitter()
        await world.may_go_on()
        receipt = await agent.step("charge", lambda: world.pay(ticket))
        await world.jitter()
        world.saw(ticket, await agent.prose("Say thanks"))
        return receipt

    receipts = await world.play(lambda agent: asyncio.gather(*(branch(agent, t) for t in TICKETS)))
    assert receipts == [f"receipt {ticket}" for ticket in TICKETS]
    assert len(world.model.requests) == len(TICKETS) * (1 if before == "nothing" else 2)


@pytest.mark.parametrize("slow", [0, 1])
async def test_a_lone_recorded_step_waits_for_its_own_branch(journal, slow):
    crash, charged = Crash(journal), []

    async def branch(agent, ticket):
        await agent.prose(f"Triage {ticket}")
        if ticket != slow:
            await crash()
        elif crash.is_over:
            await asyncio.sleep(1.2)
        return await agent.step("charge", lambda: charged.append(ticket) or ticket)

    def body(agent):
        return asyncio.gather(branch(agent, 0), branch(agent, 1))

    await crash.of(attempt(journal, body, fresh_answers()), after=0.3)
    assert await attempt(journal, body, fresh_answers()) == [0, 1]
    assert sorted(charged) == [0, 1]


@pytest.mark.parametrize("permits", [1, 5])
async def test_branches_that_get_a_semaphore_in_another_order(journal, permits):
    world = World(journal, permits)

    async def body(agent):
        semaphore = asyncio.Semaphore(permits)

        async def branch(ticket):
            await world.jitter()
            async with semaphore:
                world.saw(ticket, await agent.prose(f"Triage {ticket}"))
                await world.may_go_on()
                return await agent.step("charge", lambda: world.pay(ticket))

        return await asyncio.gather(*map(branch, TICKETS))

    assert await world.play(body) == [f"receipt {ticket}" for ticket in TICKETS]


def pool(handle, size=5):
    async def body(agent):
        queue = asyncio.Queue()
        for ticket in TICKETS:
            queue.put_nowait(ticket)

        async def worker():
            while True:
                await handle(agent, await queue.get())
                queue.task_done()

        async with asyncio.TaskGroup() as group:
            workers = [group.create_task(worker()) for _ in range(size)]
            await queue.join()
            for each in workers:
                each.cancel()

    return body


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("step", ["same name", "own name", "argument"])
async def test_a_pool_on_a_queue(journal, seed, step):
    world = World(journal, seed)

    async def handle(agent, ticket):
        await world.may_go_on()
        await world.jitter()
        if step != "own name":
            world.saw(ticket, await agent.prose(f"Triage {ticket}"))
        if step == "argument":
            receipt = await agent.step("charge", world.pay, ticket)
        else:
            name = "charge" if step == "same name" else f"charge {ticket}"
            receipt = await agent.step(name, lambda: world.pay(ticket))
        assert receipt == f"receipt {ticket}"
        await world.jitter()

    await world.play(pool(handle))


@pytest.mark.parametrize("seed", SEEDS)
async def test_a_pool_of_nameless_steps_resumes_in_its_old_order(journal, seed):
    world = World(journal, seed)

    async def pay(ticket):
        await world.jitter()
        return await world.pay(ticket)

    async def handle(agent, ticket):
        await world.may_go_on()
        assert await agent.step("charge", lambda: pay(ticket)) == f"receipt {ticket}"

    await world.play(pool(handle))


async def test_a_pool_of_nameless_steps_in_another_order_is_refused(journal):
    crash, charged = Crash(journal), []

    async def handle(agent, ticket):
        if ticket > 2:
            await crash()
        assert await agent.step("charge", lambda: charged.append(ticket) or ticket) == ticket
        if ticket == crash.is_over:  # so the third ticket goes to the other worker
            await asyncio.sleep(5)

    await crash.of(attempt(journal, pool(handle, size=2)), after=0.2)
    with pytest.raises(FoomtimeResumeError, match="as an argument") as stopped:
        await attempt(journal, pool(handle, size=2))
    assert stopped.value.reason == "ambiguous" and sorted(charged) == [0, 1, 2]


async def test_identical_steps_of_tasks_that_cannot_be_numbered_are_refused(journal):
    crash = Crash(journal)

    async def body(agent):
        async def branch(ticket):
            await agent.step("charge", lambda: ticket)

        tasks = [asyncio.create_task(branch(t), context=copy_context()) for t in range(2)]
        await asyncio.gather(*tasks)
        await crash()

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="as an argument"):
        await attempt(journal, body)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("step", ["same name", "argument"])
async def test_as_completed(journal, seed, step):
    world = World(journal, seed)

    async def body(agent):
        async def triage(ticket):
            await world.jitter()
            world.saw(ticket, await agent.prose(f"Triage {ticket}"))
            return ticket

        for finished in asyncio.as_completed([triage(ticket) for ticket in TICKETS]):
            ticket = await finished
            await world.may_go_on()
            if step == "argument":
                receipt = await agent.step("charge", world.pay, ticket)
            else:
                receipt = await agent.step("charge", lambda ticket=ticket: world.pay(ticket))
            assert receipt == f"receipt {ticket}"

    await world.play(body)


async def test_as_completed_over_work_that_is_not_journaled(journal):
    crash, charged = Crash(journal), []

    async def body(agent):
        for ticket in reversed(range(20)) if crash.is_over else range(20):
            await agent.step("charge", charged.append, ticket)
        await crash()

    await crash.of(attempt(journal, body))
    async with asyncio.timeout(20):
        await attempt(journal, body)
    assert charged == list(range(20))


async def test_a_race_has_the_same_winner(journal):
    crash, winners = Crash(journal), []

    async def reply(request):
        await asyncio.sleep({"slow": 0.1, "quick": 0.01}[request.prompt])
        return request.prompt

    async def body(agent):
        turns = [asyncio.ensure_future(agent.prose(name)) for name in ("slow", "quick")]
        done, _ = await asyncio.wait(turns, return_when=asyncio.FIRST_COMPLETED)
        winners.append([turn.result() for turn in done])
        await asyncio.gather(*turns)
        await crash()

    await crash.of(attempt(journal, body, ScriptedModel(reply)))
    await attempt(journal, body, ScriptedModel([]))
    assert winners == [["quick"]] * 2


async def test_scopes_and_labels_tell_entries_apart(journal):
    crash, seen = Crash(journal), []

    async def body(agent):
        handles = {"a": agent.scope("a"), "b": agent.scope("b"), "c": agent.with_options(label="c")}
        order = "cba" if crash.is_over else "abc"
        seen.append({name: await handles[name].prose("Roll") for name in order})
        await crash()

    await crash.of(attempt(journal, body, fresh_answers()))
    await attempt(journal, body, ScriptedModel([]))
    assert seen[0] == seen[1]


async def test_concurrent_runs_share_one_file(journal):
    agent = Agent(model=ScriptedModel(lambda request: request.prompt))
    names = [f"run {n}" for n in range(40)]
    assert await asyncio.gather(*(agent.run(n, journal=journal, run_id=n) for n in names)) == names
    assert {(run.run_id, run.status) for run in journal.list()} == {(n, "finished") for n in names}


@pytest.mark.parametrize("order", ["bac", "cab", "cba", "acb"])
async def test_a_loop_of_nameless_steps_in_another_order_is_refused(journal, order):
    crash, charged = Crash(journal), []

    async def body(agent):
        for item in order if crash.is_over else "ab":
            await agent.step("charge", partial(charged.append, item))
        await crash()

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="as an argument"):
        await attempt(journal, body)
    assert charged == ["a", "b"]


class Order:
    """Like a row of an ORM, it has no JSON form."""

    def __init__(self, id, charged):
        self.id, self.charged = id, charged

    def charge(self, dollars=5):
        self.charged.append(self.id)
        return self.id


CHARGES = {
    "argument": lambda agent, order: agent.step("charge", Order.charge, order),
    "method": lambda agent, order: agent.step("charge", order.charge),
    "method and amount": lambda agent, order: agent.step("charge", order.charge, 5),
    "closure": lambda agent, order: agent.step("charge", lambda: order.charge()),
    "uuid": lambda agent, order: agent.step(
        "charge", partial(lambda key, pay: pay(), UUID(order.id * 32), order.charge)
    ),
}


@pytest.mark.parametrize("charge", CHARGES.values(), ids=CHARGES)
@pytest.mark.parametrize(("first", "second"), [("ab", "ba"), ("ab", "cd"), ("a", "bc")])
async def test_a_step_does_not_take_the_record_of_another_item(journal, charge, first, second):
    crash, charged = Crash(journal), []

    async def body(agent):
        for id in second if crash.is_over else first:
            await charge(agent, Order(id, charged))
        await crash()

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError, match="as an argument"):
        await attempt(journal, body)
    assert charged == list(first)


async def test_what_all_the_steps_of_a_loop_carry_may_change(journal):
    charged = []

    def charge(item, token):
        charged.append(item)

    async def body(agent):
        for item in items:
            await agent.step("charge", partial(charge, item, f"token {len(items)}"))
        await crash()

    for items in ("ab", "abc", "abcd"):  # noqa: B007
        crash = Crash(journal)
        await crash.of(attempt(journal, body))
    assert charged == ["a", "b", "c", "d"]


@pytest.mark.parametrize("option", ["context", "conversation_id"])
async def test_nested_runs_of_several_tenants_keep_their_own_answers(journal, option):
    crash, seen, clerk = Crash(journal), [], Agent(model=fresh_answers())

    async def body(agent):
        tenants = ("globex", "acme") if crash.is_over else ("acme", "globex")
        seen.append({name: await clerk.run("Balance?", **{option: name}) for name in tenants})
        await crash()

    await crash.of(attempt(journal, body))
    await attempt(journal, body)
    assert seen[0] == seen[1]


async def test_a_nested_run_does_not_take_the_record_of_another_business_object(journal):
    crash, seen, clerk = Crash(journal), [], Agent(model=fresh_answers())

    async def body(agent):
        for name in ("globex", "acme") if crash.is_over else ("acme", "globex"):
            seen.append(await clerk.run("Balance?", context={"tenant_id": name}))
        await crash()

    await crash.of(attempt(journal, body))
    with pytest.raises(FoomtimeResumeError) as stopped:
        await attempt(journal, body)
    assert stopped.value.reason == "ambiguous" and len(seen) == 2
