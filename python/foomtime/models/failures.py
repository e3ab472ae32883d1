"""Sorts a provider's failures into those that may pass and those that will not."""

from __future__ import annotations

from foomtime.errors import (
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)

_LONGEST_DETAIL = 600


def reported_failure(model_name: str, error: object) -> FoomtimeHarnessError:
    """The error for a failure that a server described in its stream."""
    fields = error if isinstance(error, dict) else {"message": error}
    status = fields.get("code")
    detail = str(fields.get("message"))[:_LONGEST_DETAIL]
    if isinstance(status, int) and 400 <= status < 500 and status not in (408, 409, 429):
        return FoomtimeHarnessRejectedError(f"{model_name} rejected the request: {detail}")
    return FoomtimeHarnessUnavailableError(f"{model_name} failed: {detail}")


def refusal(model_name: str, detail: str) -> FoomtimeHarnessRejectedError:
    """The model, or a filter in front of it, declined to answer."""
    return FoomtimeHarnessRejectedError(
        f"{model_name} declined to answer ({detail[:_LONGEST_DETAIL]}). "
        "Reword the prompt, or use another model.",
        reason="refusal",
    )


def stream_stopped(model_name: str) -> FoomtimeHarnessUnavailableError:
    """The stream closed without an error, before the reply's end."""
    return FoomtimeHarnessUnavailableError(
        f"The stream from {model_name} stopped before the reply was complete. Try again."
    )
