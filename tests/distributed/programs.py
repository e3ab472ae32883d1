"""What the test workers serve. Each effect leaves a line, with its process, in a ledger."""

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

from foomtime import Agent, Program, tool
from foomtime.testing import ScriptedModel, call


@dataclass
class Job:
    folder: str
    padding: str = ""


@dataclass
class Report:
    steps: list[str]
    size: int


def note(folder: str, what: str) -> str:
    with open(f"{folder}/ledger", "a") as ledger:
        ledger.write(f"{what} {os.getpid()}\n")
    return what


async def released(folder):
    while not Path(folder, "go").exists():
        await asyncio.sleep(0.05)


class Pauses(Program):
    """Waits between two effects."""

    async def main(self, job: Job) -> Report:
        first = await self.agent.step("note", note, job.folder, "first")
        note(job.folder, "waiting")
        try:
            await released(job.folder)
        finally:
            note(job.folder, "left")
        second = await self.agent.step("note", note, job.folder, "second")
        return Report([first, second], len(job.padding))


class Lingers(Program):
    """Waits inside an effect."""

    async def main(self, folder: str) -> str:
        async def slow() -> str:
            note(folder, "began")
            await released(folder)
            return note(folder, "ended")

        return await self.agent.step("slow", slow) + await self.agent.step("n", note, folder, "!")


class Blocks(Program):
    async def main(self, folder: str) -> None:
        note(folder, "began")
        time.sleep(7)


class Fails(Program):
    async def main(self, folder: str) -> str:
        note(folder, "began")
        if not Path(folder, "go").exists():
            raise KeyError("go")
        return "mended"


class Slips(Program):
    """Raises what is no `Exception`."""

    async def main(self, kind: str) -> None:
        if kind == "interrupt":
            raise KeyboardInterrupt
        helper = asyncio.create_task(asyncio.sleep(1))
        helper.cancel()
        await helper


@tool(approval=True)
def refund(folder: str) -> str:
    return note(folder, "refunded")


def reply(request):
    if request.step == 0:
        return call("refund", {"folder": request.prompt})
    return request.messages[-1].results[0].content


desk = Agent(name="desk", tools=[refund], model=ScriptedModel(reply))
