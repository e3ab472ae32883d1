"""`foomtime trace`: show a saved trace."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Iterator

from foomtime.cli.streams import screen_size, wants_colour
from foomtime.errors import FoomtimeInputError
from foomtime.trace.events import Log
from foomtime.trace.file import open_private, read_trace
from foomtime.trace.lines import event_line
from foomtime.trace.outline import outline
from foomtime.trace.table import table
from foomtime.trace.tree import SpanTree

_FOLDED_HEIGHT = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a trace saved by `foomtime run --trace`")
    views = parser.add_mutually_exclusive_group()
    views.add_argument("--all", action="store_true", help="show every span, with none folded")
    views.add_argument("--plain", action="store_true", help="show plain lines, in order of time")
    views.add_argument(
        "--html",
        nargs="?",
        const="",
        metavar="PAGE",
        help="write one web page with a timeline and transcripts (default: FILE.html)",
    )


def run(args: argparse.Namespace) -> int:
    tree = SpanTree(keep_events=args.html is not None)
    if args.html is not None:
        _write_page(args.file, args.html or args.file + ".html", tree)
    else:
        sys.stdout.writelines(line + "\n" for line in _lines(args, tree))
        sys.stdout.flush()
    if not tree.roots:
        print("The trace holds no spans: it ends before the run began.", file=sys.stderr)
    elif any(root.state == "unfinished" for root in tree.roots):
        print("The trace ends before the run does: it was killed, or goes on.", file=sys.stderr)
    return 0


def _lines(args: argparse.Namespace, tree: SpanTree) -> Iterator[str]:
    for event in read_trace(args.file):
        tree(event)
        if (args.plain or isinstance(event, Log)) and (line := event_line(tree, event)):
            yield line
    if tree.roots and not args.plain:
        rows = outline(tree, tree.last_time, None if args.all else _FOLDED_HEIGHT)
        yield from table(rows, screen_size(sys.stdout)[0] - 1, wants_colour(sys.stdout))
        if hidden := len(tree.spans) - sum(row.span is not None for row in rows):
            yield f"{hidden:,} of {len(tree.spans):,} spans are folded; --all shows them."


def _write_page(trace: str, page: str, tree: SpanTree) -> None:
    from foomtime.trace.page import DOCTYPE, render_page

    for event in read_trace(trace):
        tree(event)
    if os.path.isfile(page) and not page.lower().endswith((".html", ".htm")):
        with open(page, "rb") as existing:
            if not DOCTYPE.encode().startswith(existing.read(len(DOCTYPE))):
                raise FoomtimeInputError(
                    f"{page} exists and is not a web page, so it was not replaced. "
                    "Choose another name for the page."
                )
    with open_private(page) as file:
        file.writelines(map(str.encode, render_page(tree)))
    print(f"Wrote {page}", file=sys.stderr)
