"""The options of the adapters for HTTP APIs, and what can be wrong with them."""

from __future__ import annotations

import inspect
import math
from base64 import b64encode
from collections.abc import Mapping
from typing import Any, TypedDict
from urllib.parse import unquote_to_bytes, urlsplit

import msgspec

from foomtime.config import did_you_mean
from foomtime.errors import FoomtimeConfigError
from foomtime.models.price import Price

_OUR_FIELDS = frozenset(
    ("model", "messages", "input", "system", "instructions", "tools", "stream", "n")
) | {"max_tokens", "max_output_tokens", "max_completion_tokens"}


class RemoteOptions(TypedDict, total=False):
    """The keywords that follow a model's id."""

    base_url: str | None
    """Another server's address. The key in the environment is not sent there."""
    api_key: str | None
    """The key, where it is not the environment's."""
    client: Any
    """Your own async SDK client, which you close. Its retries are not used."""
    price: Price | None
    """The price, where none is listed or yours differs."""
    max_reply_tokens: int | None
    """The model's own limit on one reply."""
    idle_seconds: float | None
    """The longest silence to wait through, in place of the SDK's default."""
    extra_body: Mapping[str, Any] | None
    """More fields for each request."""


def problem_with(id: object, options: Mapping[str, Any]) -> str | None:
    """What is wrong, if anything, in words that follow the name of the model's class."""
    known = RemoteOptions.__annotations__
    for name in options.keys() - known.keys():
        return (
            f"has no option {name!r}.{did_you_mean(name, known)} "
            "A field of the request, such as temperature, goes in extra_body={...}"
        )
    client, key = options.get("client"), options.get("api_key")
    extra_body = dict(options.get("extra_body") or {})
    if not isinstance(id, str) or not id.strip():
        return f"needs the provider's id for the model; got {id!r}"
    if client is not None and not inspect.iscoroutinefunction(getattr(client, "post", None)):
        return f"needs the SDK's async client; got {type(client).__name__}"
    if client is not None and (options.get("base_url") or key):
        return "takes client, or base_url and api_key, but not both: set them on the client"
    if not isinstance(options.get("price"), Price | None):
        return "takes price=Price(input, output), in dollars for a million tokens"
    if not isinstance(key, str | None):
        return f"takes text for api_key; got {type(key).__name__}"
    if not _is_positive(limit := options.get("max_reply_tokens"), int):
        return f"takes a whole number for max_reply_tokens; got {limit!r}"
    if not _is_positive(seconds := options.get("idle_seconds"), int, float):
        return f"takes a positive number for idle_seconds; got {seconds!r}"
    if taken := _OUR_FIELDS & extra_body.keys():
        return f"sets {', '.join(sorted(taken))} itself; drop that from extra_body"
    try:
        msgspec.json.encode(extra_body)
    except (TypeError, ValueError) as error:
        return f"takes only JSON data in extra_body ({error})"
    return None


def _is_positive(option: Any, *kinds: type) -> bool:
    return option is None or (type(option) in kinds and 0 < option < math.inf)


def host_of(url: str) -> str:
    """A URL's host and port, without any password."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except (ValueError, AttributeError):
        pass
    raise FoomtimeConfigError("A base URL is text such as http://127.0.0.1:8080/v1; check yours.")


def without_login(url: str) -> tuple[str, str | None]:
    """The URL, and its user and password as a header's value, since HTTP clients log URLs."""
    host, parts = host_of(url), urlsplit(url)
    if parts.username is None:
        return url, None
    login = unquote_to_bytes(f"{parts.username}:{parts.password or ''}")
    return parts._replace(netloc=host).geturl(), f"Basic {b64encode(login).decode()}"
