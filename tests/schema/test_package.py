import os
import subprocess
import sys
from pathlib import Path

import foomtime

TYPED_USE = """
from typing import Any, Literal, assert_type
from foomtime.schema import Schema, make_schema, schema_for

def half(data: Any) -> float:
    return float(data) / 2

assert_type(Schema(list[int]).validate_json("[]"), list[int])
assert_type(Schema(Literal["a", "b"]).validate("a"), Literal["a", "b"])
assert_type(Schema(int | None).read_json("1")[0], int | None)
assert_type(schema_for(Schema(str)), Schema[str])
assert_type(schema_for(dict[str, int]), Schema[dict[str, int]])
assert_type(make_schema(half, {}).validate(1), float)
"""


def python(*arguments, cwd):
    source = str(Path(foomtime.__file__).parents[1])
    env = os.environ | (
        {} if source.endswith("site-packages") else {"MYPYPATH": source, "PYTHONPATH": source}
    )
    result = subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_stub_matches_the_binary(tmp_path):
    (tmp_path / "mypy.ini").write_text("[mypy]\nfollow_imports = silent\n")
    python(
        "-m", "mypy.stubtest", "--mypy-config-file", "mypy.ini", "foomtime._native", cwd=tmp_path
    )


def test_type_checkers_infer_the_value(tmp_path):
    (tmp_path / "use.py").write_text(TYPED_USE)
    python("-m", "mypy", "--strict", "--follow-imports=silent", "use.py", cwd=tmp_path)
    python("-m", "pyright", "--pythonpath", sys.executable, "use.py", cwd=tmp_path)


def test_plain_use_imports_nothing_heavy_and_needs_no_gil(tmp_path):
    code = """
import sys, sysconfig
from foomtime.schema import Schema
Schema(list[int]).validate_json("[1]")
assert not {"pydantic", "pydantic_core", "asyncio", "inspect"} & sys.modules.keys()
assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())
"""
    python("-c", code, cwd=tmp_path)
