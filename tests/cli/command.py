"""Running the real command on programs that a test writes."""

import os
import subprocess
import sys
import textwrap

COMMAND = [sys.executable, "-m", "foomtime"]
ENVIRONMENT = os.environ | {"TERM": "xterm", "NO_COLOR": ""}

_PRELUDE = """\
from __future__ import annotations
import asyncio, os, sys, time
from dataclasses import dataclass
from foomtime import *
from foomtime.testing import ScriptedModel, call
"""


def write_program(directory, source, name="program.py"):
    path = directory / name
    path.write_text(_PRELUDE + textwrap.dedent(source), encoding="utf-8")
    return path


def foomtime(*arguments, stdin="", **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        env=ENVIRONMENT,
        timeout=60,
        **options,
    )


def start(*arguments, **options):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)], encoding="utf-8", env=ENVIRONMENT, **pipes | options
    )


def wait_for(process, text):
    """Read standard error up to the line that holds `text`."""
    assert any(text in line for line in process.stderr), f"the command ended before {text!r}"
