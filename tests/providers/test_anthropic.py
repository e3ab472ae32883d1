import base64
import json
import struct
import zlib

import anthropic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from foomtime import (
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    FoomtimeTokenLimitExceededError,
    run_program,
    start_program,
)
from foomtime.models.anthropic import AnthropicModel
from tests.providers.support import CHARGE, RETURN, Canned, Progress, Till, ask
from tests.servers import API_KEY, AnthropicServer, HttpError, Reply

SONNET = "claude-sonnet-5-6"


def stream(*blocks, usage=None):
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 40, **(usage or {})}}}
    ]
    for index, block in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
    counts = {"input_tokens": 40, "output_tokens": 9}
    ending = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts}
    return [*events, {"type": "something_new"}, ending, {"type": "message_stop"}]


HELLO = stream({"type": "text", "text": "Hello"})


@pytest.mark.parametrize(
    ("reason", "stop"),
    [
        ("end_turn", "complete"),
        ("stop_sequence", "complete"),
        ("tool_use", "complete"),
        ("pause_turn", "paused"),
        ("compaction", "paused"),
        ("max_tokens", "max_tokens"),
        ("model_context_window_exceeded", "context_full"),
    ],
)
async def test_stop_reasons(reason, stop):
    with AnthropicServer([Reply("Text", stop=reason)]) as server:
        assert (await ask(server.model())).stop == stop


@pytest.mark.parametrize(
    ("reason", "error", "words"),
    [
        ("refusal", FoomtimeHarnessRejectedError, "cyber"),
        ("schema_enforcement_failed", FoomtimeHarnessUnavailableError, "schema_enforcement"),
        ("server_timeout", FoomtimeHarnessUnavailableError, "server_timeout"),
        ("never_heard_of", FoomtimeHarnessRejectedError, "never_heard_of"),
    ],
)
async def test_stop_reasons_that_leave_no_reply_are_still_billed(reason, error, words):
    progress = Progress()
    with (
        AnthropicServer([Reply(calls=[CHARGE], stop=reason)]) as server,
        pytest.raises(error, match=words),
    ):
        await ask(server.model(), progress=progress)
    assert progress.final and progress.reported.cost_usd == pytest.approx(server.billed_usd)


async def test_a_paused_reply_is_sent_back_to_go_on():
    with AnthropicServer([Reply("So far", stop="pause_turn"), RETURN]) as server:
        assert await run_program(Till, model=server.model()) == 5
    last = server.requests[1].body["messages"][-1]
    assert last == {"role": "assistant", "content": [{"type": "text", "text": "So far"}]}


async def test_counts_are_totals_and_not_sums():
    progress = Progress()
    with Canned(*HELLO) as server:
        await ask(AnthropicModel(SONNET, **server.options()), progress=progress)
    assert (progress.reported.input_tokens, progress.reported.output_tokens) == (40, 9)


async def test_a_stream_without_its_last_event_is_no_reply():
    progress = Progress()
    with Canned(*HELLO[:-1]) as server, pytest.raises(FoomtimeHarnessUnavailableError):
        await ask(AnthropicModel(SONNET, **server.options()), progress=progress)
    assert progress.final


async def test_a_whole_reply_does_not_wait_for_a_server_that_lingers(monkeypatch):
    monkeypatch.setattr("foomtime.models.stream._DRAIN_SECONDS", 0.01)
    with Canned(*HELLO, then_stall=True) as server:
        assert (await ask(AnthropicModel(SONNET, **server.options()))).message.text == "Hello"


async def test_signed_and_redacted_thinking_go_back_in_order_and_unsigned_does_not():
    blocks = [
        {"type": "thinking", "thinking": "", "signature": "sig"},
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "Hello"},
    ]
    with Canned(*stream({"type": "thinking", "thinking": "Unsigned"}, *blocks)) as server:
        model = AnthropicModel(SONNET, **server.options())
        await ask(model, "One", (await ask(model, "One")).message, "Two")
    assert server.requests[1][2]["messages"][1]["content"] == blocks


async def test_the_cache_serves_later_steps_and_other_turns():
    prompt = "A long policy. " * 1000
    with AnthropicServer([CHARGE, RETURN, RETURN]) as server:
        model = server.model()
        run = start_program(Till, model=model, system_prompt=prompt)
        await run
        assert run.usage.cost_usd == pytest.approx(server.billed_usd, rel=1e-9)
    first, second = (usage for _, usage in server.bills)
    assert second.cache_read_tokens == first.cache_write_tokens == first.input_tokens
    assert run.usage.cached_input_tokens == second.cache_read_tokens
    assert run.usage.input_tokens == first.input_tokens + second.input_tokens

    progress = Progress()
    with AnthropicServer(["A", "B"]) as server:
        await ask(server.model(), "One ticket", system=prompt)
        await ask(server.model(), "Another", system=prompt, progress=progress)
    assert progress.reported.cached_input_tokens >= len(prompt) / 3


async def test_caching_can_be_turned_off():
    with AnthropicServer(["Fine"]) as server:
        await ask(server.model(cache=False))
    assert "cache_control" not in json.dumps(server.requests[0].body)


async def test_inference_in_the_us_costs_a_tenth_more_and_is_within_the_ceiling():
    progress = Progress()
    with Canned(*stream(usage={"inference_geo": "us"})) as server:
        model = AnthropicModel(SONNET, **server.options())
        await ask(model, progress=progress)
    with Canned(*stream()) as server:
        await ask(AnthropicModel(SONNET, **server.options()), progress=(standard := Progress()))
    assert progress.reported.cost_usd == pytest.approx(standard.reported.cost_usd * 1.1)
    ceiling = model.price_ceiling(40)
    assert progress.reported.cost_picos <= 40 * ceiling.input + 9 * ceiling.output


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("model_id", "level", "max_tokens", "thinking"),
    [
        (SONNET, None, 16_000, None),
        (SONNET, "low", 16_000, ADAPTIVE),
        ("claude-opus-4-6", "max", 16_000, ADAPTIVE),
        ("claude-haiku-5-5", "disabled", 16_000, {"type": "disabled"}),
        ("claude-haiku-4-5", "low", 16_000, {"type": "enabled", "budget_tokens": 2048}),
        ("claude-haiku-4-5-20251001", "high", 4_000, {"type": "enabled", "budget_tokens": 3000}),
        ("claude-opus-4-5", "high", 1_025, {"type": "enabled", "budget_tokens": 1024}),
    ],
)
async def test_thinking_in_each_models_form(model_id, level, max_tokens, thinking):
    with AnthropicServer(["Fine"]) as server:
        await ask(server.model(model_id), thinking=level, max_tokens=max_tokens)
    body = server.requests[0].body
    assert body.get("thinking") == thinking
    assert body.get("output_config") == ({"effort": level} if thinking == ADAPTIVE else None)


async def test_thinking_that_cannot_be_had_says_what_to_do():
    with AnthropicServer([]) as server:
        with pytest.raises(FoomtimeTokenLimitExceededError, match="Raise max_reply_tokens"):
            await ask(server.model("claude-haiku-4-5"), thinking="low", max_tokens=500)
        with pytest.raises(FoomtimeHarnessRejectedError, match="leave thinking unset"):
            await ask(server.model(), thinking="disabled")


async def test_a_reply_limit_above_the_models_is_lowered():
    with AnthropicServer([RETURN]) as server:
        await run_program(Till, model=server.model("claude-haiku-4-5"), max_reply_tokens=10**6)
    assert server.requests[0].body["max_tokens"] == 64_000


async def test_a_users_client_does_not_retry_and_stays_open():
    with AnthropicServer([HttpError(529), CHARGE, RETURN]) as server:
        async with anthropic.AsyncAnthropic(base_url=server.url, api_key=API_KEY) as client:
            model = AnthropicModel(SONNET, client=client)
            with pytest.raises(FoomtimeHarnessUnavailableError):
                await ask(model)
            assert await run_program(Till, model=model) == 5
            assert not client.is_closed()


def test_a_sync_client_is_refused():
    with (
        anthropic.Anthropic(api_key=API_KEY) as client,
        pytest.raises(FoomtimeConfigError, match="async client"),
    ):
        AnthropicModel(SONNET, client=client)


async def test_the_sdk_records_no_span_of_ours():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracing = {"tracer_provider": provider, "traces": {"content_mode": "content"}}
    with AnthropicServer(["One", "Two"]) as server:
        options = {"base_url": server.url, "api_key": API_KEY, "open_telemetry": tracing}
        async with anthropic.AsyncAnthropic(**options) as client:
            await ask(AnthropicModel(SONNET, client=client))
            assert not exporter.get_finished_spans()
            messages = [{"role": "user", "content": "Hi"}]
            await client.messages.create(model=SONNET, max_tokens=9, messages=messages)
            assert exporter.get_finished_spans()


async def test_vertex():
    with Canned(*HELLO) as server:
        options = {"region": "global", "project_id": "p", "access_token": API_KEY}
        async with anthropic.AsyncAnthropicVertex(base_url=server.url, **options) as client:
            assert (await ask(AnthropicModel(SONNET, client=client))).message.text == "Hello"
    path, _, body = server.requests[0]
    assert path.endswith(f"/models/{SONNET}:streamRawPredict") and "model" not in body


def aws_frame(event):
    """One message of the binary event stream that Bedrock answers in."""
    fields = {b":event-type": b"chunk", b":message-type": b"event"}
    headers = b"".join(
        struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
        for name, value in fields.items()
    )
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


async def test_bedrock():
    pytest.importorskip("botocore")
    frames = [aws_frame(event) for event in HELLO]
    with Canned(*frames, content_type="application/vnd.amazon.eventstream") as server:
        options = {"aws_region": "us-east-1", "api_key": API_KEY}
        async with anthropic.AsyncAnthropicBedrock(base_url=server.url, **options) as client:
            reply = await ask(AnthropicModel(f"us.anthropic.{SONNET}", client=client))
    assert reply.message.text == "Hello"
    assert server.requests[0][0] == f"/model/us.anthropic.{SONNET}/invoke-with-response-stream"
