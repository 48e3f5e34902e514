"""The errors and the warning that the package raises on purpose."""

import importlib
import re
import sys
import traceback
from types import ModuleType

__all__ = [
    "DivergenceError",
    "EnvError",
    "Error",
    "LoadError",
    "MissingExtraError",
    "SettingError",
    "TrainingWarning",
    "WorkerError",
]


class Error(Exception):
    """Base of every error whose message says what to change."""


class SettingError(Error, ValueError, TypeError):
    """An unknown keyword, a value out of range, or a combination that cannot work."""


class EnvError(Error, ValueError):
    """An environment, space or observation that breaks the Gymnasium contract."""


class LoadError(Error, ValueError):
    """A file that is damaged, foreign, too new, or does not fit the environment."""


class DivergenceError(Error, FloatingPointError):
    """A loss or gradient was not finite. The update was not applied."""


class WorkerError(Error, RuntimeError):
    """A rollout worker died too often or did not answer in time."""


class MissingExtraError(Error, ImportError):
    """An optional dependency is not installed."""


class TrainingWarning(UserWarning):
    """Something that runs without error but is probably not what was meant."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}. "
            f'In a clone of tfagents_lite, run: pip install ".[{extra}]"'
        ) from error


def first_line(error: BaseException, limit: int = 300) -> str:
    """A library's long message, cut down to what fits in one of ours."""
    # Keras puts the cause in bold, under a line for each layer that the error passed through.
    text = re.sub(r"\x1b\[\d+m|Exception encountered when calling .*", "", str(error))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return (lines[0] if lines else type(error).__name__)[:limit]


def callers_level() -> int:
    """The `stacklevel`, for the function that calls this, of the first line outside the package."""
    for level, (frame, _) in enumerate(traceback.walk_stack(sys._getframe(1)), 1):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in (__package__, "contextlib"):
            return level
    return 1
