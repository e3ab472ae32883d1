from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foomtime import (
    AgentConfig,
    FoomtimeConfigError,
    Replace,
    duration_to_ms,
    merge_config,
    merge_config_chain,
)
from foomtime.config import ConfigOptions

texts = st.sampled_from(["", "a", "b"])
configs = st.builds(
    AgentConfig,
    model=st.sampled_from([None, "a/b", "c/d"]),
    system_prompt=st.none() | texts | texts.map(Replace),
    max_steps=st.none() | st.integers(1, 5),
    max_turn_duration=st.sampled_from([None, "60s", "1m", "2s", timedelta(seconds=2)]),
)


@settings(derandomize=True, max_examples=300)
@given(configs, configs, configs)
def test_merging_is_associative(a, b, c):
    assert merge_config(a, merge_config(b, c)) == merge_config_chain([a, b, c])


def test_each_rule():
    wide = AgentConfig(retries=5, system_prompt="a", max_budget_usd=1, max_turn_duration="1m")
    narrow = AgentConfig(retries=0, system_prompt="b", max_budget_usd=2, max_turn_duration="90s")
    assert merge_config(wide, narrow) == AgentConfig(
        retries=0, system_prompt="a\n\nb", max_budget_usd=1, max_turn_duration="1m"
    )
    assert ConfigOptions.__annotations__.keys() == AgentConfig.__annotations__.keys()


@pytest.mark.parametrize(
    "fields",
    [
        {"max_budget_usd": float("nan")},
        {"max_budget_usd": -1},
        {"max_steps": 0},
        {"max_steps": True},
        {"retries": 1.5},
        {"skills": "pdf"},
        {"model": ""},
        {"max_turn_duration": 30},
        {"temperature": 0},
    ],
)
def test_a_bad_field_is_named(fields):
    with pytest.raises(FoomtimeConfigError, match=next(iter(fields))):
        AgentConfig(**fields)


def test_durations():
    good = ["30s", "5m", "1.5h", timedelta(seconds=1)]
    assert [duration_to_ms(each) for each in good] == [30_000, 300_000, 5_400_000, 1000]
    assert {duration_to_ms(each) for each in ["", "5", "-1s", "1e3s", "5 m", "5s\n", 5]} == {None}
