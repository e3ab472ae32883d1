import asyncio

from foomtime import Program, run_program
from foomtime.models import AssistantMessage, ToolResults
from foomtime.testing import ScriptedModel, call


def ret(value):
    return call("foom_return", {"value": value})


DONE = call("foom_return")


async def play(body, replies, base=Program, **options):
    """Run `body(agent)` as the main of a `base` program. Gives its result and the model."""
    model = replies if isinstance(replies, ScriptedModel) else ScriptedModel(replies)

    class Played(base):
        async def main(self):
            return await body(self.agent)

    return await run_program(Played, model=model, **options), model


def results(request):
    """The tool results that end a request."""
    return request.messages[-1].results


def tool_names(request):
    return [tool.name for tool in request.tools]


def assert_valid_history(request):
    messages = [*request.messages, None]
    for index, message in enumerate(messages):
        if isinstance(message, AssistantMessage) and message.calls:
            answer = messages[index + 1]
            assert isinstance(answer, ToolResults)
            assert [r.call_id for r in answer.results] == [c.id for c in message.calls]


async def forever(*_):
    await asyncio.Event().wait()
