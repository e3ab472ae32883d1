"""The port for anything that owns its own model loop."""

from foomtime.harness.loop import ModelSession
from foomtime.harness.port import (
    HarnessSession,
    HarnessSessionOptions,
    NeutralToolDef,
    OpenSession,
    SessionTurnRequest,
    SessionTurnResult,
    StreamEvent,
    ToolExecResult,
)

__all__ = [
    "HarnessSession",
    "HarnessSessionOptions",
    "ModelSession",
    "NeutralToolDef",
    "OpenSession",
    "SessionTurnRequest",
    "SessionTurnResult",
    "StreamEvent",
    "ToolExecResult",
]
