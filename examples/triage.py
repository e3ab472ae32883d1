"""Triage support tickets: the model reads each one, looks its order up, and gives a typed verdict.

foomtime run examples/triage.py
foomtime run examples/triage.py '["Has order 1004 shipped yet?"]'
foomtime run examples/triage.py @examples/tickets.json --model anthropic/claude-sonnet-5-6
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from foomtime import Program, ToolError, foom

ORDERS = {
    1001: "oak dining table",
    1002: "wireless headphones",
    1003: "wool sweater",
    1004: "laptop",
}

TICKETS = (
    "Order 1001 arrived cracked. Please send me a new one.",
    "I sent order 1003 back, and I want my money back.",
    "It has been two weeks. Where is order 1002?",
)


@dataclass
class Verdict:
    product: str
    department: Literal["furniture", "electronics", "clothing"]


class Triage(Program):
    async def main(self, tickets: Sequence[str] = TICKETS) -> dict[str, Verdict]:
        return {
            ticket: await self.agent.value(Verdict, f"Triage this support ticket: {ticket}")
            for ticket in tickets
        }

    @foom.expose(tool=True)
    def lookup_order(self, order_id: int) -> str:
        """Find the product in an order."""
        if order_id not in ORDERS:
            raise ToolError(f"There is no order {order_id}.")
        return ORDERS[order_id]
