import datetime
import json
import pickle
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import msgspec
import pytest

from foomtime.schema import Issue, Schema, SchemaError
from tests.schema.support import faults, refusal


class Inner(TypedDict):
    n: int


class Arguments(TypedDict, total=False):
    xs: list[int]
    n: int
    x: float
    b: bool
    s: str
    maybe: str | None
    count: int | None
    inner: Inner
    deep: list[dict[str, Inner]]
    level: Literal[1, 2]
    limit: int


class Circle(TypedDict):
    kind: Literal["circle"]
    radius: float


class Square(TypedDict):
    kind: Literal["square"]
    side: int


SCHEMAS = [Schema(Arguments), Schema.from_json_schema(Schema(Arguments).json_schema)]

MENDED = [
    ('{"xs":"[1,2]"}', {"xs": [1, 2]}),
    ('{"inner":"{\\"n\\": \\"1\\"}"}', {"inner": {"n": 1}}),
    ('{"deep":[{"a":" {\\"n\\":1} "}]}', {"deep": [{"a": {"n": 1}}]}),
    ('{"n":"5","b":"true","x":"-1.5","level":"2"}', {"n": 5, "b": True, "x": -1.5, "level": 2}),
    ('{"count":"null"}', {"count": None}),
    ('{"n":null}', {}),
    (
        '{ "n":null , "x":null, "b":true, "s" : null,"count":null,"xs":null }',
        {"b": True, "count": None},
    ),
    ('"{\\"n\\":1}"', {"n": 1}),
    ("", {}),
    (" null ", {}),
    ('{"s":"a\r\n\tb\\"\n","n":"1"}', {"s": 'a\r\n\tb"\n', "n": 1}),
]


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize(("text", "expected"), MENDED)
def test_a_slip_with_one_reading_is_mended(schema, text, expected):
    value, repairs = schema.read_json(text)
    assert value == schema.validate_json(text) == expected
    assert repairs
    assert not schema.is_valid_json(text)
    refusal(Schema(schema, strict=True), text)
    if text:
        parsed = json.loads(text, strict=False)
        assert schema.validate(parsed) == expected


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("written", ["5.0", "0.5e1", "500E-2"])
def test_a_whole_float_is_an_integer_even_when_strict(schema, written):
    value, repairs = Schema(schema, strict=True).read_json(f'{{"n":{written}}}')
    assert (value, type(value["n"]), repairs) == ({"n": 5}, int, ())


def test_a_large_whole_float_is_exact():
    assert Schema(int).validate_json("9007199254740993.0") == 9007199254740993


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_valid_value_is_never_rewritten(schema):
    assert schema.validate_json('{"s":"[1,2]","maybe":"null","n":"1"}') == {
        "s": "[1,2]",
        "maybe": "null",
        "n": 1,
    }


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize(
    ("text", "path", "code"),
    [
        ('{"n":5.5}', ("n",), "wrong_type"),
        ('{"n":5.0000000000000000001}', ("n",), "wrong_type"),
        ('{"n":true}', ("n",), "wrong_type"),
        ('{"n":"five"}', ("n",), "wrong_type"),
        ('{"n":"05"}', ("n",), "wrong_type"),
        ('{"n":"5 6"}', ("n",), "wrong_type"),
        ('{"b":"yes"}', ("b",), "wrong_type"),
        ('{"b":1}', ("b",), "wrong_type"),
        ('{"s":5}', ("s",), "wrong_type"),
        ('{"xs":1}', ("xs",), "wrong_type"),
        ('{"xs":"[1,"}', ("xs",), "wrong_type"),
        ('{"xs":"[1,[]]"}', ("xs", 1), "wrong_type"),
        ('{"inner":{"n":null}}', ("inner", "n"), "wrong_type"),
        ('{"x":NaN}', ("x",), "invalid_json"),
        ('{"x":1e999}', ("x",), "too_big"),
        ('{"limt":2}', ("limt",), "unknown_key"),
        ('{"s":"/a","n":12', (), "truncated"),
        ('{"s":"/a', ("s",), "truncated"),
        ('{"b":tr', ("b",), "truncated"),
        ('{"n":1}{"n":2}', (), "invalid_json"),
        ('{"n":1,}', (), "invalid_json"),
        ('{"n":1,"\\u006e":2}', ("n",), "duplicate_key"),
        ('{"n":null,"n":2}', ("n",), "duplicate_key"),
        ('{"s":"a\\ud83d"}', ("s",), "invalid_json"),
        ('{"s":"a\ud83d"}', (), "invalid_json"),
        ('{"s":"a\\\nb"}', ("s",), "invalid_json"),
        (b'{"s":"\xff"}', (), "invalid_json"),
    ],
)
def test_anything_else_is_refused(schema, text, path, code):
    assert faults(schema, text) == [(path, code)]
    assert not schema.is_valid_json(text)


@pytest.mark.parametrize(
    ("value", "path"),
    [
        ({"x": float("nan")}, ("x",)),
        ({"s": "\ud800"}, ("s",)),
        ({"xs": [object()]}, ("xs", 0)),
        ({"n": True}, ("n",)),
    ],
)
def test_objects_follow_the_same_rules(value, path):
    with pytest.raises(SchemaError) as caught:
        Schema(Arguments).validate(value)
    assert [issue.path for issue in caught.value.issues] == [path]


def test_a_slip_with_two_readings_is_refused():
    one = TypedDict("one", {"a": int, "b": str})  # noqa: UP013
    other = TypedDict("other", {"a": str, "b": int})  # noqa: UP013
    assert faults(one | other, '{"a":"1","b":"2"}') == [((), "no_match")]
    assert Schema(one | other).validate_json('{"a":"1","b":"x"}') == {"a": 1, "b": "x"}


def test_a_union_is_mended_and_explained_as_a_whole():
    schema = Schema(Literal["auto"] | int)
    assert schema.validate_json('"5"') == schema.validate("5") == 5
    assert refusal(schema, '"x"').hint == 'expected "auto" or an integer, got "x"'
    assert Schema(datetime.date | None).validate_json('"null"') is None
    assert Schema(str | list[int]).validate_json('"[1]"') == "[1]"


def test_only_arguments_may_be_empty():
    assert faults(Inner, "") == [(("n",), "missing")]
    assert faults(dict[str, int], "null") == [((), "wrong_type")]
    assert Schema(Arguments | None).validate_json("null") is None


def test_repairs_are_described():
    assert Schema(Arguments).read_json('{"xs":[1,"2"],"n":null}')[1] == (
        "xs[1]: read the JSON inside a string",
        "n: took null as left out",
    )
    assert Schema(list[int]).read_json(json.dumps(["1"] * 1000))[1][-1] == "980 more repairs"


def test_a_hint_gives_every_fault():
    class Booking(TypedDict):
        seats: Annotated[int, msgspec.Meta(ge=1)]
        cabin: Literal["economy", "first"]
        limit: NotRequired[int]
        shapes: list[Circle | Square]
        name: str | None

    text = '{"seats":0,"cabin":"coach","limt":2,'
    text += '"shapes":[{"side":[],"kind":"square"},{"kind":"oval"}]}'
    assert refusal(Booking, text).hint.splitlines() == [
        "seats: expected at least 1, got 0",
        'cabin: expected one of "economy", "first", got "coach"',
        "shapes[0].side: expected an integer, got []",
        'shapes[1].kind: expected one of "circle", "square", got "oval"',
        'limt: unknown key; did you mean "limit"?',
        "name: missing; expected a string or null",
    ]


@pytest.mark.parametrize(
    ("tp", "value"),
    [
        (list[int], ["x" * 10_000] * 1000),
        (Inner, {f"key{index}" * 1000: 1 for index in range(1000)}),
        (list[Literal[tuple(f"choice {index}" for index in range(1000))]], [1] * 1000),
    ],
)
def test_a_hint_is_bounded(tp, value):
    error = refusal(tp, json.dumps(value))
    assert len(error.hint) <= 4000
    assert error.hint.endswith("more faults")


def test_the_error_pickles():
    error = refusal(Inner, '{"n":[]}')
    error.add_note("a note")
    copy = pickle.loads(pickle.dumps(error))
    assert copy.issues == (Issue(("n",), "wrong_type", "expected an integer, got []"),)
    assert str(copy) == copy.hint == error.hint == "n: expected an integer, got []"
    assert (copy.code, copy.data, copy.__notes__) == ("schema_mismatch", {}, ["a note"])


@pytest.mark.parametrize("inner", ['{"n":1,"n":NaN,"s":"a\n]}"}', "null", '"5"', "-1.5"])
def test_raw_leaves_its_text_to_the_inner_schema(inner):
    def call(method: str, arguments: msgspec.Raw = msgspec.Raw(b"{}")): ...  # noqa: B008

    value = Schema.from_function(call).validate_json(f'{{"arguments": {inner} ,"method":"m"}}')
    assert bytes(value["arguments"]) == inner.encode()


def test_any_buffer_is_text():
    for text in (msgspec.Raw(b'"[1]"'), bytearray(b"[1]"), memoryview(b"[1]")):
        assert Schema(list[int]).validate_json(text) == [1]
    with pytest.raises(TypeError, match="validate"):
        Schema(Any).validate_json({"a": 1})


def test_a_hint_with_one_long_fault_is_bounded():
    assert (
        len(refusal(Schema.from_json_schema({"pattern": "é" * 6000}), '"b"').hint.encode()) <= 4000
    )


def test_the_first_of_many_unknown_keys_are_the_ones_named():
    text = json.dumps({"limt": 1} | {f"key{index}": 1 for index in range(300)})
    assert refusal(Arguments, text).hint.startswith('limt: unknown key; did you mean "limit"?')
