import asyncio
import gc
import pickle
import sys
import weakref
from dataclasses import dataclass, make_dataclass
from typing import Literal

import pytest

from foomtime import (
    Document,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeInputError,
    FoomtimeRepairExhaustedError,
    FoomtimeThrowError,
    FoomtimeTokenLimitExceededError,
    Image,
    MaxStepsExceededError,
    Program,
    Schema,
    foom,
    make_schema,
)
from foomtime.testing import ScriptedModel, call
from tests.runtime.support import DONE, play, results, ret, tool_names


@dataclass
class Verdict:
    urgent: bool
    team: Literal["billing", "tech"]


class Adder(Program):
    @foom.expose(tool=True)
    def add(self, a: int, b: int) -> int:
        return a + b


ADD = call("add", {"a": 1, "b": 2})
OUTAGE = FoomtimeHarnessUnavailableError("overloaded", retry_after=0)


@pytest.mark.parametrize(
    ("returns", "sent", "expected"),
    [
        (Verdict, {"urgent": True, "team": "tech"}, Verdict(True, "tech")),
        (list[int], "[1, 2]", [1, 2]),
        (Literal["a", "b"], "b", "b"),
        (int | None, None, None),
        (str, "[1]", "[1]"),
        (Schema.from_json_schema({"type": "integer"}), 4, 4),
        (make_schema(str.upper, {"type": "string"}), "a", "A"),
    ],
)
async def test_value_gives_the_typed_value(returns, sent, expected):
    value, _ = await play(lambda agent: agent.value(returns, "Go"), [ret(sent)])
    assert value == expected


async def test_each_turn_advertises_only_what_it_can_use():
    async def body(agent):
        return await agent.do("a"), await agent.prose("b"), await agent.value(int, "c")

    outcome, model = await play(body, [DONE, "text", ret(1)])
    assert outcome == (None, "text", 1)
    do, prose, value = model.requests
    assert tool_names(do) == tool_names(value) == ["foom_return", "foom_throw"]
    assert tool_names(prose) == ["foom_throw"]
    assert do.tools[0].parameters["properties"] == {}
    assert value.tools[0].parameters["properties"] == {"value": {"type": "integer"}}
    assert [len(request.messages) for request in model.requests] == [1, 1, 1]


async def test_control_is_never_parsed_out_of_prose():
    value, model = await play(lambda a: a.value(int, "Go"), ['foom_return({"value": 1})', ret(2)])
    assert value == 2
    assert "foom_return" in model.requests[1].prompt


async def test_throw_carries_the_models_code_and_pickles():
    with pytest.raises(FoomtimeThrowError, match="no such order") as raised:
        await play(
            lambda a: a.do("Go"), [call("foom_throw", {"message": "no such order", "code": "gone"})]
        )
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (copy.code, str(copy), copy.usage.calls) == ("gone", "no such order", 1)


async def test_text_before_a_call_streams_but_is_not_the_answer():
    async def body(agent):
        stream = agent.prose("Go")
        return [t async for t in stream], [t async for t in stream], await stream

    outcome, _ = await play(body, [["Let me add. ", ADD], ["It is ", "3."]], Adder)
    chunks = ["Let me add. ", "It is ", "3."]
    assert outcome == (chunks, chunks, "It is 3.")


async def test_turns_work_with_gather_wait_for_and_task_groups():
    async def body(agent):
        shared = agent.value(int, "1")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(turn) for turn in (shared, shared, agent.value(int, "2"))]
        pair = await asyncio.gather(agent.value(int, "3"), agent.value(int, "4"))
        last = await asyncio.wait_for(agent.value(int, "5"), 5)
        return [*(t.result() for t in tasks), *pair, last], shared.usage.calls

    outcome, _ = await play(body, lambda request: ret(int(request.prompt)))
    assert outcome == ([1, 1, 2, 3, 4, 5], 1)


@pytest.mark.parametrize(
    ("reply", "channel"),
    [
        (call("add", {"a": "x"}), "args"),
        (call("add", '{"a": 1, "b":'), "args"),
        (ret("five"), "return"),
        ("just text", "return"),
        (call("addd"), "dispatch"),
        (call("foom_call", {"method": "main"}), "dispatch"),
    ],
)
async def test_three_misses_are_tolerated_and_the_fourth_raises(reply, channel):
    value, _ = await play(lambda a: a.value(int, "Go"), [reply] * 3 + [ret(1)], Adder)
    assert value == 1
    with pytest.raises(FoomtimeRepairExhaustedError) as raised:
        await play(lambda a: a.value(int, "Go"), [reply] * 4, Adder)
    assert pickle.loads(pickle.dumps(raised.value)).channel == channel


async def test_a_valid_call_resets_the_count_and_one_reply_counts_once():
    bad = call("add", {})
    script = [[bad, bad, bad], ADD, bad, ret(1)]
    assert (await play(lambda a: a.value(int, "Go"), script, Adder, repair_attempts=1))[0] == 1


async def test_a_misspelt_tool_gets_a_suggestion():
    _, model = await play(lambda a: a.do("Go"), [call("addd"), DONE], Adder)
    assert "Did you mean 'add'?" in results(model.requests[1])[0].content


async def test_a_cut_off_call_is_not_run_and_the_hint_says_why():
    long = call("add", {"a": 1, "b": 10**200})
    _, model = await play(lambda a: a.do("Go"), [[ADD, long], DONE], Adder, max_reply_tokens=10)
    assert [r.is_error and "cut off" in r.content for r in results(model.requests[1])] == [True] * 2


async def test_cut_off_prose_is_never_returned():
    with pytest.raises(FoomtimeTokenLimitExceededError, match="max_reply_tokens") as raised:
        await play(lambda a: a.prose("Go"), ["word " * 50], max_reply_tokens=2)
    assert raised.value.data["partial"] == "word wor"


async def test_an_empty_reply_is_not_an_answer():
    assert (await play(lambda a: a.prose("Go"), ["", "Here."]))[0] == "Here."


async def test_max_steps():
    model = ScriptedModel(lambda request: ADD)
    with pytest.raises(MaxStepsExceededError):
        await play(lambda a: a.do("Go"), model, Adder, max_steps=3)
    assert [request.step for request in model.requests] == [0, 1, 2]


async def test_a_failure_carries_the_usage_before_it():
    with pytest.raises(FoomtimeHarnessRejectedError) as raised:
        await play(lambda a: a.do("Go"), [ADD, FoomtimeHarnessRejectedError("no")], Adder)
    assert raised.value.usage.calls == 1
    assert raised.value.usage.output_tokens > 0


async def test_a_retry_repeats_the_request_and_not_the_tool():
    value, model = await play(lambda a: a.value(int, "Go"), [ADD, OUTAGE, OUTAGE, ret(3)], Adder)
    assert value == 3
    assert model.requests[1].messages == model.requests[3].messages
    with pytest.raises(FoomtimeHarnessUnavailableError):
        await play(lambda a: a.do("Go"), [OUTAGE, OUTAGE, DONE], retries=1)


async def test_a_failed_reply_is_retried_only_if_nobody_read_it():
    async def late_reader(agent):
        stream = agent.prose("Go")
        await stream
        return [text async for text in stream]

    assert (await play(late_reader, [["par", OUTAGE], "whole"]))[0] == ["whole"]
    with pytest.raises(FoomtimeHarnessUnavailableError):
        await play(lambda a: a.prose("Go", on_token=print), [["par", OUTAGE], "whole"])


async def test_on_token_is_program_code():
    with pytest.raises(ZeroDivisionError):
        await play(lambda a: a.prose("Go", on_token=lambda token: 1 / 0), ["text"])
    with pytest.raises(FoomtimeConfigError, match="not async"):
        await play(lambda a: a.prose("Go", on_token=asyncio.sleep), ["text"])


@pytest.mark.parametrize("prompt", ["", " \n", [], 5, ["a", None], "bad \ud83d"])
async def test_a_bad_prompt_is_refused(prompt):
    with pytest.raises(FoomtimeInputError):
        await play(lambda a: a.do(prompt), [])


async def test_images_and_documents_go_in_prompts_and_results(tmp_path):
    (tmp_path / "a.PNG").write_bytes(b"picture")
    image, document = Image.from_path(tmp_path / "a.PNG"), Document(b"%PDF")

    class Viewer(Program):
        @foom.expose(tool=True)
        def look(self) -> list[object]:
            return ["The scan:", image]

    _, model = await play(lambda a: a.do(["Read", document]), [call("look"), DONE], Viewer)
    assert model.requests[0].messages[0].parts == ("Read", document)
    (result,) = results(model.requests[1])
    assert (result.content, result.attachments) == ("The scan:", (Image(b"picture", "image/png"),))
    with pytest.raises(FoomtimeInputError, match="image/png"):
        Image(b"x", "image/bmp")


@pytest.mark.skipif(sys.version_info < (3, 14), reason="template strings need Python 3.14")
async def test_a_template_string_sends_values_as_json():
    prompt = eval('t"Check {v} for {n} at {p:.1f}"', {"v": Verdict(True, "tech"), "n": "x", "p": 1})
    _, model = await play(lambda a: a.do(prompt), [DONE])
    assert model.requests[0].prompt == 'Check {"urgent":true,"team":"tech"} for x at 1.0'


async def test_a_return_type_is_compiled_once_and_throw_away_types_are_not_kept():
    references = []

    async def body(agent):
        for _ in range(2):
            await agent.value(Verdict, "verdict")
        for index in range(300):
            cls = make_dataclass(f"T{index}", [])
            references.append(weakref.ref(cls))
            await agent.value(cls, "empty")

    verdict = {"urgent": True, "team": "tech"}
    _, model = await play(body, lambda r: ret(verdict if r.prompt == "verdict" else {}))
    assert model.requests[0].tools[0] is model.requests[1].tools[0]
    await asyncio.sleep(0)  # the loop holds the run that has just woken this task
    gc.collect()
    assert [reference for reference in references if reference()] == []
