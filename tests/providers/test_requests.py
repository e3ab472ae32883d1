"""Whatever the history holds, each API gets a request that it accepts."""

import base64
import json
import random

import msgspec
import pytest

from foomtime import Program, foom, run_program, start_program
from foomtime.content import Document, Image
from foomtime.models import (
    AssistantMessage,
    ToolCall,
    ToolResult,
    ToolResults,
    ToolSpec,
    UserMessage,
)
from foomtime.models.wire import arguments_object, portable_schema
from tests.providers.support import CHARGE, RETURN, Progress, Till, ask, request
from tests.servers import Call, Reply

PICTURE = Image(b"\x89PNG picture", "image/png")
PDF = Document(b"%PDF-1.7 document")
BAD_ARGUMENTS = ['{"cents": 5', "", "null", "[1]", '{"a":NaN}', '{"a":"\\ud83d"}', "[" * 5000]


async def test_a_tool_turn_is_billed_as_the_server_bills_it(serve):
    script = [Reply("Charging.", [CHARGE], thinking="I should charge."), RETURN]
    with serve(script) as server:
        run = start_program(Till, model=server.model())
        assert await run == 5
    assert server.requests[1].results == ["5"]
    assert run.usage.calls == 2
    assert run.usage.output_tokens == server.billed_output_tokens
    assert run.usage.cost_usd == pytest.approx(server.billed_usd, rel=1e-9)
    assert server.connections == 1


async def test_text_reasoning_and_raw_arguments_come_as_sent(serve):
    progress, raw = Progress(), '{ "n": 9007199254740993.0,"n":2 }'
    text = "Line\u2028one \U0001f600\n\ndata: two"
    with serve([Reply(text, [Call("a", raw), Call("b")], thinking="Let me see.")]) as server:
        reply = await ask(server.model(), progress=progress)
    assert len(progress.texts) > 1
    assert "".join(progress.texts) == reply.message.text == text
    assert "".join(progress.thoughts) == "Let me see."
    assert [(call.name, call.arguments) for call in reply.message.calls] == [
        ("a", raw),
        ("b", "{}"),
    ]
    usage = progress.reported
    assert progress.final
    assert reply.message.context_tokens == usage.input_tokens + usage.output_tokens


@pytest.mark.parametrize("arguments", BAD_ARGUMENTS, ids=lambda text: text[:12])
async def test_malformed_arguments_leave_a_valid_request_with_the_hint(serve, arguments):
    bad = Reply(calls=[Call("charge", arguments)], thinking="Hm.")
    with serve([bad, CHARGE, RETURN]) as server:
        assert await run_program(Till, model=server.model()) == 5
    assert server.requests[1].results[0]


async def test_a_made_up_tool_name_leaves_a_valid_request(serve):
    script = [Reply(calls=[Call("multi_tool_use.parallel")], thinking="Hm."), RETURN]
    with serve(script) as server:
        assert await run_program(Till, model=server.model()) == 5


@pytest.mark.parametrize(
    "empty", ["", " \n", Reply(thinking="Only thought."), Reply(thinking="Cut", stop="length")]
)
async def test_an_empty_reply_leaves_a_valid_request(serve, empty):
    with serve([empty, "Fine"]) as server:
        model = server.model()
        first = await ask(model, "One")
        assert (await ask(model, "One", first.message, "Two")).message.text == "Fine"


async def test_a_stored_reply_replays_with_its_reasoning(serve):
    with serve([Reply("Charging.", [CHARGE], thinking="Signed"), "Done"]) as server:
        model = server.model()
        message = (await ask(model, "Go")).message
        stored = msgspec.json.decode(msgspec.json.encode(message), type=AssistantMessage)
        assert stored == message
        results = ToolResults((ToolResult(message.calls[0].id, "charge", "5"),))
        await ask(model, "Go", stored, results)
    assert "Signed" in json.dumps(server.requests[1].body)


def random_history(rng):
    """What another model, cancelled turns and careless tools can leave in a transcript."""
    history = [UserMessage(("Start",))]
    for _ in range(rng.randrange(8)):
        if rng.random() < 0.3:
            history.append(
                UserMessage(tuple(rng.sample(["Text é", PICTURE, PDF], rng.randint(1, 3))))
            )
            continue
        calls = tuple(
            ToolCall(
                rng.choice(["call_0", "", "functions.charge:0", "x" * 200]),
                rng.choice(["charge", "", "no such.tool", "é" * 300]),
                rng.choice([*BAD_ARGUMENTS, '{"cents": 5}']),
            )
            for _ in range(rng.randrange(3))
        )
        text = rng.choice(["", " ", "Words"])
        history.append(AssistantMessage(text, calls, "other/model", {"opaque": "SECRET"}, 3))
        results = [
            ToolResult(
                call.id,
                call.name,
                rng.choice(["", "\n", "Result"]),
                rng.random() < 0.3,
                rng.choice([(), (), (PICTURE,), (PDF, PICTURE)]),
            )
            for call in calls
        ]
        history += [ToolResults(tuple(results))] if calls else []
    return history if isinstance(history[-1], ToolResults) else [*history, UserMessage(("Next",))]


async def test_any_history_is_accepted_and_within_its_ceiling(serve):
    rng = random.Random(1)
    tools = [ToolSpec("charge", "", {"type": "object"})]
    with serve(lambda request: "Fine") as server:
        model = server.model()
        for _ in range(150):
            sent = request(*random_history(rng), system=rng.choice(["", "Be brief."]), tools=tools)
            progress = Progress()
            await model.reply(sent, progress)
            assert progress.reported.input_tokens <= await model.input_ceiling(sent)
    assert not any("SECRET" in json.dumps(sent.body) for sent in server.requests)


async def test_images_and_documents_go_in_prompts_and_results(serve):
    chart = Image(b"GIF89a chart", "image/gif")
    report = Document(b"%PDF-1.7 report")

    class Look(Program):
        async def main(self) -> str:
            return await self.agent.prose(["Compare these.", PICTURE, PDF])

        @foom.expose(tool=True)
        def fetch(self) -> list[str | Image | Document]:
            return ["Two files", chart, report]

    with serve([Call("fetch"), "Alike"]) as server:
        assert await run_program(Look, model=server.model()) == "Alike"
    first, second = (json.dumps(sent.body) for sent in server.requests)
    for media, body in [(PICTURE, first), (PDF, first), (chart, second), (report, second)]:
        assert base64.b64encode(media.data).decode() in body and media.media_type in body
    assert "Two files" in second


async def test_a_schema_that_providers_refuse_is_sent_in_a_form_that_they_take(serve):
    schema = {
        "oneOf": [
            {"properties": {"key": {"type": "array"}}, "required": ["key"]},
            {"properties": {"key": {"type": "integer"}, "name": {"type": "string"}}},
        ]
    }
    before = json.dumps(schema)
    with serve(["Fine"]) as server:
        await ask(server.model(), tools=[ToolSpec("find", "Find.", schema)])
    assert json.dumps(schema) == before
    portable = portable_schema(schema)
    assert portable["properties"] == {
        "key": {"anyOf": [{"type": "array", "items": {}}, {"type": "integer"}]},
        "name": {"type": "string"},
    }
    assert '"required":["key"]' in portable["description"]


def test_a_portable_schema_keeps_data_and_names_as_they_are():
    fields = {"default": {"type": "array"}, "kind": {"const": {"type": "array"}}}
    assert portable_schema({"type": "object", "properties": fields})["properties"] == {
        "default": {"type": "array", "items": {}},
        "kind": {"const": {"type": "array"}},
    }


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('{"s": "a\nb"}', {"s": "a\nb"}),
        (" ", {}),
        ('{"n": 1', {"INVALID_JSON": '{"n": 1'}),
        ('{"n": 123456789012345678901234567890}', {"n": 123456789012345678901234567890}),
    ],
)
def test_arguments_as_an_object(text, value):
    assert arguments_object(text) == value


async def test_a_session_mixes_turns_and_keeps_its_reasoning_valid(serve):
    class Talk(Program):
        async def main(self) -> list[object]:
            session = self.agent.session()
            first = await session.value(int, "A number?")
            branch = session.fork()
            return [first, await session.prose("Why?"), await branch.value(str, "A word?")]

    word = Call("foom_return", {"value": "five"})
    script = [Reply(calls=[RETURN], thinking="A"), Reply("Because", thinking="B"), word]
    with serve(script) as server:
        assert await run_program(Talk, model=server.model()) == [5, "Because", "five"]
