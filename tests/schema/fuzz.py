"""Fuzz the text path and the schema compiler against independent implementations.

    python -m tests.schema.fuzz {text,documents,types} [SECONDS [FIRST_SEED]]

A failure prints its seed, which repeats it when given as FIRST_SEED.
"""

import contextlib
import copy
import json
import math
import random
import sys
import time
from typing import Any

import jsonschema
import msgspec
import pydantic

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, describe_function, dump_json
from tests.schema import generate

INVALID = object()
ANYTHING = Schema(Any, strict=True)


def parse(text):
    """The standard library's reading, less what foomtime refuses everywhere."""

    def members(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError
        return dict(pairs)

    def finite(written):
        if not math.isfinite(float(written)):
            raise ValueError
        return float(written)

    try:
        text = text.decode() if isinstance(text, bytes) else text
        value = json.loads(
            text, object_pairs_hook=members, parse_float=finite, parse_constant=finite
        )
        json.dumps(value, ensure_ascii=False).encode()
    except ValueError:
        return INVALID
    return value


def outcome(validate, given):
    try:
        return validate(given)
    except SchemaError as error:
        assert error.issues and 0 < len(error.hint) <= 4000, given
        return INVALID


def check_text(rng):
    original = generate.any_text(rng, generate.any_value(rng, wild=True))
    damaged = bytearray(original.encode())
    damaged[rng.randrange(len(damaged))] = rng.randrange(256)
    for text in (original, bytes(damaged), *(generate.mutated(rng, original) for _ in range(8))):
        expected = parse(text)
        assert repr(outcome(ANYTHING.validate_json, text)) == repr(expected), text
        assert ANYTHING.is_valid_json(text) == (expected is not INVALID), text
        if expected is not INVALID:
            assert repr(json.loads(dump_json(expected))) == repr(expected), text
    check_mending(rng, SHAPED, generate.instance_for(rng, SHAPE, SHAPE, slips=True))


def check_mending(rng, schema, value):
    """Whatever comes out is valid, and what went in valid comes out the same."""
    whole = generate.any_text(rng, value)
    for text in (whole, generate.mutated(rng, whole)):
        result = outcome(schema.read_json, text)
        if schema.is_valid_json(text):
            assert parse(text) is not INVALID and result is not INVALID and not result[1], text
        elif result is not INVALID:
            assert result[1] and schema.is_valid_json(json.dumps(result[0])), (text, result)
    assert outcome(schema.validate, value) == outcome(schema.validate_json, whole), whole


def check_documents(rng):
    document = generate.any_schema(rng, rare=rng.random() < 0.3)
    strict, peer = (
        Schema.from_json_schema(document, strict=True),
        jsonschema.Draft202012Validator(document),
    )
    lenient = Schema.from_json_schema(document)
    for _ in range(12):
        value = generate.instance_for(rng, document, document, slips=rng.random() < 0.3)
        text = generate.any_text(rng, value)
        expected = value if peer.is_valid(value) else INVALID
        assert strict.is_valid_json(text) == (expected is not INVALID), (document, text)
        assert outcome(strict.validate_json, text) == outcome(strict.validate, value) == expected, (
            document,
            text,
        )
        check_mending(rng, lenient, value)
    # A damaged document is either refused or usable.
    for damaged in (
        parse(generate.mutated(rng, json.dumps(document))),
        with_wrong_part(rng, document),
    ):
        with contextlib.suppress(FoomtimeConfigError):
            outcome(Schema.from_json_schema(damaged).validate_json, text)


def with_wrong_part(rng, document):
    holder = place = [copy.deepcopy(document)]
    key = 0
    while isinstance(place[key], dict | list) and place[key] and rng.random() < 0.8:
        place = place[key]
        key = rng.choice(list(place) if isinstance(place, dict) else range(len(place)))
    reference = {
        "$ref": rng.choice(["#", "#/items", "#/anyOf/0", "#/enum", "#/const", "#/properties", "#a"])
    }
    place[key] = rng.choice([generate.any_value(rng, wild=True), reference])
    return holder[0]


def check_types(rng):
    tp = generate.any_type(rng)
    strict, lenient = Schema(tp, strict=True), Schema(tp)
    document = strict.json_schema
    peer, others = jsonschema.Draft202012Validator(document), None
    # msgspec 0.23 crashes on a union of a fixed tuple and a constrained type.
    if not all(keyword in json.dumps(document) for keyword in ("anyOf", "prefixItems")):
        with contextlib.suppress(TypeError, pydantic.PydanticUserError):
            others = msgspec.json.Decoder(tp).decode, pydantic.TypeAdapter(tp).validate_json
    for _ in range(12):
        data = generate.instance_for(rng, document, document, slips=rng.random() < 0.3)
        text = generate.any_text(rng, data)
        value = outcome(strict.validate_json, text)
        assert strict.is_valid_json(text) == peer.is_valid(data), (tp, text)
        assert outcome(strict.validate, data) == value, (tp, text)
        assert outcome(lenient.validate, data) == outcome(lenient.validate_json, text), (tp, text)
        outcome(lenient.validate_json, generate.mutated(rng, text))
        if value is INVALID:
            continue
        assert peer.is_valid(data) and lenient.read_json(text) == (value, ()), (tp, text)
        strict.validate_json(dump_json(value))
        with contextlib.suppress(msgspec.ValidationError, pydantic.ValidationError):
            assert others is None or value in [read(text) for read in others], (tp, text)

    def documented(a: int): ...

    lines = [
        "Args:",
        "a: é",
        "a (int",
        "---",
        ":param a:",
        ":",
        "Returns:",
        "",
        "Parameters",
        "\u3000a",
    ]
    documented.__doc__ = "\n".join(" " * rng.randrange(6) + rng.choice(lines) for _ in range(8))
    assert describe_function(documented).schema.json_schema["required"] == ["a"]


LEAF = {
    "type": "object",
    "properties": {"kind": {"const": "b"}, "a": {"type": "array", "items": {"$ref": "#"}}},
}
SHAPE = {
    "type": "object",
    "properties": {
        "kind": {"enum": ["a", "abc"]},
        "a": {"type": "array", "items": {"type": ["integer", "null"]}, "uniqueItems": True},
        "b": {"anyOf": [{"$ref": "#"}, LEAF, {"type": "boolean"}]},
        "é": {"type": "string", "maxLength": 200},
        'q"': {"type": "object", "additionalProperties": {"type": "number", "minimum": 0}},
    },
    "additionalProperties": False,
}
SHAPED = Schema.from_json_schema(SHAPE)
TARGETS = {"text": check_text, "documents": check_documents, "types": check_types}


def run(target, seed):
    try:
        TARGETS[target](random.Random(seed))
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise


def main(target, seconds="60", first="0"):
    seed, end = int(first), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        run(target, seed)
        seed += 1
    print(
        f"{target}: seeds {first} to {seed - 1} passed in {time.process_time():.0f} s of CPU time"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
