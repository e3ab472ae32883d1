"""A transcript's link to its harness, for one turn or for a whole session."""

from __future__ import annotations

from contextvars import ContextVar
from copy import copy
from typing import TYPE_CHECKING, Any

from foomtime.calling import resolved
from foomtime.config import AgentConfig, did_you_mean, merge_config, prompt_text
from foomtime.errors import FoomtimeConfigError
from foomtime.extras import import_extra
from foomtime.harness import HarnessSession, HarnessSessionOptions, ModelSession, OpenSession
from foomtime.models import Model
from foomtime.models.resolve import DEFAULT_MODEL, names_provider, preload
from foomtime.runtime.frame import log_failure
from foomtime.runtime.toolbox import Toolbox

if TYPE_CHECKING:
    from foomtime.runtime.durable.turns import TurnEntry
    from foomtime.runtime.job import Job
    from foomtime.runtime.run import Run

MODEL_HARNESS = "model"
"""The name of the built-in harness, which picks its adapter from the model's prefix."""
_FIXED = ("harness", "model", "harness_tools", "skills", "plugins")

model_override: ContextVar[Model | None] = ContextVar("foomtime_override", default=None)


class Conversation:
    """Fixes the harness, the model and the system prompt. The harness opens on first use."""

    __slots__ = ("_config", "_open", "_run", "entry", "options", "session", "turn")

    def __init__(self, run: Run[Any], config: AgentConfig, ending: str = "") -> None:
        system = system_prompt(config, run.toolbox, ending)
        override = model_override.get()
        self._open: OpenSession = ModelSession if override else _harness(run, config)
        self._config = config
        self._run = run
        self.options = (
            HarnessSessionOptions(override, system)
            if override
            else HarnessSessionOptions(
                config.model, system, config.harness_tools, config.skills, config.plugins
            )
        )
        self.session: HarnessSession | None = None
        self.turn: Job[Any] | None = None
        """The latest turn of a session."""
        self.entry: TurnEntry | None = None
        """The latest turn's journal entry, which a fork keeps."""

    @property
    def model_name(self) -> str | None:
        model = self.options.model
        if model is None:
            return DEFAULT_MODEL if self._open is ModelSession else None
        return model if isinstance(model, str) else model.name

    async def open(self) -> HarnessSession:
        if self.session is None:
            if self._open is ModelSession and isinstance(self.options.model, str):
                await preload(self.options.model)
            return self._hold(await resolved(self._open(self.options)))
        return self.session

    def _hold(self, session: HarnessSession) -> HarnessSession:
        self.session = session
        if hasattr(session, "aclose"):
            self._run.to_close[self] = session.aclose
        return session

    async def close(self) -> None:
        if (aclose := self._run.to_close.pop(self, None)) is not None:
            try:
                await aclose()
            except Exception:
                log_failure("A harness session failed to close.")

    def fork(self) -> Conversation:
        branch = copy(self)
        branch.turn = None
        if self.session is not None:
            if not hasattr(self.session, "fork"):
                raise FoomtimeConfigError(
                    f"The harness {type(self.session).__name__} cannot fork. Start a new session."
                )
            branch._hold(self.session.fork())
        return branch

    def refuse_changes(self, config: AgentConfig) -> None:
        """Caches and signed thinking depend on a session's prefix, so it cannot change."""
        changed = [
            name
            for name in _FIXED
            if getattr(config, name) not in (None, getattr(self._config, name))
        ]
        if config.system_prompt is not None:
            changed.append("system_prompt")
        if changed:
            raise _cannot_change(changed[0])

    def refuse_method_config(self, method: AgentConfig, handle: AgentConfig) -> None:
        """The same, for what the calling method's `foom.config` adds to the run's."""
        wanted, base = merge_config(method, handle), self._run.frame.config
        for name in (*_FIXED, "system_prompt"):
            is_own = getattr(method, name) != getattr(base, name)
            if is_own and getattr(wanted, name) != getattr(self._config, name):
                raise _cannot_change(name)


def _cannot_change(name: str) -> FoomtimeConfigError:
    return FoomtimeConfigError(
        f"A session's {name} cannot change, by an option or by a method's foom.config. "
        "Pass it to session(), or start another."
    )


def system_prompt(config: AgentConfig, toolbox: Toolbox, ending: str) -> str:
    """The user's text, what is said about the tools, and how the turn ends."""
    sections = (prompt_text(config.system_prompt), toolbox.system_prompt, ending)
    return "\n\n".join(filter(None, sections))


def _harness(run: Run[Any], config: AgentConfig) -> OpenSession:
    model, harness = config.model, config.harness
    if harness is None and (model is None or isinstance(model, str)):
        harness = run.default_harness
        if harness is None and run.harnesses and not names_provider(model):
            if len(run.harnesses) > 1:
                raise FoomtimeConfigError(
                    f"Which of the harnesses {', '.join(run.harnesses)} should take this turn? "
                    "Set harness= or default_harness=."
                )
            (harness,) = run.harnesses
    if callable(harness):
        return harness
    if harness in run.harnesses:
        return run.harnesses[harness or ""]
    if harness not in (None, MODEL_HARNESS):
        known = [*run.harnesses, MODEL_HARNESS]
        raise FoomtimeConfigError(
            f"There is no harness {harness!r}.{did_you_mean(str(harness), known)} "
            f"Register it with harnesses={{name: open_session}}. Known: {', '.join(known)}."
        )
    if isinstance(model, str) and model.startswith("claude-code/"):
        opener: OpenSession = import_extra(
            "foomtime.harness.claude_code", "claude-code"
        ).ClaudeCode()
        return opener
    return ModelSession
