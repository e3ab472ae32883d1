"""What a prompt or a tool result holds: text, images and documents."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import msgspec

from foomtime.errors import FoomtimeInputError
from foomtime.schema import dump_json


class _Media(msgspec.Struct, frozen=True):
    media_types: ClassVar[dict[str, str]]
    """The accepted media types, by file suffix."""

    data: bytes
    media_type: str

    def __post_init__(self) -> None:
        kind = type(self).__name__
        if not isinstance(self.data, bytes) or not self.data:
            raise FoomtimeInputError(f"{kind} needs non-empty bytes; for a file use .from_path().")
        if self.media_type not in self.media_types.values():
            accepted = ", ".join(sorted(set(self.media_types.values())))
            raise FoomtimeInputError(f"{kind} cannot be {self.media_type!r}; use {accepted}.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file, whose suffix gives the media type."""
        suffix = os.path.splitext(path)[1].lower()
        if suffix not in cls.media_types:
            raise FoomtimeInputError(
                f"{cls.__name__} cannot read {os.fspath(path)!r}: the name must end in "
                f"{', '.join(cls.media_types)}. Or pass the bytes and their media type."
            )
        with open(path, "rb") as file:
            return cls(file.read(), cls.media_types[suffix])

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.media_type}, {len(self.data)} bytes>"


class Image(_Media, frozen=True, tag="image"):
    """A PNG, JPEG, GIF or WebP picture."""

    media_types: ClassVar[dict[str, str]] = {
        ".png": "image/png",
        ".jpg": "image/jpeg",
        ".jpeg": "image/jpeg",
        ".gif": "image/gif",
        ".webp": "image/webp",
    }


class Document(_Media, frozen=True, tag="document"):
    """A PDF. Plain text needs no wrapper: put it in the prompt."""

    media_types: ClassVar[dict[str, str]] = {".pdf": "application/pdf"}

    media_type: str = "application/pdf"


class TemplateString(Protocol):
    """The shape of Python 3.14's `string.templatelib.Template`."""

    @property
    def strings(self) -> tuple[str, ...]: ...
    @property
    def interpolations(self) -> tuple[Any, ...]: ...


Part: TypeAlias = str | Image | Document
Prompt: TypeAlias = str | TemplateString | Sequence[Part | TemplateString]

_CONVERSIONS = {"r": repr, "s": str, "a": ascii}


def prompt_parts(prompt: Prompt) -> tuple[Part, ...]:
    """Flatten a prompt to its parts, none of them blank."""
    pieces = prompt if isinstance(prompt, (list, tuple)) else (prompt,)
    parts: list[Part] = []
    for piece in pieces:
        if isinstance(piece, (str, Image, Document)):
            parts.append(piece)
        elif hasattr(piece, "interpolations") and hasattr(piece, "strings"):
            parts += _template_parts(piece.strings, piece.interpolations)
        else:
            raise FoomtimeInputError(
                "A prompt is text, a template string, or a list of text, Image and Document; "
                f"got {type(piece).__name__}."
            )
    kept = tuple([part for part in parts if not isinstance(part, str) or part.strip()])
    if not kept:
        raise FoomtimeInputError("The prompt is empty. Say what the model should do.")
    for part in kept:
        if isinstance(part, str) and sendable(part) != part:
            raise FoomtimeInputError(
                "The prompt holds a lone surrogate, which cannot be sent. "
                "Decode its source with the right encoding."
            )
    return kept


def _template_parts(strings: Sequence[str], interpolations: Sequence[Any]) -> list[Part]:
    parts: list[Part] = []
    text = strings[0]
    for slot, following in zip(interpolations, strings[1:], strict=True):
        value = _CONVERSIONS[slot.conversion](slot.value) if slot.conversion else slot.value
        shown, media = render_in_template(value, slot.format_spec)
        text += shown
        if media:
            parts += (text, *media)
            text = ""
        text += following
    return [*parts, text]


def render_in_template(value: object, spec: str) -> tuple[str, tuple[Image | Document, ...]]:
    """What fills a template's gap: the value by its format `spec`, or as a tool's result is."""
    if spec:
        return format(value, spec), ()
    # Not through `format`, which gives the name of an enum's member in place of its text.
    return (value, ()) if isinstance(value, str) else render_result(value)


def render_result(value: object) -> tuple[str, tuple[Image | Document, ...]]:
    """A tool's return value as the text and the attachments that the model gets."""
    if isinstance(value, str):
        return sendable(value), ()
    if isinstance(value, (Image, Document)):
        return "", (value,)
    if isinstance(value, (list, tuple)) and any(isinstance(item, _Media) for item in value):
        rendered = [render_result(item) for item in value]
        text = "\n".join(filter(None, (text for text, _ in rendered)))
        return text, tuple([each for _, media in rendered for each in media])
    text = dump_json(value)
    if '"media_type":' not in text:
        return text, ()
    media: list[Image | Document] = []
    lifted = _lift_media(value, media)
    return dump_json(lifted) if media else text, tuple(media)


def _lift_media(value: Any, media: list[Image | Document]) -> object:
    """`value` with each image or document moved to `media`, and named in its place."""
    if isinstance(value, (Image, Document)):
        media.append(value)
        return f"attachment {len(media)}"
    if isinstance(value, (list, tuple)):
        return [_lift_media(item, media) for item in value]
    if isinstance(value, dict):
        return {key: _lift_media(item, media) for key, item in value.items()}
    names = getattr(value, "__struct_fields__", None) or getattr(value, "__dataclass_fields__", ())
    return {name: _lift_media(getattr(value, name), media) for name in names} or value


def sendable(text: str) -> str:
    """`text` with any lone surrogate spelled as an escape, so that it encodes."""
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()


def parts_text(parts: Sequence[Part]) -> str:
    """Parts as one text, with a placeholder for each image and document."""
    return "\n\n".join([part if isinstance(part, str) else repr(part) for part in parts])
