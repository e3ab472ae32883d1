"""A step: an effect of the program's own, which a journal records."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from foomtime.calling import in_thread, is_async, resolved
from foomtime.errors import FoomtimeConfigError
from foomtime.runtime.frame import Frame
from foomtime.runtime.job import Job, Signal
from foomtime.schema import Schema
from foomtime.tools import OnResume, Tool, check_on_resume

if TYPE_CHECKING:
    from foomtime.runtime.durable.effects import StepEntry

T = TypeVar("T", covariant=True)


class Step(Job[T]):
    """Starts at once, like a turn. A sync function runs in a worker thread."""

    def __init__(
        self,
        outer: Frame,
        name: str,
        function: Callable[..., Any],
        arguments: tuple[object, ...],
        on_resume: OnResume,
        returns: Schema[Any] | None,
        path: tuple[str, ...],
        signal: Signal | None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise FoomtimeConfigError(f"A step needs a name, before its function; got {name!r}.")
        if not callable(function) or isinstance(function, Job):
            raise FoomtimeConfigError(
                f"The step {name!r} needs a function, not its result: step(name, function, *args)."
            )
        if isinstance(function, Tool):
            raise FoomtimeConfigError(f"A tool needs no step. Use {function.name}.invoke().")
        check_on_resume(name, on_resume)
        super().__init__(outer.job)
        self._name = name
        self._call = partial(function, *arguments)
        self._is_async = is_async(function)
        self.entry: StepEntry | None = None
        if outer.run.entry is not None:
            self.entry = outer.run.entry.step(name, path, function, arguments, on_resume, returns)
        span = outer.span and outer.span.child(self.account, "method", name)
        accounts = (*outer.accounts, self.account)
        self.frame = replace(outer, job=self, accounts=accounts, span=span, method=None)
        self._start(signal)

    async def _work(self) -> T:
        result: T = await (self._run() if self.entry is None else self.entry.perform(self._run))
        return result

    async def _run(self) -> Any:
        if self._is_async:
            return await self._call()
        return await resolved(await in_thread(f"The step {self._name}", self._call))

    async def _close(self, error: BaseException | None, result: Any) -> None:
        if self.entry is not None:
            self.entry.close()
        if self.frame.span is not None:
            self.frame.span.end(error)
