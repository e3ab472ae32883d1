import json

import openai
import pytest

from foomtime import (
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
    run_program,
    start_program,
)
from foomtime.models import Price
from foomtime.models.openai import ChatModel, OllamaModel, OpenAIModel, _ollama_url
from tests.providers.support import CHARGE, RETURN, Canned, Progress, Till, ask
from tests.servers import API_KEY, ChatServer, Reply, ResponsesServer

USAGE = {
    "input_tokens": 100,
    "output_tokens": 10,
    "input_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 20},
    "output_tokens_details": {"reasoning_tokens": 4},
}
MESSAGE = {
    "type": "message",
    "id": "msg_1",
    "role": "assistant",
    "phase": "final_answer",
    "content": [{"type": "output_text", "text": "Hello", "annotations": []}],
}


def ending(*output, status="completed", **fields):
    response = {"status": status, "output": list(output), "usage": USAGE, **fields}
    return {"type": f"response.{status}", "response": response}


async def test_nothing_is_stored_and_reasoning_and_phase_go_back(monkeypatch):
    with ResponsesServer([Reply("Charging.", [CHARGE], thinking="Hm"), RETURN]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", API_KEY)
        assert await run_program(Till, model="openai/gpt-6-sol", thinking="high") == 5
    body = server.requests[1].body
    assert body["store"] is False and body["reasoning"] == {"effort": "high"}
    assert (body["tool_choice"], body["service_tier"]) == ("required", "default")
    assert all(tool["strict"] is False for tool in body["tools"])
    _, reasoning, message, call, output = body["input"]
    assert reasoning["encrypted_content"] and message["phase"] == "commentary"
    assert call["call_id"] == output["call_id"]


async def test_reasoning_that_cannot_be_replayed_goes_with_the_ids_that_point_to_it():
    with Canned(ending({"type": "reasoning", "id": "rs_1", "summary": []}, MESSAGE)) as server:
        model, progress = OpenAIModel("gpt-6-sol", **server.options()), Progress()
        reply = await ask(model, "One", progress=progress)
        await ask(model, "One", reply.message, "Two")
    assert progress.texts == ["Hello"]
    assert server.requests[1][2]["input"][1:-1] == [
        {key: value for key, value in MESSAGE.items() if key != "id"}
    ]


async def test_cached_and_written_tokens_are_priced_apart():
    progress, price = Progress(), Price(1, 10, cached_input=0.1, cache_write=2)
    with Canned(ending(MESSAGE)) as server:
        await ask(OpenAIModel("own", price=price, **server.options()), progress=progress)
    usage = progress.reported
    assert (usage.cached_input_tokens, usage.cache_write_tokens) == (50, 20)
    assert usage.reasoning_tokens == 4
    assert usage.cost_usd == pytest.approx((30 + 5 + 40 + 100) / 1e6)


def incomplete(reason):
    return ending(status="incomplete", incomplete_details={"reason": reason})


@pytest.mark.parametrize(
    ("event", "error"),
    [
        (incomplete("content_filter"), FoomtimeHarnessRejectedError),
        (incomplete("max_messages"), FoomtimeHarnessRejectedError),
        (incomplete(None), FoomtimeHarnessRejectedError),
        (incomplete("reasoning_deadline_exceeded"), FoomtimeHarnessUnavailableError),
        (ending(status="failed", error={"code": "server_error"}), FoomtimeHarnessUnavailableError),
        (ending(status="failed", error={"code": "invalid_prompt"}), FoomtimeHarnessRejectedError),
    ],
)
async def test_endings_that_leave_no_reply_keep_their_usage(event, error):
    progress = Progress()
    with Canned(event) as server, pytest.raises(error):
        await ask(OpenAIModel("gpt-6-sol", **server.options()), progress=progress)
    assert progress.final and progress.reported.input_tokens == 100


async def test_exhausted_quota_inside_a_stream_is_final():
    event = {"type": "error", "code": "insufficient_quota", "message": "No credit"}
    with Canned(event) as server, pytest.raises(FoomtimeHarnessRejectedError, match="used up"):
        await ask(OpenAIModel("gpt-6-sol", **server.options()))


async def test_thinking_on_a_model_without_it_says_what_to_do():
    with (
        ResponsesServer([]) as server,
        pytest.raises(FoomtimeHarnessRejectedError, match="leave thinking unset"),
    ):
        await ask(server.model("gpt-4.1"), thinking="low")


async def test_extra_body_adds_to_our_objects():
    with ResponsesServer(["Fine"]) as server:
        model = server.model(extra_body={"reasoning": {"summary": "auto"}, "user": "u"})
        await ask(model, thinking="low")
    body = server.requests[0].body
    assert (body["reasoning"], body["user"]) == ({"effort": "low", "summary": "auto"}, "u")


async def test_azure_routes_by_the_model_in_the_body():
    chunk = {"choices": [{"delta": {"content": "Hello"}, "finish_reason": "stop"}]}
    with Canned(chunk) as server:
        options = {"azure_endpoint": server.url, "api_key": API_KEY, "api_version": "1"}
        async with openai.AsyncAzureOpenAI(**options) as client:
            assert (await ask(ChatModel("mine", client=client))).message.text == "Hello"
    assert server.requests[0][0].startswith("/openai/deployments/mine/chat/completions")


async def test_chat_at_openai_uses_the_newer_name_for_the_limit(monkeypatch):
    with ChatServer(["Fine"]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        await ask(ChatModel("gpt-4.1", api_key=API_KEY), max_tokens=99)
    body = server.requests[0].body
    assert body["max_completion_tokens"] == 99 and "max_tokens" not in body


async def test_ollama_is_free_and_gets_no_openai_key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-openai")
    with ChatServer([CHARGE, RETURN], api_key=None) as server:
        monkeypatch.setenv("OLLAMA_HOST", server.url.removeprefix("http://"))
        run = start_program(Till, model="ollama/gpt-oss:20b", max_budget_usd=0.01)
        assert await run == 5
    assert run.usage.cost_usd == 0
    assert "sk-for-openai" not in json.dumps(server.requests[0].headers)


def test_ollamas_cloud_is_not_free(monkeypatch):
    assert OllamaModel("gpt-oss:120b-cloud").price_ceiling(1) is None
    monkeypatch.setenv("OLLAMA_HOST", "https://ollama.com")
    assert OllamaModel("gpt-oss:120b").price_ceiling(1) is None


@pytest.mark.parametrize(
    ("host", "url"),
    [
        ("", "http://127.0.0.1:11434/v1"),
        ("0.0.0.0", "http://127.0.0.1:11434/v1"),
        (":9000", "http://127.0.0.1:9000/v1"),
        ("[::1]:9000", "http://[::1]:9000/v1"),
        ("box", "http://box:11434/v1"),
        ("https://box/ollama/", "https://box/ollama/v1"),
        ("http://box:11434/v1", "http://box:11434/v1"),
    ],
)
def test_forms_of_ollama_host(host, url):
    assert _ollama_url(host) == url


def test_a_bad_ollama_host_is_named():
    with pytest.raises(FoomtimeConfigError, match="OLLAMA_HOST"):
        _ollama_url("box:port")
