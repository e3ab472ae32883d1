"""One reply: choose the next step, then call a function or answer, each under a grammar."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from contextlib import aclosing

from foomtime.errors import FoomtimeHarnessRejectedError
from foomtime.models.local import prompts
from foomtime.models.local.engine import Engine, Prompt
from foomtime.models.local.schemas import grammar, to_json
from foomtime.models.local.transcript import CALL, RETURN, THROW, Function, Transcript
from foomtime.models.messages import AssistantMessage, ToolCall
from foomtime.models.port import ModelReply, ModelRequest, ReplyProgress, StopReason
from foomtime.models.price import FREE, priced_usage
from foomtime.models.wire import Json, unique_id

_IDENTIFIER = re.compile(r"(?:^|_)id$|[a-z]I[dD]$")
_ANSWER_KEY = '{"answer": '
# The likeliest token is the best one, but it would make a rejected answer again.
_RETRY_TEMPERATURE = 0.7
# Asked whether a question needs a tool, a small model leans to yes. This logit evens that out.
_FIRST_STEP_RESTRAINT = 0.5
_LOOP_CHARACTERS = 600


class Reply:
    """Writes one reply. `guarded` adds the checks on calls that a small model needs."""

    def __init__(
        self,
        engine: Engine,
        name: str,
        request: ModelRequest,
        transcript: Transcript,
        progress: ReplyProgress,
        *,
        temperature: float,
        guarded: bool,
    ) -> None:
        self._engine = engine
        self._name = name
        self._request = request
        self._transcript = transcript
        self._progress = progress
        self._temperature = temperature
        self._guarded = guarded
        self._stop: StopReason = "complete"
        self._lacked_id: str | None = None
        self._read = self._cached = self._written = 0

    async def write(self) -> ModelReply:
        """The reply, which holds one call or only text."""
        text, call = "", await self._next_call()
        if call is None and self._stop == "complete":
            if self._request.needs_call:
                call = await self._ending()
            else:
                prompt = prompts.answer_prompt(self._transcript, None)
                text = await self._generate(prompt, {}, self._progress.text)
        return ModelReply(AssistantMessage(text, (call,) if call else (), self._name), self._stop)

    async def _next_call(self) -> ToolCall | None:
        """The call that the model wants, or `None` when it is ready to answer."""
        transcript = self._transcript
        offered = {prompts.call_step(f.name): f for f in transcript.functions.values()}
        options: Json = {}
        is_do = self._request.needs_call and transcript.returns is None
        if self._guarded and not is_do and not transcript.task.steps:
            options["logit_bias"] = [[prompts.NO_CALL, _FIRST_STEP_RESTRAINT]]
        while offered:
            choices = {opening: function.parameters for opening, function in offered.items()}
            options["grammar"] = grammar({prompts.NO_CALL: None, **choices})
            text = await self._generate(
                prompts.step_prompt(transcript), options, self._expect(prompts.NO_CALL, *offered)
            )
            opening, brace, rest = text.partition("{")
            if self._stop != "complete":
                return _call(offered[opening], brace + rest) if opening in offered else None
            if text == prompts.NO_CALL:
                break
            if opening not in offered:
                raise self._unconstrained()
            function = offered.pop(opening)
            arguments = self._parsed(brace + rest)
            if self._guarded and self._repeats(function, arguments):
                break
            if not (self._guarded and self._invents_identifier(arguments)):
                return _call(function, brace + rest)
            self._lacked_id = function.name
        return None

    def _repeats(self, function: Function, arguments: Json) -> bool:
        return any(
            (step.name, step.arguments) == (function.name, arguments)
            for step in self._transcript.task.steps
        )

    def _invents_identifier(self, arguments: Json) -> bool:
        return any(
            _IDENTIFIER.search(name) and not self._transcript.mentions(str(value))
            for name, value in arguments.items()
            if type(value) in (int, str)
        )

    async def _ending(self) -> ToolCall:
        transcript = self._transcript
        schema = transcript.returns
        if transcript.may_throw and (reason := self._why_not_done()):
            return _named_call(THROW, to_json({"message": f"The task was not done: {reason}"}))
        if schema is None:
            return _named_call(RETURN, "{}")
        # Chat models are trained to write objects; a bare number or string comes out worse.
        is_record = "properties" in schema
        if not is_record:
            inner = {key: value for key, value in schema.items() if key != "$defs"}
            schema = {
                "$defs": schema.get("$defs", {}),
                "type": "object",
                "properties": {"answer": inner},
                "required": ["answer"],
                "additionalProperties": False,
            }
        text = await self._generate(
            prompts.answer_prompt(transcript, schema),
            {"grammar": grammar({"": schema})},
            self._expect('{"', "{}"),
        )
        if self._stop == "complete":
            self._parsed(text)
        if is_record:
            return _named_call(RETURN, f'{{"value": {text}}}')
        return _named_call(RETURN, text.replace(_ANSWER_KEY, '{"value": ', 1))

    def _why_not_done(self) -> str | None:
        """A small model never gives up: it makes up what a failed call did not find."""
        steps, is_do = self._transcript.task.steps, self._transcript.returns is None
        if steps and steps[-1].failed and (is_do or self._guarded):
            return f"{steps[-1].name} failed. {steps[-1].result}"
        if is_do and not steps and self._lacked_id:
            return f"{self._lacked_id} needs an id that the task does not give."
        return None

    def _expect(self, *starts: str) -> Callable[[str], None]:
        """A reader that fails as soon as the text shows that its grammar is not in force."""
        head, longest = "", max(map(len, starts))

        def read(piece: str) -> None:
            nonlocal head
            head = (head + piece)[:longest]
            if not any(start.startswith(head[: len(start)]) for start in starts):
                raise self._unconstrained()

        return read

    async def _generate(self, prompt: Prompt, options: Json, on_text: Callable[[str], None]) -> str:
        room = self._request.max_tokens - self._written
        if room <= 0:
            self._stop = "max_tokens"
            return ""
        options = {**options, "n_predict": room, "temperature": self._temperature}
        if self._transcript.task.rejections and not self._temperature:
            options |= {"temperature": _RETRY_TEMPERATURE, "seed": self._request.step}
        text, read, written = "", self._read, self._written
        async with aclosing(self._engine.complete(prompt, options)) as chunks:
            async for chunk in chunks:
                self._read = read + chunk["tokens_evaluated"]
                self._written = written + chunk["tokens_predicted"]
                if piece := chunk["content"]:
                    text += piece
                    on_text(piece)
                    if self._guarded and _is_looping(text):
                        raise FoomtimeHarnessRejectedError(
                            f"{self._name} is stuck repeating itself. Reword the prompt, bound "
                            "the length of the answer, or use a larger model.",
                            reason="repetition",
                        )
                if chunk["stop"]:
                    self._cached += chunk["timings"]["cache_n"]
                    if chunk["stop_type"] == "limit":
                        self._stop = "context_full" if chunk["truncated"] else "max_tokens"
        return text

    def report_usage(self) -> None:
        """Say what was read and written, also for a reply that failed."""
        usage = priced_usage(FREE, self._read, self._written, cached=self._cached)
        self._progress.usage(usage, final=True)

    def _parsed(self, text: str) -> Json:
        try:
            parsed: Json = json.loads(text)
        except ValueError:
            raise self._unconstrained() from None
        return parsed

    def _unconstrained(self) -> FoomtimeHarnessRejectedError:
        # Given a grammar that does not compile, llama.cpp logs why and carries on without it.
        return FoomtimeHarnessRejectedError(
            f"{self._name} could not be held to this turn's schemas. Simplify the one that "
            "llama.cpp names on standard error.",
            reason="invalid_request",
        )


def _call(function: Function, arguments: str) -> ToolCall:
    if function.is_method:
        return _named_call(
            CALL, f'{{"method": {to_json(function.name)}, "arguments": {arguments}}}'
        )
    return _named_call(function.name, arguments)


def _named_call(name: str, arguments: str) -> ToolCall:
    return ToolCall(unique_id(None, ()), name, arguments)


def _is_looping(text: str) -> bool:
    """Whether the text's end is one passage over and over."""
    window = text[-2 * _LOOP_CHARACTERS :]
    return len(text) > len(window) and window[-_LOOP_CHARACTERS:] in window[:-1]
