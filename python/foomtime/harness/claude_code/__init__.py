"""Claude Code as a harness: `claude-code/ID`, or `harness=ClaudeCode(...)`."""

from foomtime.extras import import_extra

import_extra("claude_agent_sdk", "claude-code")

from foomtime.harness.claude_code.session import ClaudeCode  # noqa: E402

__all__ = ["ClaudeCode"]
