"""Every model and harness that ships passes the suite."""

import os
import re
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import pytest

from foomtime import FoomtimeHarnessUnavailableError
from foomtime.harness import ModelSession
from foomtime.models import FallbackModel
from foomtime.testing import (
    HARNESS_CHECKS,
    ScriptedModel,
    check_harness,
    check_live_model,
    check_model,
)
from tests.claude_code.cli import MODEL, claude_code
from tests.conformance.backends import model_on, played
from tests.servers import API_KEY, AnthropicServer, ChatServer, ResponsesServer

PAGE = Path(__file__).parents[2] / "docs" / "harnesses.md"


async def test_the_scripted_model():
    await check_model(lambda script: nullcontext(script.model()))


@pytest.mark.parametrize("server", [AnthropicServer, ResponsesServer, ChatServer])
async def test_an_adapter(server):
    if server is not AnthropicServer:
        pytest.importorskip("openai", reason="needs the openai extra")
    await check_model(model_on(server))


def down():
    return ScriptedModel(lambda request: FoomtimeHarnessUnavailableError("Down."), name="down")


async def test_a_fallback_model_whose_first_is_up():
    await check_model(lambda script: nullcontext(FallbackModel(script.model(), down())))


async def test_a_fallback_model_whose_first_is_down():
    await check_harness(lambda s: nullcontext({"model": FallbackModel(down(), s.model())}))


async def test_the_model_loop():
    await check_harness(lambda s: nullcontext({"harness": ModelSession, "model": s.model()}))


@pytest.mark.parametrize("check", HARNESS_CHECKS, ids=str)
async def test_claude_code(check):
    @contextmanager
    def connect(script):
        with claude_code(played(script)) as server:
            yield {"model": MODEL}
        assert not server.refused

    await check(connect)


async def test_the_harness_in_the_docs():
    (source,) = [
        block
        for block in re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
        if "class Claude" in block
    ]
    exec(source, namespace := {"__name__": "docs"})

    @contextmanager
    def connect(script):
        with AnthropicServer(played(script)) as server:
            environment = {"ANTHROPIC_BASE_URL": server.url, "ANTHROPIC_API_KEY": API_KEY}
            with patch.dict(os.environ, environment, clear=True):
                yield {"harness": namespace["Claude"], "model": "claude-sonnet-5-6"}
        assert not server.refused

    await check_harness(connect)


@pytest.mark.real_model
async def test_the_local_model():
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    from foomtime.models.local import LocalModel

    model = LocalModel("HuggingFaceTB/SmolLM2-360M-Instruct")
    await model.load()
    try:
        await check_live_model(model, seconds=300)
    finally:
        model.close()
