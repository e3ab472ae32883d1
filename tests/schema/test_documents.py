import json
import random

import jsonschema
import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, make_schema, object_schema
from tests.schema.generate import instance_for
from tests.schema.support import data_lines, data_path, faults, refusal

DRAFT7 = "http://json-schema.org/draft-07/schema#"


def verdicts(schema, text):
    """By each way in."""

    def passes(validate, given):
        try:
            assert validate(given) == json.loads(text)
        except SchemaError:
            return False
        return True

    return {
        schema.is_valid_json(text),
        passes(schema.validate_json, text),
        passes(schema.validate, json.loads(text)),
    }


@pytest.mark.parametrize(("draft", "remote_groups"), [("draft2020-12", 7), ("draft7", 0)])
def test_the_official_suite(draft, remote_groups):
    refused, wrong = [], []
    for file in sorted(data_path(f"json-schema-test-suite/{draft}").glob("*.json")):
        for group in json.loads(file.read_text("utf-8")):
            document = group["schema"]
            if draft == "draft7" and isinstance(document, dict):
                document = {"$schema": DRAFT7} | document
            try:
                schema = Schema.from_json_schema(document, strict=True)
            except FoomtimeConfigError:
                refused.append((file.name, group["description"]))
                continue
            for case in group["tests"]:
                if verdicts(schema, json.dumps(case["data"])) != {case["valid"]}:
                    wrong.append((file.name, group["description"], case["description"]))
    assert not wrong
    assert len(refused) == remote_groups, refused
    assert {file for file, _ in refused} <= {"dynamicRef.json", "vocabulary.json"}


def test_real_calls():
    for tool in data_lines("calls.jsonl"):
        schema = Schema.from_json_schema(tool["schema"], strict=True)
        assert schema.json_schema == tool["schema"]
        for call in tool["calls"]:
            assert verdicts(schema, call["arguments"]) == {call["valid"]}, (tool["name"], call)


def test_real_tools_agree_with_jsonschema():
    rng, seen = random.Random(1), []
    for tool in data_lines("mcp_tools.jsonl"):
        schema = Schema.from_json_schema(tool["schema"], strict=True)
        peer = jsonschema.Draft202012Validator(tool["schema"])
        for _ in range(40):
            value = instance_for(rng, tool["schema"], tool["schema"])
            seen.append(peer.is_valid(value))
            assert verdicts(schema, json.dumps(value)) == {seen[-1]}, (tool["name"], value)
    assert 0.2 < sum(seen) / len(seen) < 0.9


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"properties": {"a": {"type": "text"}}}, "#/properties/a/type"),
        ({"items": {"minimum": "1"}}, "#/items/minimum"),
        ({"properties": {"a": {"pattern": "("}}}, "#/properties/a/pattern"),
        ({"$ref": "#/$defs/gone"}, "/\\$defs/gone"),
        ({"$ref": "other.json"}, "other.json"),
        ({"anyOf": [{"$ref": "#"}, {"type": "null"}]}, "refers to itself"),
        ({"const": float("nan")}, "cannot be used"),
        ([1], "cannot be used"),
    ],
)
def test_a_bad_schema_is_refused_with_its_place(document, words):
    with pytest.raises(FoomtimeConfigError, match=words):
        Schema.from_json_schema(document)


def test_draft_7_is_recognised_without_its_name():
    schema = Schema.from_json_schema({"items": [{"type": "integer"}], "additionalItems": False})
    assert schema.is_valid_many(["[1]", "[1,2]", '["a"]']) == [True, False, False]


def test_a_reference_is_never_read_from_disk(tmp_path):
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(FoomtimeConfigError):
        Schema.from_json_schema({"$ref": (tmp_path / "other.json").as_uri()})


def test_slips_are_mended_beside_rare_keywords():
    schema = Schema.from_json_schema(
        {"type": "object", "properties": {"n": {"type": "integer", "not": {"const": 3}}}}
    )
    assert schema.validate_json('{"n":"2"}') == {"n": 2}
    assert faults(schema, '{"n":"3"}') == [(("n",), "rule_broken")]


def test_a_mended_value_must_still_fit_only_one_member():
    schema = Schema.from_json_schema(
        {"oneOf": [{"type": ["number", "string"], "minLength": 2}, {"type": "integer"}]}
    )
    with pytest.raises(SchemaError):
        schema.validate("2")


def test_make_schema():
    def even(number):
        if number % 2:
            raise ValueError("must be even")
        return number // 2

    schema = make_schema(even, {"type": "integer"})
    assert schema.validate_json('"4"') == schema.validate(4) == 2
    assert refusal(schema, "3").hint == "must be even"
    assert schema.json_schema == {"type": "integer"}


def test_object_schema_keeps_references_right():
    nested = {"type": "array", "items": {"$ref": "#"}}
    numbers = {"$defs": {"a/b": {"type": "integer"}}, "items": {"$ref": "#/$defs/a~1b"}}
    words = {
        "definitions": {"a/b": {"type": "string"}},
        "properties": {"const": {"$ref": "#/definitions/a~1b"}},
    }
    data = {"const": {"$ref": "#"}}
    document = object_schema({"nested": nested, "numbers": numbers, "words": words, "data": data})
    good = {"nested": [[[]]], "numbers": [1], "words": {"const": "a"}, "data": {"$ref": "#"}}
    checker = jsonschema.Draft202012Validator(document)
    assert checker.is_valid(good)
    for change in ({"nested": [[1]]}, {"numbers": ["a"]}, {"words": {"const": 1}}, {"more": 1}):
        assert not checker.is_valid(good | change)
    assert nested["items"] == {"$ref": "#"}


def test_a_misspelled_type_is_shown_beside_the_right_ones():
    with pytest.raises(FoomtimeConfigError, match=r'#/items/type: expected integer, .*got "int"'):
        Schema.from_json_schema({"items": {"type": "int"}})
