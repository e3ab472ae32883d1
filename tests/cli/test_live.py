"""The live tree, on a pseudo-terminal whose screen an emulator keeps."""

import os
import signal

import pyte
import pytest

from tests.cli.command import start, write_program

termios = pytest.importorskip("termios", reason="needs a pseudo-terminal")

COLUMNS, LINES = 90, 20
GATE = """
import asyncio, os

async def released():
    while not os.path.exists({path!r}):
        await asyncio.sleep(0.01)
"""


class Terminal:
    def __init__(self, *arguments):
        self.screen = pyte.HistoryScreen(COLUMNS, LINES, history=10_000)
        self._emulator = pyte.ByteStream(self.screen)
        self._master, slave = os.openpty()
        termios.tcsetwinsize(slave, (LINES, COLUMNS))
        self.process = start("run", *arguments, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)

    @property
    def lines(self):
        """All that a person could scroll through."""
        past = ["".join(row[x].data for x in range(COLUMNS)) for row in self.screen.history.top]
        return [line.rstrip() for line in (*past, *self.screen.display) if line.strip()]

    def _read(self):
        try:
            data = os.read(self._master, 65536)
        except OSError:
            return False
        self._emulator.feed(data)
        return bool(data)

    def wait_for(self, text):
        while not any(text in line for line in self.lines):
            assert self._read(), self.lines

    def type(self, text):
        os.write(self._master, text.encode())

    def finish(self):
        while self._read():
            pass
        os.close(self._master)
        return self.process.wait()


@pytest.fixture
def terminal(tmp_path):
    opened = []

    def run(source):
        gate = tmp_path / "go"
        (tmp_path / "gate.py").write_text(GATE.format(path=str(gate)))
        opened.append(Terminal(write_program(tmp_path, source)))
        opened[-1].release = gate.touch
        return opened[-1]

    yield run
    for each in opened:
        each.process.kill()
        each.process.wait()


def test_prints_scroll_by_above_one_tree(terminal):
    session = terminal("""
        from gate import released

        class Noisy(Program):
            async def main(self):
                print("first", "x" * 100)
                print("\\r10%\\r50%", end="", file=sys.stderr)
                await released()
                print("\\r100%", file=sys.stderr)
                os.write(1, b"from C\\x1b[2J\\x1b[5A\\n")
                os.system("echo from a child")
                self.agent.scope("notes").log("logged")
                print("no newline", end="")
                return "result\\x1b[2J"
    """)
    session.wait_for("Noisy")
    session.wait_for("50%")
    session.release()
    assert session.finish() == 0
    lines = session.lines
    assert lines[:5] == ["first " + "x" * 84, "x" * 16, "100%", "from C", "from a child"]
    assert lines[5].endswith("notes#2  logged")
    assert lines[6] == "no newline"
    assert [line.split()[:2] for line in lines[7:10]] == [
        ["time", "in"],
        ["✓", "Noisy"],
        ["└", "✓"],
    ]
    assert lines[10:] == ["result\\x1b[2J"]


def test_a_thousand_turns_stay_on_one_screen(terminal):
    session = terminal("""
        from gate import released

        async def reply(request):
            await released()
            return "注文\\x1b[2J" * 30

        @foom.config(model=ScriptedModel(reply))
        class Batch(Program):
            async def main(self):
                turns = [self.agent.prose("注文" * 60) for _ in range(1000)]
                return len(await asyncio.gather(*turns))
    """)
    session.wait_for("more turns unfinished")
    session.release()
    assert session.finish() == 0
    assert len(session.lines) < LINES
    assert session.lines[1].startswith("✓ Batch")
    assert "more turns done" in session.lines[-2]
    assert session.lines[-1] == "1000"


def test_the_program_can_ask_a_question(terminal):
    session = terminal("""
        from gate import released

        class Ask(Program):
            async def main(self):
                await released()
                return await asyncio.to_thread(input, "Name? ")
    """)
    session.wait_for("Ask")
    session.release()
    session.wait_for("Name?")
    session.type("Ann\n")
    assert session.finish() == 0
    assert [line.split()[:2] for line in session.lines] == [
        ["Name?", "Ann"],
        ["time", "in"],
        ["✓", "Ask"],
        ["Ann"],
    ]


def test_ctrl_c_leaves_the_tree_and_a_sane_terminal(terminal):
    session = terminal("""
        class Slow(Program):
            async def main(self):
                await asyncio.sleep(600)
    """)
    session.wait_for("Slow")
    session.process.send_signal(signal.SIGINT)
    assert session.finish() == 130
    assert [line.split()[0] for line in session.lines] == ["time", "-", "Interrupted."]
    assert pyte.modes.DECAWM in session.screen.mode
