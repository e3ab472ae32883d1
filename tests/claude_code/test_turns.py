"""Turns, sessions and usage through the real CLI. The conformance suite covers the basics."""

import asyncio
import base64
import json
import tempfile

import pytest

from foomtime import (
    Agent,
    Document,
    FoomtimeBudgetExceededError,
    FoomtimeConfigError,
    Image,
    RuntimePolicy,
    tool,
)
from foomtime.models import Price
from foomtime.testing import ScriptedModel
from tests.claude_code.cli import MODEL, claude_code, require_cli
from tests.claude_code.programs import ask, counter, run
from tests.servers import API_KEY, Call, Reply

require_cli()

from foomtime.harness.claude_code import ClaudeCode  # noqa: E402

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


async def test_a_typed_turn_streams_and_its_usage_is_the_bill():
    add, calls = counter()
    tokens = []
    script = [
        Reply("Adding.", [Call("add", {"a": "2", "b": 3})], thinking="Easy."),
        Call("foom_return", {"value": 5}),
    ]

    async def body(agent):
        turn = agent.with_options(on_token=tokens.append).value(int, "Add. " * 2000)
        return await turn, turn.usage

    with claude_code(script) as server:
        value, usage = await run(body, [add], thinking="high")
    assert (value, calls, server.refused) == (5, [(2, 3)], [])
    assert "".join(t.text for t in tokens if t.kind == "text") == "Adding."
    assert "".join(t.text for t in tokens if t.kind == "reasoning") == "Easy."
    assert (usage.calls, usage.output_tokens) == (2, server.billed_output_tokens)
    assert usage.cached_input_tokens and usage.cost_usd == pytest.approx(server.billed_usd)
    first = server.requests[0].body
    assert {tool["name"] for tool in first["tools"]} == {"add", "foom_return", "foom_throw"}
    assert (first["max_tokens"], first["output_config"]["effort"]) == (16_000, "high")


async def test_a_session_and_its_fork_keep_signed_thinking_valid_and_are_billed_once():
    script = [
        Reply(calls=[Call("foom_return", {"value": 1})], thinking="One."),
        Reply("Trunk.", thinking="Two."),
        Reply("Branch.", thinking="Three."),
        Reply("More.", thinking="Four."),
    ]

    async def body(agent):
        trunk = agent.session()
        first = await trunk.value(int, "First.")
        branch = trunk.fork()
        answers = [first, await trunk.prose("A"), await branch.prose("B"), await trunk.prose("C")]
        return answers, agent.usage

    with claude_code(script) as server:
        answers, usage = await run(body)
    assert (answers, server.refused) == ([1, "Trunk.", "Branch.", "More."], [])
    assert '"One."' in json.dumps(server.requests[-1].body)
    assert (usage.calls, usage.cost_usd) == (4, pytest.approx(server.billed_usd))


async def test_our_validator_judges_the_arguments_and_a_call_the_cli_refused_never_runs():
    add, calls = counter()
    bad = [{}, {"a": "x"}, {"a": 1, "c": 2}, '{"a": 1, "a": 2}', "{'a': 1,}", '"{\\"a\\": 1}"']
    with claude_code([[Call("add", each) for each in bad], "Done."]) as server:
        await ask(tools=[add])
    results = server.requests[-1].results
    assert calls == []
    assert all("add was not run" in result for result in results[:4])


async def test_long_text_and_images_arrive_whole():
    text = "".join(f"{n} " for n in range(60_000))

    def fetch() -> list:
        return [text, Image(PNG, "image/png")]

    fetch.__doc__ = "Long. " * 2000 + "END"
    prompt = ["Look.", Image(PNG, "image/png"), Document(b"%PDF-1.4")]
    with claude_code([Call("fetch"), "Done."]) as server:
        await run(lambda agent: agent.prose(prompt), [fetch], system_prompt=text)
    body = server.requests[-1].body
    assert text.strip() in server.requests[-1].results[0]
    assert text.strip() in body["system"][-1]["text"]
    assert any(tool["description"].endswith("END") for tool in body["tools"])
    sent = json.dumps(body)
    assert (sent.count('"type": "image"'), sent.count('"type": "document"')) == (2, 1)


@pytest.mark.parametrize("result", ["x" * 500_001, Document(b"%PDF-1.4")], ids=["long", "pdf"])
async def test_a_result_that_the_cli_would_drop_is_an_error(result):
    def fetch():
        return result

    with claude_code([Call("fetch")]), pytest.raises(FoomtimeConfigError, match="takes no"):
        await ask(tools=[fetch])


async def test_an_empty_or_paused_reply_is_not_the_answer():
    with claude_code(["", Reply("Wait.", stop="pause_turn"), "Done."]):
        assert await ask() == "Done."


async def test_a_tool_may_have_the_name_of_an_unlisted_one_of_the_clis():
    add, calls = counter()
    with claude_code([[Call("Bash", {"a": 1}), Call("Task", {"a": 2})], "Done."]):
        await ask(tools=[tool(add, name="Bash"), tool(add, name="Task")])
    assert calls == [(1, 0), (2, 0)]


async def test_a_tool_that_the_cli_drops_is_an_error():
    odd = tool(name="odd", schema={"properties": {"a b": {}}}, execute=repr)
    with claude_code(["Done."]), pytest.raises(FoomtimeConfigError, match="refused the tool odd"):
        await ask(tools=[odd])


async def test_a_prompt_stays_text():
    with claude_code(["Done."]) as server:
        (server.work / "notes.txt").write_text("PRIVATE")
        await run(lambda agent: agent.prose("/clear @notes.txt"))
    assert server.requests[0].prompt == "/clear @notes.txt"
    assert "PRIVATE" not in json.dumps(server.requests[0].body)


async def test_a_tool_can_make_a_nested_turn_under_one_slot():
    inner = Agent(model=MODEL, name="inner")
    with claude_code([Call("inner", {"input": "Hi."}), "Inner.", "Outer."]) as server:
        assert await ask(tools=[inner], max_concurrency=1, max_budget_usd=1) == "Outer."
    assert server.requests[-1].results == ["Inner."]


async def test_a_budget_shrinks_replies_and_is_passed_by_at_most_one_request():
    add, _ = counter()
    reply = Reply(calls=[Call("add", {"a": 1})], output_tokens=1500)
    with (
        claude_code(lambda _: reply) as server,
        pytest.raises(FoomtimeBudgetExceededError) as error,
    ):
        await ask(tools=[add], max_budget_usd=0.04)
    assert server.requests[0].body["max_tokens"] < 16_000
    assert error.value.usage.cost_usd == pytest.approx(server.billed_usd)
    server.bills.pop()
    assert 0 < server.billed_usd <= 0.04


async def test_concurrent_turns_share_a_budget():
    add, _ = counter()
    reply = Reply(calls=[Call("add", {"a": 1})], output_tokens=1000)

    async def body(agent):
        return await asyncio.gather(*(agent.do("Go.") for _ in range(4)), return_exceptions=True)

    with claude_code(lambda _: reply) as server:
        errors = await run(body, [add], max_budget_usd=0.025, max_reply_tokens=1000)
    assert {type(error) for error in errors} == {FoomtimeBudgetExceededError}
    del server.bills[-2:]  # The budget holds two replies, so two turns can run at once.
    assert 0 < server.billed_usd <= 0.025


async def test_a_journaled_run_is_not_paid_for_twice(tmp_path):
    add, calls = counter()
    with claude_code([Call("add", {"a": 1}), "Done."]) as server:
        for _ in range(2):
            assert await ask(tools=[add], journal=tmp_path / "runs.db", run_id="x") == "Done."
    assert (len(calls), len(server.requests)) == (1, 2)


async def test_a_limit_on_each_request_is_refused():
    agent = Agent(model=MODEL, runtime_policy=RuntimePolicy(model_timeout_ms=1000))
    with claude_code([]), pytest.raises(FoomtimeConfigError, match="max_turn_duration"):
        await agent.run("Go.")


async def test_a_reply_that_the_budget_cut_off_raises_the_budgets_error():
    harness = ClaudeCode(price=Price(0, 100))
    with claude_code(["word " * 1000]), pytest.raises(FoomtimeBudgetExceededError):
        await ask(harness=harness, max_budget_usd=0.01)


async def test_nothing_is_left_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with claude_code(["Done."]) as server:
        await run(lambda agent: agent.prose("MARK_PROMPT"))
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        assert not [path for path in files if b"MARK_PROMPT" in path.read_bytes()]
        assert not list(tmp_path.glob("foomtime-*")) and not list(server.work.iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thinking": "deep"}, "no thinking level"),
        ({"model": "claude-code/sonnet", "max_budget_usd": 1}, "price"),
        ({"model": "claude-code/"}, "by name"),
        ({"harness": ClaudeCode(), "model": ScriptedModel([])}, "by name"),
        ({"harness": ClaudeCode(cwd="missing")}, "not a directory"),
        ({"harness": ClaudeCode(cli_path="missing")}, "Cannot start"),
        ({"plugins": ["missing"]}, "not a directory"),
        ({"skills": ["a,b"]}, "skill name"),
        ({"harness_tools": ["add"], "tools": [counter()[0]]}, "Rename yours"),
    ],
)
async def test_a_bad_option_fails_before_any_request(options, message):
    with claude_code([]) as server, pytest.raises(FoomtimeConfigError, match=message):
        await ask(**options)
    assert server.requests == []


def test_the_repr_holds_no_key():
    assert API_KEY not in repr(ClaudeCode(env={"ANTHROPIC_API_KEY": API_KEY}))
