"""The real Claude Code CLI, in an environment where it can reach only a loopback server."""

import os
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest

from tests.servers import API_KEY, AnthropicServer

MODEL = "claude-code/claude-sonnet-5-6"
SWITCHES = (
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_TELEMETRY",
    "DISABLE_ERROR_REPORTING",
    "DISABLE_AUTOUPDATER",
)


def require_cli():
    sdk = pytest.importorskip("claude_agent_sdk", reason="needs the claude-code extra")
    if not list(Path(sdk.__file__).parent.glob("_bundled/claude*")):
        pytest.skip("this build of claude-agent-sdk bundles no Claude Code CLI")


@contextmanager
def claude_code(script):
    """Gives the server, with new directories `home` and `work`. `work` is the current one."""
    require_cli()
    before = Path.cwd()
    with TemporaryDirectory() as root, AnthropicServer(script) as server:
        server.home, server.work = Path(root, "home").resolve(), Path(root, "work").resolve()
        server.home.mkdir()
        server.work.mkdir()
        environment = {
            "HOME": str(server.home),
            "CLAUDE_CONFIG_DIR": str(server.home / ".claude"),
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_API_KEY": API_KEY,
            **dict.fromkeys(SWITCHES, "1"),
        }
        os.chdir(server.work)
        try:
            with patch.dict(os.environ, environment, clear=True):
                yield server
        finally:
            os.chdir(before)
        assert processes_in(server.work) == []


def processes_in(directory):
    """The other processes that work in `directory`. Without /proc, none are seen."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with suppress(OSError):
            if link.readlink() == directory and int(link.parent.name) != os.getpid():
                found.append(int(link.parent.name))
    return found
