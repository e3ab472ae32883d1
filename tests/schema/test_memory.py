import contextlib
import dataclasses
import datetime
import enum
import gc
import json
import sys
import uuid
import weakref
from typing import Annotated, Any, Literal, TypedDict

import msgspec
import pydantic
import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, dump_json, schema_for

DEFAULT = "a default " + "value"


class Level(enum.Enum):
    LOW = "low"


class Inner(msgspec.Struct):
    level: Level
    items: list[Any] = []


class Model(pydantic.BaseModel):
    name: str = DEFAULT


@dataclasses.dataclass
class Outer:
    inner: Inner
    when: datetime.date | str = DEFAULT
    tags: set[str] | None = None
    model: Model | None = None


@dataclasses.dataclass
class Fussy:
    outer: Outer

    def __post_init__(self):
        raise (ValueError if self.outer.tags else KeyError)("no")


GOOD = '{"inner":{"level":"low","items":[{"key":[1.5,"a\\nb"]}]},"when":"soon","model":{}'
TEXTS = [
    GOOD + "}",
    '{"inner":{"level":"low"}}',
    GOOD + ',"tags":"[\\"ab\\"]"}',
    GOOD + ',"tags":["ab","ab"]}',
    GOOD + ',"when":"twice"}',
    GOOD + ',"other":1}',
    GOOD + "} more",
    GOOD,
    "\ud800",
]


def assert_no_leak(work, shared):
    def counts_after(rounds):
        work(rounds)
        gc.collect()
        return sys.getallocatedblocks(), [sys.getrefcount(each) for each in shared]

    counts_after(20)
    blocks, counts = counts_after(20)
    later_blocks, later_counts = counts_after(500)
    assert later_counts == counts
    assert later_blocks - blocks < 100


@pytest.mark.parametrize("tp", [Outer, Fussy])
def test_nothing_leaks_on_any_path(tp):
    schema = Schema(tp)
    texts = TEXTS if tp is Outer else [f'{{"outer":{text}}}' for text in TEXTS]

    def work(rounds):
        for text in texts * rounds:
            schema.is_valid_json(text)
            with contextlib.suppress(SchemaError, KeyError):
                schema.read_json(text)
        for text in texts * rounds:
            with contextlib.suppress(SchemaError, KeyError, ValueError):
                dump_json(schema.validate(json.loads(text)))

    assert_no_leak(work, (Level.LOW, DEFAULT, Outer, Inner, Model, SchemaError, schema))


def test_cycles_through_built_objects_are_collected():
    class Holder(TypedDict):
        items: list[Any]

    class Marker:
        pass

    for tp, items_of in (
        (Holder, lambda each: each["items"]),
        (Outer, lambda each: each.inner.items),
    ):
        value = Schema(tp).validate_json(
            '{"items":[]}' if tp is Holder else '{"inner":{"level":"low"}}'
        )
        items_of(value).extend([value, Marker()])
        marker = weakref.ref(items_of(value)[1])
        del value
        gc.collect()
        assert marker() is None


@pytest.mark.parametrize("size", [1, 5, 6, 10, 11, 21, 22, 90, 200])
def test_built_dicts_behave_like_any_other(size):
    keys = [f"key{index}" for index in range(size)]
    schema = Schema(TypedDict("Wide", dict.fromkeys(keys, int), total=False))
    for sent in (keys, keys[1::2], keys[-1:], []):
        expected = {key: index for index, key in enumerate(sent)}
        built = schema.validate_json(json.dumps(expected))
        assert [built.get(key) for key in keys] == [expected.get(key) for key in keys]
        assert built.copy() == dict(**built) == expected
        for each in (built, expected):
            each.update(dict.fromkeys([*keys[::3], *range(size)]))
            del each[keys[0]]
            each.popitem()
        assert list(built.items()) == list(expected.items())


def test_a_type_is_compiled_once():
    @dataclasses.dataclass
    class Local:
        n: int

    for make in (
        lambda: Outer,
        lambda: Local,
        lambda: list[Local],
        lambda: dict[str, Annotated[int, pydantic.Field(ge=1)]],
    ):
        assert schema_for(make()) is schema_for(make())
    assert schema_for(schema_for(int)) is schema_for(int)


def test_equal_annotations_that_differ_get_their_own_schemas():
    assert schema_for(list[Literal[1]]).is_valid_json("[1]")
    assert not schema_for(list[Literal[True]]).is_valid_json("[1]")
    assert schema_for(datetime.date | str).validate("2025-01-31") == datetime.date(2025, 1, 31)
    assert schema_for(str | datetime.date).validate("2025-01-31") == "2025-01-31"


def test_thrown_away_types_are_not_retained():
    def use(index):
        cls = dataclasses.make_dataclass(f"Type{index}", [("n", int)])
        for tp in (cls, list[cls], dict[Level, cls]):
            schema_for(tp)
        dump_json(schema_for(cls).validate_json('{"n":1}'))
        return weakref.ref(cls)

    classes = [use(index) for index in range(300)]
    gc.collect()
    assert not any(cls() for cls in classes)
    schemas = [weakref.ref(schema_for(Literal[f"choice {index}"])) for index in range(3000)]
    assert sum(schema() is not None for schema in schemas) <= 512


def test_dates_uuids_and_refused_dumps_leak_nothing():
    schema = Schema(list[uuid.UUID | datetime.datetime | datetime.date])
    good = json.dumps([str(uuid.UUID(int=2**100)), "2025-01-31T14:30:00Z", "2025-01-31"])

    def work(rounds):
        for _ in range(rounds):
            dump_json([schema.validate_json(good), 10**30, Inner(Level.LOW)])
            with pytest.raises(SchemaError):
                schema.validate_json('["2025-02-30"]')
            for bad in ("\ud800", [Inner(Level.LOW, [1j])]):
                with pytest.raises(FoomtimeConfigError):
                    dump_json(bad)

    assert_no_leak(work, (uuid.SafeUUID.unknown, datetime.UTC, uuid.UUID, Inner, Level.LOW))
