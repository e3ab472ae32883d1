import enum
import json
import pickle
from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foomtime import (
    Image,
    JsonOutputParser,
    OutputParserError,
    PromptTemplate,
    PromptTemplateError,
    Schema,
    SchemaError,
    StringOutputParser,
)


@dataclass
class Note:
    text: str = ""


@pytest.mark.parametrize(
    ("template", "values", "text"),
    [
        ("Hi {name}, {name}", {"name": "Ada", "unused": 1}, "Hi Ada, Ada"),
        ("{a} {b}", {"a": "{b}", "b": "{a.x}"}, "{b} {a.x}"),
        ('{{"n": {n}}}', {"n": 1}, '{"n": 1}'),
        ("{x}", {"x": [Note("é"), None, True]}, '[{"text":"é"},null,true]'),
        ("{x:.2f} {y!r}", {"x": 0.5, "y": "a"}, "0.50 'a'"),
        ("{名前}", {"名前": "x"}, "x"),
        ("", {}, ""),
    ],
)
async def test_filling(template, values, text):
    assert await PromptTemplate(template).invoke(values) == text


def test_format_takes_keywords_of_any_name():
    template = PromptTemplate("{self} {values} {self}")
    assert template.variables == ("self", "values")
    assert template.format({"self": "a", "values": "x"}, values="b") == "a b a"


def test_every_missing_variable_is_named():
    with pytest.raises(PromptTemplateError, match="'a', 'c'") as caught:
        PromptTemplate("{a} {b} {c} {a}").format(b=1)
    assert pickle.loads(pickle.dumps(caught.value)).missing == ("a", "c")


@pytest.mark.parametrize(
    "template",
    ["{a.b}", "{a[0]}", "{}", "{0}", "{", "}", '{"a": 1}', "{a:{b.c}}", "{a!x}", "{a:99999}", 5],
)
def test_a_bad_template_is_refused_when_it_is_made(template):
    with pytest.raises(PromptTemplateError, match="literal braces"):
        PromptTemplate(template)


@pytest.mark.parametrize(
    ("template", "value"), [("{x}", object()), ("{x:d}", "a"), ("{x}", Image(b"1", "image/png"))]
)
def test_a_value_that_cannot_be_shown_is_named(template, value):
    with pytest.raises(PromptTemplateError, match=r"\{x\}"):
        PromptTemplate(template).format(x=value)


async def test_a_template_needs_a_mapping():
    with pytest.raises(PromptTemplateError, match=r"mapping with the keys \['a'\]; got str"):
        await PromptTemplate("{a}").invoke("a")


async def test_the_string_parser_keeps_text_and_refuses_the_rest():
    assert await StringOutputParser().invoke(" a\n") == " a\n"
    with pytest.raises(OutputParserError, match="got dict"):
        await StringOutputParser().invoke({})


@pytest.mark.parametrize(
    "wrapping",
    [
        "@",
        "\ufeff \r\n@\r\n",
        "```\n@\n```",
        "```json\r\n@\r\n```\r\n",
        "```JSON @```",
        "```json@```",
        "``` json\n@\n```",
        "```javascript\n@\n```",
        "````json\n@\n````",
        "Here it is:\n\n  ```json\n  @\n  ```\nAnything else?",
        "[1] has it:\n```json\n@\n```",
    ],
)
@pytest.mark.parametrize("text", ["plain", "```json\n{}\n```"])
def test_json_is_found_bare_or_fenced(wrapping, text):
    reply = wrapping.replace("@", json.dumps({"text": text}))
    assert JsonOutputParser(Note).parse(reply) == Note(text)


@pytest.mark.parametrize("reply", ["true", "```true```", "```true\n```", "```\ntrue\n```"])
def test_a_bare_word_is_not_taken_for_a_language(reply):
    assert JsonOutputParser().parse(reply) is True


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (" ", "empty"),
        ("```json\n```", "empty"),
        ("Sorry, no.", "not the JSON"),
        ('{"txet": "a"}', "text"),
        ('{"text": "a', "not the JSON"),
        ('```json\n{"text": "a"}', "never closed"),
        ('```json\n{"text": "a"}\n```\nor\n```json\n{"text": "b"}\n```', "several"),
    ],
)
def test_bad_json_is_an_error_that_keeps_the_text(reply, says):
    with pytest.raises(OutputParserError, match=says) as caught:
        JsonOutputParser(Note).parse(reply)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.text, str(copy)) == (reply, str(caught.value))


def test_the_schema_layer_mends_unless_it_is_strict():
    assert JsonOutputParser(list[int]).parse('["5"]') == [5]
    with pytest.raises(OutputParserError) as caught:
        JsonOutputParser(Schema(list[int], strict=True)).parse('["5"]')
    assert isinstance(caught.value.__cause__, SchemaError)
    assert caught.value.data["issues"][0].path == (0,)


def test_format_instructions_hold_the_schema():
    assert '"type":"integer"' in JsonOutputParser(int).format_instructions


pieces = st.sampled_from(["```", "`", "json", "\n", " ", '"', "{", "}", "1", "x", ":", "!", "."])
noise = st.lists(pieces, max_size=12).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | noise,
    lambda inner: st.lists(inner) | st.dictionaries(noise, inner),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, database=None)
@given(values, st.sampled_from(["@", "```\n@\n```", "So:\n```json\n@\n```\nDone."]))
def test_any_value_survives_a_fence(value, wrapping):
    assert JsonOutputParser().parse(wrapping.replace("@", json.dumps(value))) == value


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(noise)
def test_noise_gives_a_result_or_our_own_error(text):
    try:
        assert isinstance(PromptTemplate(text).format(x="a", json="b"), str)
    except PromptTemplateError as error:
        assert str(error)
    try:
        JsonOutputParser().parse(text)
    except OutputParserError as error:
        assert error.text == text


def test_a_text_enum_goes_in_as_its_text():
    tone = enum.Enum("Tone", {"CALM": "calm"}, type=str)
    assert PromptTemplate("Be {tone}.").format(tone=tone.CALM) == "Be calm."


@pytest.mark.parametrize("wrap", [lambda image: [image], lambda image: {"photo": image}])
def test_an_image_inside_a_value_is_never_spelled_out(wrap):
    with pytest.raises(PromptTemplateError, match="only text"):
        PromptTemplate("{x}").format(x=wrap(Image(b"png", "image/png")))


def test_prose_that_begins_like_json_may_lead_to_a_fence():
    assert JsonOutputParser(int).parse("[Note] Here:\n```json\n1\n```\nDone.") == 1
