"""The `foomtime` command.

Each command is the module of that name, with `add_arguments(parser)` and `run(args) -> int`.
Only the one that runs is imported.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

COMMANDS = {
    "run": "Run a program or an agent, and print its result",
    "schema": "Print the prompt, tools and schemas that the model will see",
    "trace": "Show a saved trace, or write it as a web page",
    "validate": "Check JSON against a schema",
    "mcp": "Serve programs and tools over the Model Context Protocol",
    "runs": "Inspect, approve and resume journaled runs",
    "worker": "Work on distributed runs",
}

_CLOSED_PIPE = 141  # What a shell reports for a process that SIGPIPE ended.


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and give the exit status."""
    words = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        try:
            return _dispatch(words, is_whole_process=argv is None)
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        from foomtime.cli.interrupt import report_interrupt

        return report_interrupt()
    except BrokenPipeError:
        # Python flushes the streams again as it exits, and would complain.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        return _CLOSED_PIPE
    except Exception as error:
        from foomtime.cli.failure import report_failure

        return report_failure(error)


def _dispatch(words: list[str], is_whole_process: bool) -> int:
    parser = argparse.ArgumentParser(
        prog="foomtime",
        description="Run and inspect typed programs that coordinate language models.",
        epilog="`foomtime COMMAND --help` lists a command's options.",
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")
    commands = {
        name: subparsers.add_parser(name, help=summary, description=f"{summary}.")
        for name, summary in COMMANDS.items()
    }
    if not words or words[0] not in commands:
        if parser.parse_args(words).version:
            from foomtime._native import __version__

            print("foomtime", __version__)
            return 0
        parser.print_help(sys.stderr)
        return 2

    from foomtime.cli.interrupt import exit_soon_after_interrupt

    module = import_module(f"foomtime.cli.{words[0]}")
    command = commands[words[0]]
    module.add_arguments(command)
    # Before Python 3.12, only the intermixed parser finds an optional positional after an option.
    intermixed = getattr(module, "INTERMIXED", False)
    args = (command.parse_intermixed_args if intermixed else command.parse_args)(words[1:])
    with exit_soon_after_interrupt() if is_whole_process else nullcontext():
        status: int = module.run(args)
    return status
