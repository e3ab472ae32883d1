"""OpenAI's Responses API, and a Chat Completions server as strict as the strictest of its kind."""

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

REFUSAL = "I cannot help with that."


def _check_function(function):
    check_tool(function["name"], function["parameters"], 64)
    require("properties" in function["parameters"], "object schema missing properties")
    _check_arrays(function["parameters"])


def _check_arrays(node):
    if isinstance(node, dict):
        require(node.get("type") != "array" or "items" in node, "array schema missing items")
        node = list(node.values())
    for child in node if isinstance(node, list) else ():
        _check_arrays(child)


def _check_call(call_id, function, longest_id, seen_ids):
    require(0 < len(call_id) <= longest_id and call_id not in seen_ids, "Invalid call id")
    seen_ids.add(call_id)
    require(re.fullmatch(r"[\w-]+", function["name"], re.ASCII), "Invalid function name")
    try:
        require(isinstance(json.loads(function["arguments"]), dict), "Arguments are no object")
    except ValueError:
        raise HttpError(400, "Failed to parse tool call arguments as JSON") from None


def _text_of(content, part_types):
    if isinstance(content, str):
        return content
    require(content and all(part["type"] in part_types for part in content), "Invalid content")
    return "\n".join(part["text"] for part in content if "text" in part)


class _OpenAIServer(ModelServer):
    provider = "openai"

    def error_body(self, error):
        kind = "server_error" if error.status >= 500 else error.code or "invalid_request_error"
        return {"error": {"message": error.message, "type": kind, "code": error.code}}

    def check_model(self, body):
        if not body["model"].startswith("gpt-"):
            raise HttpError(404, f"The model {body['model']} does not exist", "model_not_found")
        require(body.get("tools") != [], "tools: must not be empty")
        require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")


class ResponsesServer(_OpenAIServer):
    path = "/v1/responses"
    count_path = "/v1/responses/input_tokens"

    def model(self, model_id="gpt-6-sol", **options):
        """A foomtime model that talks to this server."""
        from foomtime.models.openai import OpenAIModel

        return OpenAIModel(
            model_id, **{"base_url": f"{self.url}/v1", "api_key": API_KEY, **options}
        )

    def read(self, request, counting):
        body = request.body
        self.check_model(body)
        if counting:
            known = {"model", "input", "instructions", "tools", "tool_choice", "reasoning"}
            require(set(body) <= known, "Unknown parameter")
        require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens: 16 or more")
        reasons = not body["model"].startswith("gpt-4")
        require(reasons or "reasoning" not in body, "Unsupported parameter: 'reasoning.effort'")
        for tool in body.get("tools", []):
            _check_function(tool)
        items, seen_ids, unanswered = body["input"], set(), set()
        parts = ("input_text", "input_image", "input_file")
        for before, item, after in zip([{}, *items], items, [*items[1:], {}], strict=False):
            kind = item.get("type", "message")
            if "reasoned" in item.get("id", ""):
                require("id" in before, "An item was provided without its required reasoning item")
            if kind == "reasoning":
                sealed = self._seal(request, item["id"])
                require(item.get("encrypted_content") == sealed, "invalid_encrypted_content")
                require("id" in after, "reasoning was provided without its required following item")
            elif kind == "function_call":
                _check_call(item["call_id"], item, 64, seen_ids)
                request.step += not unanswered
                unanswered.add(item["call_id"])
            elif kind == "function_call_output":
                require(item["call_id"] in unanswered, "No tool call found for this output")
                unanswered.remove(item["call_id"])
                request.results.append(_text_of(item["output"], parts))
            elif item["role"] == "assistant":
                _text_of(item["content"], ("output_text",))
            elif item["role"] == "user":
                require(not unanswered, "No tool output found for a function call")
                request.prompt = _text_of(item["content"], parts)
                request.results, request.step = [], 0
        require(not unanswered, "No tool output found for a function call")

    def _seal(self, request, item_id):
        """Reasoning opens only for the server, model and account that made it."""
        owner = (self.url, request.body["model"], request.headers.get("authorization"), item_id)
        return hashlib.sha256(repr(owner).encode()).hexdigest()

    def input_tokens(self, body):
        return tokens_in([body.get("instructions") or "", body.get("tools", []), body["input"]])

    def output_limit(self, body):
        return body.get("max_output_tokens", 128_000)

    def error_event(self):
        failure = {"code": "server_error", "message": "The server had an error"}
        return _event("response.failed", response={"status": "failed", "error": failure})

    def events(self, body, reply, usage):
        response = {
            "id": self.new_id("resp"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "in_progress",
            "output": [],
        }
        events, output = [_event("response.created", response=response)], []
        for index, (item, start, delta_kind, text) in enumerate(self._items(reply)):
            place = {"output_index": index, "item_id": item["id"]}
            place["summary_index" if item["type"] == "reasoning" else "content_index"] = 0
            events.append(_event("response.output_item.added", output_index=index, item=start))
            events += [
                _event(f"response.{delta_kind}.delta", delta=p, **place) for p in pieces(text)
            ]
            events.append(_event("response.output_item.done", output_index=index, item=item))
            output.append(item)
        counts = {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": tokens_in(reply.thinking or "")},
            "total_tokens": usage.input_tokens + usage.output_tokens,
        }
        response = {**response, "status": "completed", "output": output, "usage": counts}
        if reply.stop not in (None, "refusal"):
            reason = "max_output_tokens" if reply.stop == "length" else reply.stop
            response |= {"status": "incomplete", "incomplete_details": {"reason": reason}}
        return events, [_event(f"response.{response['status']}", response=response)]

    def _items(self, reply):
        """Each item whole, as it starts in a stream, its kind of delta and their text."""
        mark = "" if reply.thinking is None else "_reasoned"
        if reply.thinking is not None:
            start = {"type": "reasoning", "id": self.new_id("rs"), "summary": []}
            summary = [{"type": "summary_text", "text": reply.thinking}]
            sealed = self._seal(self.requests[-1], start["id"])
            item = {**start, "summary": summary, "encrypted_content": sealed}
            yield item, start, "reasoning_summary_text", reply.thinking
        if reply.text or reply.stop == "refusal":
            start = {"type": "message", "id": self.new_id(f"msg{mark}"), "role": "assistant"}
            start |= {"content": [], "phase": "commentary" if reply.calls else "final_answer"}
            part = {"type": "output_text", "text": reply.text, "annotations": []}
            if reply.stop == "refusal":
                part = {"type": "refusal", "refusal": REFUSAL}
            item = {**start, "content": [part], "status": "completed"}
            yield item, start, part["type"], part.get("text", REFUSAL)
        for call in reply.calls:
            start = {"type": "function_call", "id": self.new_id(f"fc{mark}"), "name": call.name}
            start |= {"call_id": self.new_id("call"), "arguments": ""}
            status = "incomplete" if reply.stop == "length" else "completed"
            item = {**start, "arguments": call.text, "status": status}
            yield item, start, "function_call_arguments", call.text


def _event(kind, **fields):
    return sse({"type": kind, "sequence_number": 0, **fields}, kind)


class ChatServer(_OpenAIServer):
    """Like Ollama it heeds only `max_tokens`; like DeepSeek it wants its reasoning back."""

    path = "/v1/chat/completions"

    def model(self, model_id="gpt-4.1", **options):
        """A foomtime model that talks to this server, at the price that it bills."""
        from foomtime.models import Price
        from foomtime.models.openai import ChatModel

        defaults = {"base_url": f"{self.url}/v1", "api_key": API_KEY, "price": Price(2, 8)}
        return ChatModel(model_id, **{**defaults, **options})

    def read(self, request, counting):
        body = request.body
        self.check_model(body)
        for tool in body.get("tools", []):
            _check_function(tool["function"])
        seen_ids, unanswered, last_role = set(), set(), None
        for position, message in enumerate(body["messages"]):
            role = message["role"]
            require(role != "system" or position == 0, "The system message must come first")
            require(role == "tool" or role != last_role, "Roles must alternate")
            require(
                role == "tool" or not unanswered, "tool_calls must be followed by tool messages"
            )
            last_role = role
            if role == "user":
                request.prompt = _text_of(message["content"], ("text", "image_url", "file"))
                request.results, request.step = [], 0
            elif role == "tool":
                require(message["tool_call_id"] in unanswered, "A tool message answers no call")
                unanswered.remove(message["tool_call_id"])
                require(message["content"], "A tool message needs content")
                request.results.append(_text_of(message["content"], ("text",)))
            elif role == "assistant":
                calls = message.get("tool_calls")
                require(calls or (calls is None and message["content"]), "Empty assistant message")
                request.step += bool(calls)
                for call in calls or ():
                    _check_call(call["id"], call["function"], 40, seen_ids)
                    unanswered.add(call["id"])
                    kept = "reasoning_content" in message
                    require(kept == ("reasoned" in call["id"]), "reasoning_content is out of place")
        require(not unanswered, "tool_calls must be followed by tool messages")

    def input_tokens(self, body):
        return tokens_in([body.get("tools", []), body["messages"]])

    def output_limit(self, body):
        return body.get("max_tokens", 128_000)

    def error_event(self):
        return sse({"error": {"code": 502, "message": "The upstream provider failed"}})

    def events(self, body, reply, usage):
        head = {"id": self.new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1}
        head["model"] = body["model"]

        def chunk(delta, reason=None):
            return sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": reason}]})

        deltas = [{"role": "assistant", "content": ""}]
        deltas += [{"reasoning_content": piece} for piece in pieces(reply.thinking or "")]
        deltas += [{"content": piece} for piece in pieces(reply.text)]
        deltas += [{"refusal": piece} for piece in pieces(REFUSAL) if reply.stop == "refusal"]
        for index, call in enumerate(reply.calls):
            call_id = self.new_id("call_reasoned" if reply.thinking else "call")
            first = {"id": call_id, "type": "function", "function": {"name": call.name}}
            fragments = [first, *({"function": {"arguments": p}} for p in pieces(call.text))]
            deltas += [{"tool_calls": [{"index": index, **fragment}]} for fragment in fragments]
        reasons = {None: "tool_calls" if reply.calls else "stop", "refusal": "stop"}
        ending = [chunk({}, reasons.get(reply.stop, reply.stop))]
        if body.get("stream_options", {}).get("include_usage"):
            counts = {"prompt_tokens": usage.input_tokens, "completion_tokens": usage.output_tokens}
            counts["total_tokens"] = sum(counts.values())
            ending.append(sse({**head, "choices": [], "usage": counts}))
        return [chunk(delta) for delta in deltas], [*ending, sse("[DONE]")]
