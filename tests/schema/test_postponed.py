from __future__ import annotations

import datetime
import gc
import sys
import weakref
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NotRequired, Required, TypedDict

import pydantic
import pytest

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, capture_scope, derive_method_parameters, describe_function

if TYPE_CHECKING:
    from decimal import Decimal

    from foomtime import ToolContext


def captured(thing):
    capture_scope(thing, sys._getframe(1))
    return thing


class Base(TypedDict, total=False):
    id: Required[int]
    note: str


class Options(Base):
    size: Annotated[NotRequired[int], "How many"]
    name: str


class Calendar:
    @dataclass
    class Slot:
        datetime: datetime.datetime = datetime.datetime.min

    def list(self, slots: list[Slot]): ...


def test_only_what_the_model_sees_is_resolved():
    def fn(a: int, ctx: ToolContext[Decimal] | None = None) -> Decimal: ...

    spec = describe_function(fn)
    assert spec.schema.validate_json('{"a":1}') == {"a": 1}
    assert spec.injected == ("ctx",)


def test_a_missing_name_is_given_with_its_parameter():
    def fn(price: list[Decimal]): ...

    with pytest.raises(FoomtimeConfigError, match=r"'price' of fn.*Decimal.*TYPE_CHECKING"):
        Schema.from_function(fn)


def test_qualifiers_of_a_typed_dict():
    assert Schema(Options).json_schema["required"] == ["id", "name"]


def test_names_in_a_class_body_do_not_hide_types():
    assert derive_method_parameters(Calendar, "list").validate({"slots": [{}]}) == {
        "slots": [Calendar.Slot()]
    }


def test_local_types_resolve_while_the_frame_is_live():
    @dataclass
    class Item:
        more: Later | None = None

    class Later(pydantic.BaseModel):
        last: Last

    class Last(pydantic.BaseModel):
        n: int

    def fn(item: Item): ...

    value = Schema.from_function(fn).validate_json('{"item":{"more":{"last":{"n":1}}}}')
    assert value["item"].more.last.n == 1


def define():
    class Unused:
        pass

    @dataclass
    class Item:
        n: int

    @dataclass
    class Order:
        items: list[Item]

    limit = 5

    @captured
    def fn(order: Order, count: Annotated[int, pydantic.Field(le=limit)] = 1) -> Item: ...

    class Shop:
        @dataclass
        class Inner:
            order: Order

        @captured
        def early(self, inner: Inner): ...

        def late(self, order: Order): ...

    return fn, captured(Shop), weakref.ref(Unused)


def test_captured_names_outlive_the_frame_and_no_others_do():
    fn, shop, unused = define()
    gc.collect()
    assert unused() is None
    order = {"items": [{"n": 1}]}
    spec = describe_function(fn)
    assert spec.schema.validate({"order": order})["order"].items[0].n == 1
    assert spec.schema.json_schema["properties"]["count"]["maximum"] == 5
    assert spec.return_schema().validate({"n": 2}).n == 2
    assert derive_method_parameters(shop, "early").validate({"inner": {"order": order}})
    assert derive_method_parameters(shop, "late").validate({"order": order})
