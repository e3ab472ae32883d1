"""Sorts a provider's failures into those that may pass and those that will not."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz

from foomtime.errors import (
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)

_LONGEST_DETAIL = 600

# An error inside a stream has no status of its own. These are the ones that it would have had.
_STATUS_OF_CODE = {
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "throttlingexception": 429,
}
_BAD_REQUEST_WORDS = ("invalid", "validation", "policy", "image", "mismatch")
_QUOTA_WORDS = (
    "insufficient_quota",
    "billing_hard_limit",
    "credit_balance",
    "credit balance",
    "spend_limit",
    "usage_limit",
    "api usage limits",
)
_CONTEXT_WORDS = (
    "context_length",
    "context length",
    "context size",
    "context window",
    "prompt is too long",
    "input is too long",
)
_ADVICE = {
    "rate_limit": "Lower max_concurrency, or raise retries.",
    "server": "Try again later, or put another model behind it with FallbackModel.",
    "quota": "The account's credit or spending limit is used up; raise it with the provider.",
    "context": "Shorten the prompt, start a new session, or lower max_reply_tokens.",
    "auth": "Check the API key, and that it may use this model.",
    "not_found": "Check the model's id, and the base URL if you set one.",
    "thinking": "Try another thinking level, or leave thinking unset.",
    "invalid_request": "",
}


def reported_failure(
    model_name: str,
    error: object,
    status: int | None = None,
    headers: Mapping[str, str] | None = None,
) -> FoomtimeHarnessError:
    """The error for a failure that a server described, with a status or inside a stream."""
    if isinstance(error, list) and error:
        error = error[0]
    if isinstance(error, dict):
        error = error.get("error") or error
    fields = error if isinstance(error, dict) else {"message": error}
    details = fields.get("details")
    cause = details.get("error_code") if isinstance(details, dict) else None
    codes = [str(code).lower() for code in (cause, fields.get("code"), fields.get("type")) if code]
    detail = one_line(str(fields.get("message") or error or "no details"))
    reason = _reason(status or _implied_status(codes), " ".join([*codes, detail.lower()]))
    headers = headers or {}
    said = f"answered {status}" if status else "failed in mid-reply"
    message = f"{model_name} {said}: {detail.rstrip('.')}. {_ADVICE[reason]}".rstrip()
    data = {
        "reason": reason,
        "status": status,
        "request_id": headers.get("request-id") or headers.get("x-request-id"),
    }
    may_pass = {"true": reason != "quota", "false": False}.get(
        headers.get("x-should-retry", ""), reason in ("rate_limit", "server")
    )
    if may_pass:
        return FoomtimeHarnessUnavailableError(message, retry_after=_retry_after(headers), **data)
    return FoomtimeHarnessRejectedError(message, **data)


def refusal(model_name: str, detail: str) -> FoomtimeHarnessRejectedError:
    """The model, or a filter in front of it, declined to answer."""
    return FoomtimeHarnessRejectedError(
        f"{model_name} declined to answer ({one_line(detail)}). "
        "Reword the prompt, or use another model.",
        reason="refusal",
    )


def stream_stopped(model_name: str) -> FoomtimeHarnessUnavailableError:
    """The stream closed without an error, before the reply's end."""
    return FoomtimeHarnessUnavailableError(
        f"The stream from {model_name} stopped before the reply was complete. Try again.",
        reason="connection",
    )


def abandoned(model_name: str, stop: object, *, may_pass: bool) -> FoomtimeHarnessError:
    """The server ended a reply for a reason that leaves nothing to use."""
    message = f"{model_name} abandoned its reply ({one_line(str(stop))}). "
    if may_pass:
        return FoomtimeHarnessUnavailableError(message + "Try again.", reason="server")
    return FoomtimeHarnessRejectedError(message + "Use another model.", reason="unknown_stop")


def one_line(text: str) -> str:
    """A server's words, short and free of control characters."""
    printable = (char if char.isprintable() else " " for char in text[:_LONGEST_DETAIL])
    return " ".join("".join(printable).split())


def _implied_status(codes: list[str]) -> int:
    for code in codes:
        if code in _STATUS_OF_CODE:
            return _STATUS_OF_CODE[code]
        if len(code) == 3 and code.isdecimal():
            return int(code)
        if any(word in code for word in (*_BAD_REQUEST_WORDS, *_CONTEXT_WORDS)):
            return 400
    return 500


def _reason(status: int, text: str) -> str:
    if status == 402 or any(word in text for word in _QUOTA_WORDS):
        return "quota"
    if status == 429:
        return "rate_limit"
    if status in (408, 409) or (status >= 500 and status != 501):
        return "server"
    if status in (401, 403):
        return "auth"
    if status == 404:
        return "not_found"
    if status == 413 or any(word in text for word in _CONTEXT_WORDS):
        return "context"
    if "support" in text and any(word in text for word in ("effort", "thinking", "reasoning")):
        return "thinking"
    return "invalid_request"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value) * unit
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0)
    return None
