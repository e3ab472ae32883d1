import subprocess
import sys

import pytest

from foomtime import CORE_VERSION
from foomtime.cli import COMMANDS
from tests.cli.command import foomtime


def modules_after(*arguments):
    code = (
        "import sys\nfrom foomtime.cli import main\n"
        "try: main(sys.argv[1:])\nfinally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_lists_the_commands_and_imports_none_of_them():
    assert set(COMMANDS) <= set(foomtime("--help").stdout.split())
    ours = {name for name in modules_after("--help") if name.startswith("foomtime")}
    assert ours == {"foomtime", "foomtime.cli"}


@pytest.mark.parametrize("command", ["run", "schema", "trace"])
def test_a_commands_help_does_not_load_the_runtime(command):
    assert not {"asyncio", "foomtime.runtime"} & modules_after(command, "--help")


def test_version():
    done = foomtime("--version")
    assert (done.returncode, done.stdout) == (0, f"foomtime {CORE_VERSION}\n")


@pytest.mark.parametrize("arguments", [[], ["frobnicate"], ["run"], ["trace", "x", "--nope"]])
def test_misuse_gives_the_usage_and_status_2(arguments):
    done = foomtime(*arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("usage: foomtime")
