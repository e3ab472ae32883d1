"""The frozen context of a run, and of a tool call inside it."""

from __future__ import annotations

import os
from typing import Any, ClassVar, Generic

from msgspec import Struct
from typing_extensions import TypeVar

B = TypeVar("B", covariant=True, default=Any)
T = TypeVar("T")


class Lineage(Struct, frozen=True):
    """Where a run stands among the runs that started it."""

    path: tuple[str, ...]
    """The names of the programs and agents, from the root to this one."""
    depth: int
    run_id: str
    root_run_id: str
    parent_run_id: str | None = None
    conversation_id: str | None = None


class RunContext(Struct, Generic[B], frozen=True):
    """The caller's own value and the run's lineage. Neither is sent to a model."""

    business: B
    lineage: Lineage

    def __repr__(self) -> str:
        # A business value often holds credentials, and reprs end up in logs.
        return f"RunContext(business=<{type(self.business).__name__}>, lineage={self.lineage!r})"


class ToolContext(Struct, Generic[B], frozen=True):
    """Injected into a tool parameter with this annotation, which the model does not see."""

    __foomtime_injected__: ClassVar[bool] = True

    run: RunContext[B]
    tool_name: str
    call_id: str


def new_id() -> str:
    """A random id for a run or a call."""
    return os.urandom(12).hex()


def root_lineage(
    name: str, run_id: str | None = None, conversation_id: str | None = None
) -> Lineage:
    """The lineage of a run that no other run started."""
    run_id = run_id or new_id()
    return Lineage((name,), 1, run_id, run_id, None, conversation_id)


def child_lineage(parent: Lineage, name: str) -> Lineage:
    """The lineage of a run that `parent` starts."""
    return Lineage(
        (*parent.path, name),
        parent.depth + 1,
        new_id(),
        parent.root_run_id,
        parent.run_id,
        parent.conversation_id,
    )


def create_run_context(business: T, lineage: Lineage) -> RunContext[T]:
    """Pair a business value with a lineage, for the `context=` option."""
    return RunContext(business, lineage)


def is_child_context(context: RunContext[object]) -> bool:
    """Whether another run started this one."""
    return context.lineage.parent_run_id is not None
