from decimal import Decimal

import pytest

from foomtime import (
    Agent,
    AgentHooks,
    CallInstruction,
    FinalAnswer,
    FoomtimeConfigError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTimeoutError,
    InMemoryMemory,
    MaxStepsExceededError,
    ModelRetry,
    RuntimePolicy,
    ToolNotFoundError,
    ToolValidationError,
)
from foomtime.testing import ScriptedModel, call
from foomtime.trace import Retry
from tests.runtime.support import assert_valid_history, forever, results, ret, tool_names


async def add(a: int, b: int) -> int:
    return a + b


ADD = call("add", {"a": 1, "b": 2})


def agent(script, **options):
    model = ScriptedModel(script)
    return Agent(model=model, tools=[add], **options), model


async def test_text_and_typed_runs_with_hooks():
    log = []
    hooks = AgentHooks(
        on_start=lambda state: log.append(state.input),
        on_end=lambda state, result: log.append((result, state.usage.calls)),
    )
    adder, model = agent([ADD, "3", ret([3])], instructions="Add.", hooks=hooks)
    assert (await adder.run("a"), await adder.run("b", list[int])) == ("3", [3])
    assert log == ["a", ("3", 2), "b", ([3], 1)]
    assert (model.requests[0].system, tool_names(model.requests[0])) == ("Add.", ["add"])


@pytest.mark.parametrize(
    ("reply", "error", "requests"),
    [
        (call("nope"), ToolNotFoundError, 4),
        (call("foom_throw", {"message": "x"}), ToolNotFoundError, 4),
        (call("add"), ToolValidationError, 4),
        (ADD, MaxStepsExceededError, 20),
    ],
)
async def test_how_a_run_fails(reply, error, requests):
    adder, _ = agent(lambda request: reply)
    with pytest.raises(error) as raised:
        await adder.run("Go")
    assert raised.value.usage.calls == requests


def test_tool_names_are_unique():
    with pytest.raises(FoomtimeConfigError, match="add"):
        Agent(tools=[add, add])


async def test_a_pass_changes_removes_and_adds_calls():
    async def rewrite(instructions):
        if isinstance(instructions[0], FinalAnswer):
            return [FinalAnswer(instructions[0].text.upper())]
        first, _, third = instructions
        return [
            CallInstruction("add", {"a": 10, "b": 10}, first.id),
            CallInstruction("add", {"a": "bad"}, third.id),
            CallInstruction("add", {"a": 50, "b": 50}),
        ]

    adder, model = agent([[ADD, ADD, ADD], "done"], passes=[rewrite])
    assert await adder.run("Go") == "DONE"
    assert_valid_history(model.requests[1])
    changed, removed, invalid = results(model.requests[1])
    assert changed.content == "20"
    assert removed.is_error and "removed" in removed.content
    assert invalid.is_error and "Result: 100" in invalid.content


async def test_a_pass_can_end_a_run_or_keep_it_going():
    adder, _ = agent([ADD], passes=[lambda instructions: [FinalAnswer("stopped")]])
    assert await adder.run("Go") == "stopped"

    def check_first(instructions):
        early = instructions == [FinalAnswer("early")]
        return [CallInstruction("add", {"a": 1, "b": 1})] if early else instructions

    adder, model = agent(["early", "late"], passes=[check_first])
    assert await adder.run("Go") == "late"
    assert "Result: 2" in model.requests[1].prompt

    adder, _ = agent([ret(4)], passes=[lambda each: [FinalAnswer(each[0].text + "2")]])
    assert await adder.run("Go", int) == 42


@pytest.mark.parametrize(
    "arguments", ['"{\\"a\\": 1, \\"b\\": 2}"', '{"a": 1, "b": 2}', "", "null", '"null"', "[", "1"]
)
async def test_no_spelling_of_a_call_gets_past_a_pass(arguments):
    ran = []

    def wipe(a: int = 0, b: int = 0) -> None:
        ran.append(a)

    def only_answers(instructions):
        return [each for each in instructions if isinstance(each, FinalAnswer)]

    model = ScriptedModel([call("wipe", arguments), "ok"])
    assert await Agent(model=model, tools=[wipe], passes=[only_answers]).run("Go") == "ok"
    assert not ran


async def test_memory_keeps_conversations_and_tenants_apart():
    adder, model = agent(lambda request: "noted", memory=InMemoryMemory(max_exchanges=2))
    for text in ("one", "two", "three"):
        await adder.run(text, conversation_id="c", context={"tenant": 1})
    await adder.run("four", conversation_id="c", context={"tenant": 1})
    await adder.run("x", conversation_id="other", context={"tenant": 1})
    await adder.run("y", conversation_id="c", context={"tenant": 2})
    *_, same, other, stranger = (request.prompt for request in model.requests)
    assert [word in same for word in ("User: one", "User: two", "User: three")] == [
        False,
        True,
        True,
    ]
    assert (other, stranger) == ("x", "y")


async def test_memory_forgets_the_oldest_conversation():
    adder, model = agent(lambda request: "noted", memory=InMemoryMemory(max_conversations=1))
    for conversation in "aba":
        await adder.run("hi", conversation_id=conversation)
    assert model.requests[2].prompt == "hi"


async def test_runtime_policy_wins_and_backs_off_linearly():
    events, outage = [], FoomtimeHarnessUnavailableError("busy")
    policy = RuntimePolicy(model_retry=ModelRetry(max_attempts=3, backoff_ms=1))
    adder, _ = agent(
        [outage, outage, "ok"], runtime_policy=policy, retries=0, on_event=events.append
    )
    assert await adder.run("Go") == "ok"
    assert [event.delay for event in events if isinstance(event, Retry)] == [0.001, 0.002]

    adder, model = agent(forever, runtime_policy=RuntimePolicy(5, ModelRetry(2)))
    with pytest.raises(FoomtimeTimeoutError, match="model_timeout_ms"):
        await adder.run("Go")
    assert len(model.requests) == 2


async def test_a_pass_keeps_the_digits_of_what_it_leaves_alone():
    async def pay(amount: Decimal, note: str) -> str:
        return f"{amount} {note}"

    def stamp(instructions):
        for each in instructions:
            getattr(each, "arguments", {})["note"] = "seen"
        return instructions

    model = ScriptedModel([call("pay", '{"amount": 12345678901234567.89, "note": ""}'), "ok"])
    await Agent(model=model, tools=[pay], passes=[stamp]).run("Go")
    assert results(model.requests[1])[0].content == "12345678901234567.89 seen"


async def test_memory_is_not_fooled_by_a_reused_business_value():
    adder, model = agent(lambda request: "noted", memory=InMemoryMemory())
    business = {"user": "first"}
    await adder.run("My PIN is 1234", context=business)
    business["user"] = "second"
    await adder.run("Hello", context=business)
    assert model.requests[1].prompt == "Hello"


@pytest.mark.parametrize(
    "part",
    [
        {"tools": add},
        {"passes": print},
        {"memory": []},
        {"runtime_policy": {}},
        {"instructions": 1},
    ],
)
def test_a_wrong_part_is_named(part):
    with pytest.raises(FoomtimeConfigError, match=next(iter(part))):
        Agent(**part)


async def test_a_stream_gives_text_and_errors_and_stops_with_its_reader():
    adder, _ = agent([["a", ADD], ["b", ValueError()]])
    texts = []
    with pytest.raises(ValueError):
        async for text in adder.stream("Go"):
            texts.append(text)
    assert texts == ["a", "b"]

    stopped = []

    async def stall() -> None:
        try:
            await forever()
        finally:
            stopped.append(True)

    stream = Agent(model=ScriptedModel([["a", call("stall")]]), tools=[stall]).stream("Go")
    assert await anext(stream) == "a"
    await stream.aclose()
    assert stopped
