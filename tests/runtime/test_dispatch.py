import asyncio
import contextvars
import functools
import json
import threading
import time

import pytest

from foomtime import (
    Agent,
    FoomtimeConfigError,
    FoomtimeDispatchError,
    Image,
    Program,
    ToolError,
    foom,
    run_program,
    tool,
)
from foomtime.testing import ScriptedModel, call
from tests.runtime.support import DONE, play, results, ret, tool_names


class Desk(Program):
    @foom.expose
    def quiet(self, n: int = 1) -> int:
        """Double it.

        Args:
            n: The number.
        """
        return n * 2

    @foom.expose(announcement="Saves a note.")
    def save(self, note: str) -> None:
        pass

    @foom.expose(tool=True, prompt_snippet="Finds one.", prompt_guidelines=["Look first."])
    async def lookup(self, order: int) -> str:
        if order < 0:
            raise ToolError("No such order.")
        return f"order {order}"

    def hidden(self) -> None:
        raise AssertionError("unreachable")


def method(name, **arguments):
    return call("foom_call", {"method": name, "arguments": arguments})


async def test_three_tiers():
    script = [
        [call("foom_inspect", {"method": "quiet"}), method("quiet", n="4"), method("quiet")],
        [method("hidden"), method("_foomtime_run"), call("quiet")],
        DONE,
    ]
    _, model = await play(lambda a: a.do("Go"), script, Desk)
    first, second, third = model.requests
    assert tool_names(first) == ["lookup", "foom_call", "foom_inspect", "foom_return", "foom_throw"]
    assert "quiet" not in first.system
    assert all(text in first.system for text in ("Saves a note.", "Finds one.", "Look first."))
    inspected, *doubled = [result.content for result in results(second)]
    assert json.loads(inspected)["description"] == "Double it."
    assert json.loads(inspected)["parameters"]["properties"]["n"]["description"] == "The number."
    assert doubled == ["8", "2"]
    assert [result.is_error for result in results(third)] == [True] * 3
    assert Desk().quiet(2) == 4


def test_what_cannot_be_exposed():
    def _private(self): ...
    def foom_mine(self): ...

    for function in (_private, foom_mine, property(foom_mine)):
        with pytest.raises(FoomtimeConfigError):
            foom.expose(function)
    with pytest.raises(FoomtimeConfigError, match="parallel"):
        foom.expose(paralel=True)(Desk.hidden)


async def test_an_override_without_the_decorator_is_not_exposed():
    class Closed(Desk):
        async def lookup(self, order):
            raise AssertionError("unreachable")

    _, model = await play(lambda a: a.do("Go"), [method("lookup", order=1), DONE], Closed)
    assert results(model.requests[1])[0].is_error


async def test_an_unsupported_annotation_fails_before_any_request():
    class Bad(Program):
        @foom.expose
        def work(self, lock: threading.Thread) -> None: ...

    model = ScriptedModel([DONE])
    with pytest.raises(FoomtimeConfigError, match="lock"):
        await play(lambda a: a.do("Go"), model, Bad)
    assert not model.requests


async def test_a_shadowed_method_is_a_dispatch_error():
    class Shadowed(Desk):
        def __init__(self):
            self.quiet = 5

    with pytest.raises(FoomtimeDispatchError, match="quiet"):
        await play(lambda a: a.do("Go"), [method("quiet")], Shadowed)


@pytest.mark.parametrize(
    ("other", "stands"),
    [
        (method("save", note="x"), True),
        (call("lookup", {"order": 1}), False),
        (call("lookup", {"order": -1}), False),
        (method("save"), False),
        (ret(7), False),
    ],
)
@pytest.mark.parametrize("first", [True, False])
async def test_a_return_beside_other_calls(other, stands, first):
    reply = [ret(1), other] if first else [other, ret(1)]
    value, _ = await play(lambda a: a.value(int, "Go"), [reply, ret(2)], Desk)
    assert value == (1 if stands else 2)


async def test_tool_error_reaches_the_model_and_other_errors_do_not():
    secret = KeyError("secret")

    class Failing(Desk):
        @foom.expose(tool=True)
        def fail(self) -> None:
            raise secret

    async def body(agent):
        session = agent.session()
        with pytest.raises(KeyError) as raised:
            await session.do("Go")
        assert raised.value is secret
        await session.do("Again")

    script = [call("lookup", {"order": -1}), [call("fail"), call("lookup", {"order": 1})], DONE]
    _, model = await play(body, script, Failing)
    assert results(model.requests[1])[0].content == "No such order."
    assert "secret" not in repr(model.requests[2].messages)
    assert "order 1" not in repr(model.requests[2].messages)


async def test_parallel_neighbours_overlap_and_others_keep_their_order():
    log = []

    class Mixed(Program):
        @foom.expose(tool=True, parallel=True)
        async def fetch(self, n: int) -> None:
            log.append(f"+{n}")
            await asyncio.sleep(0)
            log.append(f"-{n}")

        @foom.expose(tool=True)
        def write(self) -> None:
            log.append("write")

    reply = [call("fetch", {"n": 1}), method("fetch", n=2), call("write"), call("fetch", {"n": 3})]
    await play(lambda a: a.do("Go"), [reply, DONE], Mixed)
    assert log == ["+1", "+2", "-1", "-2", "write", "+3", "-3"]


async def test_parallel_tools_are_settled_before_an_error_surfaces():
    finished = []

    class Several(Program):
        @foom.expose(tool=True, parallel=True)
        async def work(self, n: int) -> None:
            await asyncio.sleep(0.01 * n)
            finished.append(1 // n)

    with pytest.raises(ZeroDivisionError):
        await play(lambda a: a.do("Go"), [[call("work", {"n": n}) for n in (1, 0, 2)]], Several)
    assert finished == [1, 0]


async def test_where_sync_code_runs():
    tenant = contextvars.ContextVar("tenant")
    tenant.set("t1")
    loop_thread = threading.get_ident()

    def where() -> list[object]:
        return [threading.get_ident() == loop_thread, tenant.get()]

    async def inner() -> str:
        return "awaited"

    class Places(Program):
        tools = (
            where,
            tool(where, name="inline", thread=False),
            functools.wraps(inner)(lambda: inner()),
        )

        @foom.expose(tool=True)
        def on_loop(self) -> list[object]:
            return where()

        @foom.expose(tool=True, thread=True)
        def off_loop(self) -> list[object]:
            return where()

    names = ["where", "inline", "on_loop", "off_loop", "inner"]
    _, model = await play(lambda a: a.do("Go"), [[call(name) for name in names], DONE], Places)
    on, off = '[true,"t1"]', '[false,"t1"]'
    assert [r.content for r in results(model.requests[1])] == [off, on, on, off, "awaited"]


async def test_a_blocking_method_warns_once():
    class Slow(Program):
        @foom.expose(tool=True)
        def block(self) -> None:
            time.sleep(0.26)

    with pytest.warns(RuntimeWarning, match="thread=True") as warned:
        await play(lambda a: a.do("Go"), [[call("block"), call("block"), DONE]], Slow)
    assert len(warned) == 1


@pytest.mark.parametrize("value", [b"\xff", float("nan"), "a\ud83d", {"k": "\ud83d"}, object()])
async def test_an_awkward_result_is_sendable_or_a_clear_error(value):
    class Odd(Program):
        tools = (tool(lambda: value, name="odd"),)

        async def main(self):
            await self.agent.do("Go")

    model = ScriptedModel([call("odd"), DONE])
    try:
        await run_program(Odd, model=model)
    except FoomtimeConfigError as error:
        assert "JSON" in str(error)
    else:
        content = results(model.requests[1])[0].content
        assert content.encode()
        assert isinstance(value, str) or json.loads(content, parse_constant=pytest.fail) != ()


async def test_stop_iteration_in_a_thread_is_an_error_and_not_a_hang():
    with pytest.raises(RuntimeError, match="StopIteration"):
        await tool(lambda: next(iter(())), name="first").invoke()


async def test_more_threads_wait_on_nested_runs_than_one_pool_has():
    inner = Agent(
        model=ScriptedModel(lambda r: "ok" if r.step else call("leaf")),
        tools=[tool(lambda: 1, name="leaf")],
    )
    ask = tool(lambda: inner.run_sync("inner"), name="ask")
    outcome, _ = await play(lambda a: asyncio.gather(*(ask.invoke() for _ in range(300))), [])
    assert outcome == ["ok"] * 300


async def test_an_exposed_methods_guards_go_with_it():
    class Vault(Program):
        @foom.expose(approval=True)
        def wipe(self) -> None:
            raise AssertionError("unreachable")

    with pytest.raises(FoomtimeConfigError, match="needs approval"):
        await Agent(model=ScriptedModel([call("wipe")]), tools=[Vault().wipe]).run("Go")


async def test_a_tool_taken_off_the_list_is_gone_and_tool_on_a_method_is_refused():
    class Changing(Program):
        tools = [tool(print, name="a", schema={})]  # noqa: RUF012

        async def main(self):
            await self.agent.prose("Go")

    model = ScriptedModel(["ok", "ok"])
    await run_program(Changing, model=model)
    Changing.tools.clear()
    await run_program(Changing, model=model)
    assert ["a" in tool_names(request) for request in model.requests] == [True, False]

    class Mistaken(Changing):
        @tool
        def lookup(self) -> None: ...

    with pytest.raises(FoomtimeConfigError, match=r"foom\.expose"):
        await run_program(Mistaken)


async def test_media_inside_a_result_is_attached():
    image = Image(b"picture", "image/png")
    model = ScriptedModel([call("shot"), "ok"])
    await Agent(model=model, tools=[tool(lambda: {"page": [image]}, name="shot")]).run("Go")
    (result,) = results(model.requests[1])
    assert (result.content, result.attachments) == ('{"page":["attachment 1"]}', (image,))
