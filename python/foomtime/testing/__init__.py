"""Test programs without a real model, and check models and harnesses of your own."""

from foomtime.testing.conformance import (
    HARNESS_CHECKS,
    MODEL_CHECKS,
    Answer,
    Check,
    ConformanceError,
    Script,
    check_harness,
    check_live_model,
    check_model,
)
from foomtime.testing.replaying import replay
from foomtime.testing.scripted import ScriptedModel, call, override

__all__ = [
    "HARNESS_CHECKS",
    "MODEL_CHECKS",
    "Answer",
    "Check",
    "ConformanceError",
    "Script",
    "ScriptedModel",
    "call",
    "check_harness",
    "check_live_model",
    "check_model",
    "override",
    "replay",
]
