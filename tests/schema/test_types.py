import abc
import collections
import dataclasses
import datetime as dt
import enum
import ipaddress
import json
import random
import sys
import typing
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import (
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypeVar,
)

import annotated_types as at
import attrs
import jsonschema
import msgspec
import pytest
import typing_extensions as te
from pydantic import Field

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, dump_json, schema_for
from tests.schema.support import faults, refusal

T = TypeVar("T")
UserId = NewType("UserId", int)
Json = typing.Union[int, list["Json"], dict[str, "Json"]]  # noqa: UP007
Pair = te.TypeAliasType("Pair", tuple[T, T], type_params=(T,))


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Rank(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Access(enum.Flag):
    READ = 1
    WRITE = 2


class Slug(str):
    pass


@dataclass
class Point:
    x: int
    y: float = 0.0
    tags: list[str] = field(default_factory=list)
    unit: ClassVar[str] = "m"


@dataclass(frozen=True, slots=True)
class Frozen:
    name: str
    parts: tuple[int, ...] = ()


@dataclass
class Tree:
    kids: list["Tree"]


@dataclass
class Page(Generic[T]):
    items: list[T]
    next: "Page[T] | None" = None


@dataclass
class Numbers(Page[int]):
    total: int = 0


@dataclass
class Ping:
    pong: "Pong | None"


@dataclass
class Pong:
    ping: Ping | None


class Options(typing.TypedDict):
    name: str
    size: NotRequired[int]


class Open(te.TypedDict, extra_items=int):
    name: str


class Row(NamedTuple):
    name: str
    count: int = 1


@attrs.define
class Box:
    width: int = attrs.field(validator=attrs.validators.gt(0))
    _label: str = "box"
    items: list[int] = attrs.Factory(list)


class Cat(msgspec.Struct, tag=True, rename="camel"):
    lives_left: int = 9
    toys: list[str] = []


class Dog(msgspec.Struct, tag=True):
    name: str | msgspec.UnsetType = msgspec.UNSET


class Packed(msgspec.Struct, array_like=True, tag=True):
    x: int
    y: int = 2


@dataclass
class Aliased:
    user_id: Annotated[int, Field(alias="userId")]
    size: int = Field(default=3, ge=1)


VALUES = [
    (int, -(10**30)),
    (float, 0.1),
    (str, 'naïve "東京" \\ \n 😀'),
    (bool, False),
    (None, None),
    (Any, {"a": [1, 2.5, None, True]}),
    (Literal["a", 1, True, None], True),
    (Literal[Colour.RED], Colour.RED),
    (Colour, Colour.BLUE),
    (Rank, Rank.HIGH),
    (Access, Access.READ | Access.WRITE),
    (Slug, Slug("a-b")),
    (UserId, 7),
    (int | float, 5.0),
    (float | int, 5),
    (dt.date | str, "soon"),
    (dt.date | str, dt.date(2025, 1, 31)),
    (list, [1, "a"]),
    (typing.List[int], [1]),  # noqa: UP006
    (Sequence[int], [1, 2]),
    (tuple[int, str], (1, "a")),
    (tuple[int, ...], (1, 2, 3)),
    (tuple[()], ()),
    (tuple[int, *tuple[str, ...]], (1, "a", "b")),
    (tuple[typing.Unpack[tuple[int, str]], bool], (1, "a", True)),  # noqa: UP044
    (set[int], {1, 2}),
    (frozenset[Frozen], frozenset([Frozen("a")])),
    (collections.deque[int], collections.deque([1])),
    (collections.Counter[str], collections.Counter("aab")),
    (Mapping[str, int], {"a": 1}),
    (dict[int, str], {-1: "a"}),
    (dict[float, int], {1.5: 1}),
    (dict[bool, int], {True: 1}),
    (dict[Colour, int], {Colour.RED: 1}),
    (dict[Rank, int], {Rank.LOW: 1}),
    (dict[uuid.UUID, int], {uuid.UUID(int=1): 1}),
    (dt.datetime, dt.datetime(2025, 1, 31, 14, 30, tzinfo=dt.UTC)),
    (dt.time, dt.time(14, 30)),
    (dt.timedelta, dt.timedelta(days=1, seconds=5)),
    (Decimal, Decimal("1.10")),
    (Path, Path("a/b.txt")),
    (bytes, b"\xff\x00"),
    (ipaddress.IPv4Address, ipaddress.IPv4Address("192.0.2.1")),
    (Point, Point(1, 2.0, ["a"])),
    (Frozen, Frozen("a", (1,))),
    (Tree, Tree([Tree([])])),
    (Ping, Ping(Pong(Ping(None)))),
    (Page[Point], Page([Point(1)], Page([]))),
    (Numbers, Numbers([1], Page([2]), 3)),
    (Options, {"name": "a"}),
    (Open, {"name": "a", "more": 1}),
    (Row, Row("a", 2)),
    (Box, Box(1, "crate", [2])),
    (list[Cat | Dog], [Cat(1), Dog(), Dog("Rex")]),
    (Packed, Packed(1)),
    (Point | Frozen, Frozen("a")),
    (Aliased, Aliased(1, 2)),
    (Pair[dt.date], (dt.date.min, dt.date.max)),
]


@pytest.mark.parametrize(("tp", "value"), VALUES, ids=lambda each: repr(each)[:40])
def test_a_value_survives_its_json(tp, value):
    schema, text = Schema(tp, strict=True), dump_json(value)
    for result in (
        schema.validate_json(text),
        schema.validate_json(text.encode()),
        schema.validate(json.loads(text)),
        schema.validate(value),
    ):
        assert result == value
        assert type(result) is type(value)
    assert schema.is_valid_json(text)
    jsonschema.validate(json.loads(text), schema.json_schema, jsonschema.Draft202012Validator)


def test_defaults_are_filled_and_not_shared():
    first, second = Schema(list[Point]).validate_json('[{"x":1},{"x":1}]')
    assert first == Point(1) and first.tags is not second.tags
    assert Schema(Aliased).validate_json('{"userId":1}') == Aliased(1, 3)
    assert Schema(Row).validate_json('["a"]') == Row("a", 1)
    assert Schema(Box).validate_json('{"width":1}') == Box(1)
    assert Schema(Cat).validate_json('{"type":"Cat"}') == Cat()


def test_an_instance_is_final():
    point = Point(1)
    assert Schema(dict[str, list[Point | None]]).validate({"a": [point]})["a"][0] is point


def test_instances_behave_like_constructed_ones():
    point = Schema(Point).validate_json('{"tags":[],"x":1}')
    assert list(vars(point)) == ["x", "y", "tags"]
    point.z = 1
    del point.y
    assert vars(point) == {"x": 1, "tags": [], "z": 1}
    with pytest.raises(dataclasses.FrozenInstanceError):
        Schema(Frozen).validate_json('{"name":"a"}').name = "b"


def test_the_schema_is_compact():
    assert Schema(Point).json_schema == {
        "type": "object",
        "properties": {
            "x": {"type": "integer"},
            "y": {"type": "number", "default": 0.0},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["x"],
        "additionalProperties": False,
    }


def test_a_recursive_type_has_an_object_root():
    document = Schema(Tree).json_schema
    assert document["type"] == "object"
    assert document["properties"]["kids"]["items"] == {"$ref": "#/$defs/Tree"}
    assert list(Schema(Page[int]).json_schema["$defs"]) == ["Page_int"]


def test_classes_of_one_name_get_distinct_names():
    one, other = (dataclasses.make_dataclass("Item", [(name, int)]) for name in "ab")
    document = Schema(tuple[one, one, other, other]).json_schema
    assert {name: each["required"] for name, each in document["$defs"].items()} == {
        "Item": ["a"],
        "Item2": ["b"],
    }


def test_a_recursive_alias_in_a_class():
    @dataclass
    class Holder:
        value: Json

    assert Schema(Holder).validate_json('{"value":[{"a":[1]}]}') == Holder([{"a": [1]}])
    assert faults(Holder, '{"value":[{"a":[true]}]}') == [(("value", 0, "a", 0), "wrong_type")]


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs the type statement")
def test_type_statements():
    names = {}
    exec("type Nest[T] = T | list[Nest[T]]", names)
    schema = Schema(names["Nest"][dt.date])
    assert schema.validate_json('[["2025-01-31"]]') == [[dt.date(2025, 1, 31)]]
    assert not schema.is_valid_json("[[1]]")


def test_changing_the_json_schema_changes_nothing():
    for schema in (Schema(Point), Schema.from_json_schema(Schema(Point).json_schema)):
        schema.json_schema["properties"].clear()
        assert "x" in schema.json_schema["properties"]


CONSTRAINED = [
    (Annotated[int, Field(ge=1)], "1", "0"),
    (Annotated[int | None, at.Interval(gt=0, lt=3)], "null", "3"),
    (Annotated[float, msgspec.Meta(multiple_of=0.1)], "0.3", "0.35"),
    (Annotated[int, at.Le(2**53)], str(2**53), f"{2**53 + 1}.0"),
    (Annotated[str, at.Len(1, 2)], '"東京"', '"abc"'),
    (Annotated[str, Field(pattern="^a+$")], '"aa"', '"aa\\n"'),
    (Annotated[list[int], at.MinLen(1)], "[1]", "[]"),
    (Annotated[dict[str, int], msgspec.Meta(max_length=1)], "{}", '{"a":1,"b":2}'),
    (Annotated[int, msgspec.Meta(extra_json_schema={"not": {"const": 3}})], "2", "3"),
    (set[float], "[1,2]", "[1,1.0]"),
    (tuple[int, int], "[1,2]", "[1,2,3]"),
    (Literal[1], "1.0", "true"),
]


@pytest.mark.parametrize(("tp", "good", "bad"), CONSTRAINED)
def test_constraints_are_advertised_and_enforced(tp, good, bad):
    schema = Schema(tp)
    schema.validate_json(good)
    refusal(schema, bad)
    for checker in (schema, Schema.from_json_schema(schema.json_schema)):
        assert checker.is_valid_many([good, bad]) == [True, False]


@pytest.mark.parametrize(
    ("tp", "good", "bad"),
    [
        (Annotated[Decimal, Field(gt=0)], "0.01", '"-1"'),
        (Annotated[dt.date, at.Ge(dt.date(2025, 1, 1))], '"2025-01-01"', '"2024-12-31"'),
        (
            Annotated[dt.datetime, msgspec.Meta(tz=True)],
            '"2025-01-01T00:00:00Z"',
            '"2025-01-01T00:00:00"',
        ),
        (Annotated[bytes, at.MaxLen(1)], '"AA=="', '"AAA="'),
        (Annotated[int, at.Le(10**30)], str(10**30), str(10**30 + 1)),
        (Annotated[str, at.Predicate(str.islower)], '"a"', '"A"'),
        (Decimal, "1e3", '"NaN"'),
        (dict[int, int], '{"1":1}', '{"0":1,"-0":2}'),
        (set[Any], "[1]", "[[1]]"),
        (Page[int], '{"items":[1]}', '{"items":[],"next":{"items":["a"]}}'),
        (Numbers, '{"items":[1]}', '{"items":["a"]}'),
    ],
)
def test_rules_beyond_json_schema(tp, good, bad):
    Schema(tp).validate_json(good)
    refusal(tp, bad)


def test_a_decimal_keeps_every_digit():
    assert Schema(Decimal).validate_json("0.1234567890123456789012") == Decimal(
        "0.1234567890123456789012"
    )


def test_a_number_goes_to_the_first_member_that_fits():
    assert type(Schema(float | Decimal).validate_json("5")) is float
    assert type(Schema(Decimal | float).validate_json("5.5")) is Decimal


def test_a_format_is_not_part_of_the_verdict():
    assert Schema(dt.date).is_valid_json('"soon"')
    assert "2025-01-31" in refusal(dt.date, '"soon"').hint


def test_validators_run_once_and_their_errors_become_hints():
    seen = []

    @dataclass
    class Span:
        start: int
        scale: InitVar[int] = 1
        length: int = field(init=False, default=0)

        def __post_init__(self, scale):
            seen.append(self.start)
            if self.start < 0:
                raise ValueError("start must not be negative")
            self.length = 10 // scale

    schema = Schema(list[Span])
    assert schema.validate_json('[{"start":1,"scale":2},{"start":"2"}]')[0].length == 5
    assert seen == [1, 2]
    assert refusal(schema, '[{"start":-1},{"start":-2}]').hint.splitlines() == [
        "[0]: start must not be negative",
        "[1]: start must not be negative",
    ]
    assert faults(schema, '[{"start":1,"length":3}]') == [((0, "length"), "unknown_key")]
    with pytest.raises(ZeroDivisionError):
        schema.validate_json('[{"start":1,"scale":0}]')
    with pytest.raises(SchemaError, match="negative"):
        schema.validate([{"start": -1}])
    seen.clear()
    assert schema.is_valid_json('[{"start":-1}]') and not seen


def test_a_custom_constructor_is_called():
    @dataclass
    class Loud:
        text: str

        def __init__(self, text):
            self.text = text.upper()

    assert Schema(Loud).validate_json('{"text":"a"}').text == "A"


def test_a_union_goes_on_when_a_validator_refuses():
    @dataclass
    class Wide:
        width: int

    assert Schema(Box | Wide).validate_json('{"width":0}') == Wide(0)


@pytest.mark.parametrize(
    ("tp", "words"),
    [
        (Callable[[], int], "no JSON form"),
        (list[complex], "complex has no JSON form"),
        (set[Point], "set cannot hold"),
        (dict[Frozen, int], "key"),
        (Annotated[str, Field(ge=1)], "minimum does not apply"),
        (Annotated[str, msgspec.Meta(max_length=1), Field(pattern="(")], "pattern"),
        (dataclasses.make_dataclass("Job", [("run", type)]), "field 'run' of Job"),
        ((int, str), "tuple"),
        (5, "no JSON form"),
    ],
)
def test_an_unusable_type_is_named(tp, words):
    with pytest.raises(FoomtimeConfigError, match=words):
        Schema(tp)


@dataclass
class Positive(Generic[T]):
    value: Annotated[T, at.Ge(0)]


@pytest.mark.parametrize(
    "tp",
    [
        NewType("Money", Decimal),
        te.TypeAliasType("Money", Decimal),
        Annotated[Decimal, "In euros"] | None,
    ],
)
def test_a_bound_holds_for_a_decimal_under_another_name(tp):
    schema = Schema(Positive[tp])
    assert schema.validate_json('{"value":"5"}') == Positive(Decimal(5))
    assert faults(schema, '{"value":"-5"}') == [(("value",), "bad_format")]


def test_a_length_counts_bytes_under_another_name():
    assert Schema(Annotated[NewType("Blob", bytes), at.MaxLen(3)]).validate_json('"YWJj"') == b"abc"


def test_every_kind_of_class_gets_the_default_of_a_field():
    class Named(NamedTuple):
        size: int = Field(3)

    class Checked(msgspec.Struct):
        size: int = Field(3)

        def __post_init__(self): ...

    class Inherited(Checked): ...

    @attrs.define
    class Attributes:
        size: int = Field(3)

    for cls, text in [(Named, "[]"), (Checked, "{}"), (Inherited, "{}"), (Attributes, "{}")]:
        assert Schema(cls).validate_json(text).size == 3


def test_an_abstract_dataclass_is_never_built():
    @dataclass
    class Shape(abc.ABC):
        @abc.abstractmethod
        def area(self): ...

    with pytest.raises(TypeError, match="abstract"):
        Schema(Shape).validate_json("{}")


@pytest.mark.parametrize(
    ("tp", "words"),
    [
        (msgspec.UnsetType, "no value fits"),
        (tuple[*tuple[str, ...], int], "only the end"),
        (Annotated[int, Field(default_factory=lambda data: 1)], "takes an argument"),
    ],
)
def test_a_field_that_could_never_be_filled_is_named(tp, words):
    with pytest.raises(FoomtimeConfigError, match=f"field 'x' of Holder: .*{words}"):
        Schema(msgspec.defstruct("Holder", [("x", tp)]))


def test_the_cache_tells_an_unpacked_tuple_from_a_nested_one():
    assert schema_for(tuple[tuple[int]]).validate_json("[[1]]") == ((1,),)
    assert schema_for(tuple[*tuple[int]]).validate_json("[1]") == (1,)


def test_a_fraction_is_the_nearest_float():
    rng, texts = random.Random(1), []
    for _ in range(20_000):
        digits = str(rng.randrange(10 ** rng.randrange(1, 22)))
        point = rng.randrange(len(digits))
        texts.append(f"{rng.choice(['', '-'])}{digits[:point] or 0}.{digits[point:]}")
        # Halfway between two floats, and a hair to either side.
        whole = rng.randrange(2**52, 2**53)
        texts += [f"{whole}.5", f"{whole}.49", f"{whole}.51", f"{2 * whole + 1}.0"]
    assert Schema(list[float]).validate_json(f"[{','.join(texts)}]") == list(map(float, texts))


@pytest.mark.parametrize(
    ("tp", "text"),
    [
        (dt.date, "2024-02-29"),
        (dt.datetime, "0001-01-31T23:59:59"),
        (dt.datetime, "2025-01-31T14:30:00.12345Z"),
        (dt.datetime, "2025-01-31T14:30:00.123456+01:00"),
        (uuid.UUID, "f81d4fae-7DEC-11d0-a765-00a0c91e6bf6"),
    ],
)
def test_every_spelling_near_a_date_or_a_uuid_is_read_as_msgspec_reads_it(tp, text):
    def outcome(read, spelling):
        try:
            return repr(read(json.dumps(spelling)))
        except (SchemaError, msgspec.ValidationError):
            return None

    ours, theirs = Schema(tp).validate_json, msgspec.json.Decoder(tp).decode
    for cut in range(len(text) + 1):
        for piece in ["", *"0369afgTZz:-.+ é"]:
            for spelling in (text[:cut] + piece + text[cut + 1 :], text[:cut] + piece + text[cut:]):
                assert outcome(ours, spelling) == outcome(theirs, spelling), spelling


def test_a_uuid_is_whole_and_meets_its_pattern():
    text = json.dumps(str(uuid.UUID(int=7)))
    assert Schema(uuid.UUID).validate_json(text).is_safe is uuid.SafeUUID.unknown
    assert faults(Annotated[uuid.UUID, msgspec.Meta(pattern="^f")], text) == [
        ((), "pattern_mismatch")
    ]
