"""Each of these would run for years, or crash, if its guard were missing."""

import dataclasses
import enum
import gc
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, dump_json
from tests.schema.support import faults, refusal

T = TypeVar("T")
pytestmark = pytest.mark.timeout(60, method="thread")


@dataclasses.dataclass
class Left:
    inner: "Left | Right | None"
    left: int = 0

    def __post_init__(self):
        if self.left < 0:
            raise ValueError("negative")


@dataclasses.dataclass
class Right(Left):
    right: int = 0


@dataclasses.dataclass
class Growing(Generic[T]):
    inner: "Growing[list[T]] | None"


def test_depth():
    assert Schema(Any).is_valid_json("[" * 128 + "]" * 128)
    for text in ("[" * 129 + "]" * 129, "[" * 10**6, '{"a":' * 10**6):
        assert not Schema(Any).is_valid_json(text)
        assert faults(Any, text)[0][1] == "limit_exceeded"


def test_a_value_that_contains_itself():
    loop = []
    loop.extend([loop, loop])
    with pytest.raises(SchemaError, match="deep"):
        Schema(Any).validate(loop)
    with pytest.raises(FoomtimeConfigError, match="itself"):
        dump_json(loop)


def test_size():
    text = b" " * (64 << 20)
    assert Schema(int).validate_json(text[1:] + b"1") == 1
    assert faults(int, text + b"1") == [((), "limit_exceeded")]


def test_digits():
    assert Schema(int).validate_json("9" * 4300) == 10**4300 - 1
    assert faults(int, "9" * 4301) == [((), "limit_exceeded")]
    assert faults(int, "1e-99999999999999999999") == [((), "wrong_type")]
    assert faults(float, "9" * 400) == [((), "too_big")]


@pytest.mark.parametrize(
    ("leaf", "valid"), [('{"inner":null}', True), ("5", False), ('{"inner":null,"left":-1}', False)]
)
def test_nested_unions(leaf, valid):
    text = '{"inner":' * 100 + leaf + ',"right":1}' * 50 + "}" * 50
    if valid:
        assert type(Schema(Left | Right).validate_json(text)) is Left
    else:
        refusal(Left | Right, text)


@pytest.mark.parametrize("keyword", ["anyOf", "oneOf", "allOf"])
@pytest.mark.parametrize("rare", [{}, {"not": {"const": 7}}])
def test_references_that_double_at_each_step(keyword, rare):
    steps = {f"s{n}": {keyword: [{"$ref": f"#/$defs/s{n + 1}"}] * 2} for n in range(60)}
    document = {"$ref": "#/$defs/s0", "$defs": steps | {"s60": {"type": "integer", "minimum": 1}}}
    schema = Schema.from_json_schema(document | rare)
    assert schema.is_valid_many(["0", "1"]) == [False, keyword != "oneOf"]
    for text in ("0", '"0"', "[]"):
        refusal(schema, text)


@pytest.mark.parametrize("rare", [{"not": {"const": 1}}, {"unevaluatedProperties": False}])
def test_nested_unions_beside_rare_keywords(rare):
    member = {"type": "object", "properties": {"a": {"$ref": "#"}}}
    members = [member, member | {"minProperties": 1}, {"type": "integer"}]
    schema = Schema.from_json_schema({"anyOf": members} | rare)
    assert schema.is_valid_json('{"a":' * 100 + "2" + "}" * 100)
    bad = "1" if "not" in rare else '{"b":1}'
    assert faults(schema, '{"a":' * 100 + bad + "}" * 100) == [((), "rule_broken")]


@pytest.mark.parametrize("link", [lambda step: step, lambda step: {"items": step}])
def test_a_long_chain_of_references(link):
    steps = {f"s{n}": link({"$ref": f"#/$defs/s{n + 1}"}) for n in range(20_000)}
    with pytest.raises(FoomtimeConfigError):
        Schema.from_json_schema({"$ref": "#/$defs/s0", "$defs": steps | {"s20000": {}}})


@pytest.mark.parametrize("pattern", ["^(a+)+$", "^(?=a)(a+)+\\1$"])
def test_patterns(pattern):
    assert not Schema.from_json_schema({"pattern": pattern}).is_valid_json('"' + "a" * 5000 + '!"')


def test_many_items_and_keys():
    rows = [{"a": [index]} for index in range(100_000)]
    schema = Schema.from_json_schema({"uniqueItems": True})
    assert schema.is_valid_many([json.dumps(rows), json.dumps([*rows, {"a": [5.0]}])]) == [
        True,
        False,
    ]
    text = json.dumps({str(index): 1 for index in range(200_000)})
    assert Schema(Any).is_valid_many([text, text[:-1] + ',"777":1}']) == [True, False]


def test_a_type_that_grows_for_ever():
    with pytest.raises(FoomtimeConfigError, match="deep"):
        Schema(Growing[int])


def long_way_round():
    steps = {f"s{n}": {"allOf": [{}, {"$ref": f"#/$defs/s{n + 1}"}]} for n in range(90)}
    last = {"properties": {"inner": {"$ref": "#"}}, "unevaluatedProperties": False}
    return Schema.from_json_schema({"$ref": "#/$defs/s0", "$defs": steps | {"s90": last}})


def on_a_small_stack(work):
    before = threading.stack_size(512 << 10)
    try:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(work).result()
    finally:
        threading.stack_size(before)


@pytest.mark.parametrize("make", [lambda: Schema(Left | Right), long_way_round])
def test_the_deepest_value_fits_a_small_stack(make):
    text = '{"inner":' * 127 + '{"inner":null}' + "}" * 127
    assert on_a_small_stack(lambda: make().validate_json(text))


def test_the_deepest_type_fits_a_small_stack():
    tp = int
    for _ in range(100):
        tp = dataclasses.make_dataclass("Level", [("inner", tp)])
    assert on_a_small_stack(lambda: Schema(tp).json_schema)["required"] == ["inner"]
    with pytest.raises(FoomtimeConfigError, match="deep"):
        on_a_small_stack(lambda: Schema(list[tp]))


def test_a_long_key_is_held_once_for_all_its_faults():
    issues = refusal(dict[str, list[int]], json.dumps({"k" * 100_000: [[]] * 100})).issues
    assert len(issues) == 100
    assert len({id(issue.path[0]) for issue in issues}) == 1


@pytest.mark.timeout(15, method="thread")
def test_unique_items_inside_each_other():
    schema = Schema.from_json_schema({"uniqueItems": True, "items": {"$ref": "#"}})
    assert schema.is_valid_json("[1," * 127 + json.dumps("x" * (32 << 20)) + "]" * 127)
    long, other = "x" * 300, "x" * 299 + "y"
    items = [[long], [other], {long: other}, {other: long}, [long, other], [other, long]]
    assert schema.is_valid_json(json.dumps(items))
    assert not any(schema.is_valid_json(json.dumps([*items, item])) for item in items)


def test_many_references_with_escapes_in_them():
    definitions = {f"Box<{n}>": {"type": "integer"} for n in range(300)}
    properties = {f"p{n}": {"$ref": f"#/$defs/Box%3C{n}%3E"} for n in range(300)}
    schema = Schema.from_json_schema({"$defs": definitions, "properties": properties})
    assert schema.validate_json('{"p7":"1"}') == {"p7": 1}


def test_too_many_open_unions_are_not_called_too_many_levels():
    steps = {f"s{n}": {"anyOf": [False, {"$ref": f"#/$defs/s{n + 1}"}]} for n in range(8)}
    last = {"type": "array", "items": {"$ref": "#"}}
    schema = Schema.from_json_schema({"$ref": "#/$defs/s0", "$defs": steps | {"s8": last}})
    assert "too deeply for this schema" in refusal(schema, "[" * 100 + "]" * 100).hint


def test_python_code_never_finds_the_collector_off():
    seen = set()

    class Key(enum.Enum):
        ONLY = "only"

        def __hash__(self):
            seen.add(gc.isenabled())
            return 1

    Schema(dict[Key, str]).validate_json(json.dumps({"only": "x" * 3000}))
    assert seen == {True}


def test_threads_share_a_schema():
    schema = Schema(list[dict[str, int | str]])
    texts = [json.dumps([{"n": n, "s": "a\nb"}] * 50) if n % 3 else "[1]" for n in range(600)]
    expected = [n % 3 > 0 for n in range(600)]

    def work(_):
        assert schema.is_valid_many(iter(texts)) == expected
        return [schema.validate_json(text) == json.loads(text) for text in texts if text != "[1]"]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(all, pool.map(work, range(8))))
