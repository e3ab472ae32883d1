"""A server's tool names, made valid for every provider."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from hashlib import sha256

from foomtime.tools import RESERVED_PREFIX

_LONGEST = 64
_DIGEST = 8


def local_names(names: Collection[str], prefix: str) -> dict[str, str]:
    """Our name for each of a server's. A valid one is kept, and none depends on their order."""
    cleaned = {name: _clean(prefix + name) for name in names}
    uses = Counter(cleaned.values())
    return {
        name: ours
        if 0 < len(ours) <= _LONGEST and (ours == prefix + name or uses[ours] == 1)
        else f"{ours[: _LONGEST - _DIGEST - 1]}_{sha256(name.encode()).hexdigest()[:_DIGEST]}"
        for name, ours in cleaned.items()
    }


def _clean(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return f"mcp_{name}" if name.startswith(RESERVED_PREFIX) else name
