"""One CLI process. All that it says or asks arrives on one queue, for the turn's own task."""

from __future__ import annotations

import asyncio
from collections import deque
from contextlib import suppress
from typing import Any, Literal, cast

from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    CLINotFoundError,
    HookMatcher,
    Message,
)
from mcp import types
from mcp.server.lowlevel import Server
from msgspec import Struct

from foomtime.content import Part
from foomtime.errors import FoomtimeConfigError, FoomtimeError, FoomtimeHarnessRejectedError
from foomtime.harness.claude_code.launch import LONGEST_WAIT_SECONDS, SERVER, Launch
from foomtime.harness.mcp_format import mcp_result, mcp_tool
from foomtime.harness.port import SessionTurnRequest, ToolExecResult
from foomtime.models import ModelRequest, UserMessage
from foomtime.models.anthropic_format import anthropic_messages
from foomtime.models.failures import one_line

LONGEST_RESULT = 500_000
"""Past this many characters, the CLI swaps a result for the path of a file."""
NOT_RUN = "Not run: the turn ended first."
_MAIN_AGENT_ONLY = "Only the main agent can call this tool."
_KEPT_STDERR_LINES = 5


class Question(Struct, frozen=True):
    """The CLI waits for `answer` before it goes on."""

    kind: Literal["result", "may_run", "may_continue"]
    """The result of a call of ours; whether to run one of its own; whether to send a request."""
    call_id: str
    answer: asyncio.Future[Any]


class Process:
    def __init__(
        self, launch: Launch, options: ClaudeAgentOptions, request: SessionTurnRequest
    ) -> None:
        self._launch = launch
        self._inbox: asyncio.Queue[Message | Question | FoomtimeError] = asyncio.Queue()
        self._stderr: deque[str] = deque(maxlen=_KEPT_STDERR_LINES)
        self._reader: asyncio.Task[None] | None = None
        meta = {"anthropic/maxResultSizeChars": LONGEST_RESULT}
        self._tools = {spec.name: mcp_tool(spec, meta) for spec in request.tool_specs}
        server: Server[Any] = Server(SERVER, on_list_tools=self._list, on_call_tool=self._call)
        options.mcp_servers = {SERVER: {"type": "sdk", "name": SERVER, "instance": server}}
        options.stderr = self._stderr.append
        hooks = {"PreToolUse": self._before_tool, "PostToolBatch": self._after_tools}
        options.hooks = {
            cast(Any, event): [HookMatcher(None, [hook], LONGEST_WAIT_SECONDS, "block")]
            for event, hook in hooks.items()
        }
        self._client = ClaudeSDKClient(options)

    async def start(self) -> None:
        try:
            await self._client.connect()
        except (CLINotFoundError, ValueError) as error:
            raise FoomtimeConfigError(f"Cannot start Claude Code: {error}") from error
        except Exception as error:  # The SDK raises plain ones too.
            raise self._failure(error) from error
        self._reader = asyncio.create_task(self._read())

    async def send(self, prompt: tuple[Part, ...]) -> None:
        async def one_message() -> Any:
            (message,) = anthropic_messages(ModelRequest("", [UserMessage(prompt)]), "")
            yield {"type": "user", "message": message, "parent_tool_use_id": None}

        try:
            await self._client.query(one_message())
        except Exception as error:
            raise self._failure(error) from error

    async def receive(self) -> Message | Question:
        item = await self._inbox.get()
        if isinstance(item, FoomtimeError):
            self._inbox.put_nowait(item)
            raise item
        return item

    async def interrupt(self) -> None:
        with suppress(Exception):  # If it has died, `receive` says so.
            await self._client.interrupt()

    async def close(self) -> None:
        """End the process, by signals if it does not go when its input closes."""
        await self._client.disconnect()
        if self._reader is not None:
            self._reader.cancel()
            await asyncio.wait([self._reader])

    async def _read(self) -> None:
        ending: object = "it exited"
        try:
            async for message in self._client.receive_messages():
                self._inbox.put_nowait(message)
        except Exception as error:
            ending = error
        self._inbox.put_nowait(self._failure(ending))

    def _failure(self, cause: object) -> FoomtimeError:
        detail = " ".join([str(cause).partition("\n")[0], *self._stderr])
        return FoomtimeHarnessRejectedError(
            f"Claude Code stopped before the turn's end: "
            f"{one_line(self._launch.without_secrets(detail))}. Check that its CLI runs here.",
            reason="process",
        )

    def _ask(
        self, kind: Literal["result", "may_run", "may_continue"], call_id: str
    ) -> asyncio.Future[Any]:
        question = Question(kind, call_id, asyncio.get_running_loop().create_future())
        self._inbox.put_nowait(question)
        return question.answer

    async def _list(self, context: object, params: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(self._tools.values()))

    async def _call(
        self, context: object, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        # The arguments are read from the stream instead, as the model wrote them.
        meta: Any = params.meta or {}
        result: ToolExecResult = await self._ask("result", meta["claudecode/toolUseId"])
        return mcp_result(result.content, result.attachments, is_error=result.is_error)

    async def _before_tool(self, event: Any, call_id: str | None, context: object) -> Any:
        ours, in_subagent = event["tool_name"] in self._tools, "agent_id" in event
        if ours and in_subagent:
            return _denial(_MAIN_AGENT_ONLY)
        if ours or in_subagent or await self._ask("may_run", event["tool_use_id"]):
            return {}
        return _denial(NOT_RUN)

    async def _after_tools(self, event: Any, call_id: str | None, context: object) -> Any:
        if "agent_id" in event:
            return {}
        return {"continue_": await self._ask("may_continue", event["tool_calls"][0]["tool_use_id"])}


def _denial(reason: str) -> dict[str, Any]:
    decision = {"permissionDecision": "deny", "permissionDecisionReason": reason}
    return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **decision}}
