import asyncio
import itertools

import pytest

from foomtime import (
    FoomtimeConcurrencyError,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    Program,
    foom,
    run_program,
)
from foomtime.models import UserMessage
from foomtime.testing import ScriptedModel
from tests.runtime.support import DONE, play, ret


def prompts(request):
    return [m.parts[0] for m in request.messages if isinstance(m, UserMessage)]


async def test_a_session_mixes_turns_without_changing_its_prefix():
    async def body(agent):
        session = agent.session(system_prompt="Be brief.")
        return [
            await session.value(int, "a"),
            await session.prose("b"),
            await session.do("c"),
            await session.value(list[str], "d"),
        ]

    outcome, model = await play(body, [ret(1), ret("no"), "text", DONE, ret(["x"])])
    assert outcome == [1, "text", None, ["x"]]
    assert '"integer"' in model.requests[0].prompt
    for before, after in itertools.pairwise(model.requests):
        assert (before.system, before.tools) == (after.system, after.tools)
        assert after.messages[: len(before.messages)] == list(before.messages)


async def test_a_fork_branches_from_that_moment_with_its_own_usage():
    async def body(agent):
        session = agent.session()
        await session.prose("shared")
        fork = session.fork()
        await session.prose("left")
        await fork.prose("right")
        return session.usage.calls, fork.usage.calls, agent.usage.calls

    usage, model = await play(body, lambda request: "ok")
    assert usage == (2, 1, 3)
    assert prompts(model.requests[2]) == ["shared", "right"]


async def test_one_turn_at_a_time():
    async def body(agent):
        session = agent.session()
        return await asyncio.gather(session.prose("a"), session.prose("b"), return_exceptions=True)

    (first, second), _ = await play(body, ["ok"])
    assert first == "ok"
    assert isinstance(second, FoomtimeConcurrencyError)


@pytest.mark.parametrize(
    "change", [{"model": "openai/x"}, {"system_prompt": "x"}, {"harness": "h"}]
)
async def test_a_sessions_prefix_cannot_change(change):
    with pytest.raises(FoomtimeConfigError, match="cannot change"):
        await play(lambda agent: agent.session().prose("a", **change), [])


async def test_a_refused_prompt_does_not_spoil_the_session():
    async def body(agent):
        session = agent.session()
        await session.prose("a")
        with pytest.raises(FoomtimeHarnessRejectedError):
            await session.prose("too long")
        await session.prose("b")

    _, model = await play(body, ["ok", FoomtimeHarnessRejectedError("too long"), "ok"])
    assert prompts(model.requests[2]) == ["a", "b"]


async def test_handles_have_their_own_usage():
    async def body(agent):
        scope = agent.scope("outer")
        handle = scope.with_options(thinking="low")
        inner = handle.scope("inner")
        for each in (agent, scope, handle, inner):
            await each.prose("Go")
        return [each.usage.calls for each in (agent, scope, handle, inner)]

    assert (await play(body, lambda request: "ok"))[0] == [4, 3, 2, 1]


async def test_a_methods_config_cannot_change_a_session_in_silence():
    class Helper(Program):
        @foom.config(system_prompt="other")
        async def ask(self, session):
            await session.prose("a")

        async def main(self):
            await self.ask(self.agent.session())

    with pytest.raises(FoomtimeConfigError, match="system_prompt cannot change"):
        await run_program(Helper, model=ScriptedModel(["ok"]))
