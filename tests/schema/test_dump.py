import collections
import json
import types
from pathlib import Path

import msgspec
import pydantic
import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import dump_json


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
    ],
)
def test_what_json_cannot_hold_is_named(value, words):
    with pytest.raises(FoomtimeConfigError, match=words):
        dump_json(value)
