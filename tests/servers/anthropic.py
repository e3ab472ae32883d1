"""The Anthropic Messages API, with prompt caching and thinking that is bound to its prefix."""

import base64
import hashlib
import json
import re

from tests.servers.base import (
    API_KEY,
    HttpError,
    ModelServer,
    check_tool,
    pieces,
    require,
    sse,
    tokens_in,
)

SMALLEST_CACHED_PREFIX = 1024
TOOL_USE_PROMPT_TOKENS = 350
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _prefixes(body):
    """Each block of the prompt, with a digest of the prompt up to its end."""
    digest = hashlib.sha256(body["model"].encode())
    content = [block for message in body["messages"] for block in blocks_of(message["content"])]
    for block in [*body.get("tools", []), *blocks_of(body.get("system", [])), *content]:
        bare = {key: value for key, value in block.items() if key != "cache_control"}
        digest.update(json.dumps(bare, sort_keys=True).encode())
        yield block, digest.hexdigest()


def _signature(body, earlier_messages, thinking):
    *_, (_, prefix) = _prefixes({**body, "messages": earlier_messages})
    return hashlib.sha256((prefix + thinking).encode()).hexdigest()


class AnthropicServer(ModelServer):
    provider = "anthropic"
    path = "/v1/messages"
    count_path = "/v1/messages/count_tokens"

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self._cached = set()
        self._paused = False

    def model(self, model_id="claude-sonnet-5-6", **options):
        """A foomtime model that talks to this server."""
        from foomtime.models.anthropic import AnthropicModel

        return AnthropicModel(model_id, **{"base_url": self.url, "api_key": API_KEY, **options})

    def read(self, request, counting):
        body = request.body
        require("anthropic-version" in request.headers, "anthropic-version: header is required")
        if not body["model"].startswith("claude-"):
            raise HttpError(404, f"model: {body['model']}")
        if counting:
            require(not {"max_tokens", "stream"} & set(body), "Extra inputs are not permitted")
        else:
            limit = 64_000 if "-4-5" in body["model"] else 128_000
            require(0 <= body.get("max_tokens", -1) <= limit, f"max_tokens: 0 to {limit}")
        if request.headers["anthropic-version"] >= "2026-10-21":
            require(not {"temperature", "top_p", "top_k"} & set(body), "No sampling parameters")
        forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
        require(not forced or "-5-6" not in body["model"], "Forced tool choice is not supported")
        _check_thinking(body)
        tools = body.get("tools", [])
        for tool in tools:
            check_tool(tool["name"], tool["input_schema"], 128)
        require(len({tool["name"] for tool in tools}) == len(tools), "Tool names must be unique")
        marks = sum("cache_control" in block for block, _ in _prefixes(body))
        require(marks + ("cache_control" in body) <= 4, "At most 4 blocks with cache_control")
        for block in blocks_of(body.get("system") or []):
            _check_block(block)
        _read_messages(request)
        prefilled = body["messages"][-1]["role"] == "assistant"
        require(not prefilled or self._paused, "This model does not support prefill")

    def input_tokens(self, body):
        overhead = TOOL_USE_PROMPT_TOKENS if body.get("tools") else 0
        return overhead + sum(tokens_in(block) for block, _ in _prefixes(body))

    def input_usage(self, body):
        total = TOOL_USE_PROMPT_TOKENS if body.get("tools") else 0
        read = written_up_to = 0
        prefixes = list(_prefixes(body))
        for block, digest in prefixes:
            total += tokens_in(block)
            is_last = digest == prefixes[-1][1]
            marked = "cache_control" in block or (is_last and "cache_control" in body)
            if digest in self._cached:
                read = total
            elif marked and total >= SMALLEST_CACHED_PREFIX:
                self._cached.add(digest)
                written_up_to = total
        written = max(written_up_to - read, 0)
        return {"input_tokens": total, "cache_read_tokens": read, "cache_write_tokens": written}

    def output_limit(self, body):
        return body["max_tokens"]

    def error_body(self, error):
        fields = {"type": ERROR_TYPES.get(error.status, "api_error"), "message": error.message}
        if error.code:
            fields["details"] = {"error_code": error.code}
        return {"type": "error", "error": fields}

    def error_event(self):
        return sse(self.error_body(HttpError(529, "Overloaded")), "error")

    def whole(self, body, reply, usage):
        content = [block for block, _, _ in self._blocks(body, reply)]
        return {**self._message(body, usage), "content": content, **_stop(reply)}

    def events(self, body, reply, usage):
        self._paused = reply.stop == "pause_turn"
        message = self._message(body, usage)
        counts = message["usage"]
        message["usage"] = {**counts, "output_tokens": 1}
        events = [_event("message_start", message=message), _event("ping")]
        for index, (_, start, deltas) in enumerate(self._blocks(body, reply)):
            events.append(_event("content_block_start", index=index, content_block=start))
            events += [_event("content_block_delta", index=index, delta=delta) for delta in deltas]
            events.append(_event("content_block_stop", index=index))
        counts = {**counts, "cache_read_input_tokens": None}  # Null means "as before".
        ending = [_event("message_delta", delta=_stop(reply), usage=counts), _event("message_stop")]
        return events, ending

    def _message(self, body, usage):
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        return {
            "id": self.new_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {
                "input_tokens": usage.input_tokens - read - written,
                "cache_read_input_tokens": read,
                "cache_creation_input_tokens": written,
                "output_tokens": usage.output_tokens,
            },
        }

    def _blocks(self, body, reply):
        """Each block whole, as it starts in a stream, and its deltas."""
        if reply.thinking is not None:
            signature = _signature(body, body["messages"], reply.thinking)
            start = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": p} for p in pieces(reply.thinking)]
            if reply.text or reply.calls or reply.stop != "length":
                deltas.append({"type": "signature_delta", "signature": signature})
            yield {**start, "thinking": reply.thinking, "signature": signature}, start, deltas
        if reply.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply.text)]
            yield {"type": "text", "text": reply.text}, {"type": "text", "text": ""}, deltas
        for call in reply.calls:
            start = {"type": "tool_use", "id": self.new_id("toolu"), "name": call.name, "input": {}}
            texts = ["", *pieces(call.text if call.arguments else "")]
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in texts]
            yield {**start, "input": call.arguments}, start, deltas


def _event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def _stop(reply):
    reason = {"length": "max_tokens", None: "tool_use" if reply.calls else "end_turn"}
    fields = {"stop_reason": reason.get(reply.stop, reply.stop), "stop_sequence": None}
    if reply.stop == "refusal":
        fields["stop_details"] = {"type": "refusal", "category": "cyber", "explanation": None}
    return fields


def _check_thinking(body):
    thinking = body.get("thinking", {})
    takes_budget = "-4-5" in body["model"]
    if thinking.get("type") == "enabled":
        require(takes_budget or "-4-6" in body["model"], "thinking.type.enabled is not supported")
        limit = body.get("max_tokens", 10**6)
        require(1024 <= thinking["budget_tokens"] < limit, "thinking.budget_tokens is out of range")
    elif thinking.get("type") == "adaptive":
        require(not takes_budget, "adaptive thinking is not supported on this model")
    elif thinking:
        require("-5-6" not in body["model"], "thinking.type.disabled is not supported")


def _check_block(block):
    kind = block["type"]
    if kind == "text":
        require(block["text"].strip(), "text content blocks must contain non-whitespace text")
    elif kind in ("image", "document"):
        source = block["source"]
        require(source["type"] == "base64", "Only base64 sources are served here")
        require(base64.b64decode(source["data"], validate=True), "Empty source")
        require(source["media_type"].startswith("image/") == (kind == "image"), "Bad media_type")
    elif kind == "tool_use":
        require(re.fullmatch(r"[\w-]+", block["id"], re.ASCII), "tool_use.id: bad pattern")
        require(block["name"], "tool_use.name: at least 1 character")
        require(isinstance(block["input"], dict), "tool_use.input: must be an object")
    elif kind == "tool_result":
        require(block.get("content") != [], "tool_result.content: must not be an empty list")
        inner = blocks_of(block.get("content") or [])
        for item in inner:
            _check_block(item)
        if block.get("is_error"):
            require({item["type"] for item in inner} == {"text"}, "An error result needs text only")


def _read_messages(request):
    body, messages = request.body, request.body["messages"]
    require(messages and messages[0]["role"] == "user", "The first message must be the user's")
    seen_ids, unanswered = set(), []
    for position, message in enumerate(messages):
        blocks = blocks_of(message["content"])
        require(blocks, f"messages.{position}: all messages must have non-empty content")
        for block in blocks:
            _check_block(block)
        results = [block for block in blocks if block["type"] == "tool_result"]
        answered = sorted(block["tool_use_id"] for block in results)
        require(answered == sorted(unanswered), "Each tool_use needs one tool_result right after")
        require(blocks[: len(results)] == results, "tool_result blocks must come first")
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for call_id in unanswered:
            require(call_id not in seen_ids, "tool_use ids must be unique")
            seen_ids.add(call_id)
        request.step += bool(unanswered)
        for result in results:
            inner = blocks_of(result.get("content") or [])
            request.results.append("".join(item.get("text", "") for item in inner))
        texts = [block["text"] for block in blocks if block["type"] == "text"]
        if message["role"] == "user" and texts:
            request.prompt, request.results, request.step = "\n".join(texts), [], 0
        require(blocks[-1]["type"] != "thinking", "The final block cannot be thinking")
        for block in blocks:
            if block["type"] == "thinking":
                signature = _signature(body, messages[:position], block["thinking"])
                require(block.get("signature") == signature, "Invalid signature in thinking block")
    require(not unanswered, "Each tool_use needs one tool_result right after")
