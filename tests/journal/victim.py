"""Fifty concurrent tickets, for a process that is killed. All that it does goes into a ledger."""

import asyncio
import os
import random
import signal
import threading
from contextlib import suppress

from foomtime import FoomtimeResumeError, Program, ToolContext, run_program_sync
from foomtime.schema import dump_json
from foomtime.testing import ScriptedModel, call

TICKETS = 50
EVENTS = TICKETS * 6
"""Four requests, a refund and a mail for each ticket."""


def work(folder, seed, kill_after=None):
    """Run or resume, and SIGKILL this process a random moment after event `kill_after`."""
    chance, events = random.Random(seed), 0
    ledger = os.open(f"{folder}/ledger", os.O_CREAT | os.O_APPEND | os.O_WRONLY)

    def note(*words):
        nonlocal events
        os.write(ledger, (" ".join(map(str, words)) + "\n").encode())
        events += 1
        if events == kill_after:
            if chance.random() < 0.3:
                os.kill(os.getpid(), signal.SIGKILL)
            threading.Timer(chance.random() / 200, os.kill, (os.getpid(), signal.SIGKILL)).start()

    async def pause():
        await asyncio.sleep(chance.random() / 100)

    async def reply(request):
        note("request", request.step, request.prompt)
        await pause()
        if request.prompt == "Sign off":
            return f"Regards {os.urandom(8).hex()}"
        ticket = int(request.prompt.split()[1])
        if request.needs_call:
            return call("foom_return", {"value": ticket * 3})
        if request.step == 0:
            return call("refund", {"ticket": ticket})
        return request.messages[-1].results[0].content

    async def refund(ticket: int, ctx: ToolContext) -> str:
        await pause()
        note("refund", ticket, ctx.call_id)
        await pause()
        return f"refunded {ticket}"

    class Desk(Program):
        tools = (refund,)

        async def main(self) -> list[tuple[int, str, int]]:
            return await asyncio.gather(*map(self.settle, range(TICKETS)))

        async def settle(self, ticket):
            await pause()
            amount = await self.agent.value(int, f"Price {ticket}")
            outcome = await self.agent.prose(f"Refund {ticket}")
            await pause()
            # The same prompt and the same step in every branch.
            signature = await self.agent.prose("Sign off")
            mailed = await self.agent.step(
                "mail", lambda: note("mail", ticket, signature) or ticket, on_resume="retry"
            )
            return amount, outcome, mailed

    with suppress(FoomtimeResumeError):
        options = {"journal": f"{folder}/runs.db", "run_id": "desk", "model": ScriptedModel(reply)}
        os.write(ledger, f"result {dump_json(run_program_sync(Desk, **options))}\n".encode())
