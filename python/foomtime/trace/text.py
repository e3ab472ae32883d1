"""Text and figures as people read them. What a model or a user wrote stays text."""

from __future__ import annotations

import re

# Controls other than tab and newline, the overrides of text direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` with all that a terminal would obey spelled as an escape."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int = 200) -> str:
    """The start of `text`, printable and on one line."""
    return printable(" ".join(text[:limit].split())) + ("…" if len(text) > limit else "")


def format_duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def format_count(count: int | None) -> str:
    if count is None:
        return "?"
    if count < 10_000:
        return str(count)
    return f"{count / 1e3:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def format_cost(usd: float | None) -> str:
    """An unknown cost is never shown as zero, and neither is a tiny one."""
    if usd is None:
        return "$?"
    if usd == 0:
        return "$0"
    if usd < 0.00005:
        return "<$0.0001"
    return f"${usd:.4f}" if usd < 10 else f"${usd:.2f}"


def plural(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
