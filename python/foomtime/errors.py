"""Every error that foomtime raises. A `code` is never renamed or reused.

FoomtimeError
    FoomtimeAbortError
        FoomtimeTimeoutError, FoomtimeCancelledError
    ModelError
        FoomtimeHarnessError
            FoomtimeHarnessUnavailableError, FoomtimeHarnessRejectedError
    FoomtimeBudgetExceededError, FoomtimeTokenLimitExceededError
    FoomtimeCallDepthError, MaxStepsExceededError
    FoomtimeRepairExhaustedError, FoomtimeThrowError, FoomtimeDispatchError
    FoomtimeConfigError, FoomtimeInputError, FoomtimeConcurrencyError
    FoomtimeSuspendedError, FoomtimeResumeError
    SchemaError, ToolError, ToolNotFoundError, ToolValidationError, McpServerError
    PromptTemplateError, OutputParserError, WorkflowError
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from collections.abc import Iterable

    from foomtime.approval import ApprovalRequest
    from foomtime.compose.state import WorkflowResumeState
    from foomtime.journal import EntryInfo
    from foomtime.schema import Issue
    from foomtime.usage import AgentUsage

RepairChannel = Literal["args", "return", "dispatch"]


class FoomtimeError(Exception):
    """The root of the tree. Keyword arguments become `.data`."""

    code: str = "error"
    usage: AgentUsage | None = None
    """What the turn or run had used when it raised this."""

    def __init__(self, message: str = "", /, **data: Any) -> None:
        super().__init__(message)
        self.data = data


class FoomtimeAbortError(FoomtimeError):
    """The work was stopped before it finished."""

    code = "aborted"


class FoomtimeTimeoutError(FoomtimeAbortError):
    """A turn or a program ran past its duration."""

    code = "timeout"


class FoomtimeCancelledError(FoomtimeAbortError):
    """`.abort()` was called, or the `signal` was set."""

    code = "cancelled"


class ModelError(FoomtimeError):
    """The model gave no usable reply."""

    code = "model_error"


class FoomtimeHarnessError(ModelError):
    """The harness or the provider failed."""

    code = "harness_error"


class FoomtimeHarnessUnavailableError(FoomtimeHarnessError):
    """A passing failure, which is retried. `.data["retry_after"]` may hold seconds to wait."""

    code = "harness_unavailable"


class FoomtimeHarnessRejectedError(FoomtimeHarnessError):
    """The provider refused the request, and would refuse it again."""

    code = "harness_rejected"


class FoomtimeBudgetExceededError(FoomtimeError):
    """`max_budget_usd` cannot pay for the request."""

    code = "budget_exceeded"


class FoomtimeTokenLimitExceededError(FoomtimeError):
    """A token limit cut a reply off, or leaves no room for one."""

    code = "token_limit_exceeded"


class FoomtimeCallDepthError(FoomtimeError):
    """Turns are nested deeper than `max_call_depth`."""

    code = "call_depth_exceeded"


class MaxStepsExceededError(FoomtimeError):
    """A turn needed more than `max_steps` requests."""

    code = "max_steps_exceeded"


class FoomtimeRepairExhaustedError(FoomtimeError):
    """The model missed more than `repair_attempts` times in a row."""

    code = "repair_exhausted"

    def __init__(self, message: str = "", /, channel: RepairChannel = "args", **data: Any) -> None:
        super().__init__(message, channel=channel, **data)
        self.channel = channel


class FoomtimeThrowError(FoomtimeError):
    """The model gave up with `foom_throw`. `.code` is the model's own."""

    code = "error_unspecified"

    def __init__(self, message: str = "", /, code: str = "error_unspecified", **data: Any) -> None:
        super().__init__(message, **data)
        self.code = code


class FoomtimeDispatchError(FoomtimeError):
    """A method is exposed, but the instance has nothing callable under that name."""

    code = "dispatch_failed"


class FoomtimeConfigError(FoomtimeError):
    """An option, an annotation or a schema cannot be used."""

    code = "invalid_config"


class FoomtimeInputError(FoomtimeError):
    """The input does not fit the program."""

    code = "invalid_input"


class FoomtimeConcurrencyError(FoomtimeError):
    """A session or a program instance is used twice at once, or outside its run."""

    code = "concurrent_use"


class FoomtimeSuspendedError(FoomtimeError):
    """A journaled run waits for approvals."""

    code = "suspended"

    @property
    def run_id(self) -> str:
        return str(self.data.get("run_id", ""))

    @property
    def pending(self) -> tuple[ApprovalRequest, ...]:
        """Every call that waits."""
        return tuple(self.data.get("pending", ()))


class FoomtimeResumeError(FoomtimeError):
    """A journaled run cannot safely go on."""

    code = "resume_failed"

    @property
    def reason(self) -> str:
        """Such as `cut_off`, `drift`, `busy`, `fenced`, `damaged` or `storage`."""
        return str(self.data.get("reason", ""))

    @property
    def entries(self) -> tuple[EntryInfo, ...]:
        """Every effect that was cut off, or every entry that was not reached."""
        return tuple(self.data.get("entries", ()))


class SchemaError(FoomtimeError):
    """A value does not fit a schema. `.hint` is the text for the model."""

    # The extension fills these two itself, without calling `__init__`.
    __slots__ = ("_issues", "hint")
    code = "schema_mismatch"

    def __init__(self, hint: str = "", /, issues: Iterable[Issue] = (), **data: Any) -> None:
        super().__init__(hint, **data)
        self.hint = hint
        self._issues: Any = tuple(issues)

    @property
    def issues(self) -> tuple[Issue, ...]:
        """Each fault, with its `path`, `code` and `message`."""
        issues = self._issues
        return tuple(issues() if callable(issues) else issues)

    @functools.cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.hint, self.issues), self.__dict__


class ToolError(FoomtimeError):
    """Raise this in a tool to give the model the message as an error result."""

    code = "tool_error"


class ToolNotFoundError(FoomtimeError):
    """An agent's model kept calling a tool that does not exist."""

    code = "tool_not_found"


class ToolValidationError(FoomtimeError):
    """A tool's arguments do not fit its schema."""

    code = "tool_arguments_invalid"


class McpServerError(FoomtimeError):
    """An MCP server cannot be reached, has gone, or did not answer in time."""

    code = "mcp_server_failed"


class PromptTemplateError(FoomtimeError):
    """A prompt template is malformed, or lacks a variable."""

    code = "prompt_template_invalid"

    @property
    def missing(self) -> tuple[str, ...]:
        """Every variable that had no value."""
        return tuple(self.data.get("missing", ()))


class OutputParserError(FoomtimeError):
    """A model's text does not parse to the wanted type."""

    code = "output_unparsable"

    def __init__(self, message: str = "", /, text: str = "", **data: Any) -> None:
        super().__init__(message, **data)
        self.text = text
        """What the parser was given."""


class WorkflowError(FoomtimeError):
    """A workflow step failed, or a saved state does not fit the workflow."""

    code = "workflow_failed"

    def __init__(
        self, message: str = "", /, resume_state: WorkflowResumeState | None = None, **data: Any
    ) -> None:
        super().__init__(message, **data)
        self.step_id: str | None = data.get("step_id")
        """The step that failed, if one did."""
        # Typed so that the usual handler needs no check.
        self.resume_state: WorkflowResumeState | Any = resume_state
        """Where to go on from; `None` where no state exists, as for damaged JSON."""
