"""How soon the command starts, and how showing a trace grows with its size."""

import subprocess
import sys

import pytest

from foomtime.trace.file import TraceWriter
from foomtime.trace.outline import outline
from foomtime.trace.table import table
from tests.cli.command import COMMAND, write_program
from tests.trace.samples import fan_out, tree_of

TURNS = [1_000, 10_000]
ONE_TURN = """
    @foom.config(model=ScriptedModel(["Hello"]))
    class Greet(Program):
        async def main(self):
            return await self.agent.prose("Say hello")
"""


def time_process(benchmark, library, command, rounds=10):
    benchmark.extra_info["library"] = library
    options = {"check": True, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    benchmark.pedantic(subprocess.run, (command,), options, rounds=rounds, warmup_rounds=1)


def save(path, events):
    with TraceWriter(path) as write:
        for event in events:
            write(event)


@pytest.mark.benchmark(group="cli: --help")
@pytest.mark.parametrize(
    ("library", "command"),
    [
        ("foomtime", [*COMMAND, "--help"]),
        ("python, doing nothing", [sys.executable, "-c", "pass"]),
    ],
    ids=["foomtime", "python"],
)
def test_help(benchmark, library, command):
    time_process(benchmark, library, command)


@pytest.mark.benchmark(group="cli: a whole process")
@pytest.mark.parametrize("command", ["run", "schema"])
def test_one_scripted_turn(benchmark, tmp_path, command):
    time_process(benchmark, "foomtime", [*COMMAND, command, write_program(tmp_path, ONE_TURN)])


@pytest.mark.benchmark(group="cli: show a trace")
@pytest.mark.parametrize("turns", TURNS)
@pytest.mark.parametrize("view", ["", "--all", "--plain", "--html"], ids=lambda v: v[2:] or "tree")
def test_show_a_trace(benchmark, tmp_path, turns, view):
    save(tmp_path / "run.jsonl", fan_out(turns, failing={7}, tokens=20))
    benchmark.extra_info["operations"] = turns
    command = [*COMMAND, "trace", tmp_path / "run.jsonl", *view.split()]
    time_process(benchmark, "foomtime", command, rounds=3)


@pytest.mark.benchmark(group="cli: one frame of the live tree")
@pytest.mark.parametrize("turns", TURNS)
def test_live_frame(benchmark, turns):
    tree = tree_of(fan_out(turns, failing={7}, unfinished=range(turns // 2, turns)))
    benchmark.extra_info["library"] = "foomtime"
    assert benchmark(lambda: list(table(outline(tree, tree.last_time, 30), 120, colour=True)))


@pytest.mark.benchmark(group="cli: save an event")
def test_save_events(benchmark, tmp_path):
    events = fan_out(1_000, tokens=20)
    benchmark.extra_info.update(library="foomtime", operations=len(events))
    benchmark(save, tmp_path / "run.jsonl", events)
