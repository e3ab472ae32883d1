"""The docs' examples run, and their links and tables match the code."""

import ast
import inspect
import pickle
import re
import sys
import types
from pathlib import Path

import pytest

from foomtime import errors

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python( no-run)?\n(.*?)^```", re.MULTILINE | re.DOTALL)


def page_id(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if "```python" in p.read_text()], ids=page_id)
async def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module = types.ModuleType("docs_example")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    text = page.read_text()
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start(2)) + block[2]
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if not block[1] and inspect.iscoroutine(outcome := eval(code, vars(module))):
            await outcome


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_error_table_is_the_error_tree():
    table = re.findall(r"^\| `(\w+)` \| `(\w+)`", (ROOT / "docs/errors.md").read_text(), re.M)
    tree = {name: cls for name, cls in vars(errors).items() if name.endswith("Error")}
    assert dict(table) == {name: cls.code for name, cls in tree.items()}
    assert len({code for _, code in table}) == len(table)
    for cls in tree.values():
        copy = pickle.loads(pickle.dumps(cls("message")))
        assert (type(copy), str(copy)) == (cls, "message")
