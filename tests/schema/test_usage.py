import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from foomtime.usage import PICOS_PER_USD, AgentUsage, UsageAccount, UsageDelta


def total(parts):
    account = UsageAccount()
    for part in parts:
        account.add(part)
    return account.usage


def test_an_empty_account():
    usage = UsageAccount().usage
    assert (usage.cost_usd, usage.calls, usage.total_tokens, usage.duration_ms) == (
        0.0,
        0,
        None,
        None,
    )
    assert usage == AgentUsage()


def test_the_fold():
    first = UsageDelta(input_tokens=40, cost_usd=0.1).stamped(2, 10.0, 11.0)
    second = UsageDelta(input_tokens=2, output_tokens=9, cost_usd=Decimal("0.2")).stamped(
        1, 10.5, 12.5
    )
    usage = total([first, second, UsageDelta(calls=0)])
    assert (usage.input_tokens, usage.total_tokens, usage.reasoning_tokens) == (42, 51, None)
    assert (usage.cost_usd, usage.cost_picos) == (0.3, 3 * PICOS_PER_USD // 10)
    assert (usage.calls, usage.max_call_depth, usage.duration_ms) == (2, 2, 2500)
    assert (
        repr(usage)
        == "AgentUsage(input_tokens=42, output_tokens=9, cost_usd=0.3, calls=2, max_call_depth=2)"
    )
    assert total([first, UsageDelta(), second]).cost_usd is None


def test_order_and_grouping_do_not_matter():
    rng = random.Random(1)
    for _ in range(200):
        deltas = [
            UsageDelta(
                output_tokens=rng.choice([None, rng.randrange(99)]),
                cost_usd=rng.choice([None, *[rng.random()] * 9]),
                calls=rng.randrange(2),
                started_at=rng.choice([None, rng.random()]),
            )
            for _ in range(6)
        ]
        part, cut = UsageAccount(), rng.randrange(7)
        part.add(total(deltas[:cut]))
        assert total(deltas) == total(deltas[::-1]) == total([part]) + total(deltas[cut:])


def test_values_survive_dicts_and_pickles():
    delta = UsageDelta(
        input_tokens=1, cost_picos=2**70 + 1, call_depth=3, started_at=1.0, ended_at=2.0
    )
    for value in (delta, total([delta]), total([UsageDelta()])):
        assert type(value)(**value.to_dict()) == pickle.loads(pickle.dumps(value)) == value
        with pytest.raises(AttributeError):
            value.calls = 5


@pytest.mark.parametrize(
    "fields",
    [
        {"cost_usd": -1},
        {"cost_usd": float("nan")},
        {"cost_usd": 1, "cost_picos": 1},
        {"input_tokens": -1},
    ],
)
def test_nonsense_is_refused(fields):
    with pytest.raises((ValueError, OverflowError)):
        UsageDelta(**fields)


def test_threads_share_an_account():
    account, delta = UsageAccount(), UsageDelta(cost_picos=1)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: [account.add(delta) for _ in range(10_000)], range(8)))
    assert account.usage.cost_picos == 80_000
