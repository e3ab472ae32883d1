"""What a model will see of a program or an agent, without running it."""

from typing import Any, Protocol

from msgspec import Struct

from foomtime.config import AgentConfig
from foomtime.models import ToolSpec
from foomtime.runtime import control
from foomtime.runtime.conversation import system_prompt
from foomtime.runtime.program import Program, blueprint_of
from foomtime.runtime.toolbox import Toolbox


class Preview(Struct, frozen=True):
    """A program is shown as in a session, where `foom_return` does not depend on the turn."""

    input_schema: dict[str, Any] | None
    system_prompt: str
    tools: list[ToolSpec]
    methods: list[ToolSpec]
    """Reachable through `foom_call`."""


class AgentLike(Protocol):
    @property
    def config(self) -> AgentConfig: ...
    @property
    def toolbox(self) -> Toolbox: ...


def preview(subject: type[Program[Any]] | Program[Any] | AgentLike) -> Preview:
    """The input schema, the system prompt and the tools."""
    input_schema: dict[str, Any] | None
    if isinstance(subject, (type, Program)):
        blueprint = blueprint_of(subject if isinstance(subject, type) else type(subject))
        config, toolbox = blueprint.config, blueprint.toolbox(subject)
        input_schema = blueprint.input_schema.json_schema if blueprint.input_schema else None
        tools = toolbox.advertised(control.SESSION_RETURN_SPEC)
    else:
        config, toolbox, input_schema = subject.config, subject.toolbox, {"type": "string"}
        tools = toolbox.advertised(None)
    return Preview(input_schema, system_prompt(config, toolbox, ""), list(tools), toolbox.methods)
