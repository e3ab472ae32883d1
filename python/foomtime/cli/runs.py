"""`foomtime runs`: a journal's runs, and what a person can do to them."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from foomtime.cli.run import add_run_options
from foomtime.errors import FoomtimeConfigError, FoomtimeInputError

if TYPE_CHECKING:
    from foomtime.journal import Journal

_SHOWN_ENTRIES = 20


def add_journal_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--journal",
        metavar="FILE|URL",
        default=os.environ.get("FOOMTIME_JOURNAL"),
        required=not os.environ.get("FOOMTIME_JOURNAL"),
        help="a SQLite file or a postgresql:// URL (default: $FOOMTIME_JOURNAL)",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def add(
        name: str, action: Callable[[Journal, argparse.Namespace], None], summary: str
    ) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=summary, description=f"{summary}.")
        sub.set_defaults(action=action, patience="3s")
        add_journal_option(sub)
        if name != "list":
            sub.add_argument("run_id", metavar="RUN")
        if name in ("list", "show"):
            sub.add_argument("--json", action="store_true", help="print JSON")
        elif name != "delete":
            sub.add_argument("--temporal", metavar="HOST:PORT", help="for a run on workers")
        if name in ("approve", "deny", "resolve"):
            sub.add_argument("ids", nargs="+", metavar="ID", help="as `runs show` lists them")
        return sub

    add("list", _list, "List the runs")
    add("show", _show, "Show a run, and what it waits for").add_argument(
        "--all", action="store_true", help=f"list every entry, and not the last {_SHOWN_ENTRIES}"
    )
    add("approve", _approve, "Let waiting calls run")
    add("deny", _deny, "Refuse waiting calls").add_argument(
        "--reason", default="", metavar="TEXT", help="what to tell the model"
    )
    resolve = add("resolve", _resolve, "Say what became of effects that were cut off")
    outcome = resolve.add_mutually_exclusive_group(required=True)
    outcome.add_argument("--result", metavar="JSON", help="it took effect, with this result")
    outcome.add_argument("--error", metavar="TEXT", help="it failed: its caller gets a ToolError")
    outcome.add_argument("--retry", action="store_true", help="it had no effect: run it again")
    outcome.add_argument("--forget", action="store_true", help="the program need not reach it")
    resume = add("resume", _resume, "Go on with a run, and print its result")
    resume.add_argument("--program", metavar="FILE[:NAME]", help="if it is not where it was")
    resume.add_argument("--patience", metavar="TIME", help="the wait for a recorded effect (3s)")
    add_run_options(resume)
    add("delete", _delete, "Remove a run and its records")


def run(args: argparse.Namespace) -> int:
    from foomtime.journal import Journal

    args.action(Journal(args.journal, patience=args.patience or "3s"), args)
    return 0


def _list(journal: Journal, args: argparse.Namespace) -> None:
    from foomtime.trace.text import format_cost

    runs = journal.list()
    if args.json:
        return _write_json(runs)
    rows = [(r.run_id, r.name, r.status, format_cost(r.cost_usd), _time(r.updated)) for r in runs]
    return _write_table([("RUN", "PROGRAM", "STATUS", "COST", "UPDATED"), *rows])


def _show(journal: Journal, args: argparse.Namespace) -> None:
    import msgspec

    from foomtime.cli.journaling import call_text
    from foomtime.trace.text import format_cost, one_line, plural

    details = journal.show(args.run_id)
    if args.json:
        return _write_json({**msgspec.structs.asdict(details), "usage": details.usage.to_dict()})
    info, usage = details.info, details.usage
    cost = f"{plural(usage.calls, 'request')}, {format_cost(usage.cost_usd if usage.calls else 0)}"
    print(one_line(f"{info.run_id}: {info.name}, {info.status}, {cost}", 400))
    for label, value in (("input", details.input), ("result", details.result)):
        if value is not None:
            print(f"{label}: {one_line(msgspec.json.encode(value).decode())}")
    if info.status in ("failed", "blocked") and info.error:
        print(f"error: {one_line(info.error, 2000)}")
    entries = details.entries if args.all else details.entries[-_SHOWN_ENTRIES:]
    left_out = len(details.entries) - len(entries)
    print(f"\n({left_out:,} earlier entries: --all lists them)" if left_out else "")
    _write_table(
        [
            (
                entry.id,
                "" if entry.state == "open" else entry.state.replace("_", " "),
                "  " * entry.depth + one_line(f"{entry.kind} {entry.name}: {entry.detail}", 100),
            )
            for entry in entries
        ]
    )
    if details.pending:
        print("\nWaiting for approval:")
        for call in details.pending:
            print(f"{call.call_id}  {call_text(call)}")
    if details.cut_off:
        print("\nCut off, and waiting to be resolved:")
        for entry in details.cut_off:
            print(f"{entry.id}  {one_line(f'{entry.name} {entry.detail}', sys.maxsize)}")
    return None


def _approve(journal: Journal, args: argparse.Namespace) -> None:
    journal.approve(args.run_id, *args.ids)
    _answered("Approved", journal, args)


def _deny(journal: Journal, args: argparse.Namespace) -> None:
    journal.deny(args.run_id, *args.ids, reason=args.reason)
    _answered("Denied", journal, args)


def _resolve(journal: Journal, args: argparse.Namespace) -> None:
    import msgspec

    if args.result is None:
        journal.resolve(
            args.run_id, *args.ids, error=args.error, retry=args.retry, forget=args.forget
        )
    else:
        try:
            result = msgspec.json.decode(args.result)
        except ValueError as error:
            raise FoomtimeInputError(
                f"""--result is not JSON ({error}). Text needs its quotes: '"done"'."""
            ) from None
        journal.resolve(args.run_id, *args.ids, result=result)
    _answered("Resolved", journal, args)


def _answered(verb: str, journal: Journal, args: argparse.Namespace) -> None:
    if args.temporal:
        _tell_workers(journal, args, resume=False)
        print(f"{verb}. The workers have been told.", file=sys.stderr)
    else:
        flag = " --temporal HOST:PORT" if journal.row(args.run_id).start.task_queue else ""
        print(f"{verb}. Go on with `foomtime runs resume{flag}`.", file=sys.stderr)


def _tell_workers(journal: Journal, args: argparse.Namespace, resume: bool) -> None:
    import asyncio

    from foomtime.distributed import connect

    async def tell() -> None:
        remote = (await connect(args.temporal, journal=journal)).run(args.run_id)
        await (remote.resume() if resume else remote.wake())

    asyncio.run(tell())


def _resume(journal: Journal, args: argparse.Namespace) -> None:
    from foomtime.cli.journaling import durable_options
    from foomtime.cli.run import execute
    from foomtime.cli.streams import claim_stdout
    from foomtime.cli.targets import load_runnable
    from foomtime.runtime.resume import start_of

    start = start_of(journal, args.run_id)
    if args.temporal:
        _tell_workers(journal, args, resume=True)
        print("Queued for the workers.", file=sys.stderr)
        return
    if start.task_queue and not args.program:
        raise FoomtimeConfigError(
            "Workers have this run. Pass --temporal HOST:PORT, or --program FILE to run it here."
        )
    if (source := args.program or start.source) is None:
        raise FoomtimeConfigError("The journal does not say where its program is. Pass --program.")
    out = claim_stdout()
    options = start.run_options()
    options |= durable_options(source, journal, args.run_id, not args.no_prompt)
    execute(load_runnable(source), start.input, args, out, **options)


def _delete(journal: Journal, args: argparse.Namespace) -> None:
    journal.delete(args.run_id)


def _time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def _write_json(value: object) -> None:
    import msgspec

    from foomtime.cli.streams import write_json

    write_json(sys.stdout, msgspec.json.encode(value).decode())


def _write_table(rows: list[tuple[str, ...]]) -> None:
    from foomtime.trace.text import printable

    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(map(str.ljust, row, widths)).rstrip()))
