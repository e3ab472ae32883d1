"""Everything that a model can reach in one program or agent, and how it is told."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from foomtime.errors import FoomtimeConfigError
from foomtime.models import ToolSpec
from foomtime.runtime import control, wording
from foomtime.schema import object_schema
from foomtime.tools import Tool


class Exposure(Struct, frozen=True):
    """A tool and its tier: native, announced or silent."""

    tool: Tool[..., Any]
    native: bool = True
    announcement: str | None = None
    attribute: str | None = None
    """The name to look up on the program, where the tool is a method."""


class Toolbox:
    """Built once for a class or an agent, so a bad signature fails before any request."""

    def __init__(self, exposures: Iterable[Exposure], *, has_control: bool) -> None:
        self.exposures: dict[str, Exposure] = {}
        self.specs: dict[str, ToolSpec] = {}
        for exposure in exposures:
            name = exposure.tool.name
            if name in self.exposures:
                raise FoomtimeConfigError(f"Two tools are named {name!r}. Rename one of them.")
            self.exposures[name] = exposure
            self.specs[name] = tool_spec(exposure.tool)
        self.needing_approval = [n for n, e in self.exposures.items() if e.tool.needs_approval]
        self.has_control = has_control
        """A program has all the control tools; an agent has only `foom_return`."""
        self.methods = [self.specs[n] for n, e in self.exposures.items() if not e.native]
        self._native = tuple(self.specs[n] for n, e in self.exposures.items() if e.native)
        self._last = (control.THROW_SPEC,) if has_control else ()
        self._first = self._native + (
            (control.CALL_SPEC, control.INSPECT_SPEC) if self.methods else ()
        )
        self.system_prompt = _describe(list(self.exposures.values()))

    def advertised(self, ending: ToolSpec | None) -> tuple[ToolSpec, ...]:
        """The tools of a turn that ends by calling `ending`, or with text."""
        return self._first + self._last if ending is None else (*self._first, ending, *self._last)

    def exact(self, ending: ToolSpec | None) -> tuple[ToolSpec, ...]:
        """The same, with `foom_call` spelled out for each method."""
        return (*self._native, *self._method_calls, *([ending] if ending else ()), *self._last)

    @cached_property
    def _method_calls(self) -> list[ToolSpec]:
        specs = [
            ToolSpec(
                control.CALL,
                method.description or self.exposures[method.name].announcement or "",
                object_schema({"method": {"const": method.name}, "arguments": method.parameters}),
            )
            for method in self.methods
        ]
        if specs:
            names = object_schema({"method": {"enum": [method.name for method in self.methods]}})
            specs.append(ToolSpec(control.INSPECT, wording.INSPECT, names))
        return specs


def tool_spec(tool: Tool[..., Any]) -> ToolSpec:
    """A tool as the model sees it."""
    parameters = tool.schema.json_schema
    if parameters.get("type", "object") != "object":
        raise FoomtimeConfigError(
            f"The arguments of {tool.name} must be an object. Give it a dataclass, a TypedDict "
            "or an object schema."
        )
    return ToolSpec(tool.name, tool.description, {"type": "object", **parameters})


def _describe(exposures: Sequence[Exposure]) -> str:
    sections = {
        wording.ANNOUNCED: [
            f"{e.tool.name}: {e.announcement}" for e in exposures if e.announcement and not e.native
        ],
        wording.SNIPPETS: [
            f"{e.tool.name}: {snippet}"
            for e in exposures
            if (snippet := e.tool.options.get("prompt_snippet") or (e.native and e.announcement))
        ],
        wording.GUIDELINES: [
            line for e in exposures for line in e.tool.options.get("prompt_guidelines", ())
        ],
    }
    return "\n\n".join("\n- ".join([title, *lines]) for title, lines in sections.items() if lines)
