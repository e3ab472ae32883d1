"""The rules of the harness port, checked by running programs on it.

Scripts and checks look for marks in a request, so a harness may word and format it as it likes.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from foomtime.config import ConfigOptions
from foomtime.errors import (
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeRepairExhaustedError,
    FoomtimeThrowError,
    FoomtimeTokenLimitExceededError,
    MaxStepsExceededError,
)
from foomtime.runtime.entry import run_program
from foomtime.runtime.handles import AgentProgramContext
from foomtime.runtime.program import Program
from foomtime.testing.conformance.check import Checks, expect, expect_equal, expect_error, until
from foomtime.testing.conformance.script import Answer, Play, Script
from foomtime.testing.scripted import call
from foomtime.tools import tool

Agent = AgentProgramContext[Any]
Ran = list[int]
Scenario = Callable[[Agent, Script, Ran], Awaitable[None]]

HARNESS_CHECKS = Checks[ConfigOptions]()

_CRASHES, _BLOCKS = -1, -2


def scenario(answer: Answer | Play, **limits: Unpack[ConfigOptions]) -> Callable[[Scenario], None]:
    """Register a check that is the `main` of a program with one tool, `step`."""

    def register(body: Scenario) -> None:
        async def run(subject: ConfigOptions, script: Script) -> None:
            ran: Ran = []

            async def step(n: int) -> str:
                """Take a step."""
                ran.append(n)
                if n == _CRASHES:
                    raise ZeroDivisionError("MARK_SECRET")
                if n == _BLOCKS:
                    await asyncio.Event().wait()
                return f"MARK_STEP_{n}"

            class Checked(Program[Any]):
                tools = (tool(step),)

                async def main(self) -> None:
                    await body(self.agent, script, ran)

            options: ConfigOptions = {**subject, **limits}
            await run_program(Checked, **options)

        run.__name__ = body.__name__
        HARNESS_CHECKS.add(answer)(run)

    return register


def _calls(name: str, *arguments: dict[str, Any], ending: Any = "complete") -> Answer:
    return Answer(calls=tuple(call(name, each) for each in arguments), ending=ending)


def _step(*numbers: object, ending: Any = "complete") -> Answer:
    return _calls("step", *({"n": n} for n in numbers), ending=ending)


def _return(value: object) -> Answer:
    return _calls("foom_return", {"value": value})


def _by_mark(otherwise: Answer, **marked: Answer) -> Play:
    """The answer for a mark that the latest request holds."""
    return lambda sent: next((marked[m] for m in marked if m in sent[-1]), otherwise)


def _in_order(*answers: Answer) -> Play:
    return lambda sent: answers[min(len(sent), len(answers)) - 1]


@scenario(Answer("Grüße, 世界."), system_prompt="MARK_SYSTEM")
async def answers_in_prose(agent: Agent, script: Script, ran: Ran) -> None:
    turn = agent.prose("MARK_PROMPT")
    expect_equal("".join([text async for text in turn]), "Grüße, 世界.", "the streamed text")
    expect_equal(await turn, "Grüße, 世界.", "the answer")
    for mark in ("MARK_SYSTEM", "MARK_PROMPT", "Take a step."):
        expect(mark in script.requests[0], f"{mark!r} is missing from the request")


@scenario(_by_mark(_step(2, 1), MARK_STEP_1=_return([4, 2])))
async def runs_tools_in_order_and_stops_at_the_return(
    agent: Agent, script: Script, ran: Ran
) -> None:
    expect_equal(await agent.value(list[int], "Go."), [4, 2], "the value")
    expect_equal(ran, [2, 1], "the calls that ran")
    expect("MARK_STEP_2" in script.requests[-1], "a result did not reach the model")
    expect_equal(len(script.requests), 2, "the number of requests")


@scenario(_by_mark(Answer(calls=_step(1).calls + _return(0).calls), MARK_STEP_1=_return(7)))
async def refuses_a_return_written_before_its_results(
    agent: Agent, script: Script, ran: Ran
) -> None:
    expect_equal(await agent.value(int, "Go."), 7, "the value")


@scenario(_by_mark(_step(1), MARK_STEP_1=Answer("Done.")))
async def reports_each_request(agent: Agent, script: Script, ran: Ran) -> None:
    await (turn := agent.prose("Go."))
    expect_equal(turn.usage.calls, 2, "usage.calls")
    expect(turn.usage.input_tokens and turn.usage.output_tokens, "no tokens were reported")


@scenario(_in_order(_step("many"), Answer("I forgot."), _return(7)))
async def passes_on_hints_and_reminders(agent: Agent, script: Script, ran: Ran) -> None:
    expect_equal(await agent.value(int, "Go."), 7, "the value")
    expect("step was not run" in script.requests[1], "the hint did not reach the model")
    expect("I forgot." in script.requests[2], "the reminder came without the transcript")


@scenario(_calls("no_such_tool", {}), repair_attempts=1, max_steps=5)
async def counts_unknown_tools_as_misses(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeRepairExhaustedError, "calling an unknown tool again"):
        await agent.do("Go.")
    expect_equal(len(script.requests), 2, "the number of requests")


@scenario(_calls("foom_throw", {"message": "No."}))
async def stops_at_a_throw(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeThrowError, "foom_throw"):
        await agent.do("Go.")
    expect_equal(len(script.requests), 1, "the number of requests")


@scenario(_by_mark(_step(_CRASHES, 1), MARK_NEXT=Answer("Fine.")))
async def survives_a_tool_that_raises(agent: Agent, script: Script, ran: Ran) -> None:
    session = agent.session()
    with expect_error(ZeroDivisionError, "a tool that raises"):
        await session.prose("Go.")
    expect_equal(await session.prose("MARK_NEXT"), "Fine.", "the session's next answer")
    expect_equal((ran, len(script.requests)), ([_CRASHES], 2), "the calls and requests")
    expect("MARK_SECRET" not in script.requests[-1], "the exception's text reached the model")


@scenario(_by_mark(_return("MARK_VALUE"), MARK_NEXT=Answer("Fine.")))
async def keeps_a_transcript_only_in_a_session(agent: Agent, script: Script, ran: Ran) -> None:
    session = agent.session()
    await session.value(str, "MARK_FIRST")
    await session.prose("MARK_NEXT")
    for mark in ("MARK_FIRST", "MARK_VALUE"):
        expect(mark in script.requests[-1], f"the session forgot {mark}")
    await agent.prose("MARK_NEXT")
    expect("MARK_FIRST" not in script.requests[-1], "a turn saw another's transcript")


@scenario(Answer("Fine."))
async def forks_apart_or_not_at_all(agent: Agent, script: Script, ran: Ran) -> None:
    trunk = agent.session()
    await trunk.prose("MARK_SHARED")
    try:
        branch = trunk.fork()
    except FoomtimeConfigError:
        return
    for session, own, other in [(trunk, "TRUNK", "BRANCH"), (branch, "BRANCH", "TRUNK")] * 2:
        await session.prose(f"MARK_{own}")
        expect("MARK_SHARED" in script.requests[-1], "a fork lost what came before it")
        expect(f"MARK_{other}" not in script.requests[-1], "a fork saw the other branch")


@scenario(_by_mark(_return(1), MARK_SECOND=_return(2)))
async def keeps_concurrent_turns_apart(agent: Agent, script: Script, ran: Ran) -> None:
    first, second = agent.value(int, "Go."), agent.value(int, "MARK_SECOND")
    expect_equal((await first, await second), (1, 2), "the values")


@scenario(_step(1), max_steps=3)
async def stops_at_max_steps(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(MaxStepsExceededError, "a turn that never ends"):
        await agent.do("Go.")
    expect_equal(len(script.requests), 3, "the number of requests")


@scenario(Answer("word " * 100, _step(1).calls), max_output_tokens=400)
async def stops_at_a_token_cap(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeTokenLimitExceededError, "passing max_output_tokens"):
        await agent.do("Go.")
    expect(len(script.requests) <= 5, "requests went on after the cap was spent")


@scenario(Answer("Half of", ending="cut_off"), max_reply_tokens=1237)
async def never_returns_cut_off_prose(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeTokenLimitExceededError, "prose that was cut off"):
        await agent.prose("Go.")
    expect("1237" in script.requests[0], "max_reply_tokens is missing from the request")


@scenario(_in_order(_step(1, ending="cut_off"), _return(7)))
async def runs_no_call_of_a_cut_off_reply(agent: Agent, script: Script, ran: Ran) -> None:
    expect_equal((await agent.value(int, "Go."), ran), (7, []), "the value and the calls that ran")


@scenario(_in_order(_step(1), Answer(ending="overloaded"), Answer("Done.")))
async def retries_a_request_and_not_its_tools(agent: Agent, script: Script, ran: Ran) -> None:
    expect_equal((await agent.prose("Go."), ran), ("Done.", [1]), "the answer and the calls")


@scenario(_in_order(Answer("Half of", _step(1).calls, "lost"), Answer("Whole.")))
async def uses_nothing_of_a_lost_reply(agent: Agent, script: Script, ran: Ran) -> None:
    expect_equal((await agent.prose("Go."), ran), ("Whole.", []), "the answer and the calls")


@scenario(Answer(ending="overloaded"), retries=1)
async def gives_up_after_its_retries(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeHarnessUnavailableError, "a lasting outage"):
        await agent.prose("Go.")
    expect_equal(len(script.requests), 2, "the number of requests")


@scenario(_by_mark(Answer("Fine."), MARK_BAD=Answer(ending="rejected")))
async def survives_a_rejected_prompt(agent: Agent, script: Script, ran: Ran) -> None:
    session = agent.session()
    with expect_error(FoomtimeHarnessRejectedError, "a rejected request"):
        await session.prose("MARK_BAD")
    expect_equal(await session.prose("Go."), "Fine.", "the session's next answer")


async def _abort_and_go_on(agent: Agent, under_way: Callable[[], object]) -> None:
    session = agent.session()
    turn = session.prose("Go.")
    waiting = asyncio.ensure_future(turn)
    await until(under_way, waiting)
    turn.abort()
    with expect_error(FoomtimeCancelledError, "abort()"):
        await waiting
    expect_equal(await session.prose("MARK_NEXT"), "Fine.", "the session's next answer")


@scenario(_by_mark(Answer("Half of", ending="hangs"), MARK_NEXT=Answer("Fine.")))
async def survives_an_abort_in_a_reply(agent: Agent, script: Script, ran: Ran) -> None:
    await _abort_and_go_on(agent, lambda: script.requests)


@scenario(_by_mark(_step(_BLOCKS), MARK_NEXT=Answer("Fine.")))
async def survives_an_abort_in_a_tool(agent: Agent, script: Script, ran: Ran) -> None:
    await _abort_and_go_on(agent, lambda: ran)
    expect_equal((ran, len(script.requests)), ([_BLOCKS], 2), "the calls and requests")


@scenario(Answer("Fine."), harness_tools=["NoSuchTool"])
async def refuses_an_option_that_it_cannot_honour(agent: Agent, script: Script, ran: Ran) -> None:
    with expect_error(FoomtimeConfigError, "an unknown name in harness_tools"):
        await agent.prose("Go.")
