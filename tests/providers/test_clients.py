"""Keys, addresses, options, and the life of a client."""

import asyncio
import gc
import json
import subprocess
import sys
import weakref

import pytest

from foomtime import (
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    run_program,
    run_program_sync,
)
from foomtime.models.anthropic import AnthropicModel
from foomtime.models.openai import ChatModel, OpenAIModel
from tests.providers.support import RETURN, Progress, Till, ask
from tests.servers import API_KEY, AnthropicServer, ResponsesServer

BY_NAME = [
    (AnthropicServer, "anthropic/claude-sonnet-5-6", "ANTHROPIC", ""),
    (ResponsesServer, "openai/gpt-6-sol", "OPENAI", "/v1"),
]


@pytest.mark.parametrize(("serve", "name", "variable", "path"), BY_NAME)
async def test_a_missing_key_is_named_and_can_be_set_later(
    monkeypatch, serve, name, variable, path
):
    with serve([RETURN]) as server:
        monkeypatch.setenv(f"{variable}_BASE_URL", server.url + path)
        with pytest.raises(FoomtimeConfigError, match=f"Set {variable}_API_KEY"):
            await run_program(Till, model=name)
        monkeypatch.setenv(f"{variable}_API_KEY", "")
        with pytest.raises(FoomtimeConfigError, match=f"Set {variable}_API_KEY"):
            await run_program(Till, model=name)
        monkeypatch.setenv(f"{variable}_API_KEY", f" {API_KEY}\r\n")
        assert await run_program(Till, model=name) == 5


async def test_nothing_from_the_environment_goes_to_another_address(monkeypatch, serve):
    for vendor in ("ANTHROPIC", "OPENAI"):
        for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
            monkeypatch.setenv(f"{vendor}_{name}", "secret")
        monkeypatch.setenv(f"{vendor}_CUSTOM_HEADERS", "authorization: secret\nX-Gateway: secret")
    with serve(["Fine"], api_key=None) as server:
        await ask(server.model(api_key=None))
    assert "secret" not in json.dumps(server.requests[0].headers)


async def test_a_server_that_wants_a_key_is_told_apart_from_a_wrong_key(serve):
    with serve([]) as server, pytest.raises(FoomtimeHarnessRejectedError, match="pass api_key="):
        await ask(server.model(api_key=None))


async def test_a_key_that_cannot_be_a_header_is_refused_unquoted(serve):
    progress = Progress()
    with serve([]) as server, pytest.raises(FoomtimeConfigError, match="Copy it again") as caught:
        await ask(server.model(api_key="sk-one\nsk-two"), progress=progress)
    assert "sk-" not in str(caught.value) and progress.free


async def test_an_unknown_thinking_level_is_refused_before_any_request(serve):
    with serve([]) as server, pytest.raises(FoomtimeConfigError, match="Did you mean 'high'"):
        await run_program(Till, model=server.model(), thinking="hihg")
    assert not server.connections


@pytest.mark.parametrize("model", [AnthropicModel, OpenAIModel, ChatModel])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"base_url": "localhost:8080"}, "http://"),
        ({"base_url": "http://host:port"}, "http://"),
        ({"price": (1, 2)}, "Price"),
        ({"idle_seconds": "30s"}, "positive number"),
        ({"max_reply_tokens": 0}, "max_reply_tokens"),
        ({"api_key": 7}, "api_key"),
        ({"extra_body": {"max_tokens": 1}}, "max_tokens"),
        ({"extra_body": {"seed": object()}}, "JSON"),
        ({"client": object()}, "async client"),
    ],
)
def test_a_bad_option_says_what_is_wanted(model, options, words):
    with pytest.raises(FoomtimeConfigError, match=words):
        model("id", **options)


def test_names_tell_endpoints_apart_and_hold_no_password():
    assert AnthropicModel("m").name == "anthropic/m"
    assert OpenAIModel("m", base_url="https://api.openai.com/v1/").name == "openai/m"
    assert ChatModel("m", base_url="http://user:pw@box:8000/v1").name == "chat/m@box:8000"


async def test_models_of_one_endpoint_share_a_connection(serve):
    with serve(["One", "Two"]) as server:
        await ask(server.model())
        await ask(server.model())
    assert server.connections == 1


@pytest.mark.filterwarnings("error")
def test_no_client_outlives_its_loop(serve):
    loops = []

    async def main():
        loops.append(weakref.ref(asyncio.get_running_loop()))
        return await run_program(Till, model=model)

    async def sync_inside_a_loop():
        return run_program_sync(Till, model=model)

    with serve(lambda request: RETURN) as server:
        model = server.model()
        for run in (main, main, sync_inside_a_loop):
            assert asyncio.run(run()) == 5
            assert server.all_hung_up()
        assert run_program_sync(Till, model=model) == run_program_sync(Till, model=model) == 5
        assert server.all_hung_up()
    gc.collect()
    assert [loop() for loop in loops] == [None, None]


def test_each_adapter_loads_only_its_own_sdk():
    code = (
        "import sys, foomtime.models.chat_format\n"
        "assert not {'anthropic', 'openai', 'httpx2', 'pydantic'} & set(sys.modules)\n"
        "from foomtime.models.openai import OpenAIModel\n"
        "OpenAIModel('gpt-6-sol')\n"
        "assert not {'anthropic', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_field_of_the_request_is_pointed_to_extra_body():
    with pytest.raises(FoomtimeConfigError, match=r"ChatModel has no .*'temperature'.*extra_body"):
        ChatModel("m", temperature=0)
