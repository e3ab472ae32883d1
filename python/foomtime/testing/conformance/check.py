"""A check, and the small assertions that checks are written with."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    contextmanager,
)
from typing import Any, Generic, TypeAlias, TypeVar

from foomtime.config import did_you_mean
from foomtime.errors import FoomtimeConfigError
from foomtime.testing.conformance.script import Answer, Play, Script

S = TypeVar("S")
Connect: TypeAlias = Callable[[Script], AbstractContextManager[S] | AbstractAsyncContextManager[S]]
"""Sets up a fake API that plays the script, and gives the subject that talks to it."""
Body: TypeAlias = Callable[[S, Script], Coroutine[Any, Any, None]]

DEFAULT_SECONDS = 60.0
_GRACE_SECONDS = 10.0


class ConformanceError(AssertionError):
    """A model or a harness broke its port's contract. `.failed` names the checks."""

    def __init__(self, message: str, failed: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.failed = failed


class Check(Generic[S]):
    """One rule of a port. `await check(connect)` raises `ConformanceError` if it is broken."""

    def __init__(self, body: Body[S], answer: Play, live: bool) -> None:
        self.name = body.__name__
        self.live = live
        """Whether it holds for any real model too, whatever that says."""
        self._body = body
        self._answer = answer

    def __repr__(self) -> str:
        return self.name

    async def __call__(self, connect: Connect[S], seconds: float = DEFAULT_SECONDS) -> None:
        script = Script(self._answer)
        async with connected(connect, script) as subject:
            # In a task, so that a subject that ignores cancellation cannot hang the suite.
            task = asyncio.create_task(self._body(subject, script))
            try:
                await asyncio.wait([task], timeout=seconds)
            finally:
                if late := task.cancel():
                    await asyncio.wait([task], timeout=_GRACE_SECONDS)
        error = task.exception() if task.done() and not task.cancelled() else None
        if late or task.cancelled():
            problem = f"it did not finish in {seconds:g} s" if late else "it was cancelled"
        elif error is None:
            return
        else:
            problem = str(error) if isinstance(error, ConformanceError) else f"raised {error!r}"
        raise ConformanceError(f"{self.name}: {problem}", (self.name,)) from error


class Checks(list[Check[S]]):
    """The checks of one port."""

    def add(self, answer: Answer | Play, *, live: bool = False) -> Callable[[Body[S]], Body[S]]:
        def register(body: Body[S]) -> Body[S]:
            self.append(Check(body, answer if callable(answer) else lambda _: answer, live))
            return body

        return register


@asynccontextmanager
async def connected(connect: Connect[S], script: Script) -> AsyncIterator[S]:
    manager = connect(script)
    if isinstance(manager, AbstractAsyncContextManager):
        async with manager as subject:
            yield subject
    else:
        with manager as subject:
            yield subject


async def run_checks(
    checks: Iterable[tuple[Check[Any], Connect[Any]]], skip: Iterable[str], seconds: float
) -> None:
    """Run them all, and raise one error that lists each failure."""
    named = {check.name: (check, connect) for check, connect in checks}
    for name in dict.fromkeys(skip):
        if named.pop(name, None) is None:
            raise FoomtimeConfigError(f"There is no check {name!r}.{did_you_mean(name, named)}")
    failures: dict[str, ConformanceError] = {}
    for name, (check, connect) in named.items():
        try:
            await check(connect, seconds)
        except ConformanceError as error:
            failures[name] = error
    if failures:
        lines = [f"{len(failures)} of {len(named)} checks failed:", *map(str, failures.values())]
        raise ConformanceError("\n- ".join(lines), tuple(failures))


def expect(condition: object, rule: str) -> None:
    if not condition:
        raise ConformanceError(rule)


def expect_equal(got: object, wanted: object, what: str) -> None:
    expect(got == wanted, f"{what} should be {wanted!r}, but is {repr(got)[:300]}")


@contextmanager
def expect_error(kind: type[BaseException], cause: str) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    except Exception as error:
        raise ConformanceError(f"{cause} should raise {kind.__name__}, not {error!r}") from error
    raise ConformanceError(f"{cause} should raise {kind.__name__}")


async def until(condition: Callable[[], object], work: asyncio.Future[Any]) -> None:
    """Wait for something that `work` brings about, perhaps in another thread."""
    while not condition():
        if work.done():
            raise ConformanceError(f"it ended too soon, with {work.result()!r}")
        await asyncio.sleep(0.005)
