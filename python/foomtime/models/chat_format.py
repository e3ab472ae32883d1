"""The Chat Completions format, without an SDK: requests as dicts, and chunks folded to a reply."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import Struct

from foomtime.content import Image, Part
from foomtime.models.failures import abandoned, refusal, reported_failure, stream_stopped
from foomtime.models.messages import AssistantMessage, ToolCall, UserMessage
from foomtime.models.port import ModelReply, ModelRequest, ReplyProgress, StopReason, ToolSpec
from foomtime.models.price import Pricing, priced_usage
from foomtime.models.wire import (
    Json,
    arguments_text,
    call_ids,
    call_name,
    data_url,
    result_text,
    unique_id,
)

_CUT_OFF: dict[str, StopReason] = {
    "length": "max_tokens",
    "max_tokens": "max_tokens",
    "model_length": "context_full",
}
_SERVER_GAVE_UP = ("error", "abort", "insufficient_system_resource")
_THINK, _END_THINK = "<think>", "</think>"


def chat_tools(tools: Iterable[ToolSpec]) -> list[Json]:
    """The request's `tools`."""
    return [
        {
            "type": "function",
            "function": {
                "name": tool.name,
                "description": tool.description,
                "parameters": tool.parameters,
            },
        }
        for tool in tools
    ]


def chat_messages(request: ModelRequest, model_name: str) -> list[Json]:
    """The request's `messages`. Neighbours of one role merge, as many templates demand."""
    wire: list[Json] = [{"role": "system", "content": request.system}] if request.system else []
    unsent: list[Part] = []
    ids: list[str] = []
    for position, message in enumerate(request.messages):
        if isinstance(message, UserMessage):
            unsent += message.parts
        elif isinstance(message, AssistantMessage):
            if not message.calls and not message.text.strip():
                continue
            if unsent:
                wire.append(_user_message(unsent))
                unsent = []
            ids = call_ids(message, position, model_name)
            reply = _assistant_message(message, ids, model_name)
            if wire and wire[-1]["role"] == "assistant":  # That one was paused.
                reply["content"] = wire.pop()["content"] + message.text
            wire.append(reply)
        else:
            for call_id, result in zip(ids, message.results, strict=True):
                text = result_text(result)
                if result.attachments:  # A tool message holds only text.
                    text = f"{result.content}\n(The files are in the next message.)".lstrip()
                    unsent += (f"From {result.name}, call {call_id}:", *result.attachments)
                wire.append({"role": "tool", "tool_call_id": call_id, "content": text})
    if unsent:
        wire.append(_user_message(unsent))
    return wire


def _user_message(parts: Sequence[Part]) -> Json:
    texts = [part for part in parts if isinstance(part, str)]
    if len(texts) == len(parts):
        return {"role": "user", "content": "\n\n".join(texts)}
    return {"role": "user", "content": [_content_part(part) for part in parts]}


def _content_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if isinstance(part, Image):
        return {"type": "image_url", "image_url": {"url": data_url(part)}}
    return {"type": "file", "file": {"filename": "document.pdf", "file_data": data_url(part)}}


def _assistant_message(message: AssistantMessage, ids: list[str], model_name: str) -> Json:
    wire: Json = {"role": "assistant", "content": message.text}
    if not message.calls:
        return wire
    wire["content"] = message.text or None
    wire["tool_calls"] = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": call_name(call.name), "arguments": arguments_text(call.arguments)},
        }
        for call_id, call in zip(ids, message.calls, strict=True)
    ]
    if message.native and message.model == model_name:
        wire.update(message.native["message"])
        for call, extra in zip(wire["tool_calls"], message.native["calls"], strict=True):
            call.update(extra)
    return wire


class _OpenCall(Struct):
    id: str = ""
    name: str = ""
    arguments: list[str] = []
    extra: Json = {}


class ChatFold:
    """Folds a stream's chunks into a reply: `add` each one, then `finish`."""

    def __init__(self, model_name: str, progress: ReplyProgress, pricing: Pricing | None) -> None:
        self.complete = False
        self._model_name = model_name
        self._progress = progress
        self._pricing = pricing
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._reasoning: dict[str, list[str]] = {}
        self._reasoning_details: list[tuple[Json, list[str]]] = []
        self._calls: list[_OpenCall] = []
        self._call_at: dict[object, _OpenCall] = {}
        self._finish_reason = ""
        self._usage: Json | None = None
        # Text is held while it may be part of a think tag; `None` once the answer has begun.
        self._held: str | None = ""
        self._thinking = False

    def add(self, chunk: Json) -> None:
        """Take one chunk, or a whole reply from a server that does not stream."""
        if usage := chunk.get("usage"):
            self._usage = usage
            self._report(final=False)
        if error := chunk.get("error"):
            raise reported_failure(self._model_name, error)
        for choice in chunk.get("choices") or ():
            if error := choice.get("error"):
                raise reported_failure(self._model_name, error)
            if delta := choice.get("delta") or choice.get("message"):
                self._add_delta(delta)
            if chunk.get("object") == "chat.completion":
                self.complete = True
            if reason := choice.get("finish_reason"):
                self._finish_reason = reason

    def finish(self, *, ended: bool = True) -> ModelReply:
        """The reply. `ended` says that the server marked the stream's end, with `[DONE]`."""
        name, reason = self._model_name, self._finish_reason
        if not ended and not reason:
            raise stream_stopped(name)
        context_tokens = self._report(final=True)
        if reason in _SERVER_GAVE_UP:
            raise abandoned(name, reason, may_pass=True)
        if self._refusal or reason == "content_filter":
            raise refusal(name, "".join(self._refusal) or reason)
        if self._held and self._thinking:
            self._progress.reasoning(self._held)
        elif self._held:
            self._answer(self._held)
        calls: dict[str, ToolCall] = {}
        for call in self._calls:
            call_id = unique_id(call.id, calls)
            calls[call_id] = ToolCall(call_id, call.name, "".join(call.arguments))
        message = AssistantMessage(
            "".join(self._text), tuple(calls.values()), name, self._native(), context_tokens
        )
        return ModelReply(message, _CUT_OFF.get(reason, "complete"))

    def _add_delta(self, delta: Json) -> None:
        for field in ("reasoning_content", "reasoning"):
            if (thought := delta.get(field)) and isinstance(thought, str):
                self._reasoning.setdefault(field, []).append(thought)
                self._progress.reasoning(thought)
                break  # Some servers fill both with the same text.
        for detail in delta.get("reasoning_details") or ():
            self._add_reasoning_detail(detail)
        if content := delta.get("content"):
            self._add_content(content)
        if declined := delta.get("refusal"):
            self._refusal.append(declined)
        for fragment in delta.get("tool_calls") or ():
            self._add_call(fragment)
        if function := delta.get("function_call"):
            self._add_call({"function": function})

    def _add_content(self, content: str | list[Any]) -> None:
        if not isinstance(content, str):
            for part in content:
                if isinstance(part, str):
                    self._add_content(part)
                elif text := part.get("text"):
                    self._add_content(text)
                elif isinstance(thoughts := part.get("thinking"), list):
                    self._progress.reasoning("".join([t.get("text", "") for t in thoughts]))
        elif self._held is None:
            self._answer(content)
        else:
            self._split_off_thinking(self._held + content)

    def _split_off_thinking(self, text: str) -> None:
        """Route a leading `<think>...</think>` to reasoning, wherever the chunks cut it."""
        if self._thinking:
            thought, closed, rest = text.partition(_END_THINK)
            if not closed and (cut := text.rfind("<")) >= 0 and _END_THINK.startswith(text[cut:]):
                thought, rest = text[:cut], text[cut:]
            if thought:
                self._progress.reasoning(thought)
            self._thinking = not closed
            self._held = rest
            if closed:
                self._reasoning.setdefault(_THINK, [])
                self._split_off_thinking(rest)
            return
        start = text.lstrip()
        if start.startswith(_THINK):
            self._thinking = True
            self._split_off_thinking(start.removeprefix(_THINK))
        elif _THINK.startswith(start):
            self._held = start if _THINK in self._reasoning else text
        else:
            self._held = None
            self._answer(start if _THINK in self._reasoning else text)

    def _answer(self, text: str) -> None:
        self._text.append(text)
        self._progress.text(text)

    def _add_call(self, fragment: Json) -> None:
        index, call_id = fragment.get("index"), fragment.get("id") or ""
        function = fragment.get("function") or {}
        name = function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._call_at.get(index)
        if call is None or _starts_another(call, index, call_id, name, arguments):
            call = self._call_at[index] = _OpenCall()
            self._calls.append(call)
        call.id = call.id or call_id
        if name != call.name:  # A name may come in pieces, or whole in every fragment.
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        if signature := fragment.get("extra_content"):
            call.extra["extra_content"] = signature

    def _add_reasoning_detail(self, detail: Json) -> None:
        last, pieces = self._reasoning_details[-1] if self._reasoning_details else ({}, [])
        field = _text_field(detail)
        same_block = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if last and same_block and "data" not in detail:
            last.update({key: value for key, value in detail.items() if value})
            pieces.append(detail.get(field) or "")
        else:
            self._reasoning_details.append((dict(detail), [detail.get(field) or ""]))

    def _native(self) -> Json | None:
        """What some servers demand back beside a reply's calls: its reasoning and signatures."""
        fields: Json = {key: "".join(text) for key, text in self._reasoning.items() if text}
        if self._reasoning_details:
            fields["reasoning_details"] = [
                {**detail, _text_field(detail): "".join(pieces)} if len(pieces) > 1 else detail
                for detail, pieces in self._reasoning_details
            ]
        extras = [call.extra for call in self._calls]
        return {"message": fields, "calls": extras} if extras and (fields or any(extras)) else None

    def _report(self, *, final: bool) -> int | None:
        """Report the usage so far, and return its total."""
        usage = self._usage or {}
        prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if prompt is None or completion is None:
            self._progress.usage(priced_usage(self._pricing, None, None))
            return None
        # Some servers leave reasoning out of the completion, but not out of the total.
        total: int = max(prompt + completion, usage.get("total_tokens") or 0)
        details = usage.get("prompt_tokens_details") or {}
        delta = priced_usage(
            self._pricing,
            prompt,
            total - prompt,
            cached=details.get("cached_tokens"),
            written=details.get("cache_write_tokens"),
            reasoning=(usage.get("completion_tokens_details") or {}).get("reasoning_tokens"),
        )
        self._progress.usage(delta, final=final)
        return total


def _text_field(detail: Json) -> str:
    return "text" if detail.get("type") == "reasoning.text" else "summary"


def _starts_another(
    call: _OpenCall, index: object, call_id: str, name: str, arguments: str
) -> bool:
    """Whether a fragment is a new call, on a server that gives all its calls one index or none."""
    if not name or not call.name:
        return False
    if call_id and call.id:
        return call_id != call.id
    if not call.arguments:
        return False
    if index is None or name != call.name:
        return True
    return arguments.startswith("{") and call.arguments[-1].endswith("}") and _is_whole(call)


def _is_whole(call: _OpenCall) -> bool:
    try:
        json.loads("".join(call.arguments))
    except (ValueError, RecursionError):
        return False
    return True
