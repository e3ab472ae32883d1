"""The ways in which compatible servers depart from OpenAI's stream."""

import json
import random
from itertools import pairwise

import pytest

from foomtime import FoomtimeHarnessRejectedError, FoomtimeHarnessUnavailableError
from foomtime.models import Price, ToolResult, ToolResults
from foomtime.models.chat_format import ChatFold, chat_messages
from foomtime.models.openai import ChatModel
from tests.providers.support import Canned, Progress, ask, request


def delta(reason=None, **fields):
    return {"choices": [{"delta": fields, "finish_reason": reason}]}


def fragment(name=None, arguments=None, **fields):
    return delta(tool_calls=[{"function": {"name": name, "arguments": arguments}, **fields}])


def fold(*chunks, progress=None, ended=True):
    folded = ChatFold("chat/m", progress or Progress(), Price(1, 1))
    for chunk in chunks:
        folded.add(chunk)
    return folded.finish(ended=ended)


@pytest.mark.parametrize(
    "chunks",
    [
        [
            fragment("a", "", index=0, id="1"),
            fragment("b", '{"y"', index=1, id="2"),
            delta(tool_calls=[{"index": 0}]),
            fragment(None, '{"x":1}', index=0),
            fragment(None, ":2}", index=1),
        ],
        [fragment("a", '{"x":1}', index=0, id="1"), fragment("b", '{"y":2}', index=0, id="2")],
        [fragment("a", '{"x":1}', index=0), fragment("b", '{"y":2}', index=0)],
        [fragment("a", '{"x"'), fragment(None, ":1}"), fragment("b", '{"y":2}')],
        [fragment("a", {"x": 1}, index=0, id="1"), fragment("b", {"y": 2}, index=1, id="1")],
        [
            fragment("a", '{"x"', index=0, id="1"),
            fragment("a", ":1}", index=0, id="1"),
            fragment("b", '{"y":2}', index=1, id="2"),
        ],
    ],
    ids=["interleaved", "one index", "one index, no ids", "no index", "one id", "name repeated"],
)
def test_call_fragments(chunks):
    calls = fold(*chunks).message.calls
    assert [(c.name, json.loads(c.arguments)) for c in calls] == [("a", {"x": 1}), ("b", {"y": 2})]
    assert calls[0].id and calls[1].id and calls[0].id != calls[1].id


def test_two_calls_of_one_tool_stay_apart_with_one_index_and_no_ids():
    pieces = ['{"x":"}', '{"}', '{"x":2}']
    calls = fold(*(fragment("a", piece, index=0) for piece in pieces)).message.calls
    assert [json.loads(call.arguments) for call in calls] == [{"x": "}{"}, {"x": 2}]


@pytest.mark.parametrize("reason", [None, "stop", "eos", "function_call"])
def test_calls_stand_whatever_the_finish_reason(reason):
    reply = fold({"choices": None, "created": None}, fragment("a", "{}"), delta(reason))
    assert reply.stop == "complete" and len(reply.message.calls) == 1


def test_a_stream_needs_a_finish_reason_or_its_end_mark():
    assert fold(delta("stop", content="Hi"), ended=False).message.text == "Hi"
    with pytest.raises(FoomtimeHarnessUnavailableError):
        fold(delta(content="Hi"), ended=False)


@pytest.mark.parametrize(
    ("reason", "error"),
    [("error", FoomtimeHarnessUnavailableError), ("content_filter", FoomtimeHarnessRejectedError)],
)
def test_finish_reasons_that_leave_no_reply(reason, error):
    with pytest.raises(error):
        fold(delta(reason, content="Hi"))


def test_content_as_a_list():
    progress = Progress()
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}
    reply = fold(delta(content=[thought, {"type": "text", "text": "Hi"}]), progress=progress)
    assert (reply.message.text, progress.thoughts) == ("Hi", ["Hm"])


def test_running_usage_is_not_summed_and_hidden_reasoning_is_counted():
    progress = Progress()
    counts = [{"prompt_tokens": 40, "completion_tokens": n, "total_tokens": 45 + n} for n in (1, 9)]
    fold(*({"usage": usage} for usage in counts), progress=progress)
    assert (progress.reported.input_tokens, progress.reported.output_tokens) == (40, 14)
    assert progress.final


def test_a_reply_without_usage_has_no_known_cost():
    progress = Progress()
    fold(delta("stop", content="Hi"), progress=progress)
    assert progress.reported.cost_usd is None and not progress.final


@pytest.mark.parametrize(
    ("content", "thought", "text"),
    [
        ("\n<think>a < b</th</think>\n\nYes", "a < b</th", "Yes"),
        ("<think>never closed</thi", "never closed</thi", ""),
        ("  Use <think> tags</think>", "", "  Use <think> tags</think>"),
        ("<thin", "", "<thin"),
        ("<table>", "", "<table>"),
    ],
)
def test_inline_thinking_wherever_the_chunks_cut_it(content, thought, text):
    rng = random.Random(0)
    for _ in range(50):
        cuts = [0, *sorted(rng.choices(range(len(content)), k=rng.randrange(12))), len(content)]
        progress = Progress()
        chunks = [delta(content=content[a:b]) for a, b in pairwise(cuts)]
        assert fold(*chunks, progress=progress).message.text == text
        assert ("".join(progress.thoughts), "".join(progress.texts)) == (thought, text)


def test_reasoning_and_signatures_go_back_only_to_their_author():
    detail = {"type": "reasoning.text", "index": 0}
    sealed = {"type": "reasoning.encrypted", "index": 1, "data": "opaque"}
    signature = {"google": {"thought_signature": "sig"}}
    message = fold(
        delta(reasoning="H", reasoning_details=[{**detail, "text": "H"}]),
        delta(reasoning="m", reasoning_details=[{**detail, "text": "m", "signature": "s"}, sealed]),
        fragment("a", "{}", id="1", extra_content=signature),
    ).message
    history = request("Go", message, ToolResults((ToolResult("1", "a", "ok"),)))
    own = chat_messages(history, "chat/m")[2]
    assert own["reasoning"] == "Hm" and own["tool_calls"][0]["extra_content"] == signature
    assert own["reasoning_details"] == [{**detail, "text": "Hm", "signature": "s"}, sealed]
    foreign = json.dumps(chat_messages(history, "chat/other"))
    assert "reasoning" not in foreign and "signature" not in foreign


async def test_a_surrogate_pair_that_comes_in_halves():
    halves = [f"data: {json.dumps(delta(content=half))}\n\n".encode() for half in "\ud83d\ude00"]
    with Canned(*halves, "[DONE]") as server:
        reply = await ask(ChatModel("m", **server.options()), progress=(progress := Progress()))
    assert progress.texts == [reply.message.text] == ["\U0001f600"]


async def test_a_server_that_ignores_stream():
    whole = {"object": "chat.completion", "choices": [{"message": {"content": "Hi"}}]}
    with Canned(json.dumps(whole).encode(), content_type="application/json") as server:
        assert (await ask(ChatModel("m", **server.options()))).message.text == "Hi"
