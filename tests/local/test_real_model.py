"""The default model, with its real weights."""

import asyncio
import time
from dataclasses import dataclass
from typing import Literal

import pytest

from examples.triage import TICKETS, Triage
from foomtime import Agent, Program, foom, run_program, start_program, tool
from foomtime.models.resolve import DEFAULT_MODEL
from tests.local.score_triage import CASES, mistakes

pytestmark = pytest.mark.real_model


async def test_the_example_with_no_input_and_no_model_named():
    run = start_program(Triage)
    verdicts = await run
    assert [(verdicts[t].product.lower(), verdicts[t].department) for t in TICKETS] == [
        ("oak dining table", "furniture"),
        ("wool sweater", "clothing"),
        ("wireless headphones", "electronics"),
    ]
    assert (run.usage.calls, run.usage.cost_usd) == (6, 0)


@pytest.mark.parametrize("case", CASES[::9], ids=lambda case: case["product"])
async def test_the_example_on_other_tickets(case, request):
    if case["product"] == "wardrobe":
        request.applymarker(pytest.mark.xfail(reason="the known miss: it is filed under clothing"))
    assert await mistakes(case, DEFAULT_MODEL) == {}


async def test_the_look_up_decides_the_verdict():
    case = {**CASES[0], "product": "laptop", "department": "electronics"}
    assert await mistakes(case, DEFAULT_MODEL) == {}


@dataclass
class Person:
    name: str
    age: int


@pytest.mark.parametrize(
    ("returns", "prompt", "expected"),
    [
        (int, "What is 17 + 25?", 42),
        (bool, "Is Paris in Germany?", False),
        (bool, "Is a cat an animal?", True),
        (Literal["positive", "negative"], 'The mood of this review: "Awful food."', "negative"),
        (Person, "Who is this about? Ada turned 36 on Monday.", Person("Ada", 36)),
        (list[int], "List the numbers in: 4 cats, 12 dogs and 7 hens.", [4, 12, 7]),
    ],
)
async def test_values(returns, prompt, expected):
    assert await Agent().run(prompt, returns) == expected


async def test_a_session_remembers_and_streams():
    class Chat(Program):
        async def main(self):
            session = self.agent.session()
            await session.do("Remember that my dog is called Biscuit and is 4 years old.")
            pieces = [piece async for piece in session.prose("What is my dog called?")]
            return pieces, await session.value(int, "How old is it?")

    pieces, age = await run_program(Chat)
    assert "Biscuit" in "".join(pieces) and len(pieces) > 1
    assert age == 4


async def test_announced_and_silent_methods():
    class Notes(Program):
        async def main(self):
            self.notes = []
            await self.agent.do("Save a note that says: buy milk")
            return self.notes, await self.agent.value(int, "Call secret_number, and tell me it.")

        @foom.expose(announcement="Saves a note.")
        def save_note(self, text: str) -> None:
            self.notes.append(text.lower())

        @foom.expose
        def secret_number(self) -> int:
            return 7351

    assert await run_program(Notes) == (["buy milk"], 7351)


async def test_an_agent_makes_two_calls_and_answers_in_words():
    asked = []

    @tool
    def temperature(city: str) -> str:
        """The temperature in a city now."""
        asked.append(city)
        return {"Oslo": "31 C", "Rome": "12 C"}[city]

    answer = await Agent(tools=[temperature]).run("How warm is it now in Oslo and in Rome?")
    assert asked == ["Oslo", "Rome"]
    assert "31" in answer and "12" in answer


async def test_cancelling_a_long_prompt_frees_the_cores():
    await Agent().run("Is a cat an animal?", bool)
    turn = asyncio.ensure_future(Agent().run("Summarize: " + "the quick brown fox " * 1500))
    await asyncio.sleep(1)
    turn.cancel()
    await asyncio.wait([turn])
    # CPU time, which other processes cannot stretch. The whole prompt takes minutes of it.
    before = time.process_time()
    assert await Agent().run("Is a cat an animal?", bool)
    assert time.process_time() - before < 45
