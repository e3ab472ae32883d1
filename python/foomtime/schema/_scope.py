"""Resolving postponed annotations and type variables, one annotation at a time."""

import builtins
import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any, ForwardRef, get_args

from foomtime.errors import FoomtimeConfigError

_CAPTURED = "__foomtime_scope__"

if sys.version_info >= (3, 14):

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or class's own annotations. An unknown name does not spoil the others."""
        try:
            return getattr(owner, "__annotations__", {})
        except (NameError, AttributeError):
            import annotationlib

            return annotationlib.get_annotations(owner, format=annotationlib.Format.FORWARDREF)

else:

    def annotations_of(owner: Any) -> dict[str, Any]:
        """A function's or class's own annotations."""
        return getattr(owner, "__annotations__", {})


class Scope:
    """Where the names in the annotations of `owner` are looked up."""

    __slots__ = ("bindings", "outer", "owner")

    def __init__(
        self,
        owner: Any,
        outer: "Scope | None" = None,
        bindings: Mapping[Any, Any] | None = None,
    ) -> None:
        self.owner = owner
        self.outer = outer
        """The scope that mentioned `owner`, in which the values of `bindings` are read."""
        self.bindings = bindings

    def __getitem__(self, name: str) -> Any:
        for namespace in self._namespaces():
            if name in namespace:
                return namespace[name]
        raise KeyError(name)

    def _namespaces(self) -> Iterator[Mapping[str, Any]]:
        owner, module = self.owner, _globals_of(self.owner)
        yield {each.__name__: each for each in getattr(owner, "__type_params__", ())}
        if isinstance(owner, type):
            yield {owner.__name__: owner}
            yield {name: each for name, each in vars(owner).items() if isinstance(each, type)}
        yield getattr(owner, "__dict__", {}).get(_CAPTURED, {})
        *parents, _ = getattr(owner, "__qualname__", "").split(".")
        if "<locals>" in parents:
            yield from _enclosing_locals(owner, sys._getframe())
            outer = self.outer
            while outer is not None:
                yield getattr(outer.owner, "__dict__", {}).get(_CAPTURED, {})
                outer = outer.outer
        elif parents:
            body = module
            for parent in parents:
                body = getattr(body.get(parent), "__dict__", {})
            yield {name: each for name, each in body.items() if _may_be_type(each)}
        yield module
        yield vars(builtins)
        if isinstance(owner, type):
            yield vars(owner)


def _may_be_type(value: Any) -> bool:
    return isinstance(value, type) or bool(get_args(value))


def _globals_of(owner: Any) -> Mapping[str, Any]:
    if isinstance(owner, FunctionType):
        return owner.__globals__
    module = owner if isinstance(owner, str) else getattr(owner, "__module__", "")
    if module in sys.modules and module != "builtins":
        return vars(sys.modules[module])
    # Code that `exec` ran has no module, but its methods know their globals.
    methods = (each for each in getattr(owner, "__dict__", {}).values() if callable(each))
    return next((each.__globals__ for each in methods if isinstance(each, FunctionType)), {})


def _enclosing_locals(owner: Any, frame: FrameType | None) -> Iterator[Mapping[str, Any]]:
    """The locals of the running functions and class bodies that `owner` was defined in."""
    while frame is not None:
        if (
            owner.__qualname__.startswith(frame.f_code.co_qualname + ".")
            and frame.f_globals.get("__name__", owner.__module__) == owner.__module__
        ):
            yield {name: each for name, each in frame.f_locals.items() if not _is_method(each)}
        frame = frame.f_back


def _is_method(value: Any) -> bool:
    """A method named `list` or `date` must not hide the type of that name."""
    return isinstance(value, FunctionType) and value.__qualname__.split(".")[-2:-1] not in (
        [],
        ["<locals>"],
    )


@functools.lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(f"({text}\n)", "<annotation>", "eval")


def resolve(tp: Any, scope: Scope | None) -> Any:
    """The annotation that a string or a `ForwardRef` stands for. Any other is given back."""
    for _ in range(8):
        if isinstance(tp, ForwardRef):
            if sys.version_info >= (3, 14):
                # It may know its own scope, closures included.
                with contextlib.suppress(Exception):
                    return resolve(tp.evaluate(), scope)
            module = tp.__forward_module__
            if module and (scope is None or module != getattr(scope.owner, "__module__", None)):
                scope = Scope(module)
            tp = tp.__forward_arg__
        if not isinstance(tp, str):
            return tp
        names = scope or Scope(None)
        try:
            tp = eval(_compiled(tp), {}, _Names(names))
        except Exception as error:
            raise FoomtimeConfigError(
                f"the annotation {tp!r} cannot be resolved ({error}). The model has to see this"
                " type, so import or define it where it exists at run time, not under TYPE_CHECKING"
            ) from error
    raise FoomtimeConfigError(f"the annotation {tp!r} only refers to itself")


class _Names(dict[str, Any]):
    def __init__(self, scope: Scope) -> None:
        self.scope = scope

    def __missing__(self, name: str) -> Any:
        return self.scope[name]


def _mentioned(tp: Any) -> Iterator[Any]:
    """The names and the classes in an annotation."""
    if isinstance(tp, ForwardRef):
        tp = tp.__forward_arg__
    if not isinstance(tp, str):
        origin = getattr(tp, "__origin__", tp)
        if isinstance(origin, type):
            yield origin
        for argument in get_args(tp):
            yield from _mentioned(argument)
        return
    try:
        code = _compiled(tp)
    except (SyntaxError, ValueError):
        return
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, str) and constant != tp:
            yield from _mentioned(constant)


def capture_scope(fn_or_class: Any, frame: FrameType | None) -> None:
    """Keep the local names that postponed annotations need, from the frame of the definition.

    Call it in a decorator, so that the schema can still be derived once that frame is gone. For a
    class, its methods are covered too.
    """
    if isinstance(fn_or_class, type):
        for member in list(vars(fn_or_class).values()):
            _capture(_function_of(member), frame, {fn_or_class.__name__: fn_or_class})
        _capture(fn_or_class, frame, {})
    else:
        _capture(_function_of(fn_or_class), frame, {})


def _function_of(thing: Any) -> FunctionType | None:
    while isinstance(thing, FunctionType | functools.partial | staticmethod | classmethod):
        inner = thing.func if isinstance(thing, functools.partial) else None
        inner = inner or getattr(thing, "__wrapped__", None)
        if inner is None:
            break
        thing = inner
    return thing if isinstance(thing, FunctionType) else None


def _capture(owner: Any, frame: FrameType | None, own_class: Mapping[str, Any]) -> None:
    if owner is None or "<locals>" not in owner.__qualname__:
        return
    namespaces = [own_class, *_enclosing_locals(owner, frame)]
    captured = dict(vars(owner).get(_CAPTURED, {}))
    pending, seen = list(annotations_of(owner).values()), set()
    while pending:
        for each in _mentioned(pending.pop()):
            if each in seen:
                continue
            seen.add(each)
            if isinstance(each, str):
                found = [namespace[each] for namespace in namespaces if each in namespace]
                if found and each not in captured:
                    captured[each] = found[0]
                    pending.append(found[0])
            elif "<locals>" in each.__qualname__:
                # A local class may have postponed annotations of its own.
                pending.extend(tp for cls in each.__mro__ for tp in annotations_of(cls).values())
    if captured:
        setattr(owner, _CAPTURED, captured)
