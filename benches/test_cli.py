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


def describe(benchmark, case, operations=1):
    benchmark.group = f"command line: {case}"
    benchmark.extra_info.update(library="foomtime", operations=operations)


def time_process(benchmark, command, rounds=10):
    options = {"check": True, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    benchmark.pedantic(subprocess.run, (command,), options, rounds=rounds, warmup_rounds=1)


def save(path, events):
    with TraceWriter(path) as write:
        for event in events:
            write(event)


@pytest.mark.parametrize(
    ("case", "command"),
    [("Python alone, for scale", [sys.executable, "-c", "pass"]), ("--help", [*COMMAND, "--help"])],
    ids=["python", "help"],
)
def test_start(benchmark, case, command):
    describe(benchmark, case)
    time_process(benchmark, command)


@pytest.mark.parametrize("command", ["run", "schema"])
def test_one_scripted_turn(benchmark, tmp_path, command):
    describe(benchmark, f"{command}, on a program of one scripted turn")
    time_process(benchmark, [*COMMAND, command, write_program(tmp_path, ONE_TURN)])


@pytest.mark.parametrize("turns", TURNS)
@pytest.mark.parametrize("view", ["trace", "trace --all", "trace --plain", "trace --html"])
def test_show_a_trace(benchmark, tmp_path, turns, view):
    save(tmp_path / "run.jsonl", fan_out(turns, failing={7}, tokens=20))
    describe(benchmark, f"{view}, on {turns:,} turns")
    command, *options = view.split()
    time_process(benchmark, [*COMMAND, command, tmp_path / "run.jsonl", *options], rounds=3)


@pytest.mark.parametrize("turns", TURNS)
def test_live_frame(benchmark, turns):
    tree = tree_of(fan_out(turns, failing={7}, unfinished=range(turns // 2, turns)))
    describe(benchmark, f"one frame of the live tree, with {turns:,} turns")
    assert benchmark(lambda: list(table(outline(tree, tree.last_time, 30), 120, colour=True)))


def test_save_events(benchmark, tmp_path):
    events = fan_out(1_000, tokens=20)
    describe(benchmark, "saving one event with --trace", len(events))
    benchmark(save, tmp_path / "run.jsonl", events)
