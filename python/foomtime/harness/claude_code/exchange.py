"""One prompt's way through a CLI process, under the runtime's rules."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Any

import claude_agent_sdk as sdk

from foomtime.content import Part
from foomtime.errors import (
    FoomtimeBudgetExceededError,
    FoomtimeError,
    FoomtimeHarnessError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.harness.claude_code.calls import ReplyCalls
from foomtime.harness.claude_code.launch import Launch
from foomtime.harness.claude_code.meter import Meter
from foomtime.harness.claude_code.process import Process, Question
from foomtime.harness.cleanup import to_the_end
from foomtime.harness.port import SessionTurnRequest, SessionTurnResult, StreamEvent
from foomtime.models import AssistantMessage, ModelReply
from foomtime.models.anthropic_format import AnthropicFold
from foomtime.models.failures import reported_failure, stream_stopped

_HALT_SECONDS = 5
_SEND_AGAIN = "Your last reply was lost, and none of its calls were run. Send all of it again."
_GO_ON = "Continue."
_STATUS_OF_ERROR = {
    "authentication_failed": 401,
    "billing_error": 402,
    "rate_limit": 429,
    "invalid_request": 400,
}
_NO_REPLY = ModelReply(AssistantMessage())


class _LostReply(Exception):
    """A reply failed in mid-stream. The CLI would keep its start, and splice a new one to it."""

    def __init__(self, error: FoomtimeHarnessError) -> None:
        self.error = error


class Exchange:
    """The CLI asks before each of its tools and after each reply's calls, and waits for us."""

    def __init__(
        self, launch: Launch, options: sdk.ClaudeAgentOptions, request: SessionTurnRequest
    ) -> None:
        self.replied = False
        """Whether any reply came whole."""
        self._launch = launch
        self._request = request
        self._process = Process(launch, options, request)
        self._meter = Meter(launch, request)
        self._busy = False
        self._streaming: AnthropicFold | None = None
        self._reply = _NO_REPLY
        self._calls = ReplyCalls(request, _NO_REPLY, ())
        self._questions: list[Question] = []
        self._error_kind: str | None = None

    async def run(self) -> SessionTurnResult:
        try:
            await self._process.start()
            prompt = self._request.prompt
            while True:
                try:
                    result = await self._ask(prompt)
                except _LostReply as lost:
                    await self._recover(lost.error)
                    prompt = (_SEND_AGAIN,)
                    continue
                if result.stop != "paused" or self._calls.ended:
                    return result
                await self._calls.admit_next_request()
                prompt = (_GO_ON,)
        finally:
            await to_the_end(asyncio.create_task(self._close()))

    async def _recover(self, error: FoomtimeHarnessError) -> None:
        await self._halt()
        if self._busy:
            raise error
        await self._request.retry(error)

    async def _ask(self, prompt: tuple[Part, ...]) -> SessionTurnResult:
        self._busy, self._meter.muted = True, False
        self._calls.admitted, self._calls.ended = True, False
        await self._process.send(prompt)
        while True:
            match item := await self._receive():
                case Question():
                    self._questions.append(item)
                case sdk.StreamEvent(parent_tool_use_id=None):
                    if await self._follow(item.event):
                        return SessionTurnResult(self._reply.message.text, self._reply.stop)
                case sdk.SystemMessage(subtype="init"):
                    self._launch.check_loaded(item.data, self._request)
                case sdk.AssistantMessage(parent_tool_use_id=None):
                    self._error_kind = item.error
                case sdk.UserMessage(parent_tool_use_id=None, content=list(blocks)):
                    self._trace_results(blocks)
                case sdk.ResultMessage():
                    return self._conclude(item)
            await self._answer_questions()

    async def _receive(self) -> sdk.Message | Question:
        waits_on_api = self._streaming is not None or self._questions
        try:
            async with asyncio.timeout(
                self._launch.settings.idle_seconds if waits_on_api else None
            ):
                return await self._process.receive()
        except TimeoutError:
            silence = f"{self._launch.name} went silent for too long. Try again, or raise "
            error = FoomtimeHarnessUnavailableError(silence + "idle_seconds.", reason="connection")
            raise _LostReply(error) from None

    async def _follow(self, event: dict[str, Any]) -> bool:
        """Take one event of the API's stream. Returns whether it ends the exchange."""
        if event["type"] == "message_start":
            lost = self._streaming is not None
            self._fold(event)
            if lost:
                raise _LostReply(stream_stopped(self._launch.name))
            await self._calls.admit_next_request()  # The CLI may go on unasked, as after no text.
            self._meter.emit(StreamEvent("message_start"))
            return False
        ended = self._fold(event)
        if ended is None:
            return False
        try:
            self._reply = reply = ended.finish(ended=True)
        except FoomtimeHarnessUnavailableError as error:
            raise _LostReply(error) from None
        self.replied = True
        self._meter.emit(StreamEvent("message_end"))
        self._calls = ReplyCalls(self._request, reply, self._launch.native_tools)
        for call in self._calls.native.values():
            self._meter.emit(StreamEvent("tool_call", call.arguments, call.id, call.name))
        # The CLI would ask for the rest of a cut-off text, and give only that as the answer.
        return reply.stop in ("max_tokens", "context_full") and not reply.message.calls

    def _fold(self, event: dict[str, Any]) -> AnthropicFold | None:
        """Stream and meter an event. Gives the reply's fold where this was its last."""
        if event["type"] == "message_start":
            self._streaming = self._meter.begin(event["message"]["model"])
        fold = self._streaming
        if fold is None:
            return None
        fold.add(event)
        if not fold.complete:
            return None
        self._streaming = None
        self._meter.flush()
        return fold

    async def _answer_questions(self) -> None:
        """The CLI asks while a reply streams. Its calls stand only once it has ended well."""
        for question in [each for each in self._questions if each.call_id in self._calls.ids]:
            _give(question, await self._calls.answer(question))
            self._questions.remove(question)

    def _trace_results(self, blocks: list[sdk.ContentBlock]) -> None:
        for block in blocks:
            if isinstance(block, sdk.ToolResultBlock) and (
                call := self._calls.native.get(block.tool_use_id)
            ):
                text = block.content or ""
                if not isinstance(text, str):
                    text = "\n".join(part.get("text", f"<{part.get('type')}>") for part in text)
                event = StreamEvent("tool_result", text, call.id, call.name, bool(block.is_error))
                self._meter.emit(event)

    def _conclude(self, result: sdk.ResultMessage) -> SessionTurnResult:
        lost = self._streaming is not None
        self._note_end(result)
        if lost:
            raise _LostReply(stream_stopped(self._launch.name))
        if result.is_error and not self._calls.ended:
            raise self._failure(result)
        return SessionTurnResult(self._reply.message.text, self._reply.stop)

    def _failure(self, result: sdk.ResultMessage) -> FoomtimeError:
        if result.subtype == "error_max_budget_usd":
            return FoomtimeBudgetExceededError(
                "Claude Code spent what max_budget_usd had left. Raise the budget."
            )
        text = result.result or "; ".join(result.errors or ()) or result.subtype
        status = result.api_error_status or _STATUS_OF_ERROR.get(self._error_kind or "")
        return reported_failure(self._launch.name, self._launch.without_secrets(text), status)

    def _note_end(self, result: sdk.ResultMessage) -> None:
        self._busy, self._streaming = False, None
        self._meter.reconcile(result)

    async def _halt(self) -> None:
        """Stop the CLI's work, so that its transcript is whole and its tools' processes end."""
        self._meter.muted = self._calls.ended = True
        with suppress(TimeoutError, FoomtimeError):
            async with asyncio.timeout(_HALT_SECONDS):
                interrupt = self._busy
                while self._busy:
                    while self._questions:
                        question = self._questions.pop(0)
                        _give(question, self._calls.settled_answer(question))
                    if interrupt:
                        await self._process.interrupt()
                    item = await self._process.receive()
                    # An interrupt that comes before the CLI has begun is lost.
                    interrupt = isinstance(item, sdk.SystemMessage) and item.subtype == "init"
                    if isinstance(item, Question):
                        self._questions.append(item)
                    elif isinstance(item, sdk.StreamEvent) and item.parent_tool_use_id is None:
                        self._fold(item.event)
                    elif isinstance(item, sdk.ResultMessage):
                        self._note_end(item)
        self._questions.clear()
        self._meter.flush()

    async def _close(self) -> None:
        try:
            await self._halt()
        finally:
            await self._process.close()


def _give(question: Question, answer: object) -> None:
    if not question.answer.done():  # The CLI withdraws its questions when it is interrupted.
        question.answer.set_result(answer)
