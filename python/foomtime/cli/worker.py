"""`foomtime worker`: serve a file's programs and agents to a Temporal task queue."""

from __future__ import annotations

import argparse
import sys
from typing import Any

from foomtime.cli.runs import add_journal_option
from foomtime.errors import FoomtimeConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="FILE[:NAME]", help="all its programs and agents, or the one named"
    )
    add_journal_option(parser)
    parser.add_argument(
        "--temporal", metavar="HOST:PORT", help="default: $TEMPORAL_ADDRESS, or localhost:7233"
    )
    parser.add_argument("--task-queue", metavar="NAME", default="foomtime")
    parser.add_argument("--max-runs", type=int, default=32, metavar="N", help="at once (32)")
    parser.add_argument(
        "--grace",
        default="30s",
        metavar="TIME",
        help="for running effects, when told to stop (30s)",
    )
    parser.add_argument("--model", metavar="PROVIDER/ID", help="use this model, not the class's")
    parser.add_argument("--max-budget-usd", type=float, metavar="USD", help="cap each run's cost")


def run(args: argparse.Namespace) -> int:
    import asyncio

    asyncio.run(_serve(_programs(args.target), args))
    return 0


def _programs(target: str) -> list[Any]:
    from foomtime.cli.loading import load_module, split_target
    from foomtime.cli.targets import is_target, load_runnable
    from foomtime.runtime.program import Program

    file, name = split_target(target)
    if name is not None:
        return [load_runnable(target)]
    found = vars(load_module(file)).values()
    # An instance is in one run at a time, so it cannot serve a queue.
    if programs := [each for each in found if is_target(each) and not isinstance(each, Program)]:
        return programs
    raise FoomtimeConfigError(f"{file} defines no program or agent.")


async def _serve(programs: list[Any], args: argparse.Namespace) -> None:
    import asyncio
    import signal
    from contextlib import suppress

    from foomtime.distributed import connect, serve
    from foomtime.distributed.client import name_of

    client = await connect(args.temporal, journal=args.journal, task_queue=args.task_queue)
    serving = asyncio.create_task(
        serve(
            client,
            programs,
            max_runs=args.max_runs,
            grace=args.grace,
            model=args.model,
            max_budget_usd=args.max_budget_usd,
        )
    )

    def stop() -> None:
        print("Stopping: effects under way will finish first.", file=sys.stderr)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # a second one ends the process
        serving.cancel()

    loop = asyncio.get_running_loop()
    with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels this task
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, stop)
    names = ", ".join(dict.fromkeys(map(name_of, programs)))
    print(f"Serving {names} on the task queue {args.task_queue!r}.", file=sys.stderr)
    with suppress(asyncio.CancelledError):
        await serving
