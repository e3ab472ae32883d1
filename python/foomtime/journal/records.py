"""The stored format: a run is a log of these records, as JSON.

A field may be added with a default. Any other change needs a new `FORMAT`, and a reader for the
old one.
"""

from __future__ import annotations

import json
from typing import Any, Literal, TypeAlias

import msgspec

from foomtime.content import Document, Image
from foomtime.models import AssistantMessage, StopReason, ToolCall

FORMAT = 1

EntryKind: TypeAlias = Literal["run", "turn", "step", "invoke", "call"]


class _Stored(msgspec.Struct, omit_defaults=True, gc=False):
    pass


class Failure(_Stored):
    """An exception, as far as plain data can hold it."""

    type: str
    """`module:qualified name`."""
    message: str
    args: str | None = None
    """A Python literal, as is each attribute: a message may depend on bytes or a tuple."""
    attributes: dict[str, str] = {}
    members: list[Failure] = []
    """Those of an exception group."""


class Value(_Stored):
    """A result, and the way back from its JSON."""

    json: str
    form: Literal["plain", "annotation", "class", "inexact", "escaped", "media", "given"] = "plain"
    """`given` is a person's, `escaped` is text with a lone surrogate, and `inexact` did not come
    back equal when it was recorded."""
    type: str = ""
    media: tuple[Image | Document, ...] = ()
    misfits: tuple[str, ...] | None = None
    """Set on an inexact result that code reads: digests of the schemas that changed it."""


class _OfEntry(_Stored, tag_field="t", tag=str.lower):
    id: str


class Opened(_OfEntry):
    """A turn, step, tool call or nested run was made for the first time."""

    kind: EntryKind
    key: str
    """A digest of its parent, path and content. Identical entries share it."""
    parent: str
    name: str
    detail: str = ""
    """Its arguments, or the start of its prompt, for people."""
    after: str = ""
    """Where its task stood: the entry before it, then the tasks started on the way here."""
    idle: float = 0.0
    """How long its task had been away from the journal, in seconds."""
    caps: tuple[str, ...] = ()
    """Names for the caps of scopes that it was under."""
    check: str = ""
    """A digest of a turn's tools and type, which only a replay compares."""
    carried: dict[str, str] = {}
    """Digests of the values that may name its item but are no part of its key, by their names."""


class Reserved(_OfEntry):
    """A request is about to be sent. Unless released, all of this counts as spent."""

    cost: int
    tokens: int


class Released(_OfEntry):
    """The request reported its usage, or the part of it that is named."""

    cost: bool = True
    tokens: bool = True


class Spent(_OfEntry):
    model: str
    usage: dict[str, Any]


class Replied(_OfEntry):
    step: int
    message: AssistantMessage
    stop: StopReason = "complete"
    heard: str = ""
    """A digest of the tool results that it answers."""


class Delegated(_OfEntry):
    """The turn went to a harness that owns its loop."""


class Exchanged(_OfEntry):
    """Such a harness finished with one prompt."""

    calls: list[tuple[tuple[ToolCall, ...], StopReason]]
    text: str
    stop: StopReason = "complete"


class Asked(_OfEntry):
    arguments: str
    digest: str
    """Of the arguments, whatever the order of their sets."""


class Decided(_OfEntry):
    denial: str | None = None
    """The reason, which may be empty; `None` approves."""


class Began(_OfEntry):
    """An effect is about to run."""

    retry: bool = False


class Returned(_OfEntry):
    """An effect finished, with a value or a `ToolError`."""

    value: Value | None = None
    error: Failure | None = None


class Failed(_OfEntry):
    error: Failure | None
    """`None` where it was cancelled."""
    seconds: float
    text: str = ""
    """What a turn had streamed of its last reply."""


class Passed(_OfEntry):
    """This entry builds on these failures, so a resume must see them fail again."""

    failures: list[str]


class Reopened(_OfEntry):
    """An unfinished effect may be entered again: it was suspended, or a person said so."""


class Doubted(_OfEntry):
    """An effect is cut off after all: it was reached, and nothing that is known of it serves."""


class Forgotten(_OfEntry):
    """A person said that the program need not reach this entry again."""


class Ended(_Stored, tag_field="t", tag="ended"):
    """An attempt ended, other than by a crash."""

    fatal: list[str] = []
    """The entries whose failure ended it."""
    pending: list[str] = []
    unreached: list[str] = []


Record: TypeAlias = (
    Opened
    | Reserved
    | Released
    | Spent
    | Replied
    | Delegated
    | Exchanged
    | Asked
    | Decided
    | Began
    | Returned
    | Failed
    | Passed
    | Reopened
    | Doubted
    | Forgotten
    | Ended
)

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(list[Record]).decode


def encode(records: list[Record]) -> bytes:
    try:
        return _encode(records)
    except UnicodeEncodeError:  # a lone surrogate, which only the standard library will escape
        return json.dumps(msgspec.to_builtins(records)).encode()


def decode(batch: bytes) -> list[Record]:
    try:
        return _decode(batch)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(batch), list[Record])
