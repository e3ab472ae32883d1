import os

import pytest

from tests.servers import AnthropicServer, ChatServer, ResponsesServer


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch, tmp_path):
    """No test may find a real key, profile or address."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "OPENAI_", "OLLAMA_", "AWS_")):
            monkeypatch.delenv(name)
    for name in ("HOME", "XDG_CONFIG_HOME", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture(params=[AnthropicServer, ResponsesServer, ChatServer], ids=lambda c: c.__name__)
def serve(request):
    """Each of the three APIs."""
    return request.param


@pytest.fixture
def no_backoff(monkeypatch):
    monkeypatch.setattr("foomtime.runtime.gate._FIRST_BACKOFF_SECONDS", 0.001)
