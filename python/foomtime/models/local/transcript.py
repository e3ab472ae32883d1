"""A request as a small model is shown it: tasks, functions and answers, with no control tools."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from foomtime.content import Part
from foomtime.errors import FoomtimeHarnessRejectedError
from foomtime.models.local.schemas import member, to_json
from foomtime.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from foomtime.models.port import ModelRequest
from foomtime.models.wire import Json, arguments_object, result_text

CALL, INSPECT, RETURN, THROW = "foom_call", "foom_inspect", "foom_return", "foom_throw"


class Function(Struct, frozen=True):
    """A native tool, or a method that is reached through `foom_call`."""

    name: str
    description: str
    parameters: Json
    is_method: bool = False


class Step(Struct, frozen=True):
    """A call that was made, and what came of it."""

    name: str
    arguments: Json
    result: str
    failed: bool


class Rejection(Struct, frozen=True):
    """An answer that the runtime sent back."""

    answer: str
    reason: str


class Task(Struct):
    """One prompt, and the work done on it so far."""

    prompt: str
    steps: list[Step] = []
    rejections: list[Rejection] = []
    answer: str | None = None


class Transcript:
    """The last of `tasks` is the one in hand. `returns` is its value's schema, if it gives one."""

    def __init__(self, request: ModelRequest, model_name: str) -> None:
        self._model_name = model_name
        self.system = request.system
        before, _, last = request.system.rpartition("\n\n")
        if request.needs_call and RETURN in last:
            self.system = before  # The grammar ends the turn, so the words on how to would mislead.
        self.tasks: list[Task] = []
        calls: Sequence[ToolCall] = ()
        for message in request.messages:
            if isinstance(message, UserMessage):
                self._add_prompt(message.parts)
            elif isinstance(message, AssistantMessage):
                calls = message.calls
                if not calls:
                    self.tasks[-1].answer = message.text
            else:
                for call, result in zip(calls, message.results, strict=True):
                    self._add_call(call, result)
        self.task = self.tasks[-1]
        self.known = "\n".join(self._texts()).casefold()
        """All that the model has been told, in lower case."""

        self.functions: dict[str, Function] = {}
        self.returns: Json | None = None
        self.may_throw = False
        for spec in request.exact_tools() if request.exact_tools else request.tools:
            schema = spec.parameters
            fields = schema.get("properties", {})
            function = Function(spec.name, spec.description, schema)
            if spec.name == RETURN:
                self.returns = member(schema, "value") if "value" in fields else None
                continue
            if spec.name == CALL and "const" in fields["method"]:
                name, arguments = fields["method"]["const"], member(schema, "arguments")
                function = Function(name, spec.description, arguments, is_method=True)
            self.may_throw |= spec.name == THROW
            # A silent method costs no context until a prompt names it. Signatures are shown, so
            # there is nothing to inspect.
            hidden = function.is_method or spec.name == THROW
            if spec.name != INSPECT and (not hidden or self.mentions(function.name)):
                self.functions[function.name] = function

    def mentions(self, word: str) -> bool:
        """Whether the model has been told this word or number."""
        edge = r"\d" if word.isdecimal() else r"[^\W_]"
        return bool(re.search(f"(?<!{edge}){re.escape(word.casefold())}(?!{edge})", self.known))

    def _texts(self) -> Iterator[str]:
        yield self.system
        for task in self.tasks:
            yield from (task.prompt, task.answer or "")
            yield from (step.result for step in task.steps)

    def _add_prompt(self, parts: Sequence[Part]) -> None:
        texts = self._only_text(parts)
        if len(texts) > 1 and RETURN in texts[-1]:
            texts.pop()  # A session's words on how to end the turn.
        self.tasks.append(Task("\n\n".join(texts)))

    def _add_call(self, call: ToolCall, result: ToolResult) -> None:
        self._only_text(result.attachments)
        task, name, arguments = self.tasks[-1], call.name, arguments_object(call.arguments)
        if name == RETURN:
            answer = to_json(arguments["value"]) if "value" in arguments else "Done."
            if result.is_error:
                task.rejections.append(Rejection(answer, result.content))
            else:
                task.answer = answer
            return
        if name == CALL and isinstance(inner := arguments.get("arguments", {}), dict):
            name, arguments = str(arguments.get("method")), inner
        task.steps.append(Step(name, arguments, result_text(result), result.is_error))

    def _only_text(self, parts: Sequence[Part]) -> list[str]:
        texts = [part for part in parts if isinstance(part, str)]
        if len(texts) < len(parts):
            raise FoomtimeHarnessRejectedError(
                f"{self._model_name} reads only text, and was sent an image or a document. "
                "Send this turn to a model that reads them, such as anthropic/claude-sonnet-5-6.",
                reason="invalid_request",
            )
        return texts
