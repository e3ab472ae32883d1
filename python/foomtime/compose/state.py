"""Where a workflow stands, and the JSON that carries that to another process."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Final

import msgspec
from msgspec import Meta, Struct

from foomtime.compose.frozen import Frozen, Loaded, StoredValue, freeze
from foomtime.errors import WorkflowError

FORMAT: Final = "foomtime.workflow"
VERSION: Final = 1

_Index = Annotated[int, Meta(ge=0)]


class _Header(Struct):
    format: str
    version: int


class _StoredSnapshot(Struct):
    step_id: str
    input: _Index
    output: _Index
    skipped: bool


class _Document(_Header):
    """Values are listed once and named by index: one step's output is the next one's input."""

    step_ids: tuple[str, ...] | None
    next_step_index: _Index
    data: _Index
    snapshots: list[_StoredSnapshot]
    values: list[StoredValue]


class WorkflowSnapshot:
    """A step's input and output as they were then. Each read gives a new copy."""

    __slots__ = ("_input", "_output", "skipped", "step_id")

    def __init__(self, step_id: str, input: object, output: object, skipped: bool = False) -> None:
        self.step_id: Final = step_id
        self.skipped: Final = skipped
        """Its `when` said no, so its output is its input."""
        self._input = _frozen(input)
        self._output = _frozen(output)

    @property
    def input(self) -> Any:
        return self._input.thaw()

    @property
    def output(self) -> Any:
        return self._output.thaw()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorkflowSnapshot) and _same(
            self, other, "step_id", "skipped", "input", "output"
        )

    def __repr__(self) -> str:
        return f"<WorkflowSnapshot {self.step_id!r}{', skipped' if self.skipped else ''}>"


class WorkflowResumeState:
    """The step to run next, its input, and the snapshots so far. Resuming never changes it."""

    __slots__ = ("_data", "next_step_index", "snapshots", "step_ids")

    def __init__(
        self,
        next_step_index: int,
        data: object,
        snapshots: Iterable[WorkflowSnapshot] = (),
        step_ids: Sequence[str] | None = None,
    ) -> None:
        if type(next_step_index) is not int or next_step_index < 0:
            raise WorkflowError(f"next_step_index is 0 or more; got {next_step_index!r}.")
        self.next_step_index: Final = next_step_index
        self.snapshots: Final = tuple(snapshots)
        self.step_ids: Final = None if step_ids is None else tuple(step_ids)
        """All the steps of the workflow that made this state."""
        self._data = _frozen(data)

    @property
    def data(self) -> Any:
        """A copy of the next step's input. After `from_json` it is plain JSON data."""
        return self._data.thaw()

    def with_data(self, data: object) -> WorkflowResumeState:
        """The same place in the workflow, with another input for the next step."""
        frozen = freeze(data, self._data.sources)
        return WorkflowResumeState(self.next_step_index, frozen, self.snapshots, self.step_ids)

    def to_json(self) -> str:
        """The state as text, which every later release can resume from."""
        if (reason := self._data.stored.unsaved) is not None:
            raise WorkflowError(
                f"The next step's input cannot be saved as JSON: {reason}. Pass only values that "
                "JSON keeps whole between steps. This state can still resume in this process.",
                resume_state=self,
            )
        indexes: dict[Frozen, int] = {}

        def index(value: Frozen) -> int:
            return indexes.setdefault(value, len(indexes))

        snapshots = [
            _StoredSnapshot(each.step_id, index(each._input), index(each._output), each.skipped)
            for each in self.snapshots
        ]
        data = index(self._data)
        values = [value.stored for value in indexes]
        return msgspec.json.encode(
            _Document(FORMAT, VERSION, self.step_ids, self.next_step_index, data, snapshots, values)
        ).decode()

    @classmethod
    def from_json(cls, text: str | bytes) -> WorkflowResumeState:
        """Read what `to_json` wrote. The workflow that resumes it restores the values' types."""
        try:
            document = _decode(text)
            values = [Loaded(stored) for stored in document.values]
            snapshots = [
                WorkflowSnapshot(
                    each.step_id, values[each.input], values[each.output], each.skipped
                )
                for each in document.snapshots
            ]
            data = values[document.data]
        except (msgspec.DecodeError, ValueError, TypeError, IndexError, RecursionError) as error:
            raise WorkflowError(
                f"This is not a saved workflow state, or it is damaged: {error}. "
                "Pass the whole text that to_json() gave."
            ) from error
        return cls(document.next_step_index, data, snapshots, document.step_ids)

    def _convert(self, convert: Callable[[Frozen, int], Frozen]) -> WorkflowResumeState:
        """With each value replaced, given the index of the step that it stands before."""
        done: dict[Frozen, Frozen] = {}

        def once(value: Frozen, index: int) -> Frozen:
            if value not in done:
                done[value] = convert(value, index)
            return done[value]

        first = self.next_step_index - len(self.snapshots)
        snapshots = [
            WorkflowSnapshot(s.step_id, once(s._input, at), once(s._output, at + 1), s.skipped)
            for at, s in enumerate(self.snapshots, first)
        ]
        data = once(self._data, self.next_step_index)
        return WorkflowResumeState(self.next_step_index, data, snapshots, self.step_ids)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WorkflowResumeState) and _same(
            self, other, "next_step_index", "step_ids", "data", "snapshots"
        )

    def __repr__(self) -> str:
        return f"<WorkflowResumeState next_step_index={self.next_step_index}>"


def _decode(text: str | bytes) -> _Document:
    data = (text.encode() if isinstance(text, str) else bytes(memoryview(text))).removeprefix(
        b"\xef\xbb\xbf"
    )
    header = msgspec.json.decode(data, type=_Header)
    if header.format != FORMAT or header.version < 1:
        raise ValueError(f"its format is {header.format[:40]!r}, version {header.version}")
    if header.version > VERSION:
        raise WorkflowError(
            f"This workflow state has format version {header.version}, and this release reads "
            f"up to {VERSION}. Upgrade foomtime."
        )
    document = msgspec.json.decode(data, type=_Document)
    if any(not len(value.json) and value.unsaved is None for value in document.values):
        raise ValueError("a value is missing")
    return document


def _frozen(value: object) -> Frozen:
    return value if isinstance(value, Frozen) else freeze(value)


def _same(one: object, other: object, *names: str) -> bool:
    return all(getattr(one, name) == getattr(other, name) for name in names)
