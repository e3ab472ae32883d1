"""A workflow with typed values. As a script, it fails at "ship" or resumes from its stdin."""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from foomtime import Workflow, WorkflowError, WorkflowResumeState, WorkflowStep


class Size(enum.StrEnum):
    SMALL = "small"
    LARGE = "large"


@dataclass
class Order:
    items: tuple[str, ...]
    size: Size
    placed: date


@dataclass
class Invoice:
    order: Order
    total: Decimal
    discounts: dict[int, float]


def parse(text: str) -> Order:
    return Order(tuple(text.split()), Size.SMALL, date(2026, 1, 31))


async def bill(order: Order) -> Invoice:
    return Invoice(order, Decimal("19.90"), {2: 0.1})


def fulfilment(*, carrier_is_up: bool) -> Workflow[str, str]:
    def ship(invoice: Invoice) -> str:
        if not carrier_is_up:
            raise ConnectionError("no carrier")
        return repr(invoice)

    return Workflow(
        steps=[
            WorkflowStep(id="parse", run=parse),
            WorkflowStep(id="split", run=lambda o: o, when=lambda o: o.size is Size.LARGE),
            WorkflowStep(id="bill", run=bill),
            WorkflowStep(id="ship", run=ship),
        ]
    )


if __name__ == "__main__":
    saved = sys.stdin.buffer.read()
    try:
        state = WorkflowResumeState.from_json(saved) if saved else None
        result = fulfilment(carrier_is_up=bool(saved)).run_sync("tea 茶", resume_from=state)
        sys.stdout.buffer.write(result.output.encode())
    except WorkflowError as error:
        sys.stdout.buffer.write(error.resume_state.to_json().encode())
