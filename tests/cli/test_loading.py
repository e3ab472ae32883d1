import codecs
import json
import sys
import typing

import pytest

from foomtime.cli.loading import load_module, load_target, split_target
from foomtime.cli.targets import load_runnable
from foomtime.errors import FoomtimeConfigError
from tests.cli.command import write_program

RECORD = """\
from __future__ import annotations
from dataclasses import dataclass
from neighbour import Size

@dataclass
class Record:
    size: Size

if __name__ == "__main__":
    raise SystemExit("ran as a script")
"""
PROGRAM = "class {}(Program):\n    async def main(self): ...\n"


@pytest.fixture(autouse=True)
def forget_imports(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path.resolve())):
            del sys.modules[name]


@pytest.mark.parametrize(
    ("target", "parts"),
    [
        ("a.py", ("a.py", None)),
        ("a.py:Main", ("a.py", "Main")),
        ("a.py:Main.lookup", ("a.py", "Main.lookup")),
        (r"C:\work\a.py", (r"C:\work\a.py", None)),
        (r"C:\work\a.py:Main", (r"C:\work\a.py", "Main")),
        ("C:a.py", ("C:a.py", None)),
        ("runs/12:30/a.py", ("runs/12:30/a.py", None)),
    ],
)
def test_splitting(target, parts):
    assert split_target(target) == parts


@pytest.mark.parametrize(
    "name", ["shop.py", "my-shop.py", "shop.v2.py", "shop", "json.py", "注文.py"]
)
def test_any_file_name_has_siblings_dataclasses_and_postponed_annotations(tmp_path, name):
    (tmp_path / "neighbour.py").write_text("Size = int")
    (tmp_path / name).write_text(RECORD)
    record = load_target(f"{tmp_path / name}:Record")
    assert typing.get_type_hints(record) == {"size": int}
    assert load_module(tmp_path / name).Record is record
    assert sys.modules["json"] is json


def test_a_file_named_like_a_package_still_imports_that_package(tmp_path):
    (tmp_path / "colorsys.py").write_text("from colorsys import rgb_to_hsv")
    assert load_module(tmp_path / "colorsys.py").rgb_to_hsv(0, 0, 0) == (0, 0, 0)


def test_a_file_in_a_package_has_relative_imports(tmp_path):
    package = tmp_path / "shop_package"
    package.mkdir()
    (package / "__init__.py").write_text("SIZE = 3")
    (package / "flow.py").write_text("from . import SIZE")
    assert load_target(f"{package / 'flow.py'}:SIZE") == 3


def test_two_files_of_one_name_stay_apart(tmp_path):
    for side in ("left", "right"):
        (tmp_path / side).mkdir()
        (tmp_path / side / "twin.py").write_text(f"SIDE = {side!r}")
        assert load_target(f"{tmp_path / side / 'twin.py'}:SIDE") == side


def test_a_file_saved_on_windows(tmp_path):
    (tmp_path / "saved.py").write_bytes(codecs.BOM_UTF8 + "TEXT = 'é'\r\n".encode())
    assert load_module(tmp_path / "saved.py").TEXT == "é"


def test_the_files_own_program_is_chosen_over_imported_ones_and_bases(tmp_path):
    write_program(tmp_path, PROGRAM.format("Other"), "other.py")
    source = "from other import Other\nclass Base(Program): ...\n" + PROGRAM.format("Own")
    assert load_runnable(str(write_program(tmp_path, source))).__name__ == "Own"


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        ("", "", "defines no program or agent"),
        ("", "x", "does not exist"),
        (PROGRAM.format("A") + PROGRAM.format("B"), "", r"program.py:A, .*program.py:B"),
        (PROGRAM.format("Triage"), ":Triag", "Did you mean 'Triage'"),
        ("LIMIT = 3", ":LIMIT", "cannot be run"),
    ],
)
def test_errors_say_what_to_do(tmp_path, source, suffix, message):
    with pytest.raises(FoomtimeConfigError, match=message):
        load_runnable(f"{write_program(tmp_path, source)}{suffix}")
