"""What the three loopback APIs share: the script, the faults and the bill."""

import asyncio
import json
import re
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import count

from genai_prices import Usage, calc_price

from tests.servers.http import HttpServer

API_KEY = "sk-loopback-0123456789"
BYTES_PER_TOKEN = 3
MEDIA_TOKENS = {"image": 1_500, "document": 20_000}


@dataclass
class Call:
    """`arguments` is a dict, or raw text."""

    name: str
    arguments: dict | str = field(default_factory=dict)

    @property
    def text(self):
        return self.arguments if isinstance(self.arguments, str) else json.dumps(self.arguments)


@dataclass
class Reply:
    """A reply in full. One that is longer than the request's limit is cut off there."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    thinking: str | None = None
    stop: str | None = None
    """`length`, `refusal`, or the API's own word."""
    output_tokens: int | None = None
    """Bill this many, or the request's limit if that is less."""
    delay: float = 0
    gap: float = 0
    """Seconds between events."""
    fault: str | None = None
    """Just before the stream's end: an `error` event, or it `stops`, `breaks` or `stalls`."""


@dataclass
class HttpError(Exception):
    """An error status. `code` is the API's own word for the cause."""

    status: int
    message: str = "Scripted failure"
    code: str | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    prompt: str = ""
    """The text of the last prompt."""
    results: list[str] = field(default_factory=list)
    """The tool results since that prompt."""
    step: int = 0
    """The replies with calls since that prompt."""


def require(condition, message):
    if not condition:
        raise HttpError(400, message)


def check_tool(name, schema, longest_name):
    require(re.fullmatch(rf"[\w-]{{1,{longest_name}}}", name, re.ASCII), "Invalid tool name")
    require(schema.get("type") == "object", "A tool's schema must have type object")
    require(not {"oneOf", "anyOf", "allOf"} & set(schema), "No combinators at the top level")


def tokens_in(value):
    """The loopback tokenizer: dense for text, and a flat rate for a picture or a PDF."""
    if isinstance(value, str):
        return -(-len(value.encode()) // BYTES_PER_TOKEN)
    if isinstance(value, list):
        return sum(tokens_in(item) for item in value)
    if not isinstance(value, dict):
        return 1
    kind = value.get("type")
    if kind in ("image", "input_image", "image_url"):
        return MEDIA_TOKENS["image"]
    if kind in ("document", "input_file", "file"):
        return MEDIA_TOKENS["document"]
    free = ("cache_control", "signature", "encrypted_content", "type", "role", "id", "status")
    return 1 + sum(tokens_in(item) for key, item in value.items() if key not in free)


def pieces(text):
    """`text` in deltas about a token long."""
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def sse(data, name=None):
    text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
    return (f"event: {name}\n" if name else "").encode() + f"data: {text}\n\n".encode()


class ModelServer(HttpServer):
    """Subclasses give `provider`, `path`, `count_path`, and the methods that name their format."""

    count_path = None

    def __init__(self, script, *, api_key=API_KEY):
        self._script = script if callable(script) else _in_order(script)
        self._api_key = api_key
        self._ids = count(1)
        self.requests = []
        """The valid requests, in order."""
        self.counted = []
        """The requests to count tokens."""
        self.refused = []
        """Why each invalid request was refused."""
        self.bills = []
        """A `(model, genai_prices.Usage)` for each request that was answered, even in part."""

    @property
    def billed_usd(self):
        costs = (calc_price(usage, model, provider_id=self.provider) for model, usage in self.bills)
        return float(sum((cost.total_price for cost in costs), Decimal()))

    @property
    def billed_output_tokens(self):
        return sum(usage.output_tokens for _, usage in self.bills)

    def new_id(self, prefix):
        return f"{prefix}_{next(self._ids):024d}"

    async def handle(self, connection, path, headers, body):
        route = path.partition("?")[0]
        if route not in (self.path, self.count_path):
            return connection.send(404, b"" if not body else self.error_body(HttpError(404)))
        request = Request(path, headers, json.loads(body))
        try:
            sent_key = headers.get("x-api-key") or headers.get("authorization", "")
            if self._api_key and sent_key.removeprefix("Bearer ") != self._api_key:
                raise HttpError(401, f"Incorrect API key provided: {sent_key}")
            self.read(request, counting=route == self.count_path)
        except HttpError as error:
            self.refused.append(error.message)
            return connection.send(error.status, self.error_body(error))
        if route == self.count_path:
            self.counted.append(request)
            return connection.send(200, {"input_tokens": self.input_tokens(request.body)})
        self.requests.append(request)
        answer = self._script(request)
        if isinstance(answer, HttpError):
            return connection.send(answer.status, self.error_body(answer), answer.headers)
        reply = _within(_as_reply(answer), self.output_limit(request.body))
        usage = Usage(output_tokens=reply.output_tokens, **self.input_usage(request.body))
        self.bills.append((request.body["model"], usage))
        if reply.delay:
            await asyncio.sleep(reply.delay)
        if not request.body.get("stream"):
            return connection.send(200, self.whole(request.body, reply, usage))
        events, ending = self.events(request.body, reply, usage)
        connection.start_stream()
        for event in events:
            connection.send_chunk(event)
            if reply.gap:
                await asyncio.sleep(reply.gap)
        if reply.fault == "breaks":
            raise ConnectionResetError
        if reply.fault == "stalls":
            await connection.stall()
        for event in {None: ending, "error": [self.error_event()], "stops": []}[reply.fault]:
            connection.send_chunk(event)
        return connection.send_chunk(b"")

    def input_usage(self, body):
        return {"input_tokens": self.input_tokens(body)}


def _in_order(answers):
    remaining = iter(answers)
    return lambda request: next(remaining, HttpError(400, "The script has run out"))


def _as_reply(answer):
    if isinstance(answer, Reply):
        return answer
    items = answer if isinstance(answer, list) else [answer]
    text = "".join(item for item in items if isinstance(item, str))
    return Reply(text, [item for item in items if isinstance(item, Call)])


def _within(reply, limit):
    """The reply with its output counted, and cut off at `limit`."""
    texts = [reply.thinking or "", reply.text, *(call.text for call in reply.calls)]
    needed = tokens_in(texts)
    if needed <= limit:
        return replace(reply, output_tokens=min(max(reply.output_tokens or 1, needed), limit))
    room, kept = limit * BYTES_PER_TOKEN, []
    for text in texts:
        kept.append(text[:room])
        room -= len(kept[-1])
    calls = [
        Call(call.name, text) for call, text in zip(reply.calls, kept[2:], strict=True) if text
    ]
    return replace(reply, text=kept[1], calls=calls, stop="length", output_tokens=limit)
