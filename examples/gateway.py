"""An HTTP gateway that checks tool calls before they reach the services behind it.

    pip install starlette uvicorn
    python examples/gateway.py
    curl localhost:8000/tools
    curl localhost:8000/tools/refund -d '{"order_id": "7", "amount": 12.5}'

A valid call, or one whose slips have a single reading, comes back as clean arguments. Any other
gets status 422, with a hint to send back to the model.
"""

from typing import Annotated, Literal

import msgspec
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from foomtime.schema import Schema, SchemaError, dump_json

MAX_BODY = 1 << 20


def refund(
    order_id: int,
    amount: Annotated[float, "In dollars", msgspec.Meta(gt=0, le=500)],
    reason: Literal["damaged", "late", "other"] = "other",
) -> None:
    """A signature is enough: the gateway never calls it."""


SEARCH = {
    "type": "object",
    "properties": {"query": {"type": "string", "minLength": 1}, "limit": {"type": "integer"}},
    "required": ["query"],
    "additionalProperties": False,
}

# Compiled once, and shared by every request.
TOOLS = {"refund": Schema.from_function(refund), "search": Schema.from_json_schema(SEARCH)}


def reply(body: object, status: int = 200) -> Response:
    return Response(dump_json(body), status, media_type="application/json")


async def list_tools(request: Request) -> Response:
    return reply({name: schema.json_schema for name, schema in TOOLS.items()})


async def check_call(request: Request) -> Response:
    schema = TOOLS.get(request.path_params["name"])
    if schema is None:
        return reply({"hint": f"no such tool; the tools are {', '.join(TOOLS)}"}, 404)
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            return reply({"hint": f"the arguments are longer than {MAX_BODY} bytes"}, 413)
    try:
        arguments, repairs = schema.read_json(body)
    except SchemaError as error:
        return reply({"hint": error.hint, "issues": [each._asdict() for each in error.issues]}, 422)
    return reply({"arguments": arguments, "repairs": repairs})


app = Starlette(
    routes=[Route("/tools", list_tools), Route("/tools/{name}", check_call, methods=["POST"])]
)

if __name__ == "__main__":
    import uvicorn

    uvicorn.run(app, host="127.0.0.1", port=8000)
