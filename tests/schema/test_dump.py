import collections
import dataclasses
import datetime as dt
import gc
import json
import types
import uuid
import weakref
from pathlib import Path
from typing import Annotated

import msgspec
import pydantic
import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, dump_json


class Model(pydantic.BaseModel):
    x: float = float("nan")


class TextPath(str):
    def __fspath__(self):
        return self


class Holder(msgspec.Struct):
    value: object


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ({"a": [1, 2.5, None, True], 2: ()}, '{"a":[1,2.5,null,true],"2":[]}'),
        ('é\x00\n"', '"é\\u0000\\n\\""'),
        (TextPath("a/b"), '"a/b"'),
        (b"\xff", '"/w=="'),
        ([float("nan"), float("inf"), Model()], '[null,null,{"x":null}]'),
        (msgspec.Raw(b'{"a": 1}'), '{"a": 1}'),
        (Holder([Path("a"), Model(x=1)]), '{"value":["a",{"x":1.0}]}'),
        (types.MappingProxyType(collections.OrderedDict(a=range(2))), '{"a":[0,1]}'),
    ],
)
def test_values(value, text):
    assert dump_json(value) == text
    json.loads(text)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([object()], "object"),
        (Holder(1j), "complex"),
        ({"a": "\ud800"}, "surrogate"),
        (msgspec.Raw(b"NaN"), "Raw"),
        (Holder(msgspec.Raw(b"NaN")), "Raw"),
    ],
)
def test_what_json_cannot_hold_is_named(value, words):
    with pytest.raises(FoomtimeConfigError, match=words):
        dump_json(value)


@dataclasses.dataclass
class Entry:
    user_id: Annotated[int, pydantic.Field(alias="userId")]
    note: str | msgspec.UnsetType = msgspec.UNSET
    seen: bool = dataclasses.field(init=False, default=False)


class Log(msgspec.Struct, tag=True, rename="camel"):
    first_entry: Entry


class Open(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(validation_alias="n")


@pytest.mark.parametrize(
    ("tp", "text"),
    [(Log, '{"type":"Log","firstEntry":{"userId":1}}'), (Open, '{"n":"a","more":2}')],
)
def test_a_record_is_written_as_it_is_read(tp, text):
    assert dump_json(Schema(tp).validate_json(text)) == text


def test_an_escape_at_every_place_in_a_string():
    for length in range(200):
        for special in ('"', "\\", "\n", "\x1f", "é"):
            texts = ["x" * at + special + "y" * (length - at) for at in range(length + 1)]
            texts.append(special * length)
            assert dump_json(texts) == json.dumps(texts, ensure_ascii=False, separators=(",", ":"))


@pytest.mark.parametrize(
    "value",
    [
        dt.date(7, 1, 2),
        dt.datetime(2025, 1, 31, 4, 5, 6),
        dt.datetime(2025, 1, 31, 4, 5, 6, 700, dt.UTC),
        dt.datetime(2025, 1, 31, tzinfo=dt.timezone(dt.timedelta(hours=-5))),
        uuid.UUID(int=2**128 - 2),
        {uuid.UUID(int=10): dt.date.max},
    ],
)
def test_dates_and_uuids_are_spelled_as_msgspec_spells_them(value):
    assert dump_json(value) == msgspec.json.encode(value).decode()


def test_slots_are_read_as_python_reads_them():
    @dataclasses.dataclass(slots=True)
    class Plain:
        size: int

    class Doubled(Plain):
        def __getattribute__(self, name):
            return super().__getattribute__(name) * 2

    assert dump_json([Plain(2), Doubled(2)]) == '[{"size":2},{"size":4}]'
    with pytest.raises(AttributeError, match="size"):
        dump_json(Plain.__new__(Plain))


def test_writing_keeps_no_class_alive_and_confuses_none():
    classes = []
    for index in range(50):
        cls = msgspec.defstruct("Passing", [f"field{n}" for n in range(index)])
        assert len(json.loads(dump_json(cls(*range(index))))) == index
        classes.append(weakref.ref(cls))
        del cls
        gc.collect(1)
    gc.collect()
    assert not any(cls() for cls in classes)


def test_a_value_may_call_dump_json_while_it_is_written():
    class Nested:
        def __fspath__(self):
            return dump_json([1])

    assert dump_json(["a", Nested(), "b"]) == '["a","[1]","b"]'
