"""The schema layer beside pydantic-core, msgspec, jsonschema-rs and pydantic-ai.

Each peer gets a validator built beforehand, and its bound method is called directly. Peers keep
their default of ignoring unknown keys, and do not look for duplicate keys; foomtime does both.
"""

import dataclasses
import datetime
import enum
import functools
import json
import os
import random
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import jsonschema_rs
import msgspec
import pydantic
import pydantic_core
import pytest
from typing_extensions import TypedDict

from foomtime.schema import Schema, SchemaError, dump_json
from foomtime.usage import UsageAccount, UsageDelta

OURS = "foomtime"


def measure(benchmark, group, library, run, operations):
    benchmark.group = group
    benchmark.extra_info.update(library=library, operations=operations)
    benchmark(run)


def repeat(function, argument, size):
    """A round of calls that is long enough to time, and how many calls it makes."""
    arguments = [argument] * max(1, min(500, 100_000 // size))

    def run():
        for each in arguments:
            function(each)

    return run, len(arguments)


def define(form, name, fields):
    if form == "dicts":
        return TypedDict(name, fields)
    if form == "dataclasses":
        return dataclasses.make_dataclass(name, fields.items())
    if form == "Structs":
        return msgspec.defstruct(name, list(fields.items()))
    return pydantic.create_model(name, **{key: (tp, ...) for key, tp in fields.items()})


def order_type(form):
    address = define(form, "Address", {"street": str, "city": str, "postcode": str})
    item = define(form, "Item", {"sku": str, "quantity": int, "price": float, "tags": list[str]})
    fields = {
        "id": int,
        "customer": str,
        "status": Literal["open", "paid", "shipped"],
        "express": bool,
        "note": str | None,
        "address": address,
        "items": list[item],
    }
    return define(form, "Order", fields)


def order(rng, customer="Customer"):
    def item():
        return {
            "sku": f"SKU-{rng.randrange(10**5):05}",
            "quantity": rng.randrange(1, 9),
            "price": rng.randrange(100, 20000) / 100,
            "tags": rng.sample(["gift", "sale", "fragile", "bulk", "new"], 2),
        }

    return {
        "id": rng.randrange(10**6),
        "customer": f"{customer} {rng.randrange(10**4)}",
        "status": rng.choice(["open", "paid", "shipped"]),
        "express": rng.random() < 0.5,
        "note": rng.choice([None, "Leave it at the door"]),
        "address": {
            "street": f"{rng.randrange(200)} Mill Lane",
            "city": "Leeds",
            "postcode": "LS1 4AP",
        },
        "items": [item() for _ in range(3)],
    }


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def typed_case(size, form):
    """A type and a text."""
    rng = random.Random(7)
    if size == "40 B flat":
        tp = define(form, "Search", {"query": str, "limit": int, "exact": bool})
        return tp, compact({"query": "leeds", "limit": 10, "exact": True})
    if size == "400 B nested":
        return order_type(form), compact(order(rng))
    if size == "40 KB nested":
        tp = define(form, "Batch", {"orders": list[order_type(form)]})
        return tp, compact({"orders": [order(rng) for _ in range(100)]})
    source = Path(json.decoder.__file__).read_text()[:7600]
    tp = define(form, "Write", {"path": str, "content": str})
    return tp, compact({"path": "json/decoder.py", "content": source})


SIZES = ["40 B flat", "400 B nested", "40 KB nested", "8 KB source"]


def text_reader(library, tp):
    if library == OURS:
        return Schema(tp).validate_json
    if library == "msgspec":
        return msgspec.json.Decoder(tp).decode
    return pydantic.TypeAdapter(tp).validator.validate_json


@pytest.mark.parametrize(
    ("size", "form", "library"),
    [
        (size, form, library)
        for size in SIZES
        for form in ("dicts", "dataclasses", "Structs")
        for library in (OURS, "msgspec", "pydantic-core")
        if (form, library) != ("Structs", "pydantic-core")
    ],
)
def test_validate_json(benchmark, size, form, library):
    tp, text = typed_case(size, form)
    read = text_reader(library, tp)
    assert read(text) == msgspec.json.decode(text, type=tp)
    measure(benchmark, f"validate_json: {size}, {form}", library, *repeat(read, text, len(text)))


def real_calls():
    """Each tool's schema, with the texts of its calls and their verdicts."""
    path = Path(os.environ.get("FOOMTIME_DATA", "")) / "calls.jsonl"
    if not path.is_file():
        pytest.skip("set FOOMTIME_DATA to a directory that has calls.jsonl")
    tools = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [
        (tool["schema"], [(c["arguments"], c["valid"]) for c in tool["calls"]]) for tool in tools
    ]


@pytest.mark.parametrize("library", [OURS, "msgspec + jsonschema-rs"])
def test_validate_real_calls(benchmark, library):
    """Every call, the invalid ones too: we mend or explain those, and the peer only spots them."""
    tools, decode = real_calls(), msgspec.json.Decoder().decode
    if library == OURS:
        readers = [
            (Schema.from_json_schema(schema).validate_json, calls) for schema, calls in tools
        ]
    else:
        readers = [(jsonschema_rs.validator_for(schema).is_valid, calls) for schema, calls in tools]
    work = [(read, text) for read, calls in readers for text, _ in calls]

    def ours():
        for read, text in work:
            try:  # noqa: SIM105
                read(text)
            except SchemaError:
                pass

    def theirs():
        for is_valid, text in work:
            is_valid(decode(text))

    run = ours if library == OURS else theirs
    measure(benchmark, "validate_json on real calls: all calls", library, run, len(work))


def text_checker(library, schema):
    if library == OURS:
        return Schema.from_json_schema(schema).is_valid_json
    return jsonschema_rs.JsonTextValidator(schema).is_valid


@pytest.mark.parametrize("library", [OURS, "jsonschema-rs"])
@pytest.mark.parametrize("size", SIZES)
def test_is_valid_json(benchmark, size, library):
    tp, text = typed_case(size, "dicts")
    is_valid = text_checker(library, Schema(tp).json_schema)
    assert is_valid(text)
    measure(benchmark, f"is_valid_json: {size}", library, *repeat(is_valid, text, len(text)))


@pytest.mark.parametrize("library", [OURS, "jsonschema-rs"])
def test_is_valid_real_calls(benchmark, library):
    checkers = [(text_checker(library, schema), calls) for schema, calls in real_calls()]
    assert all(check(text) == valid for check, calls in checkers for text, valid in calls)
    work = [(check, text) for check, calls in checkers for text, _ in calls]

    def run():
        for check, text in work:
            check(text)

    measure(benchmark, "is_valid_json: real calls", library, run, len(work))


@pytest.mark.parametrize("library", [OURS, "foomtime on one core"])
def test_is_valid_many(benchmark, library):
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("this system cannot hold a process to one core")
    rng, schema, cores = random.Random(7), Schema(order_type("dicts")), os.sched_getaffinity(0)
    texts = [compact(order(rng)) for _ in range(50_000)]
    os.sched_setaffinity(0, sorted(cores)[: 2 if library == OURS else 1])
    try:
        assert all(schema.is_valid_many(texts))
        group = "is_valid_many on two cores: 50,000 calls of 400 B"
        measure(benchmark, group, library, lambda: schema.is_valid_many(texts), len(texts))
    finally:
        os.sched_setaffinity(0, cores)


@pytest.mark.parametrize("library", [OURS, "pydantic-core"])
def test_refuse_three_faults(benchmark, library):
    fields = {"city": str, "days": int, "units": Literal["metric", "imperial"]}
    read = text_reader(library, define("dicts", "Forecast", fields))

    def ours(text):
        try:
            read(text)
        except SchemaError as error:
            return error.hint

    def theirs(text):
        try:
            read(text)
        except pydantic_core.ValidationError as error:
            return error.json(include_url=False)

    refuse, text = ours if library == OURS else theirs, '{"days":"five","units":"kelvin"}'
    assert all(name in refuse(text) for name in fields)
    measure(benchmark, "refusal with a hint: three faults", library, *repeat(refuse, text, 40))


def fresh_function():
    @dataclasses.dataclass
    class Passenger:
        name: str
        age: int
        email: str | None = None

    def book(
        origin: str,
        stops: list[str],
        passenger: Passenger,
        cabin: Literal["economy", "business"] = "economy",
        seats: int = 1,
    ) -> str:
        """Book a flight."""

    return book


def derive_with_foomtime(fn):
    schema = Schema.from_function(fn)
    return schema, schema.json_schema


def parameters_of(fn):
    """Names, types and defaults, read as cheaply as can be so as not to slow the peers."""
    names = fn.__code__.co_varnames[: fn.__code__.co_argcount]
    defaults = [()] * (len(names) - len(fn.__defaults__)) + [(each,) for each in fn.__defaults__]
    return [
        (name, fn.__annotations__[name], *each) for name, each in zip(names, defaults, strict=True)
    ]


def derive_with_msgspec(fn):
    struct = msgspec.defstruct("Arguments", parameters_of(fn))
    return msgspec.json.Decoder(struct), msgspec.json.schema(struct)


def derive_with_pydantic(fn):
    adapter = pydantic.TypeAdapter(fn)
    return adapter.validator, adapter.json_schema()


def derive_with_pydantic_ai(fn):
    from pydantic_ai import Tool

    schema = Tool(fn).function_schema
    return schema.validator, schema.json_schema


DERIVERS = {
    OURS: derive_with_foomtime,
    "msgspec": derive_with_msgspec,
    "pydantic": derive_with_pydantic,
    "pydantic-ai": derive_with_pydantic_ai,
}


@pytest.mark.parametrize("library", DERIVERS)
def test_cold_derivation(benchmark, library):
    derive, count = DERIVERS[library], 20
    assert "passenger" in json.dumps(derive(fresh_function())[1])

    def run(functions):
        for fn in functions:
            derive(fn)

    def setup():
        return ([fresh_function() for _ in range(count)],), {}

    benchmark.group = "cold derivation: five parameters and a nested class"
    benchmark.extra_info.update(library=library, operations=count)
    benchmark.pedantic(run, setup=setup, rounds=30)


@pytest.mark.parametrize("library", [OURS, "pydantic-ai"])
def test_usage_fold(benchmark, library):
    if library == OURS:
        add = UsageAccount().add
        delta = UsageDelta(
            input_tokens=900, output_tokens=40, cached_input_tokens=800, cost_usd=0.002
        )
    else:
        from pydantic_ai.usage import RequestUsage, RunUsage

        add = RunUsage().incr
        delta = RequestUsage(input_tokens=900, output_tokens=40, cache_read_tokens=800)
    measure(benchmark, "usage fold: one delta", library, *repeat(add, delta, 1))


class Level(enum.Enum):
    LOW = "low"
    HIGH = "high"


def with_validator(model, mode):
    def not_blank(cls, value):
        if not value:
            raise ValueError("the name is blank")
        return value

    validators = {"not_blank": pydantic.field_validator("customer", mode=mode)(not_blank)}
    return pydantic.create_model("Checked", __base__=model, __validators__=validators)


VALIDATORS = {f"pydantic models, {mode} validator": mode for mode in ("after", "before")}


def other_case(name):
    """A type and a text, for work beyond the headline cases."""
    rng = random.Random(11)
    if name == "pydantic models":
        return order_type("models"), compact(order(rng))
    if name in VALIDATORS:
        return with_validator(order_type("models"), VALIDATORS[name]), compact(order(rng))
    if name == "bytes":
        return order_type("dataclasses"), compact(order(rng)).encode()
    if name == "indented":
        return order_type("dataclasses"), json.dumps(order(rng), indent=2)
    if name == "keys out of order":
        return order_type("dataclasses"), json.dumps(order(rng), sort_keys=True)
    if name == "not ASCII":
        return list[str], compact(
            ["Zürich, 東京 и Москва: " * rng.randrange(1, 9) for _ in range(20)]
        )
    if name == "200 fields":
        fields = {f"field_{index}": int for index in range(200)}
        return define("dicts", "Wide", fields), compact(dict.fromkeys(fields, 1000))
    if name == "free-form":
        return Any, compact([order(rng) for _ in range(10)])
    if name == "floats":
        return list[float], compact([rng.random() for _ in range(1000)])
    if name == "dates, UUIDs and enums":
        fields = {"id": uuid.UUID, "at": datetime.datetime, "day": datetime.date, "level": Level}
        row = {
            "id": str(uuid.UUID(int=7)),
            "at": "2025-01-31T14:30:00Z",
            "day": "2025-01-31",
            "level": "low",
        }
        return list[define("dataclasses", "Event", fields)], compact([row] * 10)
    cat = define("dicts", "Cat", {"kind": Literal["cat"], "lives": int})
    dog = define("dicts", "Dog", {"kind": Literal["dog"], "name": str})
    pets = [{"kind": "cat", "lives": 9}, {"kind": "dog", "name": "Rex"}] * 10
    return list[Annotated[cat | dog, pydantic.Field(discriminator="kind")]], compact(pets)


OTHERS = [
    "bytes",
    "indented",
    "keys out of order",
    "not ASCII",
    "200 fields",
    "free-form",
    "floats",
]
OTHERS += ["dates, UUIDs and enums"]


@pytest.mark.parametrize(
    ("name", "library"),
    [(name, library) for name in OTHERS for library in (OURS, "msgspec", "pydantic-core")]
    + [
        (name, library)
        for name in ("pydantic models", *VALIDATORS, "tagged unions")
        for library in (OURS, "pydantic-core")
    ],
)
def test_other_input(benchmark, name, library):
    tp, text = other_case(name)
    read = text_reader(library, tp)
    assert read(text) == pydantic.TypeAdapter(tp).validate_json(text)
    measure(
        benchmark, f"validate_json, other input: {name}", library, *repeat(read, text, len(text))
    )


@pytest.mark.parametrize("library", [OURS, "msgspec", "pydantic-core"])
@pytest.mark.parametrize("size", SIZES)
def test_validate_objects(benchmark, size, library):
    tp, text = typed_case(size, "dataclasses")
    validate = {
        OURS: Schema(tp).validate,
        "msgspec": functools.partial(msgspec.convert, type=tp),
        "pydantic-core": pydantic.TypeAdapter(tp).validator.validate_python,
    }[library]
    data = json.loads(text)
    assert validate(data) == msgspec.json.decode(text, type=tp)
    measure(
        benchmark, f"validate on parsed data: {size}", library, *repeat(validate, data, len(text))
    )


DUMPED = {
    f"{size}, {form}": functools.partial(typed_case, size, form)
    for size in SIZES
    for form in ("dicts", "dataclasses", "Structs")
} | {
    name: functools.partial(other_case, name)
    for name in ("not ASCII", "floats", "dates, UUIDs and enums")
}


@pytest.mark.parametrize("library", [OURS, "msgspec"])
@pytest.mark.parametrize("name", DUMPED)
def test_dump_json(benchmark, name, library):
    """We give a `str`. The peer gives `bytes`, and is not asked to decode them."""
    tp, text = DUMPED[name]()
    value = msgspec.json.decode(text, type=tp)
    write = dump_json if library == OURS else msgspec.json.Encoder().encode
    assert json.loads(write(value)) == json.loads(text)
    measure(benchmark, f"dump_json: {name}", library, *repeat(write, value, len(text)))
