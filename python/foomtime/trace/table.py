"""Rows laid out in columns, for a terminal."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator, Sequence

from foomtime.trace.outline import COLUMNS, MARKS, Row
from foomtime.trace.tree import State

_BOLD, _DIM, _ITALIC = "1", "2", "3"
_RED, _GREEN, _YELLOW, _MAGENTA, _CYAN = "31", "32", "33", "35", "36"
_WIDTHS = (7, 7, 7, 9, 8)
_FIGURE_STYLES = ("", _DIM, _DIM, "", _YELLOW)
_STATE_STYLES: dict[State, str] = {
    "unfinished": _CYAN,
    "done": _GREEN,
    "failed": _RED,
    "cancelled": _YELLOW,
}
_KIND_STYLES = {"program": _BOLD, "scope": _BOLD, "turn": "", "method": _MAGENTA}
_LEAST_LABEL = 24


def table(
    rows: Sequence[Row], width: int, colour: bool, spinner: str = MARKS["unfinished"]
) -> Iterator[str]:
    """A heading, then a line for each row. No line is wider than `width`."""
    columns = len(COLUMNS)
    while columns and width - sum(_WIDTHS[:columns]) < _LEAST_LABEL:
        columns -= 1
    widths = _WIDTHS[:columns]
    room = width - sum(widths)
    yield _line([(" " * room + "".join(map(str.rjust, COLUMNS, widths)), _DIM)], colour)
    for row in rows:
        mark = spinner if row.state == "unfinished" else MARKS[row.state]
        label = (
            (row.branch, _DIM),
            (mark + " ", _STATE_STYLES[row.state]),
            (row.name, _KIND_STYLES[row.span.kind] if row.span else _ITALIC),
            (row.detail and "  " + row.detail, _RED if row.state == "failed" else _DIM),
        )
        figures = zip(map(str.rjust, row.figures, widths), _FIGURE_STYLES, strict=False)
        yield _line([*_fit(label, room), *figures], colour)


def _line(pieces: Sequence[tuple[str, str]], colour: bool) -> str:
    return "".join(
        [
            f"\x1b[{style}m{text}\x1b[0m" if colour and style and text.strip() else text
            for text, style in pieces
        ]
    ).rstrip()


def _fit(pieces: Sequence[tuple[str, str]], room: int) -> Iterator[tuple[str, str]]:
    """The pieces, cut or padded to fill `room` cells."""
    for text, style in pieces:
        shown, cells = _start_of(text, room)
        if room and shown != text:
            shown, cells = _start_of(text, room - 1)
            yield shown + "…" + " " * (room - 1 - cells), style
            return
        room -= cells
        yield shown, style
    yield " " * room, ""


def _start_of(text: str, room: int) -> tuple[str, int]:
    """As much of `text` as fits in `room` cells, and the cells that it takes."""
    if text.isascii():
        return text[:room], min(len(text), room)
    cells = 0
    for index, character in enumerate(text):
        if unicodedata.category(character) not in ("Mn", "Me", "Cf"):
            wanted = cells + (2 if unicodedata.east_asian_width(character) in "WF" else 1)
            if wanted > room:
                return text[:index], cells
            cells = wanted
    return text, cells
