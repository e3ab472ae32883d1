"""Shapes: how Python tells the Rust compiler about a class, a signature or a rarer annotation.

A shape is a tagged tuple, and may stand wherever an annotation may. `rust/compile/shapes.rs`
reads them.
"""

from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeAlias

NOTHING: Any = object()
"""As a default, there is none. As a type, no value is allowed."""

Shape: TypeAlias = tuple[Any, ...]

Field: TypeAlias = tuple[str | None, str, Any, bool, Any, Callable[[], Any] | None, str | None]
"""Its name (None if it is not stored), its key in JSON, its type, whether it is required, its
default, its default factory and its description."""

Storage: TypeAlias = Literal["dict", "attributes", "slots", "struct", "model"]
"""Where fields go: into a dict of those that were sent, or into a new instance with defaults."""


def record(
    fields: list[Field], extra: Any, owner: Any, storage: Storage = "dict", cls: Any = None
) -> Shape:
    """An object whose other keys have the type `extra`. Errors name `owner`."""
    return ("object", fields, extra, storage, cls, owner)


def reserved(key: str) -> Field:
    """A key that is refused even where other keys are allowed."""
    return (key, key, NOTHING, False, NOTHING, None, None)


def named(key: Any, name: str | None, description: str | None, tp: Any, scope: Any) -> Shape:
    """A type that is compiled once for each `key`, and so may contain itself."""
    return ("named", key, name, description, tp, scope)


def scoped(tp: Any, scope: Any) -> Shape:
    return ("scoped", tp, scope)


def union(*members: Any) -> Shape:
    return ("union", members)


def choice(pairs: Iterable[tuple[Any, Any]]) -> Shape:
    """Each pair is what is sent and the value that it gives."""
    return ("choice", pairs)


def array(rest: Any, collection: str, prefix: Iterable[Any] = (), required: int = 0) -> Shape:
    """`collection` is the name of the built-in class to make."""
    return ("array", prefix, rest, required, collection)


def mapping(key: Any, quoted_key: Callable[[], Any], value: Any) -> Shape:
    """`quoted_key` gives the type to use if `key` is not written as a string."""
    return ("mapping", key, quoted_key, value)


def hook(
    tp: Any,
    function: Callable[[Any], Any],
    *,
    takes_text: bool = False,
    expects: str | None = None,
    cls: Any = None,
    format: str = "",
) -> Shape:
    """A `tp` whose value, or JSON text, goes through `function`.

    `expects` words what a conversion of our own wants. Without it the function is the user's: it
    runs once, and its `ValueError` becomes the hint. An instance of `cls` is final already.
    `rust/formats.rs` reads the usual spellings of some of JSON Schema's `format`s itself.
    """
    return ("hook", tp, function, takes_text, expects, cls, format)


def refined(
    tp: Any,
    rules: dict[str, Any] | None = None,
    description: str | None = None,
    annotations: dict[str, Any] | None = None,
) -> Shape:
    """`rules` are keywords to enforce, and `annotations` are keywords only to show."""
    return ("refined", tp, rules, description, annotations)


def document(json_schema: Any, *, floats: bool = False) -> Shape:
    """With `floats`, a `number` stands for a Python float, and so must fit one."""
    return ("document", json_schema, floats)


def raw(cls: type) -> Shape:
    return ("raw", cls)
