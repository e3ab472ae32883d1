# ruff: noqa: B006, B008, E501, UP045
import functools
import json
import pickle
from dataclasses import dataclass
from typing import Annotated, Any, Generic, NotRequired, Optional, TypedDict, TypeVar, Unpack

import pytest
from pydantic import Field

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import (
    Schema,
    derive_method_parameters,
    derive_program_input,
    describe_function,
)
from tests.schema.support import faults

T = TypeVar("T")


class ToolContext(Generic[T]):
    __foomtime_injected__ = True


def search(q: str, tenant: str, limit: int = 10) -> list[str]:
    """Search."""
    return [q, tenant, limit]


def properties(fn):
    return Schema.from_function(fn).json_schema["properties"]


def invoke(fn, text, **injected):
    spec = describe_function(fn)
    return spec.call(fn, spec.schema.validate_json(text) | injected)


def test_only_what_was_sent_is_given():
    assert Schema.from_function(search).validate_json('{"tenant":"t","q":"a"}') == {
        "q": "a",
        "tenant": "t",
    }


def test_awkward_names_are_ordinary():
    def fn(
        title: str, type: str, properties: str, args: str, config: str, model_config: str, _rev: str
    ): ...

    arguments = dict.fromkeys(fn.__annotations__, "a")
    assert list(properties(fn)) == list(arguments)
    assert Schema.from_function(fn).validate(arguments) == arguments


def test_the_default_decides_required_and_the_type_decides_null():
    def fn(x: int | None, n: int = 3): ...

    schema = Schema.from_function(fn)
    assert schema.json_schema["required"] == ["x"]
    assert schema.is_valid_many(['{"x":null}', "{}", '{"x":1,"n":null}']) == [True, False, False]


def test_odd_defaults_leave_the_schema_strict_json():
    def fn(a: float = float("inf"), b: Any = object(), c: set[int] = {1}, d: str = "\ud800"): ...

    shown = json.loads(json.dumps(properties(fn), allow_nan=False, ensure_ascii=False).encode())
    assert [each.get("default") for each in shown.values()] == [None, None, [1], None]


def test_annotated_is_described_advertised_and_enforced():
    def fn(seats: Annotated[int, "Seats", Field(ge=1)]):
        """Args:
        seats: Less near than the annotation.
        """

    assert properties(fn) == {"seats": {"type": "integer", "minimum": 1, "description": "Seats"}}
    assert faults(Schema.from_function(fn), '{"seats":0}') == [(("seats",), "too_small")]


@pytest.mark.parametrize(
    ("summary", "doc"),
    [
        (
            "Go.",
            "Go.\n\n    Args:\n\n        a (dict[str: int]): First\n            of two.\n\n        b: Second: last.\n\n    Returns:\n        x: no\n    ",
        ),
        ("Go.", "Go.\n    Args:\n        a: First of two.\n        b: Second: last.\n    "),
        ("", "Args:\n        a: First of two.\n        b: Second: last.\n    "),
        (
            "",
            "\r\n    Args:\r\n        a:\r\n            First of two.\r\n        b: Second: last.\r\n    Raises:\r\n        E: no\r\n",
        ),
        (
            "Go.\n\nNote:\n    Slow.",
            "Go.\n\n    Args:\n      a: First of two.\n      b: Second: last.\n\n    Note:\n        Slow.\n    ",
        ),
        (
            "Go.",
            "Go.\n\n    Parameters\n    ----------\n    a : int\n        First\n        of two.\n    b\n        Second: last.\n\n    Returns\n    -------\n    int\n        no\n    ",
        ),
        (
            "Go.",
            "Go.\n\n    :param int a: First\n        of two.\n    :type a: int\n    :param b: Second: last.\n    :returns: no\n    ",
        ),
    ],
)
def test_docstring_styles(summary, doc):
    def fn(a: int, b: int): ...

    fn.__doc__ = doc
    assert [each["description"] for each in properties(fn).values()] == [
        "First of two.",
        "Second: last.",
    ]
    assert describe_function(fn).description == summary


def test_what_a_partial_binds_is_hidden_and_refused():
    def loose(user: str, q: str, tenant: str, **more: str): ...

    for fn in (functools.partial(search, tenant="t1"), functools.partial(loose, "u", tenant="t1")):
        assert "tenant" not in json.dumps(Schema.from_function(fn).json_schema)
        assert faults(Schema.from_function(fn), '{"q":"a","tenant":"t2"}') == [
            (("tenant",), "unknown_key")
        ]
    assert invoke(functools.partial(search, "a", tenant="t1"), "{}") == ["a", "t1", 10]
    assert describe_function(functools.partial(search, "a")).description == "Search."


def test_wrappers_methods_and_callable_objects():
    class Service:
        def __call__(self, a: int): ...
        def method(self, a: int): ...
        @classmethod
        def on_class(cls, a: int): ...
        @staticmethod
        def static(a: int): ...

    @dataclass
    class Made:
        a: int

    wrapped = functools.wraps(Service().method)(lambda *args, **kwargs: None)
    for fn in (
        Service(),
        Service().method,
        Service.on_class,
        wrapped,
        functools.cache(Service.static),
        Made,
    ):
        assert properties(fn) == {"a": {"type": "integer"}}
    for name in ("method", "on_class", "static"):
        assert list(derive_method_parameters(Service, name).json_schema["properties"]) == ["a"]


def test_every_kind_of_parameter_is_called_rightly():
    def fn(
        a: int,
        b: int = 2,
        c: int = 3,
        /,
        *,
        d: int = Field(4, alias="D"),
        e: list[int] = Field(default_factory=list),
        **more: float,
    ):
        return a, b, c, d, e, more

    assert invoke(fn, '{"a":1,"c":0,"x":1}') == (1, 2, 0, 4, [], {"x": 1.0})
    assert invoke(fn, '{"a":1,"D":5}')[3] == 5
    assert faults(Schema.from_function(fn), '{"a":1,"d":5}') == [(("d",), "unknown_key")]


def test_unpacked_keywords():
    class More(TypedDict):
        size: int
        unit: NotRequired[str]

    def fn(a: int, **more: Unpack[More]): ...

    assert Schema.from_function(fn).json_schema["required"] == ["a", "size"]
    assert faults(Schema.from_function(fn), '{"a":1,"size":1,"x":1}') == [(("x",), "unknown_key")]


@pytest.mark.parametrize(
    "tp",
    [
        ToolContext,
        ToolContext[int],
        ToolContext | None,
        Optional[ToolContext[int]],
        Annotated[ToolContext, "x"],
    ],
)
def test_a_context_is_injected_and_hidden(tp):
    def fn(ctx: tp, /, a: int, **more: int):
        return ctx, a

    spec = describe_function(fn)
    assert spec.injected == ("ctx",)
    assert list(spec.schema.json_schema["properties"]) == ["a"]
    assert faults(spec.schema, '{"a":1,"ctx":1}') == [(("ctx",), "unknown_key")]
    assert invoke(fn, '{"a":1}', ctx="context") == ("context", 1)


def test_an_unusable_parameter_is_named():
    def bare(a: int, b): ...
    def odd(a: list[complex]): ...
    def many(*names: str): ...

    for fn, words in (
        (bare, r"'b' of bare\(\).*no annotation"),
        (odd, "'a' of odd.*complex"),
        (many, "names"),
    ):
        with pytest.raises(FoomtimeConfigError, match=words):
            Schema.from_function(fn)


def test_the_return_schema_needs_no_parameters():
    def fn(bare) -> int: ...

    assert describe_function(fn).return_schema().validate_json("1") == 1
    assert describe_function(lambda bare: 1).return_schema() is None
    assert describe_function(len).return_schema() is None


def test_program_input():
    class Takes:
        async def main(self, input: list[int]): ...

    class TakesNone:
        async def main(self): ...

    class Declares(Takes):
        input_schema = Schema(str)

    class TakesTwo:
        async def main(self, a: int, b: int): ...

    assert derive_program_input(Takes).validate([1]) == [1]
    assert derive_program_input(TakesNone) is None
    assert derive_program_input(Declares) is Declares.input_schema
    with pytest.raises(FoomtimeConfigError, match="only one input"):
        derive_program_input(TakesTwo)


def test_a_schema_pickles_with_its_strictness():
    for schema in (
        Schema.from_function(search, strict=True),
        Schema(list[int]),
        Schema.from_json_schema({"minimum": 1}),
    ):
        copy = pickle.loads(pickle.dumps(schema))
        assert (copy.json_schema, copy.strict) == (schema.json_schema, schema.strict)
        assert Schema(schema, strict=True).strict
