"""Scores examples/triage.py on model-labelled tickets other than its own.

python -m tests.local.score_triage [MODEL]
"""

import asyncio
import json
import sys
from pathlib import Path
from unittest.mock import patch

from examples import triage
from foomtime import run_program
from foomtime.models.resolve import DEFAULT_MODEL

CASES = json.loads(Path(__file__).with_name("held_out.json").read_bytes())


class Orders(dict):
    """Orders that remember which ones were asked for."""

    def __init__(self, orders):
        super().__init__(orders)
        self.asked = []

    def __contains__(self, order_id):
        self.asked.append(order_id)
        return super().__contains__(order_id)


async def mistakes(case, model):
    """What the example got wrong on one ticket, by field."""
    orders = Orders({case["order_id"]: case["product"]} if case["order_id"] else {})
    with patch.object(triage, "ORDERS", orders):
        verdicts = await run_program(triage.Triage, [case["ticket"]], model=model)
    verdict = verdicts[case["ticket"]]
    print(case["ticket"], verdict, sep="\n  ", flush=True)
    wrong = {}
    if verdict.department != case["department"]:
        wrong["department"] = verdict.department
    if case["product"] not in verdict.product.lower():
        wrong["product"] = verdict.product
    if orders.asked != list(orders):
        wrong["looked_up"] = orders.asked
    return wrong


async def main(model=DEFAULT_MODEL):
    right = 0
    for case in CASES:
        wrong = await mistakes(case, model)
        right += not wrong
        print(" ", wrong or "right", flush=True)
    print(f"{right} of {len(CASES)} wholly right")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
