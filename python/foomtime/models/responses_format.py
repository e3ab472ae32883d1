"""OpenAI's Responses format, without an SDK: requests as dicts, and events folded to a reply."""

from __future__ import annotations

from collections.abc import Iterable

from foomtime.content import Image, Part
from foomtime.models.failures import abandoned, refusal, reported_failure, stream_stopped
from foomtime.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from foomtime.models.port import ModelReply, ModelRequest, ReplyProgress, StopReason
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

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_REASONING_DELTAS = ("response.reasoning_summary_text.delta", "response.reasoning_text.delta")


def responses_input(request: ModelRequest, model_name: str, account: str) -> list[Json]:
    """The request's `input`. Encrypted reasoning goes back only to the `account` that made it."""
    wire: list[Json] = []
    ids: list[str] = []
    for position, message in enumerate(request.messages):
        if isinstance(message, UserMessage):
            wire.append({"role": "user", "content": _content(message.parts)})
        elif isinstance(message, AssistantMessage):
            ids = call_ids(message, position, model_name)
            native = message.native if message.model == model_name else None
            if native is not None and native["account"] == account:
                wire += native["items"]
                continue
            if message.text.strip():
                wire.append({"type": "message", "role": "assistant", "content": message.text})
            wire += [_call_item(*pair) for pair in zip(ids, message.calls, strict=True)]
        else:
            wire += [_result_item(*pair) for pair in zip(ids, message.results, strict=True)]
    return wire


def _content(parts: Iterable[Part]) -> list[Json]:
    return [_content_part(part) for part in parts]


def _content_part(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if isinstance(part, Image):
        return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
    return {"type": "input_file", "filename": "document.pdf", "file_data": data_url(part)}


def _call_item(call_id: str, call: ToolCall) -> Json:
    name, arguments = call_name(call.name), arguments_text(call.arguments)
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _result_item(call_id: str, result: ToolResult) -> Json:
    output: str | list[Json] = result_text(result)
    if result.attachments:
        text = [result_text(result)] if result.content.strip() else []
        output = _content([*text, *result.attachments])
    return {"type": "function_call_output", "call_id": call_id, "output": output}


class ResponsesFold:
    """Folds a stream's events into a reply: `add` each one, then `finish`."""

    def __init__(
        self, model_name: str, progress: ReplyProgress, pricing: Pricing | None, account: str
    ) -> None:
        self.complete = False
        self._model_name = model_name
        self._progress = progress
        self._pricing = pricing
        self._account = account
        self._streamed_text: list[str] = []
        self._items: list[Json] = []
        self._response: Json = {}
        self._context_tokens: int | None = None

    def add(self, event: Json) -> None:
        """Take one event. Calls are read whole, from the event that closes each."""
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._streamed_text.append(event["delta"])
            self._progress.text(event["delta"])
        elif kind in _REASONING_DELTAS:
            self._progress.reasoning(event["delta"])
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in _ENDINGS:
            self._response = event["response"]
            self._report(self._response.get("usage") or {})
            if kind == "response.failed":
                raise reported_failure(self._model_name, self._response.get("error"))
            self.complete = True
        elif kind == "error" or event.get("error"):
            raise reported_failure(self._model_name, event)

    def finish(self, *, ended: bool) -> ModelReply:
        """The reply, or the error that its ending stands for."""
        name = self._model_name
        if not self.complete:
            raise stream_stopped(name)
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter":
            raise refusal(name, reason)
        stop: StopReason = "max_tokens" if reason == "max_output_tokens" else "complete"
        if stop == "complete" and (reason or self._response.get("status") == "incomplete"):
            raise abandoned(name, reason, may_pass=reason == "reasoning_deadline_exceeded")
        message = self._message()
        if message.text and not self._streamed_text:
            self._progress.text(message.text)
        return ModelReply(message, stop)

    def _message(self) -> AssistantMessage:
        # An item that was cut off may never have been closed, but the last event lists it.
        listed = self._response.get("output") or []
        closed = {item.get("id"): item for item in self._items if item.get("id")}
        items = self._items
        if len(listed) > len(items):
            items = [closed.get(item.get("id"), item) for item in listed]
        text = ""
        calls: dict[str, ToolCall] = {}
        kept: list[Json] = []
        for item in items:
            kind = item.get("type")
            if kind == "function_call":
                call_id = unique_id(item.get("call_id"), calls)
                arguments = item.get("arguments") or ""
                calls[call_id] = ToolCall(call_id, item.get("name") or "", arguments)
                kept.append({**item, **_call_item(call_id, calls[call_id])})
            elif kind == "message":
                said = self._text_of(item)
                text += said
                part = {"type": "output_text", "text": said, "annotations": []}
                kept += [{**item, "content": [part]}] if said.strip() else []
            elif kind == "reasoning":
                kept.append(item)
        native = _replayable(kept)
        return AssistantMessage(
            text or "".join(self._streamed_text),
            tuple(calls.values()),
            self._model_name,
            {"account": self._account, "items": native} if native else None,
            self._context_tokens,
        )

    def _text_of(self, message: Json) -> str:
        parts = message.get("content") or []
        for part in parts:
            if part.get("type") == "refusal":
                raise refusal(self._model_name, part.get("refusal") or "refusal")
        return "".join([part.get("text") or "" for part in parts])

    def _report(self, usage: Json) -> None:
        input, output = usage.get("input_tokens"), usage.get("output_tokens")
        if input is not None and output is not None:
            self._context_tokens = input + output
        details = usage.get("input_tokens_details") or {}
        delta = priced_usage(
            self._pricing,
            input,
            output,
            cached=details.get("cached_tokens"),
            written=details.get("cache_write_tokens"),
            reasoning=(usage.get("output_tokens_details") or {}).get("reasoning_tokens"),
        )
        self._progress.usage(delta, final=self._context_tokens is not None)


def _replayable(items: list[Json]) -> list[Json]:
    """The items to send back, or none where the plain text and calls say as much."""
    while items and items[-1]["type"] == "reasoning":  # Reasoning must lead to something.
        items.pop()
    reasoning = [item for item in items if item["type"] == "reasoning"]
    if reasoning and all(it.get("encrypted_content") or it.get("content") for it in reasoning):
        return items
    if not any(item.get("phase") for item in items):
        return []
    # Nothing is stored, so an id would point to reasoning that the server cannot find.
    return [
        {key: value for key, value in item.items() if key not in ("id", "status")}
        for item in items
        if item["type"] != "reasoning"
    ]
