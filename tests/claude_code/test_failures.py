"""Each failure ends in the right retry or error, with usage kept, and no process left behind."""

import asyncio
import os
import signal
import sys

import pytest

from foomtime import (
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTimeoutError,
)
from tests.claude_code.cli import claude_code, processes_in, require_cli
from tests.claude_code.programs import ask, counter, run, until
from tests.servers import Call, HttpError, Reply

require_cli()

from foomtime.harness.claude_code import ClaudeCode  # noqa: E402

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="finds processes through /proc")

FIRST, LOST = Call("add", {"a": 1}), [Call("add", {"a": 2})]
SOON = {"retry-after": "0"}
PASSING = {
    "429": HttpError(429, headers=SOON),
    "500": HttpError(500, headers=SOON),
    "529": HttpError(529, headers=SOON),
    "error in mid-stream": Reply("Half", LOST, fault="error"),
    "stream stops": Reply("Half", LOST, fault="stops"),
    "text stops": Reply("Half", fault="stops"),
    "connection breaks": Reply("Half", LOST, fault="breaks"),
    "stall": Reply("Half", LOST, fault="stalls"),
    "stall before the reply": Reply("Late", LOST, delay=60),
}
SPEND_LIMIT = "You have reached your specified API usage limits."
FINAL = {
    "refusal": (Reply("No", LOST, stop="refusal"), "refusal"),
    "no credit": (HttpError(400, "Your credit balance is too low to access the API."), "quota"),
    "spend limit": (HttpError(429, SPEND_LIMIT, "enforced_spend_limit_reached", SOON), "quota"),
}


def harness_for(name):
    return ClaudeCode(idle_seconds=2 if name.startswith("stall") else 600)


@pytest.mark.parametrize("name", PASSING)
async def test_a_passing_failure_is_retried(name):
    add, calls = counter()

    async def body(agent):
        return await agent.prose("Go."), agent.usage

    def script(request):
        return {1: FIRST, 2: PASSING[name]}.get(len(server.requests), "Whole.")

    with claude_code(script) as server:
        answer, usage = await run(body, [add], harness=harness_for(name))
    assert (answer, calls, server.refused) == ("Whole.", [(1, 0)], [])
    # A reset may discard the reply's start, with its usage, before the CLI has read it.
    reported = getattr(PASSING[name], "fault", None) not in (None, "breaks")
    assert usage.calls >= 2 + reported


@pytest.mark.parametrize("name", PASSING)
async def test_a_lasting_failure_is_unavailable(name):
    add, calls = counter()
    with (
        claude_code(lambda _: PASSING[name] if len(server.requests) > 1 else FIRST) as server,
        pytest.raises(FoomtimeHarnessUnavailableError) as error,
    ):
        await ask(tools=[add], retries=0, harness=harness_for(name))
    assert calls == [(1, 0)]
    assert error.value.usage.input_tokens >= server.bills[0][1].input_tokens


@pytest.mark.parametrize("name", FINAL)
async def test_a_final_failure_is_rejected(name):
    add, calls = counter()
    answer, reason = FINAL[name]
    with (
        claude_code(lambda _: answer if len(server.requests) > 1 else FIRST) as server,
        pytest.raises(FoomtimeHarnessRejectedError) as error,
    ):
        await ask(tools=[add])
    assert (error.value.data["reason"], calls) == (reason, [(1, 0)])
    assert error.value.usage.cost_usd == pytest.approx(server.billed_usd)
    assert len(server.requests) == (4 if name == "spend limit" else 2)  # The CLI retries any 429.


async def test_a_call_cut_off_in_its_arguments_is_not_run():
    add, calls = counter()
    cut = Reply(calls=[FIRST, Call("add", '{"a": 2')], stop="length")
    with claude_code([cut, "Done."]) as server:
        assert await ask(tools=[add]) == "Done."
    assert calls == [] and any("cut off" in result for result in server.requests[-1].results)


async def test_text_that_a_reader_took_is_not_retried():
    async def body(agent):
        return await agent.with_options(on_token=lambda token: None).prose("Go.")

    script = [Reply("Half", fault="error"), "Whole."]
    with claude_code(script), pytest.raises(FoomtimeHarnessUnavailableError):
        await run(body)


async def test_a_wrong_key_is_named_and_not_quoted():
    harness = ClaudeCode(env={"ANTHROPIC_API_KEY": "sk-wrong-0123456789"})
    with claude_code([]), pytest.raises(FoomtimeHarnessRejectedError, match="API key") as error:
        await ask(harness=harness, retries=0)
    assert "sk-wrong" not in str(error.value)


async def test_a_turn_that_stalls_times_out():
    with claude_code([Reply("Half", fault="stalls")]) as server:
        with pytest.raises(FoomtimeTimeoutError):
            await ask(max_turn_duration="2s")
        assert server.all_hung_up()


@needs_proc
@pytest.mark.parametrize("moment", ["start", "reply", "shell"])
async def test_cancelling_leaves_no_process(moment):
    shell = Call("Bash", {"command": "sleep 300 & echo > started; sleep 300"})
    harness = ClaudeCode(env={"PATH": "/usr/bin:/bin"})
    with claude_code([shell if moment == "shell" else Reply("Half", fault="stalls")]) as server:
        task = asyncio.create_task(ask(harness=harness, harness_tools=["Bash"]))
        await until(
            {
                "start": lambda: processes_in(server.work),
                "reply": lambda: server.requests,
                "shell": (server.work / "started").exists,
            }[moment]
        )
        assert processes_in(server.work)
        while task.cancel():  # again and again, as an impatient caller would
            await asyncio.sleep(0.02)
        assert task.cancelled() and processes_in(server.work) == []


@needs_proc
async def test_a_cli_that_dies_is_a_clear_error():
    with claude_code([Reply("Half", fault="stalls")]) as server:
        task = asyncio.create_task(ask())
        await until(lambda: server.requests)
        for process in processes_in(server.work):
            os.kill(process, signal.SIGKILL)
        with pytest.raises(FoomtimeHarnessRejectedError, match="stopped before the turn's end"):
            await task
