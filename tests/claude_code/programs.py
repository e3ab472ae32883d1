"""A program whose `main` is the test's own function."""

import asyncio

from foomtime import Program, run_program
from tests.claude_code.cli import MODEL


async def run(body, tools=(), **options):
    class Main(Program):
        async def main(self):
            return await body(self.agent)

    Main.tools = tools
    return await run_program(Main, **{"model": MODEL, **options})


def ask(**options):
    return run(lambda agent: agent.prose("Go."), **options)


def counter():
    """A tool, and the list of its calls."""
    calls = []

    def add(a: int, b: int = 0) -> int:
        """Add two numbers."""
        calls.append((a, b))
        return a + b

    return add, calls


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)
