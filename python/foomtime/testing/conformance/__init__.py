"""Checks that a model or a harness keeps its port's contract. They need no test framework."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, nullcontext

from foomtime.config import ConfigOptions
from foomtime.models import Model
from foomtime.testing.conformance.check import (
    DEFAULT_SECONDS,
    Check,
    ConformanceError,
    Connect,
    connected,
    run_checks,
)
from foomtime.testing.conformance.harness import HARNESS_CHECKS
from foomtime.testing.conformance.model import MODEL_CHECKS
from foomtime.testing.conformance.script import Answer, Script

__all__ = [
    "HARNESS_CHECKS",
    "MODEL_CHECKS",
    "Answer",
    "Check",
    "ConformanceError",
    "Script",
    "check_harness",
    "check_live_model",
    "check_model",
]


async def check_harness(
    connect: Connect[ConfigOptions], *, skip: Iterable[str] = (), seconds: float = DEFAULT_SECONDS
) -> None:
    """Run every harness check. `connect(script)` gives the options that select the harness."""
    await run_checks([(check, connect) for check in HARNESS_CHECKS], skip, seconds)


async def check_model(
    connect: Connect[Model], *, skip: Iterable[str] = (), seconds: float = DEFAULT_SECONDS
) -> None:
    """Run every model check, and the harness checks on the model loop over this model."""

    @asynccontextmanager
    async def in_the_loop(script: Script) -> AsyncIterator[ConfigOptions]:
        async with connected(connect, script) as model:
            yield {"model": model}

    alone = [(check, connect) for check in MODEL_CHECKS]
    await run_checks([*alone, *((check, in_the_loop) for check in HARNESS_CHECKS)], skip, seconds)


async def check_live_model(
    model: Model, *, skip: Iterable[str] = (), seconds: float = DEFAULT_SECONDS
) -> None:
    """Run the checks that need no script, on a model that answers for itself."""
    live = [(check, lambda _: nullcontext(model)) for check in MODEL_CHECKS if check.live]
    await run_checks(live, skip, seconds)
