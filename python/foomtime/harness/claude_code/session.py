"""The harness and its sessions. A session is a transcript in memory; each turn is a process."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from foomtime.errors import FoomtimeConfigError
from foomtime.harness.claude_code.exchange import Exchange
from foomtime.harness.claude_code.launch import Launch, Settings
from foomtime.harness.port import HarnessSessionOptions, SessionTurnRequest, SessionTurnResult
from foomtime.models import Price

_ANY_SIZE = 10**9


class ClaudeCode:
    """Opens sessions on the Claude Code CLI. It holds only settings, so runs may share it."""

    def __init__(
        self,
        *,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        coding_prompt: bool = False,
        project_settings: bool = False,
        price: Price | None = None,
        idle_seconds: float = 600,
        cli_path: str | os.PathLike[str] | None = None,
    ) -> None:
        """
        Args:
            cwd: Where Claude Code works; by default, the current directory.
            env: Variables to add to the environment that it inherits.
            coding_prompt: Put Claude Code's own system prompt before the program's.
            project_settings: Load `CLAUDE.md` and `.claude/` from `cwd`, hooks included.
            price: The model's price, where none is listed or yours differs.
            idle_seconds: The longest silence from the API to wait through.
            cli_path: A CLI to use in place of the one that the SDK bundles.
        """
        if not all(isinstance(item, str) for pair in (env or {}).items() for item in pair):
            raise FoomtimeConfigError("ClaudeCode's env maps names to text.")
        if not (isinstance(idle_seconds, (int, float)) and 0 < idle_seconds < math.inf):
            raise FoomtimeConfigError(f"idle_seconds must be above zero; got {idle_seconds!r}.")
        if price is not None and not isinstance(price, Price):
            raise FoomtimeConfigError("ClaudeCode takes price=Price(input, output).")
        self._settings = Settings(
            cwd, dict(env or {}), coding_prompt, project_settings, price, idle_seconds, cli_path
        )

    def __call__(self, options: HarnessSessionOptions) -> ClaudeCodeSession:
        return ClaudeCodeSession(Launch(self._settings, options))

    def __repr__(self) -> str:
        return "ClaudeCode(...)"  # The environment may hold keys.


class ClaudeCodeSession:
    """Nothing runs and nothing is on disk between turns, so there is nothing to close."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._id = str(uuid4())
        self._transcript: dict[Path, bytes] = {}
        self.output_price = launch.pricing.ceiling(_ANY_SIZE).output if launch.pricing else None

    async def run_turn(self, request: SessionTurnRequest) -> SessionTurnResult:
        with TemporaryDirectory(prefix="foomtime-claude-", ignore_cleanup_errors=True) as name:
            home = Path(name)
            for path, data in self._transcript.items():
                (home / path).parent.mkdir(parents=True, exist_ok=True)
                (home / path).write_bytes(data)
            options = self._launch.options(request, home, self._id, bool(self._transcript))
            exchange = Exchange(self._launch, options, request)
            try:
                return await exchange.run()
            finally:
                # A prompt that got no reply is dropped, or a refused one would fail later turns.
                if exchange.replied:
                    files = home.glob(f"projects/*/{self._id}.jsonl")
                    self._transcript = {file.relative_to(home): _read(file) for file in files}

    def fork(self) -> ClaudeCodeSession:
        return copy(self)


def _read(transcript: Path) -> bytes:
    """Without the CLI's running totals, so that each process counts its own spending from zero."""
    with transcript.open("rb") as lines:
        return b"".join(line for line in lines if not line.startswith(b'{"type":"cost-state"'))
