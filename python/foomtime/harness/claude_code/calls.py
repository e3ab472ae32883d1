"""The calls of one finished reply: ours go to the runtime, in order with the CLI's own."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Collection
from itertools import groupby

from foomtime.content import Document
from foomtime.errors import FoomtimeConfigError
from foomtime.harness.claude_code.process import LONGEST_RESULT, NOT_RUN, Question
from foomtime.harness.port import SessionTurnRequest, ToolExecResult
from foomtime.models import ModelReply, ToolCall

_RETURN = "foom_return"
_RETURN_ALONE = (
    "Not accepted: you wrote this before you had the results of your other calls. "
    "Read them, then call foom_return on its own."
)


class ReplyCalls:
    def __init__(
        self, request: SessionTurnRequest, reply: ModelReply, native_tools: Collection[str]
    ) -> None:
        calls = reply.message.calls
        self.ids = {call.id for call in calls}
        self.native = {call.id: call for call in calls if call.name in native_tools}
        self.ended = False
        """The turn is over: nothing more is run or sent."""
        self.admitted = False
        """The runtime has counted the request that follows."""
        self._request = request
        self._stop = reply.stop
        self._results = {
            call.id: ToolExecResult(_RETURN_ALONE, True)
            for call in calls
            if self.native and call.name == _RETURN
        }
        rest = (call for call in calls if call.id not in self._results)
        runs = groupby(rest, key=lambda call: call.id in self.native)
        self._batches = deque(list(map(_as_read, run)) for native, run in runs if not native)

    async def answer(self, question: Question) -> ToolExecResult | bool:
        """Dispatch as far as the CLI has got."""
        if question.kind == "result":
            while question.call_id not in self._results and self._batches and not self.ended:
                await self._dispatch(self._batches.popleft())
        elif question.kind == "may_continue":
            # The CLI has itself answered what is left, such as unknown names. Each is a miss.
            while self._batches and not self.ended:
                await self._dispatch(self._batches.popleft())
            await self.admit_next_request()
        return self.settled_answer(question)

    def settled_answer(self, question: Question) -> ToolExecResult | bool:
        """The answer as things stand."""
        if question.kind == "result":
            return self._results.get(question.call_id, ToolExecResult(NOT_RUN, True))
        if question.kind == "may_run":
            return not self.ended and self._stop == "complete" and question.call_id in self.native
        return not self.ended

    async def admit_next_request(self) -> None:
        if not self.admitted:
            await self._dispatch([])

    async def _dispatch(self, calls: list[ToolCall]) -> None:
        self.admitted = True
        results = await self._request.dispatch(calls, self._stop)
        self.ended = any(result.terminate for result in results)
        for call, result in zip(calls, results, strict=True):
            problem = _undeliverable(result)
            self._results[call.id] = ToolExecResult(problem, True) if problem else result
        for call, result in zip(calls, results, strict=True):
            if (problem := _undeliverable(result)) and not self.ended:
                raise FoomtimeConfigError(
                    f"{call.name}: {problem} Return less, or a path for its Read tool to open."
                )


def _as_read(call: ToolCall) -> ToolCall:
    """The CLI tells the model that it did not run what it cannot parse, so nothing may mend it."""
    try:
        if isinstance(json.loads(call.arguments, parse_constant=int), dict):
            return call
    except (ValueError, RecursionError):
        pass
    return ToolCall(call.id, call.name, "{{" + call.arguments)


def _undeliverable(result: ToolExecResult) -> str | None:
    if len(result.content) > LONGEST_RESULT:
        return f"The call ran, but Claude Code takes no result over {LONGEST_RESULT:,} characters."
    if any(isinstance(media, Document) for media in result.attachments):
        return "The call ran, but Claude Code takes no PDF as a tool's result."
    return None
