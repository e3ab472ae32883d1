import json
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

import attrs
import msgspec
import pydantic
import pytest

from foomtime import (
    JsonOutputParser,
    Program,
    Runnable,
    RunnableLambda,
    RunnableParallel,
    Workflow,
    WorkflowError,
    WorkflowResumeState,
    WorkflowStep,
)
from tests.compose import orders

SAMPLE = Path(__file__).with_name("resume_v1.json")
ORDER = orders.Order(("tea", "茶"), orders.Size.SMALL, date(2026, 1, 31))
INVOICE = orders.Invoice(ORDER, Decimal("19.90"), {2: 0.1})


@dataclass
class Cat:
    name: str


@dataclass
class Dog:
    name: str


@dataclass
class Kitten(Cat):
    pass


@dataclass
class Crate:
    content: Any


@dataclass(eq=False)
class Incomparable:
    n: int


class Pair(NamedTuple):
    left: int
    right: Cat


class Shelter(TypedDict):
    cats: list[Cat]


@attrs.define
class Tagged:
    tags: set[str]


class Event(msgspec.Struct):
    at: datetime


class User(pydantic.BaseModel):
    id: UUID
    nick: str = "anon"


class Hidden(pydantic.BaseModel):
    _count: int = 0


def hidden():
    value = Hidden()
    value._count = 3
    return value


def giving(value, annotation=None):
    def give(_):
        return value

    if annotation is not None:
        give.__annotations__["return"] = annotation
    return give


async def saved_after_first(*runs, input=None):
    """A workflow of `runs`, and its state after the first, as read back from JSON."""
    states = []
    workflow = Workflow([WorkflowStep(f"s{n}", run) for n, run in enumerate(runs)])
    await workflow.run(input, on_step=states.append)
    return workflow, WorkflowResumeState.from_json(states[0].to_json())


async def resumed(*runs, input=None):
    workflow, state = await saved_after_first(*runs, input=input)
    return (await workflow.run(resume_from=state)).output


def test_one_process_saves_and_another_resumes():
    def run(stdin):
        command = [sys.executable, orders.__file__]
        return subprocess.run(command, input=stdin, capture_output=True, check=True).stdout

    assert run(run(b"")).decode() == repr(INVOICE)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: data,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: "\ufeff" + json.dumps(json.loads(data), sort_keys=True),
    ],
)
async def test_the_stored_sample_of_version_1_resumes(resave):
    state = WorkflowResumeState.from_json(resave(SAMPLE.read_bytes()))
    assert state.data["total"] == "19.90"
    result = await orders.fulfilment(carrier_is_up=True).run(resume_from=state)
    assert [(s.step_id, s.skipped, s.input, s.output) for s in result.snapshots] == [
        ("parse", False, "tea 茶", ORDER),
        ("split", True, ORDER, ORDER),
        ("bill", False, ORDER, INVOICE),
        ("ship", False, INVOICE, repr(INVOICE)),
    ]


async def test_saving_gives_the_sample_and_so_does_saving_again():
    workflow, state = orders.fulfilment(carrier_is_up=False), None
    for _ in range(2):
        with pytest.raises(WorkflowError, match="no carrier") as caught:
            await workflow.run("tea 茶", resume_from=state)
        text = caught.value.resume_state.to_json()
        assert json.loads(text) == json.loads(SAMPLE.read_bytes())
        state = WorkflowResumeState.from_json(text)
        assert workflow.restore(state) == caught.value.resume_state


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        ({"a": [1, 2.0, None, True, "é", 10**30, 1e300]}, None),
        ({"name": "stays a dict"}, Cat),
        (Cat("a"), Cat | None),
        ((1, "a"), tuple[int, str]),
        ({1: [Cat("a")]}, dict[int, list[Cat]]),
        (b"\xff\x00", bytes),
        (Pair(1, Cat("a")), Pair),
        ({"cats": [Cat("a")]}, Shelter),
        (Tagged({"a"}), Tagged),
        (Event(datetime(2026, 1, 2, 3, 4, 5, 6, UTC)), Event),
        (User(id=UUID(int=7)), User),
        (Crate({"a": [1]}), Crate),
    ],
    ids=str,
)
async def test_values_come_back_exactly(value, annotation):
    assert await resumed(giving(value, annotation), repr) == repr(value)


async def test_a_class_without_equality_comes_back():
    assert await resumed(giving(Incomparable(1), Incomparable), repr) == "Incomparable(n=1)"


def name_of(cat: Cat, suffix: str = "") -> str:
    return cat.name + suffix


class Adopt(Program):
    async def main(self, name: str) -> Cat:
        return Cat(name)


class Name(Program):
    async def main(self, cat: Cat) -> str:
        return cat.name


class Make(Runnable[str, Cat]):
    async def invoke(self, name: str) -> Cat:
        return Cat(name)


@pytest.mark.parametrize(
    "maker",
    [
        Cat,
        Adopt,
        Adopt(),
        Make(),
        RunnableLambda(lambda name: json.dumps({"name": name})) | JsonOutputParser(Cat),
        Workflow([WorkflowStep("inner", Adopt)]),
    ],
)
async def test_each_kind_of_step_says_what_it_makes(maker):
    assert await resumed(maker, lambda cat: cat, input="a") == Cat("a")


@pytest.mark.parametrize("taker", [name_of, Name, RunnableLambda(name_of) | str])
async def test_the_next_steps_parameter_serves_too(taker):
    assert await resumed(giving(Cat("a")), taker) == "a"


async def test_parallel_branches_are_restored_by_name():
    branches = RunnableParallel(cat=Adopt, size=lambda name: len(name))
    assert await resumed(branches, lambda both: both, input="a") == {"cat": Cat("a"), "size": 1}


async def test_a_postponed_annotation_of_a_local_class():
    def build():
        @dataclass
        class Local:
            n: int

        def make(n: "int") -> "Local":
            return Local(n)

        return Workflow([WorkflowStep("make", make)])

    saved = (await build().run(1)).resume_state.to_json()
    result = await build().run(resume_from=WorkflowResumeState.from_json(saved))
    assert result.output.n == 1


@pytest.mark.parametrize(
    ("value", "annotation", "named"),
    [
        (Cat("a"), None, "Cat"),
        ((1, 2), None, "tuple"),
        ({1: "a"}, None, "int key"),
        (orders.Size.SMALL, str, "Size"),
        (Counter("a"), dict[str, int], "Counter"),
        (Kitten("a"), Cat, "Kitten"),
        ([Cat("a"), Dog("b")], list[Cat | Dog], "Dog"),
        ({"on": date(2026, 1, 1)}, dict[str, Any], "date"),
        (Crate(Cat("a")), Crate, "Cat"),
    ],
    ids=str,
)
async def test_a_type_that_cannot_be_restored_is_an_error_never_a_wrong_value(
    value, annotation, named
):
    workflow, state = await saved_after_first(giving(value, annotation), lambda same: same)
    with pytest.raises(WorkflowError, match=f"held .*{named}.*Annotate"):
        await workflow.run(resume_from=state)
    assert (await workflow.run(resume_from=state.with_data(value))).output == value


async def test_adding_an_annotation_rescues_a_saved_state():
    _, state = await saved_after_first(giving(Cat("a")), lambda cat: cat)
    fixed = Workflow([WorkflowStep("s0", giving(None)), WorkflowStep("s1", name_of)])
    assert (await fixed.run(resume_from=state)).output == "a"


@pytest.mark.parametrize(
    ("value", "annotation"),
    [
        (object(), None),
        ([float("nan")], None),
        ("\ud800", None),
        ([hidden()], list[Hidden]),
        (hidden(), None),
    ],
    ids=["object", "nan", "surrogate", "private", "private and unannotated"],
)
async def test_data_that_json_would_lose_is_refused_when_saved(value, annotation):
    with pytest.raises(WorkflowError, match="cannot be saved as JSON"):
        await saved_after_first(giving(value, annotation))


async def test_an_old_snapshot_that_json_cannot_hold_does_not_stop_a_resume():
    workflow = Workflow([WorkflowStep("a", giving(Cat("a"))), WorkflowStep("b", giving(1))])
    saved = (await workflow.run(object())).resume_state.to_json()
    result = await workflow.run(resume_from=WorkflowResumeState.from_json(saved))
    assert result.output == 1
    with pytest.raises(WorkflowError, match="left out"):
        _ = result.snapshots[0].input
    with pytest.raises(WorkflowError, match="held Cat"):
        _ = result.snapshots[0].output


def edited(**changes):
    return json.dumps(json.loads(SAMPLE.read_bytes()) | changes)


@pytest.mark.parametrize(
    "text",
    [
        None,
        5,
        "",
        "[]",
        "\ud800",
        b"\xff\xfe{\x00",
        edited()[:-9],
        edited(format="other"),
        edited(version=0),
        edited(data=99),
        edited(data=-1),
        edited(next_step_index=True),
        edited(values=[{}] * 3),
        '{"x":' + "[" * 100_000,
    ],
    ids=range(14),
)
def test_damaged_json_is_a_clear_error(text):
    with pytest.raises(WorkflowError, match="not a saved workflow state"):
        WorkflowResumeState.from_json(text)


def test_a_later_version_asks_for_an_upgrade():
    with pytest.raises(WorkflowError, match=r"version 2.*Upgrade"):
        WorkflowResumeState.from_json(edited(version=2, values="anything"))


async def test_saved_values_are_validated_and_their_names_never_imported():
    workflow = orders.fulfilment(carrier_is_up=True)
    for old, new, says in [('"19.90"', "[]", "total"), ('"Invoice"', '"this.s"', "this.s")]:
        state = WorkflowResumeState.from_json(edited().replace(old, new))
        with pytest.raises(WorkflowError, match=says):
            await workflow.run(resume_from=state)
    assert "this" not in sys.modules


@dataclass
class Folder:
    children: "list[Folder]"
    parent: "Folder | None" = field(default=None, init=False, compare=False, repr=False)
    notes: list[str] = field(default_factory=list, init=False, compare=False)

    def __post_init__(self):
        self.limits = [float("inf"), float("nan")]
        for child in self.children:
            child.parent = self

    @cached_property
    def size(self):
        return len(self.children)


async def test_links_to_a_parent_and_cached_properties_are_rebuilt():
    root = Folder([Folder([Folder([])]), Folder([])])
    assert root.size == 2
    restored = await resumed(giving(root, Folder), lambda same: same)
    assert restored == root and restored.children[1].parent is restored


@pytest.mark.parametrize(
    "change", [lambda folder: folder.notes.append("kept"), lambda folder: setattr(folder, "n", 1)]
)
async def test_an_attribute_that_neither_json_nor_equality_sees_is_not_lost(change):
    change(folder := Folder([]))
    with pytest.raises(WorkflowError, match="comes back from JSON changed"):
        await saved_after_first(giving([folder], list[Folder]))
