"""What the model is shown, and what is made of its words, on an engine that follows a script."""

from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from foomtime import (
    Agent,
    FoomtimeHarnessRejectedError,
    FoomtimeThrowError,
    Program,
    ToolError,
    foom,
    run_program,
)
from foomtime.models.local import LocalModel
from foomtime.models.local.schemas import Outline
from foomtime.schema import Schema

NO = " no"


def calls(name, arguments):
    return f" yes\nCall: {name} {arguments}"


class Scripted(LocalModel):
    def __init__(self, *texts, parameters=10**9):
        super().__init__("scripted")
        self.texts, self.parameters, self.prompts, self.options = list(texts), parameters, [], []

    async def _engine(self):
        return self

    async def parameter_count(self):
        return self.parameters

    async def complete(self, prompt, options):
        self.prompts.append(prompt)
        self.options.append(options)
        yield {
            "content": self.texts.pop(0),
            "tokens_evaluated": 10,
            "tokens_predicted": 1,
            "stop": True,
            "stop_type": "eos",
            "timings": {"cache_n": 4},
        }


@dataclass
class Address:
    city: str


@foom.config(system_prompt="Be exact.")
class Shop(Program):
    def __init__(self):
        self.log = []

    async def main(self, prompt: str):
        return await self.agent.value(str, prompt)

    @foom.expose(tool=True)
    def lookup(self, order_id: int) -> str:
        """Fetch one order."""
        self.log.append(order_id)
        if order_id == 404:
            raise ToolError("No such order.")
        return "kettle"

    @foom.expose(announcement="Sends a parcel.")
    def ship(self, to: Address) -> None:
        self.log.append(to)

    @foom.expose
    def audit(self) -> int:
        return 0


class Chore(Shop):
    async def main(self, prompt: str):
        await self.agent.do(prompt)


async def test_the_answer_is_asked_with_the_findings_and_without_the_tools():
    model = Scripted(calls("lookup", '{"order_id": 7}'), NO, '{"answer": "a kettle"}')
    assert await run_program(Shop, "What is order 7?", model=model) == "a kettle"
    assert model.prompts[1].opening.endswith("Result: kettle\nNeed a tool?")
    (_, system), (_, user) = model.prompts[2].messages
    assert system.startswith("Be exact.") and system.endswith('{"answer": string}')
    assert "foom_return" not in system and "Fetch one order" not in system
    assert user == 'What is order 7?\n\nlookup({"order_id": 7}) returned: kettle'


async def test_a_method_is_called_like_a_tool():
    shop, model = Chore(), Scripted(calls("ship", '{"to": {"city": "Oslo"}}'), NO)
    await run_program(shop, "Send it to Oslo.", model=model)
    assert shop.log == [Address("Oslo")]
    assert 'ship {"to": {"city": string}}: Sends a parcel.' in model.prompts[0].opening
    assert 'Call: ship {"to": {"city": "Oslo"}}' in model.prompts[1].opening


@pytest.mark.parametrize("name", ["audit", "foom_throw"])
async def test_a_silent_method_and_foom_throw_are_offered_once_named(name):
    unnamed, named = Scripted(NO), Scripted(NO)
    await run_program(Chore, "Check the books.", model=unnamed)
    await run_program(Chore, f"Use {name}.", model=named)
    assert name not in unnamed.prompts[0].opening + unnamed.options[0]["grammar"]
    assert f"Call: {name}" in named.options[0]["grammar"]


@pytest.mark.parametrize(("parameters", "log"), [(10**9, [7]), (8 * 10**9, [7, 7])])
async def test_only_a_small_model_is_kept_from_repeating_a_call(parameters, log):
    shop, again = Chore(), calls("lookup", '{"order_id": 7}')
    await run_program(shop, "Order 7.", model=Scripted(again, again, NO, parameters=parameters))
    assert shop.log == log


@pytest.mark.parametrize(
    ("prompt", "log"), [("No order.", []), ("Order 512.", []), ("No.12", [12])]
)
async def test_a_made_up_id_is_never_used(prompt, log):
    shop, model = Shop(), Scripted(calls("lookup", '{"order_id": 12}'), NO, '{"answer": ""}')
    await run_program(shop, prompt, model=model)
    assert shop.log == log
    assert ("Call: lookup" in model.options[1]["grammar"]) == bool(log)


async def test_a_do_turn_that_lacked_an_id_is_not_done():
    model = Scripted(calls("lookup", '{"order_id": 12}'), NO)
    with pytest.raises(FoomtimeThrowError, match="lookup needs an id"):
        await run_program(Chore, "Fetch my order.", model=model)


@pytest.mark.parametrize("program", [Chore, Shop])
async def test_a_turn_whose_last_call_failed_is_not_done(program):
    model = Scripted(calls("lookup", '{"order_id": 404}'), NO)
    with pytest.raises(FoomtimeThrowError, match=r"lookup failed.*No such order"):
        await run_program(program, "Order 404.", model=model)


async def test_a_rejected_answer_is_shown_and_sampled_again():
    model = Scripted('{"answer": "ab"}', '{"answer": "a1"}')
    with_digit = Annotated[str, Meta(pattern=r"(?=.*\d)")]
    assert await Agent(model=model).run("A password.", with_digit) == "a1"
    assert "?=" not in model.options[0]["grammar"]
    (_, answer), (_, hint) = model.prompts[1].messages[-2:]
    assert answer == '"ab"' and "not accepted" in hint
    assert model.options[0]["temperature"] == 0 < model.options[1]["temperature"]


async def test_a_session_is_one_chat_with_no_words_on_control_tools():
    class Chat(Program):
        async def main(self):
            session = self.agent.session()
            await session.do("I am Ada.")
            await session.prose("Greet me.")
            return await session.value(Address, "Where do I live?")

    model = Scripted("Hello, Ada.", '{"city": "London"}')
    assert await run_program(Chat, model=model) == Address("London")
    assert model.prompts[-1].messages[1:] == [
        ("user", "I am Ada."),
        ("assistant", "Done."),
        ("user", "Greet me."),
        ("assistant", "Hello, Ada."),
        ("user", 'Where do I live?\n\nAnswer in JSON: {"city": string}'),
    ]


async def test_a_reply_that_loops_is_stopped():
    with pytest.raises(FoomtimeHarnessRejectedError, match="repeating itself"):
        await Agent(model=Scripted("and so on, " * 200)).run("Talk.")


@dataclass
class Tree:
    size: Annotated[int, Meta(ge=1, description="in metres")]
    children: list["Tree"]


@pytest.mark.parametrize(
    ("annotation", "outline"),
    [
        (list[Literal["a", "b"]], '["a" | "b", ...]'),
        (dict[str, float], "{string: number, ...}"),
        (tuple[int, str], "[integer, string]"),
        (Address | None, '{"city": string} | null'),
        (Tree, '{"size": integer (in metres; at least 1), "children": [Tree, ...]}'),
    ],
)
def test_outline(annotation, outline):
    assert str(Outline(Schema(annotation).json_schema)) == outline
