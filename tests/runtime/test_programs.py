from __future__ import annotations

import asyncio
from dataclasses import dataclass

import pytest

from foomtime import (
    FoomtimeCallDepthError,
    FoomtimeConcurrencyError,
    FoomtimeConfigError,
    FoomtimeInputError,
    Program,
    Replace,
    foom,
    run_program,
    run_program_sync,
    start_program,
)
from foomtime.harness import SessionTurnResult
from foomtime.testing import ScriptedModel, call, override
from foomtime.usage import UsageDelta
from tests.runtime.support import DONE, play, ret


@dataclass
class Ticket:
    text: str


@foom.config(model="anthropic/claude-sonnet-5-6")
class Echo(Program):
    async def main(self, ticket: Ticket) -> str:
        return await self.agent.prose(ticket.text)


def echo():
    return ScriptedModel(lambda request: request.prompt)


@pytest.mark.parametrize("given", [{"text": "hi"}, Ticket("hi")])
async def test_input_is_validated(given):
    assert await run_program(Echo, given, model=echo()) == "hi"


async def test_a_wrong_input_says_what_to_do():
    with pytest.raises(FoomtimeInputError, match="text"):
        await run_program(Echo, {"txt": "hi"})
    with pytest.raises(FoomtimeInputError, match="needs an input"):
        await run_program(Echo)


async def test_local_types_input_schema_and_defaults():
    @dataclass
    class Local:
        n: int

    class UsesLocal(Program):
        async def main(self, *, value: Local | None = None) -> object:
            return value

    class Declared(Program):
        input_schema = list[int]

        async def main(self, value):
            return value

    assert await run_program(UsesLocal, {"n": 1}) == Local(1)
    assert await run_program(UsesLocal) is None
    assert await run_program(Declared, ["1"]) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "antropic/x"}, "Did you mean 'anthropic/'"),
        ({"max_budget": 1}, "Did you mean 'max_budget_usd'"),
        ({"max_turn_duration": "soon"}, "30s"),
        ({"harness": "nope"}, "harnesses="),
        ({"model": echo(), "skills": ["pdf"]}, "raw model"),
        ({"signal": True}, "asyncio.Event"),
    ],
)
async def test_bad_options(options, message):
    with pytest.raises(FoomtimeConfigError, match=message):
        await run_program(Echo, {"text": "hi"}, **options)


async def test_an_instance_is_in_one_run_at_a_time():
    program = Echo()
    handle = start_program(program, {"text": "a"}, model=echo())
    kept = program.agent
    with pytest.raises(FoomtimeConcurrencyError):
        start_program(program, {"text": "b"})
    assert (await handle, handle.usage.calls) == ("a", 1)
    with pytest.raises(FoomtimeConcurrencyError):
        _ = program.agent
    with pytest.raises(FoomtimeConcurrencyError):
        kept.do("late")
    assert await run_program(program, {"text": "c"}, model=echo()) == "c"


async def test_the_sync_entry_works_twice_and_inside_a_loop():
    def twice():
        return [run_program_sync(Echo, {"text": text}) for text in "ab"]

    with override(echo()):
        assert twice() == await asyncio.to_thread(twice) == ["a", "b"]


async def test_a_sync_run_in_a_tools_thread_belongs_to_its_caller():
    def nested() -> str:
        return run_program_sync(Echo, {"text": "inner"})

    class Outer(Program):
        tools = (nested,)

        async def main(self):
            await self.agent.do("Go")
            return self.agent.usage

    with override(ScriptedModel([call("nested"), "inner", DONE])):
        usage = await run_program(Outer, max_concurrency=1)
    assert (usage.calls, usage.max_call_depth) == (3, 2)


async def test_the_cascade():
    @foom.config(system_prompt="class", thinking="low", max_reply_tokens=10)
    class Base(Program):
        @foom.config(system_prompt="method", thinking="high")
        async def helper(self):
            handle = self.agent.with_options(system_prompt="handle")
            await handle.prose("1", system_prompt="call")
            await handle.prose("2", system_prompt=Replace("only"), thinking="medium")

        async def main(self):
            await self.helper()
            await self.agent.prose("3")

    model = echo()
    defaults = {"system_prompt": "defaults", "max_reply_tokens": 5}
    await run_program(Base, model=model, defaults=defaults, system_prompt="run")
    assert [(r.system.split("\n\n"), r.thinking, r.max_tokens) for r in model.requests] == [
        (["defaults", "class", "run", "method", "handle", "call"], "high", 10),
        (["only"], "medium", 10),
        (["defaults", "class", "run"], "low", 10),
    ]


async def test_depth_and_method_config_follow_the_call_when_turns_interleave():
    class Nesting(Program):
        @foom.expose(tool=True)
        @foom.config(thinking="high")
        async def deeper(self) -> int:
            return await self.agent.value(int, "inner")

    async def script(request):
        await asyncio.sleep(0)
        assert request.thinking == ("high" if request.prompt == "inner" else None)
        return call("deeper") if (request.prompt, request.step) == ("outer", 0) else ret(1)

    async def body(agent):
        turns = [agent.value(int, prompt) for prompt in ["outer", "flat"] * 10]
        await asyncio.gather(*turns)
        return [turn.usage.max_call_depth for turn in turns]

    assert (await play(body, script, Nesting, max_call_depth=2))[0] == [2, 1] * 10
    with pytest.raises(FoomtimeCallDepthError):
        await play(lambda a: a.do("Go"), lambda request: call("deeper"), Nesting)


class OwnLoop:
    """A harness that uses neither the gate nor `dispatch`."""

    closed = 0

    def __init__(self, options):
        self.model = options.model

    async def run_turn(self, request):
        tools = {tool.name: tool for tool in request.tools}
        request.report_usage(UsageDelta(output_tokens=5, cost_usd=0.01))
        if "foom_return" not in tools:
            return SessionTurnResult(self.model)
        assert (await tools["foom_return"].execute({"value": float("nan")})).is_error
        assert (await tools["foom_return"].execute('{"value": 2}')).terminate
        return SessionTurnResult()

    async def aclose(self):
        OwnLoop.closed += 1


async def test_a_harness_that_owns_its_loop():
    class Mixed(Program):
        async def main(self):
            stream = self.agent.prose("a")
            outcome = [t async for t in stream], await self.agent.session().value(float, "b")
            with pytest.raises(FoomtimeConfigError, match="cannot fork"):
                session = self.agent.session()
                await session.value(float, "c")
                session.fork()
            return outcome, self.agent.usage.cost_usd

    outcome = await run_program(Mixed, model="any string", harnesses={"own": OwnLoop})
    assert outcome == ((["any string"], 2.0), 0.03)
    assert OwnLoop.closed == 3
