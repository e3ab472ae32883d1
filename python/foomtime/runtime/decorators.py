"""`foom.config` and `foom.expose`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from types import FrameType
from typing import Any, TypeVar, Unpack, cast, overload

from foomtime.config import NO_CONFIG, AgentConfig, ConfigOptions, merge_config
from foomtime.errors import FoomtimeConfigError
from foomtime.runtime.frame import current_frame
from foomtime.schema import capture_scope
from foomtime.tools import EXPOSE_MARK, Exposed, ToolOptions, check_tool

Target = TypeVar("Target", bound=Callable[..., Any])

CONFIG_MARK = "__foomtime_config__"


class _Foom:
    """The decorators, under one name."""

    def config(self, **fields: Unpack[ConfigOptions]) -> Callable[[Target], Target]:
        """Set config for a program class, or for a method whoever calls it."""
        config = AgentConfig(**fields)

        def decorate(target: Target) -> Target:
            if not isinstance(target, type):
                return cast(Target, _configured(target, config))
            setattr(
                target, CONFIG_MARK, merge_config(config, vars(target).get(CONFIG_MARK, NO_CONFIG))
            )
            return cast(Target, target)

        return decorate

    @overload
    def expose(self, method: Target, /) -> Target: ...
    @overload
    def expose(
        self, /, *, tool: bool = ..., announcement: str = ..., **options: Unpack[ToolOptions]
    ) -> Callable[[Target], Target]: ...
    def expose(
        self,
        method: Any = None,
        /,
        *,
        tool: bool = False,
        announcement: str | None = None,
        **options: Unpack[ToolOptions],
    ) -> Any:
        """Let the model call a method: silently, with an `announcement`, or as a native `tool`."""
        exposed = Exposed(tool, announcement, options)
        if method is not None:
            return _mark(method, exposed, sys._getframe(1))
        return lambda method: _mark(method, exposed, sys._getframe(1))


foom = _Foom()


def _mark(method: Any, exposed: Exposed, frame: FrameType) -> Any:
    function = getattr(method, "__func__", method)
    if not inspect.isfunction(inspect.unwrap(function)):
        raise FoomtimeConfigError(f"foom.expose goes on a method; got {method!r}.")
    if function.__name__.startswith("_"):
        raise FoomtimeConfigError(
            f"{function.__name__} is private, and cannot be exposed. Drop the underscore."
        )
    check_tool(function.__name__, function, exposed.options)
    capture_scope(function, frame)
    setattr(function, EXPOSE_MARK, exposed)
    return method


def _configured(method: Any, config: AgentConfig) -> Callable[..., Any]:
    if (
        not inspect.isfunction(method)
        or inspect.isasyncgenfunction(method)
        or inspect.isgeneratorfunction(method)
    ):
        raise FoomtimeConfigError(
            f"foom.config goes on a class or a plain method, not on {method!r}. "
            "In a generator, use self.agent.with_options()."
        )

    def entered(args: tuple[Any, ...]) -> AbstractContextManager[None]:
        run = getattr(args[0], "_foomtime_run", None) if args else None
        frame = run.here() if run is not None else current_frame.get()
        return frame.in_method(method.__name__, wrapper, config) if frame else nullcontext()

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with entered(args):
            return await method(*args, **kwargs)

    def call_sync(*args: Any, **kwargs: Any) -> Any:
        with entered(args):
            return method(*args, **kwargs)

    # A sync wrapper round an async method does its work only when awaited.
    runs_later = inspect.iscoroutinefunction(method) or inspect.iscoroutinefunction(
        inspect.unwrap(method)
    )
    wrapper = wraps(method)(call_async if runs_later else call_sync)
    return wrapper
