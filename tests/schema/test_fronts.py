"""`foomtime validate` and the gateway example."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from starlette.testclient import TestClient

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CALLS = '{"n": 1}\n\n{"n": "2"}\n{"n": "東京"}\n'


@pytest.fixture
def validate(tmp_path):
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA), "utf-8-sig")
    (tmp_path / "tools.py").write_text("def add(n: int): ...\n")

    def run(*arguments, calls=CALLS, encoding="utf-8", newline="\n"):
        (tmp_path / "calls.jsonl").write_text(calls, encoding, newline=newline)
        command = [sys.executable, "-c", "from foomtime.cli import main; raise SystemExit(main())"]
        result = subprocess.run(
            [*command, "validate", *arguments],
            cwd=tmp_path,
            input=calls,
            capture_output=True,
            encoding="utf-8",
        )
        return result.returncode, result.stdout, result.stderr

    return run


def test_each_way_to_give_the_files_has_one_result(validate):
    report = "line 3: mended: n: read the JSON inside a string\n"
    report += 'line 4: n: expected an integer, got "東京"\n'
    expected = (1, report, "1 valid, 1 mended, 1 invalid\n")
    assert validate("schema.json", "calls.jsonl", encoding="utf-8-sig", newline="\r\n") == expected
    assert validate("tools.py:add", "-") == expected


def test_strict_and_json(validate):
    assert validate("schema.json", "-", calls='{"n":"2"}')[0] == 0
    status, out, _ = validate("tools.py:add", "-", "--strict", "--json", calls='{"n":"2"}')
    issue = {"path": ["n"], "code": "wrong_type", "message": 'expected an integer, got "2"'}
    assert (status, json.loads(out)) == (1, {"line": 1, "status": "invalid", "issues": [issue]})


def test_an_unreadable_file_is_explained(validate):
    assert "UTF-16" in validate("schema.json", "calls.jsonl", encoding="utf-16")[2]
    status, _, error = validate("calls.jsonl", "calls.jsonl")
    assert status == 2 and "cannot be read as JSON" in error


def test_the_gateway():
    client = TestClient(
        runpy.run_path(str(Path(__file__).parents[2] / "examples/gateway.py"))["app"]
    )
    assert list(client.get("/tools").json()) == ["refund", "search"]
    mended = client.post("/tools/refund", content='{"order_id": "7", "amount": 12.5}')
    assert mended.json()["arguments"] == {"order_id": 7, "amount": 12.5}
    refused = client.post("/tools/search", content='{"qeury": "a"}')
    assert refused.status_code == 422 and 'did you mean "query"' in refused.json()["hint"]
    assert client.post("/tools/other").status_code == 404
    assert client.post("/tools/search", content=" " * (2 << 20)).status_code == 413
