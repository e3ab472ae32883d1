"""Options, and the pure cascade that merges them."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import timedelta
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeAlias, TypedDict, Unpack

import msgspec

from foomtime.errors import FoomtimeConfigError

if TYPE_CHECKING:
    from foomtime.harness import OpenSession
    from foomtime.models import Model

Duration: TypeAlias = str | timedelta
ThinkingLevel: TypeAlias = Literal["low", "medium", "high"] | str

DEFAULT_RETRIES = 2
DEFAULT_REPAIR_ATTEMPTS = 3
DEFAULT_MAX_REPLY_TOKENS = 16_000
DEFAULT_MAX_CALL_DEPTH = 16
DEFAULT_MAX_STEPS = 50
DEFAULT_MAX_CONCURRENCY = 64


class Replace(msgspec.Struct, frozen=True):
    """A system prompt that discards the wider ones."""

    text: str


class ConfigOptions(TypedDict, total=False):
    """The fields of `AgentConfig`, as keywords. `None` leaves a field unset."""

    model: str | Model | None
    harness: str | OpenSession | None
    thinking: ThinkingLevel | None
    retries: int | None
    repair_attempts: int | None
    max_reply_tokens: int | None
    harness_tools: Sequence[str] | None
    skills: Sequence[str] | None
    plugins: Sequence[str] | None
    system_prompt: str | Replace | None
    max_budget_usd: float | None
    max_output_tokens: int | None
    max_call_depth: int | None
    max_steps: int | None
    max_concurrency: int | None
    max_turn_duration: Duration | None
    max_program_duration: Duration | None


class AgentConfig:
    """One scope's settings, checked and immutable. An unset field reads as `None`."""

    model: str | Model | None = None
    harness: str | OpenSession | None = None
    thinking: ThinkingLevel | None = None
    retries: int | None = None
    repair_attempts: int | None = None
    max_reply_tokens: int | None = None
    harness_tools: tuple[str, ...] | None = None
    skills: tuple[str, ...] | None = None
    plugins: tuple[str, ...] | None = None
    system_prompt: str | Replace | None = None
    max_budget_usd: float | None = None
    max_output_tokens: int | None = None
    max_call_depth: int | None = None
    max_steps: int | None = None
    max_concurrency: int | None = None
    max_turn_duration: Duration | None = None
    max_program_duration: Duration | None = None

    def __init__(self, **fields: Unpack[ConfigOptions]) -> None:
        for name, value in fields.items():
            rule = _RULES.get(name)
            if rule is None:
                raise FoomtimeConfigError(
                    f"There is no option {name!r} here.{did_you_mean(name, _RULES)} "
                    f"Config fields: {', '.join(_RULES)}."
                )
            if value is None:
                continue
            if not rule.accepts(value):
                raise FoomtimeConfigError(f"{name} must be {rule.expected}; got {value!r}.")
            self.__dict__[name] = tuple(value) if isinstance(value, list) else value

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError("AgentConfig is immutable; use merge_config().")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AgentConfig) and self.__dict__ == other.__dict__

    def __hash__(self) -> int:
        return hash(frozenset(self.__dict__))

    def __repr__(self) -> str:
        return f"AgentConfig({', '.join(f'{k}={v!r}' for k, v in self.__dict__.items())})"


def as_config(fields: AgentConfig | Mapping[str, Any] | None) -> AgentConfig:
    """Take a config in any of the forms that options accept."""
    if isinstance(fields, AgentConfig):
        return fields
    return AgentConfig(**fields) if fields else NO_CONFIG


def merge_config(wider: AgentConfig, narrower: AgentConfig) -> AgentConfig:
    """Apply `narrower` inside `wider`. Pure and associative."""
    if not narrower.__dict__:
        return wider
    if not wider.__dict__:
        return narrower
    fields = wider.__dict__.copy()
    for name, value in narrower.__dict__.items():
        fields[name] = _RULES[name].merge(fields[name], value) if name in fields else value
    return _from_checked(fields)


def merge_config_chain(configs: Iterable[AgentConfig]) -> AgentConfig:
    """Fold configs, widest first."""
    return reduce(merge_config, configs, NO_CONFIG)


def limits_of(config: AgentConfig) -> AgentConfig:
    """The fields that only tighten, which everything nested inherits."""
    return _from_checked({k: v for k, v in config.__dict__.items() if k in _LIMITS})


def with_depth_from(config: AgentConfig, depth: int) -> AgentConfig:
    """`config` for a run that starts inside `depth` turns."""
    return _from_checked(
        {**config.__dict__, "max_call_depth": (config.max_call_depth or 0) + depth}
    )


def _from_checked(fields: dict[str, Any]) -> AgentConfig:
    config = object.__new__(AgentConfig)
    config.__dict__.update(fields)
    return config


_DURATION = re.compile(r"([0-9]{1,15}(?:\.[0-9]{1,15})?)(ms|s|m|h)")
_UNIT_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000}


def duration_to_ms(duration: object) -> float | None:
    """Milliseconds in `"30s"`, `"5m"`, `"1.5h"`, `"250ms"` or a `timedelta`; else `None`."""
    if isinstance(duration, timedelta):
        return duration.total_seconds() * 1000 if duration >= timedelta(0) else None
    match = _DURATION.fullmatch(duration) if isinstance(duration, str) else None
    return float(match[1]) * _UNIT_MS[match[2]] if match else None


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence, after a space, that suggests the nearest name; empty if none is near."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:100], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def _nearest(wider: object, narrower: object) -> object:
    return narrower


def _shorter(wider: Duration, narrower: Duration) -> Duration:
    return min(wider, narrower, key=lambda duration: duration_to_ms(duration) or 0)


def _compose(wider: str | Replace, narrower: str | Replace) -> str | Replace:
    if isinstance(narrower, Replace):
        return narrower
    text = "\n\n".join(filter(None, (prompt_text(wider), narrower)))
    return Replace(text) if isinstance(wider, Replace) else text


def prompt_text(system_prompt: str | Replace | None) -> str:
    """The text of a merged system prompt."""
    return system_prompt.text if isinstance(system_prompt, Replace) else system_prompt or ""


class _Rule(msgspec.Struct, frozen=True):
    expected: str
    accepts: Callable[[Any], object]
    merge: Callable[[Any, Any], object] = _nearest


def _whole(least: int, merge: Callable[[Any, Any], object] = _nearest) -> _Rule:
    return _Rule(f"a whole number, {least} or more", lambda v: type(v) is int and v >= least, merge)


def _is_name(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _is_model(value: object) -> bool:
    return _is_name(value) or (hasattr(value, "reply") and not isinstance(value, type))


_NAMES = _Rule("a list of names", lambda v: isinstance(v, (list, tuple)) and all(map(_is_name, v)))
_SPAN = _Rule('a duration above zero, such as "30s", "5m" or a timedelta', duration_to_ms, _shorter)
_RULES = {
    "model": _Rule('a Model instance or a "provider/id"', _is_model),
    "harness": _Rule("a harness or its name", lambda v: _is_name(v) or callable(v)),
    "thinking": _Rule('"low", "medium", "high" or a provider\'s own level', _is_name),
    "retries": _whole(0),
    "repair_attempts": _whole(0),
    "max_reply_tokens": _whole(1),
    "harness_tools": _NAMES,
    "skills": _NAMES,
    "plugins": _NAMES,
    "system_prompt": _Rule(
        "text or Replace(text)", lambda v: isinstance(getattr(v, "text", v), str), _compose
    ),
    "max_budget_usd": _Rule(
        "a finite int or float, 0 or more",
        lambda v: isinstance(v, (int, float)) and not isinstance(v, bool) and 0 <= v < math.inf,
        min,
    ),
    "max_output_tokens": _whole(1, min),
    "max_call_depth": _whole(1, min),
    "max_steps": _whole(1, min),
    "max_concurrency": _whole(1, min),
    "max_turn_duration": _SPAN,
    "max_program_duration": _SPAN,
}
_LIMITS = frozenset(name for name, rule in _RULES.items() if rule.merge in (min, _shorter))

NO_CONFIG = AgentConfig()
