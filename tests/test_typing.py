import subprocess
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "typing"
EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    "checker",
    [["mypy", "--strict"], ["pyright", "--pythonpath", sys.executable]],
    ids=lambda c: c[0],
)
def test_users_code_checks_with_no_casts(checker):
    files = [*SAMPLES.glob("*.py"), *EXAMPLES.glob("*.py")]
    done = subprocess.run([sys.executable, "-m", *checker, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
