"""The triage example through each adapter, against a real server with a real model."""

import shutil
import socket
import subprocess
import time
from pathlib import Path

import httpx2
import pytest

from examples.triage import Triage
from foomtime import FoomtimeHarnessRejectedError, start_program
from foomtime.models import Price
from foomtime.models.anthropic import AnthropicModel
from foomtime.models.openai import ChatModel, OpenAIModel

pytestmark = [
    pytest.mark.real_model,
    pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on PATH"),
]

KEY = "llama-server-test-key"
TICKET = "Order 1001 arrived cracked. Please send me a new one."


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from foomtime.models.local import gguf_path

    weights = gguf_path("HuggingFaceTB/SmolLM2-360M-Instruct")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    template = Path(__file__).with_name("smollm2_tools.jinja")
    command = ["llama-server", "--model", weights, "--jinja", "--chat-template-file", template]
    command += ["--host", "127.0.0.1", "--port", str(port), "--api-key", KEY]
    command += ["--ctx-size", "2048", "--parallel", "1", "--threads", "1", "--temp", "0"]
    log = tmp_path_factory.mktemp("llama") / "log"
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            while not is_ready(f"http://127.0.0.1:{port}"):
                assert server.poll() is None, log.read_text()
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def is_ready(url):
    try:
        return httpx2.get(f"{url}/health").is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(
    params=[(AnthropicModel, ""), (OpenAIModel, "/v1"), (ChatModel, "/v1")],
    ids=lambda p: p[0].__name__,
)
def model(request, url):
    adapter, path = request.param
    return adapter("smollm2", base_url=url + path, api_key=KEY, price=Price(1, 2))


async def test_triage(model):
    run = start_program(Triage, [TICKET], model=model, max_reply_tokens=200, max_budget_usd=0.01)
    verdict = (await run)[TICKET]
    # Only the look-up knows the product, so the prompt, the call and its result all got through.
    assert (verdict.product, verdict.department) == ("oak dining table", "furniture")
    usage = run.usage
    assert usage.calls >= 2 and usage.output_tokens > 20
    assert usage.cost_usd == pytest.approx((usage.input_tokens + 2 * usage.output_tokens) / 1e6)


async def test_an_overlong_prompt_is_named_and_not_retried(model):
    with pytest.raises(FoomtimeHarnessRejectedError, match="Shorten the prompt"):
        await start_program(Triage, ["Where is it? " * 2000], model=model)
