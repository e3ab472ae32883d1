"""Checked by mypy and pyright, never run."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from foomtime import (
    Agent,
    AgentResult,
    AgentRun,
    AgentSession,
    Program,
    Schema,
    ToolContext,
    ToolHandler,
    foom,
    run_program,
    run_program_sync,
    start_program,
    tool,
)


@dataclass
class Verdict:
    urgent: bool


@dataclass
class Tenant:
    name: str


@tool
async def add(a: int, b: int) -> int:
    return a + b


@tool(parallel=True)
def whoami(ctx: ToolContext[Tenant]) -> str:
    return assert_type(ctx.run.business, Tenant).name


async def audit(ctx: ToolContext[Tenant], args: dict[str, Any], next: ToolHandler) -> object:
    return await next(ctx, args)


async def ask(agent: AgentRun) -> int:
    return await agent.value(int, "How many?")


class Bare(Program):
    async def main(self) -> int:
        return (
            await ask(self.agent)
            + await ask(self.agent.session())
            + await ask(self.agent.scope("s"))
        )


@foom.config(model="anthropic/claude-sonnet-5-6", max_budget_usd=2.00)
class Triage(Program[Tenant]):
    tools = (add, whoami, Bare, Agent(name="helper"))
    middleware = (audit,)

    async def main(self, text: str) -> Verdict:
        assert_type(self.agent.context.business, Tenant)
        assert_type(await self.agent.value(list[int], text), list[int])
        assert_type(await self.agent.value(Literal["a", "b"], text), Literal["a", "b"])
        assert_type(await self.agent.value(Verdict | None, text), Verdict | None)
        assert_type(await self.agent.value(Schema(Verdict), text), Verdict)
        assert_type(await self.agent.do(text, label="x"), None)
        assert_type(self.agent.session().with_options(thinking="low").fork(), AgentSession)
        assert_type(self.lookup(1), str)
        assert_type(await self.slow(), float)
        async for chunk in self.agent.prose(text):
            assert_type(chunk, str)
        async with asyncio.TaskGroup() as group:
            assert_type(group.create_task(self.agent.value(int, text)), asyncio.Task[int])
        return assert_type(await self.agent.value(Verdict, text), Verdict)

    @foom.expose(tool=True)
    def lookup(self, order: int) -> str:
        return str(order)

    @foom.expose
    @foom.config(thinking="high")
    async def slow(self) -> float:
        return 1.0


async def callers() -> None:
    assert_type(await run_program(Triage, "text", context=Tenant("a"), middleware=[audit]), Verdict)
    assert_type(await run_program(Triage(), "text"), Verdict)
    assert_type(run_program_sync(Bare), int)
    await assert_type(start_program(Bare, defaults={"retries": 1}), AgentResult[int])
    assert_type(await add(1, 2), int)
    assert_type(await add.invoke({"a": 1, "b": 2}), int)
    assert_type(await whoami.invoke(), str)
    agent = Agent(tools=[add, Triage], max_steps=5)
    assert_type(await agent.run("Go"), str)
    assert_type(await agent.run("Go", list[Verdict]), list[Verdict])
