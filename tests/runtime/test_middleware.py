import asyncio
from contextlib import nullcontext
from dataclasses import dataclass

import pytest

from foomtime import (
    Agent,
    FoomtimeBudgetExceededError,
    FoomtimeConfigError,
    FoomtimeTimeoutError,
    Program,
    ToolContext,
    ToolError,
    ToolValidationError,
    child_lineage,
    compose_tool_middleware,
    create_run_context,
    foom,
    is_child_context,
    root_lineage,
    run_program,
    tool,
)
from foomtime.models import Price
from foomtime.testing import ScriptedModel, call
from foomtime.trace import SpanStart
from tests.runtime.support import DONE, forever, play, results, ret


def layer(name, log):
    async def logged(ctx, args, next):
        log.append(name)
        return await next(ctx, args)

    return logged


async def test_rewrite_short_circuit_post_and_next_twice():
    log = []

    async def handler(ctx, args):
        return args["n"]

    async def twice(ctx, args, next):
        if args["n"] == 0:
            return "cached"
        return await next(ctx, args) + await next(ctx, {"n": 10})

    composed = compose_tool_middleware([twice, layer("inner", log)], handler)
    assert (await composed(None, {"n": 0}), log) == ("cached", [])
    assert (await composed(None, {"n": 1}), log) == (11, ["inner", "inner"])


@pytest.mark.parametrize("route", ["native", "foom_call", "agent", "invoke"])
async def test_three_levels_on_every_route(route):
    log = []

    def work(n: int) -> None:
        log.append(n)

    guarded = tool(work, middleware=[layer("tool", log)])

    class Host(Program):
        tools = (guarded,)
        middleware = (layer("own", log),)

    options = {"middleware": [layer("run", log)]}
    direct = call("work", {"n": "1"})
    if route == "agent":
        agent = Agent(
            model=ScriptedModel([direct, "ok"]), tools=[guarded], middleware=Host.middleware
        )
        await agent.run("Go", **options)
    elif route == "invoke":
        await play(lambda a: guarded.invoke({"n": 1}), [], Host, **options)
    else:
        indirect = call("foom_call", {"method": "work", "arguments": {"n": 1}})
        script = [direct if route == "native" else indirect, DONE]
        await play(lambda a: a.do("Go"), script, Host, **options)
    assert log == ["run", "own", "tool", 1]


async def test_a_guard_tells_the_model():
    async def guard(ctx, args, next):
        raise ToolError(f"{ctx.tool_name} is not allowed.")

    model = ScriptedModel([call("wipe"), "ok"])
    await Agent(model=model, tools=[tool(pytest.fail, name="wipe", schema={})]).run(
        "Go", middleware=[guard]
    )
    assert results(model.requests[1])[0].content == "wipe is not allowed."


async def test_both_forms_of_tool():
    @dataclass
    class Query:
        text: str

    @tool
    async def add(a: int, b: int = 1) -> int:
        """Add."""
        return a + b

    named = tool(name="q", schema=Query, execute=lambda query, ctx: (query, ctx.tool_name))
    assert (add.description, await add(1), await add.invoke('{"a": 2}')) == ("Add.", 2, 3)
    assert await named.invoke({"text": "x"}) == (Query("x"), "q")
    with pytest.raises(ToolValidationError, match="text"):
        await named.invoke({})


def test_lineage():
    root = root_lineage("a", "r1", "c1")
    child = child_lineage(root, "b")
    assert (root.depth, child.depth, child.path) == (1, 2, ("a", "b"))
    assert (child.root_run_id, child.parent_run_id, child.conversation_id) == ("r1", "r1", "c1")
    assert [is_child_context(create_run_context(None, each)) for each in (root, child)] == [
        False,
        True,
    ]


async def test_tenants_stay_apart_and_out_of_prompts_and_traces():
    seen, events = [], []

    @tool
    def whoami(n: int, ctx: ToolContext[str]) -> None:
        seen.append((n, ctx.run.business, ctx.run.lineage.path))

    async def script(request):
        await asyncio.sleep(0)
        if request.step:
            return "ok"
        if request.tools[0].name == "inner":
            return call("inner", {"input": request.prompt})
        return call("whoami", {"n": int(request.prompt)})

    model = ScriptedModel(script)
    outer = Agent(name="outer", model=model, tools=[Agent(name="inner", tools=[whoami])])
    await asyncio.gather(
        *(outer.run(str(n), context=f"secret-{n}", on_event=events.append) for n in range(20))
    )
    assert sorted(seen) == [(n, f"secret-{n}", ("outer", "inner")) for n in range(20)]
    assert "secret" not in repr((model.requests, events))
    assert list(whoami.schema.json_schema["properties"]) == ["n"]


class Inner(Program):
    """Count the words."""

    async def main(self, text: str) -> int:
        return await self.agent.value(int, text)


class Outer(Program):
    tools = (Inner,)

    async def main(self):
        await self.agent.do("outer")
        return self.agent.usage


CALL_INNER = call("Inner", {"text": "a b"})


async def test_a_program_as_a_tool_belongs_to_its_caller():
    events, model = [], ScriptedModel([CALL_INNER, ret(2), DONE])
    usage = await run_program(Outer, model=model, on_event=events.append)
    spec = model.requests[0].tools[0]
    assert (spec.description, spec.parameters["required"]) == ("Count the words.", ["text"])
    assert (results(model.requests[2])[0].content, usage.calls) == ("2", 3)
    kinds = [event.kind for event in events if isinstance(event, SpanStart)]
    assert kinds == ["program", "turn", "method", "program", "turn"]

    costly = ScriptedModel([CALL_INNER, ret(10**50)], price=Price(0, 1000))
    with pytest.raises(FoomtimeBudgetExceededError):
        await run_program(Outer, model=costly, max_budget_usd=0.01)
    stalled = ScriptedModel(lambda r: CALL_INNER if r.prompt == "outer" else forever())
    with pytest.raises(FoomtimeTimeoutError):
        await run_program(Outer, model=stalled, max_program_duration="20ms")


async def test_a_declared_input_schema_is_the_tools_too():
    class Declared(Program):
        input_schema = list[int]

        async def main(self, numbers):
            return sum(numbers)

    summing = Declared.as_tool("total")
    assert summing.schema.json_schema["properties"]["numbers"]["type"] == "array"
    assert await summing.invoke({"numbers": [1, "2"]}) == 3


async def test_an_agent_lends_its_context_to_a_method():
    class Reader(Program):
        @foom.expose(tool=True)
        def read(self, ctx: ToolContext) -> bool:
            return ctx.run is self.agent.context and ctx.run.lineage.run_id == "r1"

    context = create_run_context("b", root_lineage("root", "r1"))
    _, model = await play(lambda a: a.do("Go"), [call("read"), DONE], Reader, context=context)
    assert results(model.requests[1])[0].content == "true"


async def test_an_instance_as_a_tool_is_that_instance():
    @dataclass(frozen=True)
    class Cleaner(Program):
        dry_run: bool = False

        async def main(self) -> bool:
            return self.dry_run

    assert await Cleaner(dry_run=True).as_tool().invoke() is True


async def test_a_nested_agent_has_its_callers_model_and_counts_depth_from_itself():
    events = []
    inner = Agent(name="inner", max_call_depth=1, on_event=events.append)

    class Host(Program):
        tools = (inner,)

        async def main(self):
            return await self.agent.prose("Go", model=model)

    model = ScriptedModel([call("inner", {"input": "x"}), "nested", "done"])
    assert await run_program(Host, on_event=events.append) == "done"
    assert len({id(event) for event in events}) == len(events)


@pytest.mark.parametrize(
    ("business", "needed"), [(str, True), (dict[str, int], True), (str | None, False)]
)
async def test_a_declared_context_is_required(business, needed):
    class Typed(Program[business]):
        async def main(self):
            return self.agent.context.business

    assert await run_program(Typed, context="given") == "given"
    with pytest.raises(FoomtimeConfigError, match="context=") if needed else nullcontext():
        assert await run_program(Typed) is None
