"""Functions: what the model sees of one, and how to call it with what the model sent."""

import functools
from collections.abc import Callable
from types import FunctionType, MethodType, UnionType
from typing import Any, Literal, get_args

from foomtime._native import Schema, compile_shape, make_field, parse_docstring, read_parameters
from foomtime.errors import FoomtimeConfigError
from foomtime.schema import _shapes as shapes
from foomtime.schema._cache import schema_for
from foomtime.schema._fields import POSTPONED, changed, default_of, resolve_field
from foomtime.schema._issues import locate
from foomtime.schema._scope import Scope, annotations_of, resolve
from foomtime.schema._shapes import NOTHING, Field, Shape

_NO_DESCRIPTIONS: dict[str, str] = {}
_Parameters = tuple[tuple[str, ...], int, int, dict[str, Any], str | None, str | None]


class _Signature:
    """The parameters of a callable, read from under its wrappers."""

    __slots__ = (
        "by_position",
        "description",
        "extra",
        "fields",
        "filled",
        "injected",
        "scope",
    )

    def __init__(self, fn: Any, skipped: int) -> None:
        doc, bound, is_plain = fn.__doc__, (), True
        if type(fn) is not FunctionType or fn.__dict__:
            fn, doc, skipped, bound = _unwrapped(fn, skipped)
            is_plain = type(fn) is FunctionType and "__signature__" not in fn.__dict__
        parameters, annotations = (
            (read_parameters(fn), annotations_of(fn)) if is_plain else _inspected(fn)
        )
        names, positional, positional_only, defaults, args, kwargs = parameters
        self.description, described = parse_docstring(doc) if doc else ("", _NO_DESCRIPTIONS)
        self.scope = scope = Scope(fn)
        self.fields: list[Field] = []
        self.injected: tuple[str, ...] = ()
        self.filled: tuple[Field, ...] = ()
        """Parameters with a default that the function itself would not apply."""
        if skipped > positional:
            skipped = positional
        self.by_position = (
            {name: defaults.get(name) for name in names[skipped:positional_only]}
            if positional_only
            else None
        )
        self.extra = NOTHING
        for name in names[skipped:]:
            if name in bound:
                continue
            tp = annotations.get(name, NOTHING)
            if type(tp) in POSTPONED:
                tp = self._resolve(name, tp)
            if tp is not str and tp is not int:
                if tp is NOTHING:
                    raise self._refusal(name, "it has no annotation; add one, or use Any")
                if _is_injected(tp):
                    self.injected += (name,)
                    continue
            default = defaults.get(name, NOTHING)
            field = make_field(name, tp, scope, described.get(name), default, None)
            if not field[3] and (field[4] is not default or field[5] is not None):
                self.filled += (field,)
            self.fields.append(field)
        if args:
            raise self._refusal("*" + args, "arguments are sent by name; take a list")
        if kwargs:
            self._add_keywords(kwargs, annotations, [*names[:skipped], *bound, *self.injected])

    def _refusal(self, name: str, why: str) -> BaseException:
        return locate(FoomtimeConfigError(why), self.scope.owner, name)

    def _resolve(self, name: str, tp: Any) -> Any:
        try:
            return resolve_field(name, tp, self.scope)
        except FoomtimeConfigError:
            if _names_tool_context(tp):
                return _Injected
            raise

    def _add_keywords(self, name: str, annotations: dict[str, Any], hidden: list[str]) -> None:
        if name not in annotations:
            raise self._refusal("**" + name, "it has no annotation; add one, or use Any")
        self.extra = resolve_field(name, annotations[name], self.scope)
        if getattr(getattr(self.extra, "__origin__", None), "_name", None) == "Unpack":
            from foomtime.schema._lower import lower

            *_, (_, fields, self.extra, *_), scope = lower(
                resolve(get_args(self.extra)[0], self.scope), self.scope
            )
            self.fields += [
                changed(each, tp=shapes.scoped(each[2], scope))
                for each in fields
                if each[0] not in hidden
            ]
        if self.extra is not NOTHING:
            # No extra key may take the place of a parameter that is hidden, or sent under an alias.
            taken = {*hidden, *(field[0] for field in self.fields if field[0])}
            self.fields += map(shapes.reserved, sorted(taken - {field[1] for field in self.fields}))

    def shape(self) -> Shape:
        return shapes.scoped(shapes.record(self.fields, self.extra, self.scope.owner), self.scope)


class _Injected:
    __foomtime_injected__ = True


def _is_injected(tp: Any) -> bool:
    origin = getattr(tp, "__origin__", None) if type(tp) is not type else tp
    if origin is list or origin is Literal:
        return False
    if isinstance(origin, type) and origin is not UnionType:
        # `hasattr` on a class is slow to say no.
        for base in origin.__mro__:  # noqa: SIM110
            if "__foomtime_injected__" in base.__dict__:
                return True
        return False
    if isinstance(tp, type):
        return hasattr(tp, "__foomtime_injected__")
    members = getattr(tp, "__args__", ())
    return any(
        _names_tool_context(each) if type(each) in POSTPONED else _is_injected(each)
        for each in members
    )


def _names_tool_context(tp: Any) -> bool:
    import re

    text = getattr(tp, "__forward_arg__", tp)
    return bool(
        re.match(r"""['"]?(None *\| *|(\w+\.)?Optional\[)?['"]?(\w+\.)*ToolContext\b""", text)
    )


def _unwrapped(fn: Any, skipped: int) -> tuple[Any, str | None, int, Any]:
    """The innermost callable, the nearest docstring, and the arguments that are already bound."""
    doc, bound = None, set[str]()
    while True:
        if isinstance(fn, functools.partial):
            doc = doc or fn.__dict__.get("__doc__")
            skipped += len(fn.args)
            bound.update(fn.keywords)
            fn = fn.func
            continue
        if not callable(fn):
            raise FoomtimeConfigError(f"expected a function, not {type(fn).__name__}")
        call = type(fn).__call__
        if isinstance(fn, MethodType):
            fn, skipped = fn.__func__, skipped + 1
        elif hasattr(fn, "__wrapped__") and not hasattr(fn, "__signature__"):
            doc, fn = doc or fn.__doc__, fn.__wrapped__
        elif isinstance(call, FunctionType) and not hasattr(fn, "__signature__"):
            doc, fn, skipped = doc or call.__doc__ or fn.__doc__, call, skipped + 1
        else:
            return fn, doc or fn.__doc__, skipped, bound


def _inspected(fn: Any) -> tuple[_Parameters, dict[str, Any]]:
    """The parameters and annotations of any callable. For plain functions, this is too slow."""
    import inspect

    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError) as error:
        raise FoomtimeConfigError(
            f"{fn!r} has no signature; wrap it in a typed function"
        ) from error
    kinds = inspect.Parameter
    every = signature.parameters.values()
    variadic = {each.kind: each.name for each in every}
    parameters = (
        tuple(
            each.name
            for each in every
            if each.kind not in (kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD)
        ),
        sum(each.kind <= kinds.POSITIONAL_OR_KEYWORD for each in every),
        sum(each.kind == kinds.POSITIONAL_ONLY for each in every),
        {each.name: each.default for each in every if each.default is not kinds.empty},
        variadic.get(kinds.VAR_POSITIONAL),
        variadic.get(kinds.VAR_KEYWORD),
    )
    return parameters, {
        each.name: each.annotation for each in every if each.annotation is not kinds.empty
    }


def arguments_shape(fn: Any) -> Shape:
    return _Signature(fn, 0).shape()


class FunctionSpec:
    """What `describe_function` gives. Each part is worked out when it is first needed."""

    def __init__(self, fn: Callable[..., Any], method: bool, strict: bool) -> None:
        self._fn, self._method, self._strict = fn, method, strict

    @functools.cached_property
    def _signature(self) -> _Signature:
        return _Signature(self._fn, int(self._method))

    @functools.cached_property
    def schema(self) -> Schema[dict[str, Any]]:
        """The schema of the arguments that the model sends."""
        origin = ("function", self._fn, self._method)
        return compile_shape(self._signature.shape(), origin, self._strict)

    @property
    def description(self) -> str:
        """The docstring without its parameter and result sections."""
        return self._signature.description

    @property
    def injected(self) -> tuple[str, ...]:
        """The parameters annotated `ToolContext`, which the model does not see."""
        return self._signature.injected

    def call(self, fn: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Call `fn` with validated arguments, to which any injected ones have been added."""
        signature = self._signature
        if not signature.filled and not signature.by_position:
            return fn(**arguments)
        named = {
            each[0]: default_of(each)
            for each in signature.filled
            if each[0] and each[0] not in arguments
        } | arguments
        by_position = [
            named.pop(name, default) for name, default in (signature.by_position or {}).items()
        ]
        return fn(*by_position, **named)

    def return_schema(self) -> Schema[Any] | None:
        """The schema of the result, or None if it has no annotation."""
        return self._returns

    @functools.cached_property
    def _returns(self) -> Schema[Any] | None:
        fn = _unwrapped(self._fn, 0)[0]
        declared = annotations_of(fn).get("return", NOTHING)
        if declared is NOTHING:
            return None
        scope = Scope(fn)
        tp = resolve(declared, scope)
        return compile_shape(shapes.scoped(tp, scope), ("type", tp), False)


def describe_function(
    fn: Callable[..., Any], *, method: bool = False, strict: bool = False
) -> FunctionSpec:
    """Read a function's signature and docstring. With `method`, its first parameter is skipped."""
    return FunctionSpec(fn, method, strict)


def _method_of(cls: type, name: str) -> tuple[Any, bool]:
    """A class's callable attribute, and whether it still wants `self`."""
    fn = getattr(cls, name, None)
    if not callable(fn):
        raise FoomtimeConfigError(f"{cls.__name__} has no method {name!r}")
    declared = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), fn)
    return fn, hasattr(declared, "__get__") and not isinstance(declared, staticmethod | classmethod)


def derive_method_parameters(cls: type, name: str) -> Schema[dict[str, Any]]:
    """The schema of a method's arguments."""
    fn, method = _method_of(cls, name)
    return describe_function(fn, method=method).schema


def derive_program_input(cls: type) -> Schema[Any] | None:
    """The schema of a program's input: its `input_schema`, or else the annotation in `main`."""
    declared = getattr(cls, "input_schema", None)
    if declared is not None:
        return (
            Schema.from_json_schema(declared)
            if isinstance(declared, dict)
            else schema_for(declared)
        )
    fn, method = _method_of(cls, "main")
    signature = _Signature(fn, int(method))
    if len(signature.fields) > 1 or signature.extra is not NOTHING:
        raise FoomtimeConfigError(
            f"{cls.__name__}.main may take only one input; put its parts in a dataclass"
        )
    for _, name, tp, *_, description in signature.fields:
        shape = shapes.scoped(shapes.refined(tp, None, description), signature.scope)
        try:
            return compile_shape(shape, ("type", tp), False)
        except FoomtimeConfigError as error:
            raise locate(error, signature.scope.owner, name) from error.__cause__
    return None
