"""Test programs without a real model."""

from foomtime.testing.scripted import ScriptedModel, call, override

__all__ = ["ScriptedModel", "call", "override"]
