"""What follows a call: config, caps, accounts and the trace's parent span."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from foomtime.config import NO_CONFIG, AgentConfig, merge_config
from foomtime.errors import FoomtimeConcurrencyError
from foomtime.runtime.limits import Cap, caps_declared_by
from foomtime.trace.events import Event, Listener, SpanEnd, SpanKind, SpanStart
from foomtime.usage import UsageAccount

if TYPE_CHECKING:
    from foomtime.runtime.job import Job
    from foomtime.runtime.run import Run

_span_ids = count(1)


class Span:
    """A node of the trace. None exists where nobody listens."""

    __slots__ = ("account", "emit", "id")

    def __init__(
        self,
        emit: Callable[[Event], None],
        parent: Span | None,
        account: UsageAccount,
        kind: SpanKind,
        name: str,
        **details: str | None,
    ) -> None:
        self.id = next(_span_ids)
        self.emit = emit
        self.account = account
        emit(SpanStart(time.time(), self.id, parent.id if parent else None, kind, name, **details))

    def child(
        self, account: UsageAccount, kind: SpanKind, name: str, **details: str | None
    ) -> Span:
        return Span(self.emit, self, account, kind, name, **details)

    def record(self, event: Callable[..., Event], *fields: object) -> None:
        """Emit an event of this span, given the fields that follow `time` and `span`."""
        self.emit(event(time.time(), self.id, *fields))

    def end(self, error: BaseException | None = None, output: str | None = None) -> None:
        failure = () if error is None else (type(error).__name__, str(error))
        self.record(SpanEnd, self.account.usage, output, *failure)


class Frame(Struct):
    """Not changed once it is in use: a narrower scope makes a new one."""

    run: Run[Any]
    job: Job[Any]
    """The run or turn that stops whatever starts here."""
    config: AgentConfig
    caps: tuple[Cap, ...]
    accounts: tuple[UsageAccount, ...]
    depth: int
    """How many turns enclose this code."""
    span: Span | None
    method: object = None
    """The function that dispatch opened this span for, whose own config then opens none."""

    @contextmanager
    def in_method(
        self, name: str, method: object, config: AgentConfig = NO_CONFIG, **details: str | None
    ) -> Iterator[None]:
        """Run a method's body under its own config and caps, and its span if there is a trace."""
        inner = replace(
            self,
            config=merge_config(self.config, config),
            caps=self.caps + caps_declared_by(config),
            method=None,
        )
        span = None
        if self.span is not None and self.method is not method:
            span = inner.span = self.span.child(UsageAccount(), "method", name, **details)
            inner.accounts += (span.account,)
            inner.method = method if config is NO_CONFIG else None
        deadline = self.run.tighter_deadline(config)
        token = current_frame.set(inner)
        error = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            current_frame.reset(token)
            if deadline is not None:
                deadline.cancel()
            if span is not None:
                span.end(error)


current_frame: ContextVar[Frame | None] = ContextVar("foomtime_frame", default=None)


def enclosing_frame() -> Frame | None:
    """The frame that new work nests in, if the calling code is part of a run."""
    frame = current_frame.get()
    if frame is not None and frame.job.nearest_open() is None:
        raise FoomtimeConcurrencyError(
            f"This code has outlived the run of {frame.run.name}, so that run's caps and guards "
            "cannot cover it. Finish it before main returns, or detach it on purpose with "
            "asyncio.create_task(work, context=contextvars.Context())."
        )
    return frame


def guarded(listener: Listener, outer: Callable[[Event], None] | None) -> Callable[[Event], None]:
    """Deliver to `listener` and then to `outer`. A listener's failure is logged, once."""
    failed = False

    def emit(event: Event) -> None:
        nonlocal failed
        try:
            listener(event)
        except Exception:
            if not failed:
                failed = True
                log_failure("on_event raised. The run goes on, and later failures are not logged.")
        if outer is not None:
            outer(event)

    return emit


def log_failure(message: str, error: BaseException | None = None) -> None:
    """Log an exception that has no awaiter to go to."""
    import logging

    logging.getLogger("foomtime").error(message, exc_info=error or True)
