"""The rules of the `Model` port, checked on single requests."""

from __future__ import annotations

import asyncio
from typing import Any

from foomtime.errors import FoomtimeHarnessRejectedError, FoomtimeHarnessUnavailableError
from foomtime.models import (
    AssistantMessage,
    Model,
    ModelRequest,
    ToolCall,
    ToolResult,
    ToolResults,
    ToolSpec,
    UserMessage,
)
from foomtime.testing.conformance.check import Checks, expect, expect_equal, expect_error, until
from foomtime.testing.conformance.script import Answer, Script
from foomtime.testing.scripted import call
from foomtime.usage import UsageDelta

MODEL_CHECKS = Checks[Model]()
check = MODEL_CHECKS.add

_TEXT = "Grüße, 世界. Two lines\nof text."
_STORY = "Write a story of 500 words."
_TOOL = ToolSpec(
    "look_up",
    "MARK_DESCRIPTION",
    {"type": "object", "properties": {"MARK_KEY": {"type": "string"}}},
)
_RAW_ARGUMENTS = ['{"MARK_KEY":  "a", "n": 1.10}', '{"MARK_KEY": "b",']


class _Progress:
    def __init__(self) -> None:
        self.texts: list[str] = []
        self.final: UsageDelta | None = None
        self.free = False

    def text(self, text: str) -> None:
        self.texts.append(text)

    def reasoning(self, text: str) -> None:
        pass

    def usage(self, usage: UsageDelta, *, final: bool = False) -> None:
        self.final, self.free = usage if final else None, False

    def unbilled(self) -> None:
        self.free = True


def _request(prompt: str = "Say hello.", max_tokens: int = 200, **fields: Any) -> ModelRequest:
    return ModelRequest("MARK_SYSTEM", [UserMessage((prompt,))], max_tokens=max_tokens, **fields)


@check(Answer(_TEXT), live=True)
async def streams_the_text_that_it_returns(model: Model, script: Script) -> None:
    reply = await model.reply(_request(), progress := _Progress())
    expect(reply.message.text, "the reply has no text")
    expect_equal("".join(progress.texts), reply.message.text, "the streamed text")
    expect_equal(reply.message.model, model.name, "the message's model")


@check(Answer(_TEXT), live=True)
async def reports_usage_within_its_ceilings(model: Model, script: Script) -> None:
    request = _request("Say hello. " + "Καλημέρα 123 " * 50, tools=[_TOOL])
    ceiling = await model.input_ceiling(request)
    await model.reply(request, progress := _Progress())
    usage = progress.final
    expect(usage and usage.input_tokens and usage.output_tokens, "no final usage was reported")
    assert usage is not None
    expect((usage.input_tokens or 0) <= ceiling, "the input passed input_ceiling, so caps leak")
    if (price := model.price_ceiling(ceiling)) is not None:
        most = price.input * ceiling + price.output * (usage.output_tokens or 0)
        expect(usage.cost_picos is not None, "a model with a price_ceiling must report its cost")
        expect((usage.cost_picos or 0) <= most, "the cost passed price_ceiling, so budgets leak")


@check(Answer("Once upon", ending="cut_off"), live=True)
async def says_when_a_reply_is_cut_off(model: Model, script: Script) -> None:
    limit = max(model.min_reply_tokens, 8)
    reply = await model.reply(_request(_STORY, limit), progress := _Progress())
    expect_equal(reply.stop, "max_tokens", "the stop reason")
    used = progress.final and progress.final.output_tokens
    expect(used and used <= limit, f"max_tokens was {limit}, but the reported output is {used}")


@check(Answer("Once upon", ending="hangs"), live=True)
async def stops_when_cancelled(model: Model, script: Script) -> None:
    progress = _Progress()
    reply = asyncio.ensure_future(model.reply(_request(_STORY, 1000), progress))
    await until(lambda: progress.texts or script.requests, reply)
    reply.cancel()
    with expect_error(asyncio.CancelledError, "cancelling a reply"):
        await reply
    expect(not progress.free, "a request that was under way is not unbilled")


@check(Answer(_TEXT))
async def sends_the_whole_request(model: Model, script: Script) -> None:
    earlier = ToolCall("call_1", _TOOL.name, '{"MARK_KEY": "MARK_ARGUMENT"}')
    opaque = [{"type": "text", "text": "MARK_OPAQUE"}]
    messages = (
        UserMessage(("MARK_FIRST",)),
        AssistantMessage("MARK_REPLY", (earlier,), "another/model", opaque),
        ToolResults((ToolResult(earlier.id, earlier.name, "MARK_RESULT"),)),
        UserMessage(("MARK_LAST",)),
    )
    reply = await model.reply(ModelRequest("MARK_SYSTEM", messages, [_TOOL], 1237), _Progress())
    expect_equal((reply.message.text, reply.stop), (_TEXT, "complete"), "the reply")
    (sent,) = script.requests
    for part in ("SYSTEM", "DESCRIPTION", "FIRST", "REPLY", "ARGUMENT", "RESULT", "LAST"):
        expect(f"MARK_{part}" in sent, f"MARK_{part} is missing from the request")
    expect("1237" in sent, "max_tokens is missing from the request")
    expect("MARK_OPAQUE" not in sent, "another model's native message was sent")


@check(Answer(calls=tuple(call(_TOOL.name, text) for text in _RAW_ARGUMENTS)))
async def gives_calls_as_they_were_written(model: Model, script: Script) -> None:
    calls = (await model.reply(_request(tools=[_TOOL]), _Progress())).message.calls
    wanted = [(_TOOL.name, text) for text in _RAW_ARGUMENTS]
    expect_equal([(each.name, each.arguments) for each in calls], wanted, "the calls")
    expect(len({each.id for each in calls} - {""}) == len(calls), "each call needs its own id")


@check(Answer(ending="overloaded"))
async def leaves_retries_to_the_runtime(model: Model, script: Script) -> None:
    with expect_error(FoomtimeHarnessUnavailableError, "an overloaded API"):
        await model.reply(_request(), _Progress())
    expect_equal(len(script.requests), 1, "the number of requests")


@check(Answer(ending="rejected"))
async def tells_a_rejection_from_an_outage(model: Model, script: Script) -> None:
    with expect_error(FoomtimeHarnessRejectedError, "a rejected request"):
        await model.reply(_request(), _Progress())


@check(Answer("Half of", ending="lost"))
async def notices_a_stream_that_stops(model: Model, script: Script) -> None:
    progress = _Progress()
    with expect_error(FoomtimeHarnessUnavailableError, "a stream that stops early"):
        await model.reply(_request(), progress)
    expect(not progress.free, "a reply that began is not unbilled")
