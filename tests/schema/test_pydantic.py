import copy
import datetime as dt
import enum
import json
import pickle
from typing import Annotated, Generic, Literal, TypeVar

import jsonschema
import pydantic
import pydantic_core
import pytest
from pydantic import BaseModel, ConfigDict, Field

from foomtime.errors import FoomtimeConfigError
from foomtime.schema import Schema, SchemaError, dump_json
from tests.schema.support import faults, refusal

T = TypeVar("T")


class Mood(enum.Enum):
    CALM = "calm"


class Plain(BaseModel):
    """Nothing but fields."""

    name: str = Field(alias="fullName", min_length=1, description="As on the passport")
    score: float = 0
    tags: list[str] = ["new"]
    mood: Mood | None = None
    friend: "Plain | None" = None


class Checked(BaseModel):
    model_config = ConfigDict(strict=True)
    day: dt.date
    count: int = 1
    limit: float = float("inf")
    plain: Plain | None = None

    @pydantic.field_validator("count")
    @classmethod
    def even(cls, count):
        if count % 2:
            raise ValueError("count must be even")
        return count * 10


class Loose(BaseModel, extra="allow"):
    name: str


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]


class Home(BaseModel, Generic[T]):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    extra: T
    next: "Home[T] | None" = None


class ReadsAnAlias(BaseModel):
    name: str = Field(validation_alias="n")


@pydantic.dataclasses.dataclass
class Site:
    url: pydantic.HttpUrl


@pytest.mark.parametrize(
    ("tp", "text"),
    [
        (Plain, '{"fullName":"A"}'),
        (Plain, '{"mood":"calm","score":1,"fullName":"A","friend":{"fullName":"B","tags":[]}}'),
        (Loose, '{"name":"a","more":[1]}'),
        (
            Home[int],
            '{"pet":{"kind":"dog"},"extra":1,"next":{"pet":{"lives":1,"kind":"cat"},"extra":2}}',
        ),
        (pydantic.RootModel[list[int]], "[1]"),
        (ReadsAnAlias, '{"n":"a"}'),
        (list[Site], '[{"url":"https://example.com/"}]'),
        (pydantic.HttpUrl, '"https://example.com/"'),
        (Annotated[str, pydantic.StringConstraints(to_upper=True)], '"a"'),
        (Annotated[int, pydantic.AfterValidator(abs), Field(le=5)], "-3"),
        (pydantic.PositiveInt, "3"),
        (Annotated[pydantic.HttpUrl | None, Field(max_length=30)], '"https://example.com/"'),
    ],
)
def test_the_value_is_pydantics_own(tp, text):
    schema, expected = Schema(tp), pydantic.TypeAdapter(tp).validate_json(text)
    for value in (
        schema.validate_json(text),
        schema.validate(json.loads(text)),
        schema.validate(expected),
    ):
        assert value == expected
        assert getattr(value, "model_fields_set", None) == getattr(
            expected, "model_fields_set", None
        )
    assert schema.validate_json(dump_json(expected)) == expected
    jsonschema.validate(json.loads(text), schema.json_schema)
    assert '"title"' not in json.dumps(schema.json_schema)


def test_a_model_built_directly_is_a_whole_model():
    first, second = Schema(list[Plain]).validate_json('[{"fullName":"A"},{"fullName":"A"}]')
    assert first.tags is not second.tags
    first.score = 2
    assert first.model_dump(exclude_unset=True) == {"name": "A", "score": 2}
    assert pickle.loads(pickle.dumps(second)) == copy.deepcopy(second) == second.model_copy()


def test_our_rules_come_first():
    assert faults(Checked, '{"day":"2025-01-31","cuont":2}') == [(("cuont",), "unknown_key")]
    assert faults(Checked, '{"day":"2025-01-31","count":true}') == [(("count",), "wrong_type")]
    assert faults(Checked, '{"day":"2025-01-31","limit":NaN}') == [(("limit",), "invalid_json")]
    assert faults(Checked, '{"day":"2025-01-31","plain":{"fullName":"A","x":1}}') == [
        (("plain", "x"), "unknown_key")
    ]
    assert faults(Loose, '{"name":"a","x":1,"x":2}') == [(("x",), "duplicate_key")]


@pytest.mark.parametrize("count", ['"2"', "2.0"])
def test_slips_are_mended_even_for_a_strict_model(count):
    value = Schema(list[Checked]).validate_json(
        f'[{{"limit":null,"day":"2025-01-31","count":{count}}}]'
    )
    assert value[0].count == 20


def test_a_validators_error_becomes_a_hint():
    assert (
        refusal(list[Checked], '[{"day":"2025-01-31","count":1}]').hint
        == "[0].count: count must be even"
    )


def test_the_schema_is_strict_json_with_an_object_root():
    for tp in (Checked, Home[int], Plain):
        document = Schema(tp).json_schema
        json.dumps(document, allow_nan=False)
        assert document["type"] == "object"


def test_models_in_a_signature_share_one_set_of_definitions():
    def move(old: Home[int], new: Home[str]): ...

    document = Schema.from_function(move).json_schema
    home = {"pet": {"kind": "dog"}, "extra": 1}
    arguments = {"old": home | {"next": home}, "new": home | {"extra": "a", "next": home}}
    errors = list(jsonschema.Draft202012Validator(document).iter_errors(arguments))
    assert [list(error.path) for error in errors] == [["new", "next"]]


def test_a_repair_never_lets_a_set_drop_an_item():
    model = pydantic.create_model("Bag", items=(set[int], ...))
    assert Schema(model).validate_json('{"items":["1",2.0]}').items == {1, 2}
    assert faults(model, '{"items":["1",1]}') == [(("items",), "duplicate_item")]


def test_a_huge_integer_never_becomes_an_infinite_float():
    text = f'{{"day":"2025-01-31","limit":{10**400}}}'
    assert faults(Checked, text) == [(("limit",), "too_big")]


def test_a_frozen_default_that_holds_a_list_is_not_shared():
    class Options(BaseModel, frozen=True):
        tags: list[str] = []

    class Job(BaseModel):
        options: Options = Options()

    first, second = Schema(list[Job]).validate_json("[{},{}]")
    assert first.options.tags is not second.options.tags


def test_a_field_that_is_read_only_by_a_path_is_refused():
    class Deep(BaseModel):
        first: int = Field(0, validation_alias=pydantic.AliasPath("items", 0))

    class AlsoByName(Deep, validate_by_name=True): ...

    with pytest.raises(FoomtimeConfigError, match=r"'first'.*AliasPath"):
        Schema(Deep)
    assert Schema(AlsoByName).validate_json('{"first":5}').first == 5


def test_a_none_that_a_validator_refuses_is_not_left_out():
    def given(value):
        if value is None:
            raise ValueError("say how many")
        return value

    def order(count: Annotated[int | None, pydantic.AfterValidator(given)] = 1): ...

    with pytest.raises(SchemaError, match="count: say how many"):
        Schema.from_function(order).validate({"count": None})


def test_validators_give_no_more_faults_than_the_limit():
    refused = Annotated[str, pydantic.AfterValidator(int)]
    model = pydantic.create_model("Many", items=(list[refused], ...))
    assert len(refusal(list[model], json.dumps([{"items": ["x"] * 99}] * 2)).issues) == 100


class Span(BaseModel):
    start: int = Field(ge=0)
    end: int | None = 10

    @pydantic.field_validator("end")
    @classmethod
    def given(cls, end):
        if end is None:
            raise pydantic_core.PydanticUseDefault
        if end > 99:
            raise AssertionError("too far")
        return end

    @pydantic.model_validator(mode="after")
    def ordered(self):
        if self.start > self.end:
            raise ValueError("it ends before it starts")
        return self


class Doubled(Span):
    @pydantic.field_validator("*")
    @classmethod
    def twice(cls, number):
        return number * 2


class Informed(Span):
    @pydantic.field_validator("end")
    @classmethod
    def from_start(cls, end, info):
        return end + info.data["start"]


@pytest.mark.parametrize("model", [Span, Doubled, Informed])
@pytest.mark.parametrize("start", [1, 6, 20])
@pytest.mark.parametrize("end", [{}, {"end": None}, {"end": 7}, {"end": 100}])
def test_validators_run_as_pydantic_runs_them(model, start, end):
    text = json.dumps({"start": start} | end)
    try:
        expected = model.model_validate_json(text)
    except pydantic.ValidationError as error:
        theirs = [
            (each["loc"], each["msg"].removeprefix("Value error, ")) for each in error.errors()
        ]
    else:
        for value in (Schema(model).validate_json(text), Schema(model).validate(json.loads(text))):
            assert (value, value.model_fields_set) == (expected, expected.model_fields_set)
        return
    assert [(issue.path, issue.message) for issue in refusal(model, text).issues] == theirs
