import codecs
from dataclasses import dataclass
from typing import Literal

import pytest

from foomtime.cli.inputs import read_input
from foomtime.errors import FoomtimeInputError, SchemaError
from foomtime.schema import Schema


@dataclass
class Order:
    count: int


def value_of(argument, tp):
    schema = Schema(tp)
    return schema.validate_json(read_input(argument, schema, is_optional=False))


@pytest.mark.parametrize(
    ("tp", "argument", "value"),
    [
        (str, "Charged twice", "Charged twice"),
        (str, "42", "42"),
        (str, "null", "null"),
        (str, "", ""),
        (str, '{"a": 1}', '{"a": 1}'),
        (str, '"quoted"', "quoted"),
        (str, "@@ann hello", "@ann hello"),
        (int, "42", 42),
        (int | str, "42", 42),
        (Literal["low", "high"], "low", "low"),
        (list[str] | str, "[urgent] help", "[urgent] help"),
        (list[str] | str, '["a"]', ["a"]),
        (Order, '{"count": 2}', Order(2)),
        (Order, '{"count": "2"}', Order(2)),
    ],
)
def test_the_programs_type_decides_between_json_and_text(tp, argument, value):
    assert value_of(argument, tp) == value


@pytest.mark.parametrize(
    ("tp", "argument", "hint"),
    [(Literal["low", "high"], "lwo", "high"), (Order, '{"cuont": 2}', "count")],
)
def test_a_misfit_is_explained_in_the_form_that_was_meant(tp, argument, hint):
    with pytest.raises(SchemaError, match=hint):
        value_of(argument, tp)


@pytest.mark.parametrize(
    ("tp", "text", "value"),
    [(str, "Größe\r\n注文\r\n\r\n", "Größe\n注文"), (Order, '\r\n{"count":\r\n2}\r\n', Order(2))],
)
def test_a_file_saved_on_windows(tmp_path, tp, text, value):
    (tmp_path / "input").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert value_of(f"@{tmp_path / 'input'}", tp) == value


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_refused(tmp_path, encoding):
    (tmp_path / "input").write_text("Größe" if encoding == "cp1252" else "Size", encoding)
    with pytest.raises(FoomtimeInputError, match="Save it as UTF-8"):
        value_of(f"@{tmp_path / 'input'}", str)


def test_plain_text_for_a_structured_input_shows_the_schema():
    with pytest.raises(FoomtimeInputError, match=r'takes JSON.*"count"'):
        value_of("two of them", Order)


def test_an_empty_file_is_refused(tmp_path):
    (tmp_path / "input").write_text(" \n")
    with pytest.raises(FoomtimeInputError, match="is empty"):
        value_of(f"@{tmp_path / 'input'}", str)


def test_a_missing_file_is_not_taken_for_text():
    with pytest.raises(FoomtimeInputError, match="write @@"):
        value_of("@ann hello", str)
