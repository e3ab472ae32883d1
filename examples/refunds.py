"""Refunds that survive a crash, and wait for a person above $100.

    foomtime run examples/refunds.py --journal runs.db --run-id monday

Kill it at any moment and run it again: no refund is paid twice. On a terminal it asks about large
refunds. With --no-prompt it is suspended instead, and prints the commands that take it further.
"""

import asyncio
from dataclasses import dataclass

from foomtime import Program, ToolContext, ToolError, foom, tool

SMALL_DOLLARS = 100
PAID = {7: 40, 8: 900, 9: 15}


@dataclass(frozen=True)
class Ticket:
    order_id: int
    text: str


@dataclass
class Outcome:
    order_id: int
    refunded_dollars: int
    reply: str


TICKETS = (
    Ticket(7, "I was charged $40, but the parcel never came."),
    Ticket(8, "The $900 desk arrived broken in two."),
    Ticket(9, "Can I change the colour of my $15 lamp?"),
)


def pay(order_id: int, dollars: int, idempotency_key: str) -> str:
    """Stands in for a payment provider."""
    if not 0 < dollars <= PAID.get(order_id, 0):
        raise ToolError(f"Order {order_id} has ${PAID.get(order_id, 0)} to refund.")
    print(f"Paid ${dollars} back for order {order_id} ({idempotency_key}).")
    return f"Refunded ${dollars}."


@tool
def refund(order_id: int, dollars: int, ctx: ToolContext) -> str:
    """Refund up to $100 of an order."""
    if dollars > SMALL_DOLLARS:
        raise ToolError("That needs large_refund.")
    return pay(order_id, dollars, ctx.call_id)


@tool(approval=True)
def large_refund(order_id: int, dollars: int, ctx: ToolContext) -> str:
    """Refund more than $100 of an order. A person must agree."""
    return pay(order_id, dollars, ctx.call_id)


def send_mail(order_id: int, text: str) -> None:
    print(f"To the buyer of order {order_id}: {text}")


@foom.config(model="anthropic/claude-sonnet-5-6", max_budget_usd=2.00)
class Refunds(Program):
    tools = (refund, large_refund)

    async def main(self, tickets: tuple[Ticket, ...] = TICKETS) -> list[Outcome]:
        return await asyncio.gather(*map(self.settle, tickets))

    async def settle(self, ticket: Ticket) -> Outcome:
        prompt = (
            f"Settle this ticket of order {ticket.order_id}, with a refund if due: {ticket.text}"
        )
        outcome = await self.agent.value(Outcome, prompt)
        await self.agent.step("mail", send_mail, ticket.order_id, outcome.reply)
        return outcome
