"""The program of the stored samples. It must not change, and neither must they.

For a new format, add one: python -m tests.journal.sample tests/journal/samples/format-N.db
"""

import asyncio
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from foomtime import (
    Agent,
    FoomtimeHarnessRejectedError,
    FoomtimeSuspendedError,
    Image,
    Program,
    foom,
    run_program,
    tool,
)
from foomtime.journal import Journal
from foomtime.testing import ScriptedModel, call

EFFECTS = []


@dataclass
class Order:
    number: int
    tags: frozenset[str]


RESULT = (Order(7, frozenset("ab")), 3, "first", "second", "helped", "sent")


@tool
def photo(number: int) -> Image:
    """A picture of the parcel."""
    EFFECTS.append("photo")
    return Image(b"png", "image/png")


def fetch(number) -> Order:
    EFFECTS.append("fetch")
    return Order(number, frozenset("ab"))


def look_up(tenant):
    EFFECTS.append("look up")
    raise KeyError((tenant, b"id"))


class Sample(Program):
    tools = (photo,)

    @foom.expose(tool=True, approval=True, on_resume="skip")
    def send(self, text: str) -> None:
        EFFECTS.append("send")

    async def main(self, order: Order) -> tuple[Order, int, str, str, str, str]:
        async def branch():
            return await self.agent.step("fetch", fetch, order.number)

        fetched, _ = await asyncio.gather(branch(), branch())
        for tenant in ("acme", "globex"):
            with suppress(KeyError):
                await self.agent.step("look up", partial(look_up, tenant))
        await photo.invoke({"number": 1})
        with suppress(FoomtimeHarnessRejectedError):
            await self.agent.prose("Fail")
        urgency = await self.agent.scope("triage", max_budget_usd=1).value(int, "How urgent?")
        session = self.agent.session(system_prompt="Be brief.")
        said = [await session.prose("One"), await session.fork().prose("Two")]
        helped = await Agent(name="helper").run("Help", context="acme")
        return (fetched, urgency, *said, helped, await self.agent.prose("Send it"))


def script():
    return ScriptedModel(
        [
            FoomtimeHarnessRejectedError("No."),
            call("photo", {"number": 7}),
            call("foom_return", {"value": 3}),
            *("first", "second", "helped"),
            call("send", {"text": "Sorry"}),
            "sent",
        ]
    )


async def record(path):
    # A source names the file, which is on no other machine.
    journal, order = Journal(path).using(source="sample.py"), RESULT[0]
    approve = {"approve": lambda _: True}
    await run_program(Sample, order, journal=journal, run_id="finished", model=script(), **approve)
    with suppress(FoomtimeSuspendedError):
        await run_program(Sample, order, journal=journal, run_id="suspended", model=script())


if __name__ == "__main__":
    asyncio.run(record(sys.argv[1]))
