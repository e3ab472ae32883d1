"""Finding the user's objects from a `FILE[:NAME]` on the command line."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType

from foomtime.cli.failure import user_code
from foomtime.config import did_you_mean
from foomtime.errors import FoomtimeConfigError


def split_target(target: str) -> tuple[str, str | None]:
    """`FILE[:NAME]` as its two parts. The colon of a Windows drive is part of the file."""
    file, _, name = target.rpartition(":")
    if file and all(map(str.isidentifier, name.split("."))) and name.split(".")[-1] != "py":
        return file, name
    return target, None


def load_module(path: str | os.PathLike[str]) -> ModuleType:
    """Import a Python file. It can import its siblings, and its `__main__` block does not run."""
    file = Path(path).resolve()
    if not file.is_file():
        problem = "is a directory" if file.is_dir() else "does not exist"
        raise FoomtimeConfigError(f"{os.fspath(path)} {problem}. Name a Python file.")
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").is_file() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    name = ".".join(parts)
    # Asked before the path grows, so that a file called `mcp.py` cannot hide the real package.
    is_free = "." not in file.stem and _is_free(parts[0], root)
    for directory in (file.parent, root):
        if str(directory) not in sys.path:
            first = is_free and directory == root
            sys.path.insert(0 if first else len(sys.path), str(directory))
    with user_code():
        if is_free and file.suffix == ".py":
            return import_module(name)
        return _import_under_another_name(file)


def _is_free(top_level_name: str, root: Path) -> bool:
    """Whether importing this name finds either nothing or what is in `root`."""
    try:
        spec = find_spec(top_level_name)
    except ValueError:  # Loaded, but with no spec, as `__main__` is.
        return False
    if spec is None or spec.origin is None:
        return top_level_name not in sys.modules
    origin = Path(spec.origin).resolve()
    return origin in (root / f"{top_level_name}.py", root / top_level_name / "__init__.py")


def _import_under_another_name(file: Path) -> ModuleType:
    name = file.stem.replace(".", "_") + "_"
    while name in sys.modules:
        if getattr(sys.modules[name], "__file__", None) == str(file):
            return sys.modules[name]
        name += "_"
    loader = SourceFileLoader(name, str(file))
    spec = spec_from_loader(name, loader)
    assert spec is not None
    # Dataclasses and postponed annotations look the module up by its name.
    module = sys.modules[name] = module_from_spec(spec)
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def load_target(
    target: str, wanted: Callable[[object], bool] | None = None, what: str = "object"
) -> object:
    """The object that `FILE:NAME` names.

    With `wanted`, NAME may be left out where the file has just one such object; `what` is the
    word for it in errors.
    """
    file, name = split_target(target)
    if name is None and wanted is None:
        raise FoomtimeConfigError(f"Say which {what} of the file to use: {file}:NAME.")
    module = load_module(file)
    if name is None:
        assert wanted is not None
        return _only(module, file, wanted, what)
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise FoomtimeConfigError(f"{file} has no {name!r}.{did_you_mean(part, dir(found))}")
        found = getattr(found, part)
    return found


def _only(module: ModuleType, file: str, wanted: Callable[[object], bool], what: str) -> object:
    found = {name: value for name, value in vars(module).items() if wanted(value)}
    own = {
        name: value
        for name, value in found.items()
        if getattr(value, "__module__", None) == module.__name__
    }
    choices = own or found
    if not choices:
        raise FoomtimeConfigError(f"{file} defines no {what}.")
    if len(set(map(id, choices.values()))) > 1:
        listed = ", ".join(f"{file}:{name}" for name in choices)
        raise FoomtimeConfigError(f"{file} defines more than one {what}. Name one: {listed}.")
    return next(iter(choices.values()))
