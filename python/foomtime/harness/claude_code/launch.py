"""From our options to the CLI's, refusing what it cannot honour."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, cast, get_args

from claude_agent_sdk import ClaudeAgentOptions, EffortLevel
from msgspec import Struct

from foomtime.config import did_you_mean
from foomtime.errors import FoomtimeConfigError
from foomtime.harness.port import HarnessSessionOptions, SessionTurnRequest
from foomtime.models import Price
from foomtime.models.listed_price import listed_price

PREFIX = "claude-code/"
SERVER = "foomtime"
"""The in-process MCP server that holds our tools."""
LONGEST_WAIT_SECONDS = 2_000_000  # near the most that a JavaScript timer takes

_FIXED_ENV = {
    # Prompts and hints name our tools, so they keep their names, and are all listed in full.
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "1000000",
    "MAX_MCP_OUTPUT_TOKENS": "10000000",
    # A tool may run a whole program, or wait for a person.
    "MCP_TOOL_TIMEOUT": str(LONGEST_WAIT_SECONDS * 1000),
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT": "0",
    # Nothing outlives a turn.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_SKIP_MCP_DEBUG_LOG_FILES": "1",
    # Each reply is streamed, by the model that was asked for, and a refusal is final.
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_FALLBACK": "1",
    "CLAUDE_CODE_DISABLE_REFUSAL_RETRY": "1",
}
# Allowed by bare name, these would reach the whole disk. Reading in `cwd` needs no rule.
_RULES_WITHIN_CWD = {
    **dict.fromkeys(("Read", "Glob", "Grep"), ()),
    **dict.fromkeys(("Edit", "Write", "NotebookEdit"), ("Edit(./**)",)),
}
_LOGIN_DIRECTORY = "CLAUDE_SECURESTORAGE_CONFIG_DIR"
_SECRETS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_LARGEST_MESSAGE = 2**30
_SKILLS = "Skills that you can load with the Skill tool: {names}."


class Settings(Struct, frozen=True):
    """The arguments of `ClaudeCode`."""

    cwd: str | os.PathLike[str] | None
    env: dict[str, str]
    coding_prompt: bool
    project_settings: bool
    price: Price | None
    idle_seconds: float
    cli_path: str | os.PathLike[str] | None


class Launch:
    """What is fixed for a session."""

    def __init__(self, settings: Settings, session: HarnessSessionOptions) -> None:
        self.settings = settings
        self._model = _model_id(session.model)
        self.name = PREFIX + (self._model or "default")
        self.pricing = settings.price or listed_price(
            (self._model or "").removesuffix("[1m]"), None, "anthropic"
        )
        self._cwd = _directory("cwd", settings.cwd or ".")
        self._plugins = [_directory("The plugin", path) for path in session.plugins or ()]
        self._skills = list(session.skills or ())
        rules = session.harness_tools or ()
        names = [rule.partition("(")[0] for rule in rules] + ["Skill"] * bool(self._skills)
        self.native_tools = list(dict.fromkeys(names))
        self._rules = [each for rule in rules for each in _RULES_WITHIN_CWD.get(rule, (rule,))]
        # A prompt that is sent verbatim comes without the CLI's own list of skills.
        skills = _SKILLS.format(names=", ".join(self._skills)) if self._skills else ""
        self._system = "\n\n".join(filter(None, (session.system_prompt, skills)))

    def options(
        self, request: SessionTurnRequest, home: Path, session_id: str, resume: bool
    ) -> ClaudeAgentOptions:
        """The options of one process, whose whole configuration directory is `home`."""
        self._check(request)
        settings = self.settings
        # In a file, since a command line is short and other users can read it.
        system = home / "system-prompt"
        system.write_bytes(self._system.encode())
        options = ClaudeAgentOptions(
            model=self._model,
            effort=cast(EffortLevel | None, request.thinking),
            system_prompt={"type": "file", "path": str(system)},
            tools=self.native_tools,
            allowed_tools=[f"mcp__{SERVER}", *self._rules],
            permission_mode="dontAsk",
            skills=self._skills,
            plugins=[{"type": "local", "path": str(path)} for path in self._plugins],
            setting_sources=["project"] if settings.project_settings else [],
            strict_mcp_config=True,
            verbatim_prompts=True,  # or an @path in a prompt would read that file
            include_partial_messages=True,
            max_buffer_size=_LARGEST_MESSAGE,
            cwd=self._cwd,
            cli_path=Path(settings.cli_path) if settings.cli_path else None,
            env=self._environment(request, home),
            resume=session_id if resume else None,
            session_id=None if resume else session_id,
        )
        if settings.coding_prompt:
            options.system_prompt = {"type": "preset", "preset": "claude_code"}
            options.extra_args["append-system-prompt-file"] = str(system)
        if settings.price is None:  # The CLI's own count covers subagents, which we see late.
            options.max_budget_usd = request.remaining_budget_usd or None
        return options

    def _check(self, request: SessionTurnRequest) -> None:
        levels = get_args(EffortLevel)
        if request.thinking not in (None, *levels):
            raise FoomtimeConfigError(
                f"{self.name} has no thinking level {request.thinking!r}. "
                f"Use one of: {', '.join(levels)}."
            )
        if request.remaining_budget_usd is not None and self.pricing is None:
            raise FoomtimeConfigError(
                f"max_budget_usd cannot hold, because the price of {self.name} is not known. "
                "Name the model by its full id, or use ClaudeCode(price=Price(...))."
            )
        for tool in request.tool_specs:
            if tool.name in self.native_tools:
                raise FoomtimeConfigError(
                    f"{tool.name} is both the program's tool and Claude Code's. Rename yours."
                )

    def _environment(self, request: SessionTurnRequest, home: Path) -> dict[str, str]:
        own = {**os.environ, **self.settings.env}
        return {
            "API_TIMEOUT_MS": str(round(self.settings.idle_seconds * 1000)),
            **self.settings.env,
            **_FIXED_ENV,
            "CLAUDE_CODE_MAX_RETRIES": str(request.retries),
            "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(request.reserved_reply_tokens),
            "CLAUDE_CONFIG_DIR": str(home),
            # The login stays where it is. Empty means the usual place.
            _LOGIN_DIRECTORY: own.get(_LOGIN_DIRECTORY, own.get("CLAUDE_CONFIG_DIR", "")),
        }

    def check_loaded(self, report: Mapping[str, Any], request: SessionTurnRequest) -> None:
        """The CLI passes over a name that it does not know, and reports what it did load."""
        tools = report.get("tools", ())
        # It lists Agent by its old name, though the model calls it by the new one.
        _require("tool", self.native_tools, ("Agent" if n == "Task" else n for n in tools))
        _require("skill", self._skills, report.get("skills", ()))
        plugins = [plugin.get("path") for plugin in report.get("plugins", ())]
        _require("plugin at", map(str, self._plugins), plugins)
        for tool in request.tool_specs:
            if tool.name not in tools:
                raise FoomtimeConfigError(
                    f"Claude Code refused the tool {tool.name}. Check its schema: a parameter's "
                    "name may have only ASCII letters, digits, _, . and -."
                )

    def without_secrets(self, text: str) -> str:
        """Some servers quote the key that they refuse."""
        for name in _SECRETS:
            if len(secret := self.settings.env.get(name, os.environ.get(name, ""))) >= 8:
                text = text.replace(secret, "[API key]")
        return text


def _model_id(model: object) -> str | None:
    if model is None:
        return None
    if isinstance(model, str):
        model_id = model.removeprefix(PREFIX).removeprefix("anthropic/")
        if model_id and not model_id.startswith(("openai/", "ollama/", "local/")):
            return model_id
    raise FoomtimeConfigError(
        f'Claude Code takes a model by name, such as "{PREFIX}claude-sonnet-5-6"; got {model!r}.'
    )


def _directory(what: str, path: str | os.PathLike[str]) -> Path:
    if not os.path.isdir(path):
        raise FoomtimeConfigError(f"{what} {os.fspath(path)!r} is not a directory. Give its path.")
    return Path(path).resolve()


def _require(what: str, wanted: Iterable[str], loaded: Iterable[str]) -> None:
    loaded = list(filter(None, loaded))
    for name in wanted:
        if name not in loaded:
            raise FoomtimeConfigError(
                f"Claude Code has no {what} {name!r}.{did_you_mean(name, loaded)} "
                "Check the name, which is case-sensitive."
            )
