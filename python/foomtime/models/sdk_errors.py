"""Turns the errors of the Anthropic and OpenAI SDKs, which have one shape, into ours."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import httpx2

from foomtime.errors import (
    FoomtimeHarnessError,
    FoomtimeHarnessRejectedError,
    FoomtimeHarnessUnavailableError,
)
from foomtime.models.failures import one_line, reported_failure
from foomtime.models.port import ReplyProgress

NO_KEY = "no-key"
"""Stands in for a key, which the SDKs insist on even for a server that takes none."""

# A gateway that gives up says nothing of the request behind it, which may run on and be billed.
_FAILED_UNBILLED = (500, 503, 529)
_NEVER_CONNECTED = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_SHORTEST_SECRET = 8


@contextmanager
def translated_errors(
    sdk: Any, client: Any, model_name: str, progress: ReplyProgress | None = None
) -> Iterator[None]:
    """Raise our errors for the SDK's, without the key, and say where nothing was billed."""
    try:
        yield
    except (FoomtimeHarnessError, sdk.APIError.__base__, httpx2.RequestError) as error:
        failure, unbilled = _translate(error, sdk, client, model_name)
        if unbilled and progress is not None:
            progress.unbilled()
        key = getattr(client, "api_key", None) or getattr(client, "auth_token", None) or ""
        if key == NO_KEY and failure.data.get("reason") == "auth":
            failure.args = (f"{failure} No key was sent to this address: pass api_key=.",)
        authorization = client.default_headers.get("Authorization")
        secrets = (key, authorization.rpartition(" ")[2] if isinstance(authorization, str) else "")
        # Some servers quote the credential, and error trackers walk the whole chain.
        quoted = [s for s in secrets if len(s) >= _SHORTEST_SECRET and s in f"{error} {failure}"]
        for secret in quoted:
            for each in (error, failure):
                each.args = (str(each).replace(secret, "[API key]"),)
        if quoted:
            vars(error).update(dict.fromkeys(vars(error).keys() & {"message", "body"}, ""))
            raise failure from None
        if failure is error:
            raise
        raise failure from error


def _translate(error: Any, sdk: Any, client: Any, name: str) -> tuple[FoomtimeHarnessError, bool]:
    """Our error, and whether the request certainly cost nothing."""
    if isinstance(error, FoomtimeHarnessError):
        return error, False
    if isinstance(error, sdk.APIStatusError):
        status = error.status_code
        unbilled = status in _FAILED_UNBILLED or (status < 500 and status not in (408, 499))
        return reported_failure(name, error.body, status, error.response.headers), unbilled
    if not isinstance(error, (sdk.APIConnectionError, httpx2.RequestError)):
        message = f"Cannot use {name}: {one_line(str(error))}"
        return FoomtimeHarnessRejectedError(message, reason="auth"), True
    cause = error if isinstance(error, httpx2.RequestError) else error.__cause__ or error
    unsent = isinstance(cause, _NEVER_CONNECTED)
    if unsent:
        message = (
            f"Cannot reach {name} at {client.base_url.netloc.decode()} "
            f"({one_line(str(cause)) or type(cause).__name__}). "
            "Check the network, and that the server is up."
        )
    elif isinstance(cause, httpx2.TimeoutException):
        message = f"{name} went silent for too long. Try again, or raise idle_seconds."
    else:
        message = f"The connection to {name} broke ({type(cause).__name__}). Try again."
    return FoomtimeHarnessUnavailableError(message, reason="connection"), unsent
