import json
import os
from pathlib import Path

import pytest

from foomtime.schema import Schema, SchemaError


def as_schema(tp):
    return tp if isinstance(tp, Schema) else Schema(tp)


def refusal(tp, text):
    with pytest.raises(SchemaError) as caught:
        as_schema(tp).validate_json(text)
    return caught.value


def faults(tp, text):
    return [(issue.path, issue.code) for issue in refusal(tp, text).issues]


def data_path(name):
    path = Path(os.environ.get("FOOMTIME_DATA", "")) / name
    if not path.exists():
        pytest.skip(f"set FOOMTIME_DATA to a directory that has {name}")
    return path


def data_lines(name):
    return [json.loads(line) for line in data_path(name).read_text("utf-8").splitlines()]
