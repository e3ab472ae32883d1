import os
import stat

import pytest

from foomtime.trace.file import TraceWriter
from tests.cli.command import foomtime, start
from tests.trace.samples import every_event, fan_out


@pytest.fixture
def save(tmp_path):
    def save(events):
        with TraceWriter(tmp_path / "run.jsonl") as write:
            for event in events:
                write(event)
        return tmp_path / "run.jsonl"

    return save


def test_the_tree_and_the_logs(save):
    done = foomtime("trace", save(every_event("hello")))
    assert (done.returncode, done.stderr) == (0, "")
    assert "info    tickets#2  hello" in done.stdout
    assert "└ ✓ lookup  hello" in done.stdout


def test_a_large_trace_is_folded_unless_all_is_asked_for(save):
    path = save(fan_out(1000, failing={417}))
    folded = foomtime("trace", path).stdout
    assert folded.count("\n") <= 52
    assert "✗ item 417" in folded
    assert "--all shows them" in folded
    assert foomtime("trace", path, "--all").stdout.count("\n") == 2002
    assert foomtime("trace", path, "--plain").stdout.count("\n") == 4002


def test_a_closed_pipe_is_quiet(save):
    with start("trace", save(fan_out(2000)), "--all") as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


def test_the_page_is_private_and_goes_beside_the_trace(save):
    path = save(every_event("注文"))
    assert foomtime("trace", path, "--html").returncode == 0
    page = path.with_name("run.jsonl.html")
    assert "注文" in page.read_text("utf-8")
    assert os.name != "posix" or stat.S_IMODE(page.stat().st_mode) == 0o600


def test_the_page_does_not_replace_the_trace(save):
    path = save(every_event())
    before = path.read_bytes()
    assert "was not replaced" in foomtime("trace", path, "--html", path).stderr
    assert path.read_bytes() == before


def test_a_missing_file_is_one_message(tmp_path):
    done = foomtime("trace", "nowhere.jsonl", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr == "error: nowhere.jsonl: No such file or directory.\n"
