"""Random JSON, schemas and types, for the property tests and the fuzzer."""

import dataclasses
import datetime
import decimal
import enum
import functools
import json
import operator
from typing import Annotated, Literal

import annotated_types
import msgspec
import pydantic
from typing_extensions import TypedDict

KEYS = ["a", "b", "kind", "a/b", 'q"', "é", "", "a_rather_long_key_that_is_over_32_bytes"]
WORDS = [
    "",
    "a",
    "b",
    "ab",
    "abc",
    "5",
    "true",
    "null",
    "[1]",
    "é",
    "ÿĀ",
    "東京",
    "😀",
    "a\nb",
    "\\",
    '"',
    "\x00",
    "\x7f",
]
NUMBERS = [0, 1, -1, 2, 3, 5, 10, 1.0, 2.5, -0.5, 0.25, 2**53 + 1, -(2**63), 1e15]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PIECES = [
    *'{}[],:"\\ \n\t0-+.eE',
    *[
        "\\u",
        "\\ud83d",
        "\\ude00",
        "\\u0061",
        "\\n",
        "null",
        "true",
        "NaN",
        "1e999",
        "9" * 20,
        "\x01",
        "é",
        '"a":1,',
    ],
]


def any_string(rng):
    if rng.random() < 0.9:
        return rng.choice(WORDS)
    return "".join(rng.choice([*WORDS, "x" * rng.randrange(70)]) for _ in range(rng.randrange(60)))


def any_value(rng, depth=0, wild=False):
    kind = rng.randrange(7 if depth < 4 else 5)
    if kind == 0:
        return rng.choice([None, True, False])
    if kind < 3:
        if wild:
            scaled = rng.random() * 10 ** rng.randrange(-30, 30)
            return rng.choice(
                [scaled, round(scaled, rng.randrange(16)), -0.0, int(scaled), -int(scaled)]
            )
        return rng.choice(NUMBERS)
    if kind < 5:
        return any_string(rng)
    if kind == 5:
        return [any_value(rng, depth + 1, wild) for _ in range(rng.randrange(4))]
    return {key: any_value(rng, depth + 1, wild) for key in rng.sample(KEYS, rng.randrange(4))}


def any_text(rng, value):
    return json.dumps(value, ensure_ascii=rng.random() < 0.3, indent=rng.choice([None, None, 1]))


def mutated(rng, text):
    for _ in range(rng.randrange(1, 4)):
        start = rng.randrange(len(text) + 1)
        end = rng.choice([start, start, start + 1, start + rng.randrange(9), len(text)])
        text = text[:start] + rng.choice([rng.choice(PIECES), "", text[start:end] * 2]) + text[end:]
    return text


def any_schema(rng, depth=0, inside=False, rare=False):
    """`inside` an array or an object, a reference to the root cannot loop."""
    if rng.random() < 0.06:
        return rng.random() < 0.7
    if inside and rng.random() < 0.08:
        return {"$ref": "#"}

    def part():
        return any_schema(rng, depth + 1, True, rare)

    def same():
        return any_schema(rng, depth + 1, inside, rare)

    def keys():
        return rng.sample(KEYS, rng.randrange(1, 4))

    makers = {
        "enum": lambda: [any_value(rng, 3) for _ in range(rng.randrange(1, 4))],
        "const": lambda: any_value(rng, 3),
        "pattern": lambda: rng.choice(["^a", "b", "^[a-c]*c", "^(?!a)"]),
        "multipleOf": lambda: rng.choice([2, 5, 0.5]),
        "uniqueItems": lambda: True,
        "required": keys,
        "dependentRequired": lambda: {key: keys() for key in keys()},
        **dict.fromkeys(
            ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"],
            lambda: rng.choice(NUMBERS),
        ),
        **{
            end + of: lambda: rng.randrange(4)
            for end in ("min", "max")
            for of in ("Length", "Items", "Properties")
        },
    }
    nested = {
        "properties": lambda: {key: part() for key in keys()},
        "prefixItems": lambda: [part() for _ in keys()],
        **dict.fromkeys(["items", "additionalProperties", "propertyNames"], part),
    }
    if rare:
        nested |= dict.fromkeys(["not", "if", "then", "else"], same) | {"contains": part}
        nested |= {"patternProperties": lambda: {"^a": part()}, "allOf": lambda: [same(), same()]}
    schema = {}
    if depth < 3 and rng.random() < 0.25:
        schema[rng.choice(["anyOf", "oneOf"])] = [same() for _ in keys()]
        if not rare:
            return schema
    if rng.random() < 0.7:
        schema["type"] = rng.choice([*TYPES, "object", "object", rng.sample(TYPES, 2)])
    for source in (makers, nested) if depth < 3 else (makers,):
        schema |= {name: source[name]() for name in rng.sample(list(source), rng.randrange(3))}
    return schema


def instance_for(rng, schema, root, depth=0, slips=False):
    """A value that is likely, but not sure, to fit."""
    if not isinstance(schema, dict) or depth > 7 or rng.random() < 0.04:
        return any_value(rng, 3)

    def child(schema):
        value = instance_for(rng, schema, root, depth + 1, slips)
        return rng.choice([json.dumps(value), None]) if slips and rng.random() < 0.15 else value

    if "$ref" in schema:
        return child(functools.reduce(operator.getitem, schema["$ref"].split("/")[1:], root))
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum", [schema.get("const")]))
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return child(rng.choice(members))
    kind = schema.get("type", TYPES)
    kind = rng.choice(kind) if isinstance(kind, list) else kind
    if kind == "object":
        known = schema.get("properties", {})
        keys = [*schema.get("required", ()), *(key for key in known if rng.random() < 0.6)]
        keys += rng.sample(KEYS, rng.random() < (0.1 if known else 0.8))
        rng.shuffle(keys)
        return {key: child(known.get(key, schema.get("additionalProperties"))) for key in keys}
    if kind == "array":
        items = [child(each) for each in schema.get("prefixItems", ())]
        return items + [
            child(schema.get("items"))
            for _ in range(rng.randrange(3) if "items" in schema or not items else 0)
        ]
    if kind == "string" and schema.get("format") == "date":
        return "2025-01-31"
    if kind == "string":
        return any_string(rng)
    whole = [number for number in NUMBERS if number == int(number)]
    return rng.choice(
        {"null": [None], "boolean": [True, False], "integer": whole, "number": NUMBERS}[kind]
    )


def any_type(rng, depth=0):
    kind = rng.randrange(8 if depth < 3 else 3)

    def inner():
        return any_type(rng, depth + 1)

    if kind < 2:
        return rng.choice(
            [int, float, str, bool, set[int], dict[int, str], datetime.date, decimal.Decimal]
        )
    if kind == 2:
        return rng.choice(
            [
                Literal["a", "b"],
                enum.Enum("Letter", {"A": "a", "E": "é"}),
                Annotated[int, annotated_types.Ge(1)],
                Annotated[str, annotated_types.MaxLen(2)],
                Annotated[float, msgspec.Meta(lt=3)],
            ]
        )
    if kind == 3:
        return rng.choice(
            [lambda: list[inner()], lambda: dict[str, inner()], lambda: tuple[inner(), inner()]]
        )()
    if kind == 4:
        return inner() | rng.choice([lambda: None, inner])()
    fields = {
        name: inner() for name in rng.sample(["a", "b", "kind", "d", "e", "f"], rng.randrange(1, 4))
    }
    return rng.choice(
        [
            lambda: TypedDict("Record", fields, total=rng.random() < 0.5),
            lambda: dataclasses.make_dataclass("Record", fields.items(), slots=rng.random() < 0.5),
            lambda: msgspec.defstruct("Record", list(fields.items())),
            lambda: pydantic.create_model(
                "Record",
                __config__={"arbitrary_types_allowed": True} if rng.random() < 0.3 else None,
                **{name: (rng.choice([int, str, list[float] | None]), ...) for name in fields},
            ),
        ]
    )()
