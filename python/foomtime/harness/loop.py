"""The one model loop: the harness that drives any `Model`."""

from __future__ import annotations

from copy import copy

from foomtime.errors import FoomtimeConfigError
from foomtime.harness.port import HarnessSessionOptions, SessionTurnRequest, SessionTurnResult
from foomtime.models import Message, ModelRequest, ToolResult, ToolResults, UserMessage
from foomtime.models.messages import History
from foomtime.models.resolve import DEFAULT_MODEL, resolve_model


class ModelSession:
    """An append-only transcript with a raw model. The class itself is the `OpenSession`."""

    __slots__ = ("_messages", "_model", "_system")
    uses_gate = True

    def __init__(self, options: HarnessSessionOptions) -> None:
        self._model = resolve_model(options.model or DEFAULT_MODEL)
        if options.harness_tools or options.skills or options.plugins:
            raise FoomtimeConfigError(
                f"{self._model.name} is a raw model, with no tools, skills or plugins of its own. "
                "Drop harness_tools, skills and plugins, or use a harness such as claude-code/."
            )
        self._system = options.system_prompt
        self._messages: list[Message] = []

    async def run_turn(self, request: SessionTurnRequest) -> SessionTurnResult:
        messages = self._messages
        unsent = len(messages)
        messages.append(UserMessage(request.prompt))
        while True:
            try:
                reply = await request.gate(
                    self._model, ModelRequest(self._system, History(messages), request.tool_specs)
                )
            except BaseException:
                # A prompt that got no reply is dropped: one that the provider refuses would
                # otherwise fail every later turn of the session.
                if len(messages) == unsent + 1:
                    self._messages = messages[:unsent]
                raise
            message = reply.message
            if not message.calls:
                messages.append(message)
                if reply.stop == "paused":
                    continue
                return SessionTurnResult(message.text, reply.stop)
            outcomes = await request.dispatch(message.calls, reply.stop)
            results = [
                ToolResult(call.id, call.name, done.content, done.is_error, done.attachments)
                for call, done in zip(message.calls, outcomes, strict=True)
            ]
            # Calls and results go in together, so a fork never sees one without the other.
            messages += (message, ToolResults(tuple(results)))
            for outcome in outcomes:
                if outcome.terminate:
                    return SessionTurnResult(message.text, reply.stop)

    def fork(self) -> ModelSession:
        branch = copy(self)
        branch._messages = self._messages.copy()
        return branch

    def system_prompt(self) -> str:
        return self._system
