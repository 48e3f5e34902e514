"""Rates that change with the agent's total environment steps."""

from __future__ import annotations

import dataclasses
import itertools
import math
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError

__all__ = ["Cosine", "Exponential", "InverseTime", "Linear", "Piecewise", "Schedule"]


class Schedule:
    """A rate as a function of the step count. For your own, subclass it and write `__call__`."""

    def __call__(self, steps: Any) -> Any:
        """`steps` is a float tensor, so branch with `tf.where`. Built-in ones take numbers too."""
        raise NotImplementedError


class _Formula(Schedule):
    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            object.__setattr__(self, name, _plain(self, name, value))
        if vars(self)["steps"] == 0:
            raise SettingError(f"{self}: steps must be more than 0.")


@dataclasses.dataclass(frozen=True)
class Linear(_Formula):
    """A straight line from `start` to `end` over `steps`, then `end`."""

    start: float
    end: float
    steps: float

    def __call__(self, steps: Any) -> Any:
        return self.end + (self.start - self.end) * _remaining(steps, self.steps)


@dataclasses.dataclass(frozen=True)
class Exponential(_Formula):
    """A constant factor per step from `start` to `end` over `steps`, then `end`."""

    start: float
    end: float
    steps: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.start and self.end):
            raise SettingError(f"{self} cannot start or end at 0; use Linear for that.")

    def __call__(self, steps: Any) -> Any:
        return self.end * (self.start / self.end) ** _remaining(steps, self.steps)


@dataclasses.dataclass(frozen=True)
class InverseTime(_Formula):
    """`start / (1 + t / steps)`: half of `start` after `steps`, a third after twice that."""

    start: float
    steps: float

    def __call__(self, steps: Any) -> Any:
        return self.start / (1.0 + steps / self.steps)


@dataclasses.dataclass(frozen=True)
class Cosine(_Formula):
    """Half a cosine wave from `start` to `end` over `steps`, then `end`."""

    start: float
    end: float
    steps: float

    def __call__(self, steps: Any) -> Any:
        # A tensor shows that TensorFlow is loaded already.
        library = np if isinstance(steps, numbers.Real | np.ndarray) else sys.modules["tensorflow"]
        share = library.square(library.sin(math.pi / 2 * _remaining(steps, self.steps)))
        return self.end + (self.start - self.end) * share


@dataclasses.dataclass(frozen=True)
class Piecewise(Schedule):
    """Straight lines through `(step, value)` points, level before the first and after the last."""

    points: Sequence[tuple[float, float]]

    def __post_init__(self) -> None:
        try:
            points = [
                (_plain(self, "a step", s), _plain(self, "a value", v)) for s, v in self.points
            ]
        except (TypeError, ValueError) as error:
            raise SettingError(f"Piecewise takes a list of (step, value) pairs: {error}") from None
        if not points or any(a[0] > b[0] for a, b in itertools.pairwise(points)):
            raise SettingError(f"{self} needs at least one point, in order of step.")
        object.__setattr__(self, "points", tuple(points))

    def __call__(self, steps: Any) -> Any:
        value = 0.0 * steps + self.points[0][1]
        for (start, _), (end, level) in itertools.pairwise(self.points):
            left = 1.0 - _positive(
                1.0 - _positive((end - steps) / (_positive(end - start - 1e-3) + 1e-3))
            )
            value = left * value + (1.0 - left) * level
        return value


def _plain(schedule: Schedule, name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise SettingError(f"{schedule}: {name} must be a finite number, 0 or more.")
    # A NumPy scalar would impose its own precision on a tensor.
    return value if type(value) is int else float(value)


def _positive(x: Any) -> Any:
    # max(x, 0) in operators that numbers and tensors share, so this module needs no TensorFlow.
    return (x + abs(x)) / 2


def _remaining(steps: Any, duration: float) -> Any:
    return _positive(1.0 - steps / duration)


KINDS: dict[type, str] = {
    Linear: "linear",
    Exponential: "exponential",
    InverseTime: "inverse_time",
    Cosine: "cosine",
    Piecewise: "piecewise",
}


def parse(text: str) -> Schedule:
    """Read `linear:1e-3,0,100000`, the spelling in flags, presets and saved files."""
    kind, _, arguments = text.partition(":")
    try:
        cls = {name: cls for cls, name in KINDS.items()}[kind.strip().lower()]
        values = [*map(float, arguments.split(","))]
        return (
            cls([*zip(values[::2], values[1::2], strict=True)])
            if cls is Piecewise
            else cls(*values)
        )
    except SettingError:
        raise
    except (KeyError, TypeError, ValueError):
        raise SettingError(
            f"{text!r} is not a schedule. Write linear:START,END,STEPS, the same for exponential "
            "and cosine, inverse_time:START,STEPS or piecewise:STEP,VALUE,STEP,VALUE,..."
        ) from None


def is_spelling(value: Any) -> bool:
    """Whether `value` is text that sets out to be a schedule."""
    return isinstance(value, str) and value.startswith(tuple(f"{k}:" for k in KINDS.values()))


def spell(schedule: Schedule) -> str:
    """The inverse of `parse`. A user's own schedule has no spelling, and gives its attributes."""
    if type(schedule) not in KINDS:
        return f"{type(schedule).__name__}({vars(schedule)})"
    values = np.ravel([*vars(schedule).values()])
    return f"{KINDS[type(schedule)]}:" + ",".join(repr(float(v)).removesuffix(".0") for v in values)
