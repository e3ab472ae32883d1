"""`foomtime run`: run a program or an agent. The result goes to stdout, and all else to stderr."""

from __future__ import annotations

import argparse
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, TextIO

if TYPE_CHECKING:
    from foomtime.cli.targets import Target

INTERMIXED = True
_CONFIG_OPTIONS = ("model", "max_budget_usd", "max_program_duration")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target",
        metavar="FILE[:NAME]",
        help="a Python file, and the program or agent in it if there are several",
    )
    parser.add_argument(
        "input",
        nargs="?",
        metavar="INPUT",
        help="JSON, plain text, @FILE, or - for standard input (which is also the default)",
    )
    parser.add_argument("--journal", metavar="FILE|URL", help="record the run, so it can resume")
    parser.add_argument("--run-id", metavar="ID", help="its name; an id in the journal resumes")
    add_run_options(parser)


def add_run_options(parser: argparse.ArgumentParser) -> None:
    """The options that `execute` reads."""
    parser.add_argument("--model", metavar="PROVIDER/ID", help="use this model, not the class's")
    parser.add_argument("--max-budget-usd", type=float, metavar="USD", help="cap the run's cost")
    parser.add_argument("--max-program-duration", metavar="TIME", help="cap its time: 30s, 5m, 2h")
    parser.add_argument("--trace", metavar="FILE", help="save the events, for `foomtime trace`")
    parser.add_argument("--json", action="store_true", help="print even text and None as JSON")
    parser.add_argument("--no-prompt", action="store_true", help="never ask for approvals here")
    progress = parser.add_mutually_exclusive_group()
    progress.add_argument("--plain", action="store_true", help="plain lines, not the live tree")
    progress.add_argument("-q", "--quiet", action="store_true", help="show no progress")


def run(args: argparse.Namespace) -> int:
    from foomtime.cli.journaling import durable_options
    from foomtime.cli.streams import claim_stdout
    from foomtime.cli.targets import input_for, load_runnable

    out = claim_stdout()
    target = load_runnable(args.target)
    input_json = input_for(target, args.input)
    options = durable_options(args.target, args.journal, args.run_id, not args.no_prompt)
    execute(target, input_json, args, out, **options)
    return 0


def execute(
    target: Target, input_json: str | None, args: argparse.Namespace, out: TextIO, **options: Any
) -> None:
    """Run `target` with progress and a trace, and write its result to `out`."""
    import asyncio

    from foomtime.cli.failure import user_code
    from foomtime.cli.journaling import next_steps
    from foomtime.cli.progress import show_progress, to_all
    from foomtime.cli.streams import write_result
    from foomtime.cli.targets import run_target
    from foomtime.trace.file import TraceWriter

    for name in _CONFIG_OPTIONS:
        if (value := getattr(args, name)) is not None:
            options[name] = value
    with TraceWriter(args.trace) if args.trace else nullcontext() as save:
        with show_progress(args) as show, user_code(), next_steps(options):
            if listener := to_all(save, show):
                options["on_event"] = listener
            result = asyncio.run(run_target(target, input_json, **options))
        # Before the trace closes, since that raises if the disk was full.
        write_result(out, result, as_json=args.json)
