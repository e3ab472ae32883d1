from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from types import GenericAlias
from typing import Any, Final, Generic, Self, TypeAlias, final, overload, type_check_only

from msgspec import Raw
from typing_extensions import TypeForm, TypeVar

from foomtime.schema._shapes import Field

__all__ = [
    "PICOS_PER_USD",
    "AgentUsage",
    "Layout",
    "Schema",
    "UsageAccount",
    "UsageDelta",
    "__version__",
    "compile_shape",
    "dump_json",
    "make_field",
    "parse_docstring",
    "read_parameters",
]

__version__: Final[str]
PICOS_PER_USD: Final[int]

_T_co = TypeVar("_T_co", covariant=True, default=Any)
_Text: TypeAlias = str | bytes | bytearray | memoryview | Raw

@final
class Schema(Generic[_T_co]):
    """A type, a signature or a JSON Schema, compiled once. Immutable, and safe to share."""

    @overload
    def __new__(cls, tp: Schema[_T_co], *, strict: bool = False) -> Self: ...
    @overload
    def __new__(cls, tp: TypeForm[_T_co], *, strict: bool = False) -> Self: ...
    @overload
    def __new__(cls, tp: object, *, strict: bool = False) -> Schema[Any]: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...
    @staticmethod
    def from_function(fn: Callable[..., Any], *, strict: bool = False) -> Schema[dict[str, Any]]:
        """The schema of a function's arguments."""
    @staticmethod
    def from_json_schema(doc: Mapping[str, Any] | bool, *, strict: bool = False) -> Schema[Any]:
        """Compile a JSON Schema document, of draft 2020-12 unless `$schema` names another."""
    @property
    def json_schema(self) -> dict[str, Any]:
        """The JSON Schema, as a new dict each time."""
    @property
    def strict(self) -> bool:
        """Whether local repair is off."""
    def validate_json(self, text: _Text, /) -> _T_co:
        """The typed value of JSON text, or a `SchemaError`."""
    def read_json(self, text: _Text, /) -> tuple[_T_co, tuple[str, ...]]:
        """Like `validate_json`, with a description of each local repair."""
    def validate(self, obj: object, /) -> _T_co:
        """The typed value of parsed JSON, any part of which may have its final type already."""
    def is_valid_json(self, text: _Text, /) -> bool:
        """The specification's verdict: no objects, no repairs, no user code."""
    def is_valid_many(self, texts: Iterable[_Text], /) -> list[bool]:
        """`is_valid_json` for each text. A large batch runs on every core."""

def compile_shape(shape: tuple[Any, ...], origin: tuple[Any, ...], strict: bool) -> Schema[Any]: ...
def parse_docstring(text: str) -> tuple[str, dict[str, str]]: ...
def read_parameters(
    function: Any, /
) -> tuple[tuple[str, ...], int, int, dict[str, Any], str | None, str | None]: ...
def make_field(
    name: str, tp: Any, scope: Any, description: str | None, default: Any, factory: Any, /
) -> Field: ...

@final
class Layout:
    """How `dump_json` writes a record class."""

    def __new__(
        cls, record: type, names: list[str], keys: list[str], opening: str, unset: object, /
    ) -> Self: ...

def dump_json(value: object, /) -> str:
    """Compact JSON for a value of any supported type, or a `FoomtimeConfigError`."""

@type_check_only
class _Tally:
    @property
    def input_tokens(self) -> int | None: ...
    @property
    def output_tokens(self) -> int | None: ...
    @property
    def reasoning_tokens(self) -> int | None: ...
    @property
    def cached_input_tokens(self) -> int | None: ...
    @property
    def cache_write_tokens(self) -> int | None: ...
    @property
    def total_tokens(self) -> int | None: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def cost_picos(self) -> int | None: ...
    @property
    def calls(self) -> int: ...
    @property
    def started_at(self) -> float | None: ...
    @property
    def ended_at(self) -> float | None: ...
    @property
    def duration_ms(self) -> float | None: ...
    def to_dict(self) -> dict[str, Any]: ...
    def __getnewargs_ex__(self) -> tuple[tuple[()], dict[str, Any]]: ...

@final
class UsageDelta(_Tally):
    """What one request used. A figure that the provider did not report is `None`."""

    def __new__(
        cls,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cached_input_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        cost_usd: float | Decimal | None = None,
        cost_picos: int | None = None,
        calls: int = 1,
        call_depth: int = 0,
        started_at: float | None = None,
        ended_at: float | None = None,
    ) -> Self: ...
    @property
    def call_depth(self) -> int: ...
    def stamped(
        self, call_depth: int, started_at: float | None, ended_at: float | None
    ) -> UsageDelta: ...

@final
class AgentUsage(_Tally):
    """What any number of requests used. One unpriced request makes the cost `None`."""

    def __new__(
        cls,
        *,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        reasoning_tokens: int | None = None,
        cached_input_tokens: int | None = None,
        cache_write_tokens: int | None = None,
        total_tokens: int | None = None,
        cost_usd: float | Decimal | None = None,
        cost_picos: int | None = None,
        calls: int = 0,
        max_call_depth: int = 0,
        started_at: float | None = None,
        ended_at: float | None = None,
        duration_ms: float | None = None,
    ) -> Self: ...
    @property
    def max_call_depth(self) -> int: ...
    def __add__(self, other: AgentUsage | UsageDelta, /) -> AgentUsage: ...
    def __radd__(self, other: AgentUsage, /) -> AgentUsage: ...

@final
class UsageAccount:
    """A running total, which threads may share."""

    def __new__(cls) -> Self: ...
    def add(self, delta: UsageDelta | AgentUsage | UsageAccount, /) -> None: ...
    @property
    def usage(self) -> AgentUsage: ...
