"""Asking before a tool runs."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeAlias

import msgspec

from foomtime.calling import in_thread, resolved
from foomtime.context import ToolContext
from foomtime.errors import FoomtimeConfigError, ToolError
from foomtime.middleware import ToolHandler
from foomtime.schema import dump_json


class ApprovalRequest(msgspec.Struct, frozen=True):
    """A call that waits for a decision."""

    call_id: str
    tool_name: str
    arguments: Any
    """As JSON data, after middleware: what the tool will get."""


Approver: TypeAlias = Callable[[ApprovalRequest], bool | Awaitable[bool]]
"""Gives `True` or `False`, or raises `ToolError` to deny with a reason for the model."""


async def ask(approver: Approver, request: ApprovalRequest) -> str | None:
    """`None` if the call is approved, and otherwise the reason, which may be empty."""
    try:
        if iscoroutinefunction(approver):
            verdict = await approver(request)
        else:
            verdict = await resolved(await in_thread("approve", partial(approver, request)))
    except ToolError as error:
        return str(error)
    if not isinstance(verdict, bool):  # "no" is truthy
        raise FoomtimeConfigError(
            f"approve must return True or False, or raise ToolError(reason); got {verdict!r}."
        )
    return None if verdict else ""


def denial(tool_name: str, reason: str) -> ToolError:
    """What the caller of a denied call gets."""
    return ToolError(f"{tool_name} was denied, and did not run. {reason}".rstrip(), denied=True)


def no_approver(tool_name: str) -> FoomtimeConfigError:
    return FoomtimeConfigError(
        f"{tool_name} needs approval, and there is nobody to ask. Pass approve=, or give the run "
        "a journal= so that it can wait for a decision."
    )


def after_approval(approver: Approver | None, handler: ToolHandler) -> ToolHandler:
    """`handler`, behind `approver`."""

    async def guarded(context: ToolContext[Any], arguments: Any) -> Any:
        name = context.tool_name
        if approver is None:
            raise no_approver(name)
        shown = dump_json(arguments)
        request = ApprovalRequest(context.call_id, name, msgspec.json.decode(shown))
        if (reason := await ask(approver, request)) is not None:
            raise denial(name, reason)
        check_unchanged(name, shown, arguments)
        return await handler(context, arguments)

    return guarded


def check_unchanged(tool_name: str, approved: str, arguments: object) -> None:
    """Other tasks ran during the wait, and may share the objects in `arguments`."""
    if dump_json(arguments) != approved:
        raise FoomtimeConfigError(
            f"The arguments of {tool_name} changed while it waited for approval, so it did not "
            "run. Pass it a copy of any object that other code changes."
        )
