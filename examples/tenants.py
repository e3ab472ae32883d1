"""One agent for many tenants, with a guard and an audit log round every tool call.

python examples/tenants.py anthropic/claude-sonnet-5-6
"""

import asyncio
import sys
from dataclasses import dataclass
from typing import Any

from foomtime import Agent, ToolContext, ToolError, ToolHandler, tool
from foomtime.models import Model


@dataclass(frozen=True)
class Tenant:
    name: str
    refund_limit: int


ORDERS = {"acme": {7: 40}, "globex": {7: 900}}
AUDIT_LOG: list[str] = []


@tool
async def refund(order_id: int, amount: int, ctx: ToolContext[Tenant]) -> str:
    """Refund part or all of an order, in whole dollars."""
    paid = ORDERS[ctx.run.business.name].get(order_id, 0)
    if not 0 < amount <= paid:
        raise ToolError(f"Order {order_id} has ${paid} to refund.")
    ORDERS[ctx.run.business.name][order_id] -= amount
    return f"Refunded ${amount}."


async def guard(ctx: ToolContext[Tenant], args: dict[str, Any], next: ToolHandler) -> object:
    if ctx.tool_name == "refund" and args["amount"] > ctx.run.business.refund_limit:
        raise ToolError("That is over this account's refund limit.")
    return await next(ctx, args)


async def audit(ctx: ToolContext[Tenant], args: dict[str, Any], next: ToolHandler) -> object:
    outcome = "failed"
    try:
        result = await next(ctx, args)
        outcome = "done"
        return result
    finally:
        AUDIT_LOG.append(f"{ctx.run.business.name} {ctx.tool_name} {args}: {outcome}")


support = Agent(name="support", instructions="You handle refunds.", tools=[refund])


async def handle(tenant: Tenant, message: str, model: str | Model) -> str:
    """What a request handler calls. Run middleware also covers any nested agent."""
    return await support.run(
        message, model=model, context=tenant, middleware=[audit, guard], max_budget_usd=0.25
    )


async def main(model: str | Model) -> None:
    answers = await asyncio.gather(
        handle(Tenant("acme", refund_limit=100), "Refund $40 of order 7.", model),
        handle(Tenant("globex", refund_limit=100), "Refund $900 of order 7.", model),
    )
    print(*answers, *AUDIT_LOG, sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
