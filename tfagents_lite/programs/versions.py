"""Which code made a program: the libraries, the package's files, and any patch on those."""

from __future__ import annotations

import functools
import hashlib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.programs.keys import is_library_code

_ROOT = Path(__file__).parents[1]
# Where the equations are, which people patch to try an idea.
_EQUATIONS = ("envs.tasks", "networks", "ops", "optimizers", "parts", "schedules")


def _describe() -> str:
    digest = hashlib.sha256()
    for path in sorted(_ROOT.rglob("*.py")):
        digest.update(path.read_bytes())
    libraries = [library.__version__ for library in (gymnasium, keras, np, tf)]
    return repr([sys.version, libraries, digest.hexdigest()])


INSTALLED = _describe()  # at import, since the files may be edited while this process runs


def constants(classes: Iterable[type]) -> str | None:
    """A digest of the numbers in the equations and these classes. None if any code is patched."""
    spaces = [*_modules(), *(sys.modules[cls.__module__] for cls in classes)]
    members = [(name, value) for space in spaces for name, value in _members(space)]
    if not all(is_library_code(value) for _, value in members if callable(value)):
        return None
    numbers = [(name, value) for name, value in members if isinstance(value, int | float)]
    return hashlib.sha256(repr(numbers).encode()).hexdigest()


def _members(module: Any) -> Iterator[tuple[str, Any]]:
    """Of a module, and of the classes that it defines."""
    for name, value in vars(module).items():
        yield name, value
        if inspect.isclass(value) and value.__module__ == module.__name__:
            yield from vars(value).items()


@functools.cache
def _modules() -> list[Any]:
    tops = [importlib.import_module(f"tfagents_lite.{name}") for name in _EQUATIONS]
    walks = (pkgutil.walk_packages(getattr(x, "__path__", []), f"{x.__name__}.") for x in tops)
    return tops + [importlib.import_module(found.name) for walk in walks for found in walk]
