"""The Anthropic Messages format, without an SDK: requests as dicts, events folded to a reply."""

from __future__ import annotations

import json

from foomtime.content import Image, Part
from foomtime.models.failures import abandoned, refusal, reported_failure, stream_stopped
from foomtime.models.messages import AssistantMessage, ToolCall, ToolResult, UserMessage
from foomtime.models.port import ModelReply, ModelRequest, ReplyProgress, StopReason
from foomtime.models.price import Pricing, priced_usage
from foomtime.models.wire import (
    NO_OUTPUT,
    Json,
    arguments_object,
    base64_data,
    call_ids,
    call_name,
    unique_id,
)

_STOPS: dict[str, StopReason] = {
    "end_turn": "complete",
    "stop_sequence": "complete",
    "tool_use": "complete",
    "pause_turn": "paused",
    "compaction": "paused",
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "context_full",
}
_WORTH_RESENDING = ("schema_enforcement_failed", "server_timeout")
_THINKING = ("thinking", "redacted_thinking")


def anthropic_messages(request: ModelRequest, model_name: str) -> list[Json]:
    """The request's `messages`. Empty replies are left out, and neighbours of one role merge."""
    wire: list[Json] = []
    ids: list[str] = []
    for position, message in enumerate(request.messages):
        if isinstance(message, UserMessage):
            role, blocks = "user", [_block(part) for part in message.parts]
        elif isinstance(message, AssistantMessage):
            ids = call_ids(message, position, model_name)
            role, blocks = "assistant", _reply_blocks(message, ids, model_name)
        else:
            results = zip(ids, message.results, strict=True)
            role, blocks = "user", [_result_block(*pair) for pair in results]
        if wire and wire[-1]["role"] == role:
            wire[-1]["content"] += blocks
        elif blocks:
            wire.append({"role": role, "content": blocks})
    return wire


def _block(part: Part) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.media_type, "data": base64_data(part)}
    return {"type": "image" if isinstance(part, Image) else "document", "source": source}


def _reply_blocks(message: AssistantMessage, ids: list[str], model_name: str) -> list[Json]:
    if message.native is not None and message.model == model_name:
        return list(message.native)
    blocks = [_block(message.text)] if message.text.strip() else []
    return blocks + [_call_block(*pair) for pair in zip(ids, message.calls, strict=True)]


def _call_block(call_id: str, call: ToolCall) -> Json:
    arguments = arguments_object(call.arguments)
    return {"type": "tool_use", "id": call_id, "name": call_name(call.name), "input": arguments}


def _result_block(call_id: str, result: ToolResult) -> Json:
    parts: list[Part] = [result.content] if result.content.strip() else []
    block: Json = {"type": "tool_result", "tool_use_id": call_id}
    if result.is_error:  # The API takes only text in an error.
        block["is_error"] = True
    else:
        parts += result.attachments
    block["content"] = [_block(part) for part in parts or [NO_OUTPUT]]
    return block


class AnthropicFold:
    """Folds a stream's events into a reply: `add` each one, then `finish`."""

    def __init__(
        self,
        model_name: str,
        progress: ReplyProgress,
        pricing: Pricing | None,
        us_pricing: Pricing | None,
    ) -> None:
        self.complete = False
        self._model_name = model_name
        self._progress = progress
        self._pricing = pricing
        self._us_pricing = us_pricing
        self._blocks: dict[int, tuple[Json, list[str]]] = {}
        self._usage: Json = {}
        self._ending: Json = {}
        self._context_tokens: int | None = None

    def add(self, event: Json) -> None:
        """Take one event. Kinds that are not known here are passed over, as the API asks."""
        kind = event.get("type")
        if kind == "content_block_delta":
            self._add_delta(*self._blocks[event["index"]], event["delta"])
        elif kind == "content_block_start":
            block, pieces = event["content_block"], list[str]()
            self._blocks[event["index"]] = block, pieces
            if block["type"] in ("text", "thinking") and block.get(block["type"]):
                self._add_delta(block, pieces, {**block, "type": f"{block['type']}_delta"})
        elif kind == "message_start":
            self._report(event["message"].get("usage"), final=False)
        elif kind == "message_delta":
            self._ending |= event["delta"]
            usage = event.get("usage")
            self._report(usage, final=bool(usage and self._ending.get("stop_reason")))
        elif kind == "message_stop":
            self.complete = True
        elif kind == "error" or event.get("error"):
            raise reported_failure(self._model_name, event)

    def finish(self, *, ended: bool) -> ModelReply:
        """The reply, or the error that its stop reason stands for."""
        name, reason = self._model_name, self._ending.get("stop_reason")
        if not self.complete or not reason:
            raise stream_stopped(name)
        if reason == "refusal":
            details = self._ending.get("stop_details") or {}
            error = refusal(name, details.get("explanation") or details.get("category") or reason)
            error.data["category"] = details.get("category")
            raise error
        if reason not in _STOPS:
            raise abandoned(name, reason, may_pass=reason in _WORTH_RESENDING)
        return ModelReply(self._message(), _STOPS[reason])

    def _add_delta(self, block: Json, pieces: list[str], delta: Json) -> None:
        kind = delta["type"]
        if kind == "text_delta":
            pieces.append(delta["text"])
            self._progress.text(delta["text"])
        elif kind == "input_json_delta":
            pieces.append(delta["partial_json"])
        elif kind == "thinking_delta":
            pieces.append(delta["thinking"])
            self._progress.reasoning(delta["thinking"])
        elif kind == "signature_delta":
            block["signature"] = (block.get("signature") or "") + delta["signature"]

    def _message(self) -> AssistantMessage:
        text = ""
        calls: dict[str, ToolCall] = {}
        kept: list[Json] = []
        for block, pieces in self._blocks.values():
            kind, streamed = block["type"], "".join(pieces)
            if kind == "text":
                text += streamed
                kept += [_block(streamed)] if streamed.strip() else []
            elif kind == "tool_use":
                call_id = unique_id(block.get("id"), calls)
                arguments = streamed or json.dumps(block.get("input") or {})
                calls[call_id] = ToolCall(call_id, block.get("name") or "", arguments)
                kept.append(_call_block(call_id, calls[call_id]))
            elif kind == "thinking":  # The API refuses one whose signature never came.
                kept += [{**block, "thinking": streamed}] if block.get("signature") else []
            else:
                kept.append({**block, "input": arguments_object(streamed)} if streamed else block)
        while kept and kept[-1]["type"] in _THINKING:  # Nor may thinking end a message.
            kept.pop()
        plain = all(block["type"] in ("text", "tool_use") for block in kept)
        return AssistantMessage(
            text,
            tuple(calls.values()),
            self._model_name,
            None if plain else kept,
            self._context_tokens,
        )

    def _report(self, counts: Json | None, *, final: bool) -> None:
        # Counts are totals so far, and a null leaves the earlier one standing.
        usage = self._usage
        usage.update({key: value for key, value in (counts or {}).items() if value is not None})
        if "input_tokens" not in usage:
            return
        cached = usage.get("cache_read_input_tokens")
        written = usage.get("cache_creation_input_tokens")
        input = usage["input_tokens"] + (cached or 0) + (written or 0)
        output = usage.get("output_tokens", 0)
        self._context_tokens = input + output
        delta = priced_usage(
            self._us_pricing if usage.get("inference_geo") == "us" else self._pricing,
            input,
            output,
            cached=cached,
            written=written,
            reasoning=usage.get("output_tokens_details", {}).get("thinking_tokens"),
        )
        self._progress.usage(delta, final=final)
