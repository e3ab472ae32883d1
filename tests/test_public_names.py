"""The API reference is the list of public names."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

from foomtime import errors

REFERENCE = (Path(__file__).parents[1] / "docs/api.md").read_text()
SECTIONS = dict(re.findall(r"^## `([\w.]+)`\n(.*?)(?=^## |\Z)", REFERENCE, re.M | re.S))


@pytest.mark.parametrize("name", SECTIONS)
def test_a_module_exports_what_the_reference_lists(name):
    cells = re.findall(r"^\| (`.*?) \|", SECTIONS[name], re.M)
    listed = set(re.findall(r"\w+", " ".join(cells)))
    if name == "foomtime":
        listed |= {each for each in vars(errors) if each.endswith("Error")}
    module = importlib.import_module(name)
    assert set(module.__all__) == listed
    assert all(hasattr(module, each) for each in listed)


@pytest.mark.parametrize(
    ("statement", "also_absent"),
    [("from foomtime import *", set()), ("import foomtime.schema", {"asyncio"})],
)
def test_importing_loads_nothing_heavy(statement, also_absent):
    code = f"import sys\n{statement}\nprint(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    heavy = {
        "anthropic",
        "openai",
        "pydantic",
        "pydantic_core",
        "genai_prices",
        "httpx2",
        "sqlite3",
    }
    assert (heavy | also_absent) & set(loaded) == set()
