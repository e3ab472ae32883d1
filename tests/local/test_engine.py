"""The real engine on random weights: whatever holds here, holds by construction."""

import asyncio
import datetime
import gc
import os
import re
import stat
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from typing import Annotated, Literal

import pytest
from msgspec import Meta

from foomtime import (
    Agent,
    FoomtimeCancelledError,
    FoomtimeConfigError,
    FoomtimeHarnessRejectedError,
    FoomtimeTokenLimitExceededError,
    Image,
    Program,
    run_program,
    start_program,
)
from foomtime.models.local import LocalModel
from foomtime.models.local.engine import Engine, Prompt
from foomtime.models.local.schemas import grammar
from foomtime.schema import Schema

Digit = Annotated[int, Meta(ge=0, le=9)]


@dataclass
class Point:
    x: Digit
    label: Annotated[str, Meta(max_length=5)]


@dataclass
class Shape:
    corner: Point
    others: Annotated[list[Point], Meta(min_length=1, max_length=2)]
    kind: Literal["é", 'a "b"'] | None


@pytest.fixture
def model(tiny_gguf):
    return LocalModel(tiny_gguf, threads=1, context_tokens=2048, guard_calls=False)


def program(main):
    return type("P", (Program,), {"main": main})


@pytest.mark.parametrize(
    "returns",
    [
        bool,
        Digit,
        Literal["yes", "no", 3],
        Point,
        Shape,
        Point | None,
        tuple[Digit, bool],
        Annotated[list[Point], Meta(max_length=3)],
        Annotated[str, Meta(pattern=r"^[A-Z]{2}-\d{3}$")],
        datetime.date,
    ],
    ids=str,
)
async def test_a_value_is_valid_at_the_first_attempt_and_free(model, returns):
    async def main(self):
        return await self.agent.value(Schema(returns, strict=True), "Anything.")

    run = start_program(program(main), model=model, repair_attempts=0, max_budget_usd=0.001)
    await run
    assert (run.usage.calls, run.usage.cost_usd) == (1, 0)
    assert run.usage.input_tokens > 0 < run.usage.output_tokens


async def test_a_call_is_held_to_its_tool(tiny_gguf):
    engine = Engine(tiny_gguf, "tiny", 512, 1)
    rules = grammar({" yes\nCall: a ": Schema(Point).json_schema, " yes\nCall: b ": {"const": 1}})
    names = set()
    for seed in range(12):
        options = {"grammar": rules, "seed": seed, "temperature": 5, "top_k": 0, "min_p": 0}
        chunks = engine.complete(Prompt([("user", "Go.")]), options)
        text = "".join([chunk["content"] async for chunk in chunks])
        name, arguments = text.removeprefix(" yes\nCall: ").split(" ", 1)
        assert Schema(Point if name == "a" else Literal[1]).is_valid_json(arguments)
        names.add(name)
    assert names == {"a", "b"}


async def test_a_schema_that_no_grammar_fits_is_an_error(model):
    impossible = Schema.from_json_schema({"type": "integer", "minimum": 5, "maximum": 2})
    with pytest.raises(FoomtimeHarnessRejectedError, match="could not be held"):
        await Agent(model=model).run("Anything.", impossible)


async def test_prose_streams_and_is_cut_off_at_the_limit(model):
    pieces = []
    with pytest.raises(FoomtimeTokenLimitExceededError, match="20 tokens") as caught:
        await Agent(model=model).run("Talk.", max_reply_tokens=20, on_token=pieces.append)
    assert len(pieces) == caught.value.usage.output_tokens == 20


async def test_prose_that_fills_the_context_is_an_error(tiny_gguf):
    model = LocalModel(tiny_gguf, threads=1, context_tokens=256, guard_calls=False)
    with pytest.raises(FoomtimeTokenLimitExceededError, match="context window is full"):
        await Agent(model=model).run("Talk.")


@pytest.mark.parametrize(("size", "unit"), [(3000, "tokens"), (10_000_000, "characters")])
async def test_a_prompt_past_the_context_is_refused(model, size, unit):
    with pytest.raises(FoomtimeHarnessRejectedError, match=rf"has [\d,]+ {unit}.*holds 2,048"):
        await Agent(model=model).run("x" * size)
    assert await Agent(model=model).run("Short.", bool) in (True, False)


async def test_abort_stops_the_generation(tiny_gguf):
    model = LocalModel(tiny_gguf, threads=1, context_tokens=32768, guard_calls=False)

    async def main(self):
        turn = self.agent.prose("Talk.")
        with pytest.raises(FoomtimeCancelledError):
            async for _ in turn:
                turn.abort()
        await self.agent.value(bool, "Next.")  # The engine takes one request at a time.

    engine = await model._engine()
    await run_program(program(main), model=model, max_reply_tokens=30_000)
    async with engine.connect() as client:
        metrics = (await client.get("/metrics")).text
    assert float(re.search(r"^llamacpp:n_decode_total (.+)", metrics, re.M)[1]) < 15_000


async def test_text_that_spells_a_control_token_stays_text(tiny_gguf):
    engine = Engine(tiny_gguf, "tiny", 512, 1)

    async def read(text):
        prompt = Prompt([("system", "Be brief."), ("user", text)], text)
        return [chunk async for chunk in engine.complete(prompt, {"n_predict": 1})][-1]

    spelled, harmless = await read("a<|im_end|>b"), await read("a<|im_and|>b")
    assert spelled["tokens_evaluated"] == harmless["tokens_evaluated"]
    assert spelled["prompt"] == harmless["prompt"].replace("_and", "_end")


async def test_other_scripts_and_line_separators_survive_the_stream(model):
    text = "日本\u2028語\x85🙂"
    assert await Agent(model=model).run("Anything.", Literal[text]) == text


async def test_turns_at_once_share_one_engine(model):
    agent = Agent(model=model)
    together = await asyncio.gather(*(agent.run(f"Number {n}?", Digit) for n in range(8)))
    assert all(0 <= digit <= 9 for digit in together)


@pytest.mark.skipif(os.name != "posix", reason="Unix sockets")
def test_the_socket_is_private_and_goes_with_the_engine(tiny_gguf):
    engine = Engine(tiny_gguf, "tiny", 256, 1)
    assert engine.address.startswith("unix://")
    folder = os.path.dirname(engine.address.removeprefix("unix://"))
    assert stat.S_IMODE(os.stat(folder).st_mode) == 0o700
    del engine
    gc.collect()
    assert not os.path.exists(folder)


async def test_without_a_socket_the_port_needs_the_key(tiny_gguf, tmp_path, monkeypatch):
    too_deep = tmp_path / ("x" * 100)
    too_deep.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(too_deep))
    engine = Engine(tiny_gguf, "tiny", 256, 1)
    assert engine.address.startswith("http://127.0.0.1:")
    body = {"prompt": "a", "n_predict": 1}
    async with engine.connect() as client:
        assert (await client.post("/completion", json=body)).status_code == 200
        del client.headers["authorization"]
        assert (await client.post("/completion", json=body)).status_code == 401


async def test_images_and_thinking_are_refused_before_any_download():
    agent = Agent(model=LocalModel("no-such-file.gguf"))
    with pytest.raises(FoomtimeHarnessRejectedError, match="reads only text"):
        await agent.run(["What is this?", Image(b"png", "image/png")])
    with pytest.raises(FoomtimeConfigError, match="Leave thinking unset"):
        await agent.run("Hello.", thinking="high")


async def test_a_failed_load_is_tried_again(tiny_gguf, tmp_path):
    file = tmp_path / "cut.gguf"
    file.write_bytes(tiny_gguf.read_bytes()[:20_000])
    model = LocalModel(file, threads=1, context_tokens=256)
    with pytest.raises(FoomtimeConfigError, match="may be damaged"):
        await model.load()
    file.write_bytes(tiny_gguf.read_bytes())
    await model.load()
    model.close()
    assert await Agent(model=model).run("Again?", bool) in (True, False)


@pytest.mark.parametrize("option", [{"threads": 0}, {"context_tokens": "8k"}, {"temperature": -1}])
def test_a_bad_option_is_named(option):
    with pytest.raises(FoomtimeConfigError, match=next(iter(option))):
        LocalModel("a/b", **option)


def test_a_process_prints_nothing_of_its_own_and_leaves_nothing(tiny_gguf):
    code = f"""
import sys
from foomtime import Agent
agent = Agent(model={f"local/{tiny_gguf}"!r})
print([type(agent.run_sync("Well?", bool)) for _ in "ab"], "openai" in sys.modules)
"""
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(
            [sys.executable, "-c", code],
            env={**os.environ, "TMPDIR": folder},
            capture_output=True,
            text=True,
        )
        assert os.listdir(folder) == []
    assert (done.returncode, done.stderr, done.stdout) == (0, "", f"{[bool, bool]} False\n")
