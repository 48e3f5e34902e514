"""Rates that change with the agent's total environment steps."""

from __future__ import annotations

import dataclasses
import math
import numbers
from typing import Any

from tfagents_lite.errors import SettingError

__all__ = ["Exponential", "InverseTime", "Linear", "Schedule"]


@dataclasses.dataclass(frozen=True)
class Schedule:
    """The type of the three schedules. Call one with a step count: a number or a float tensor."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise SettingError(f"{self}: {name} must be a finite number, 0 or more.")
            # A NumPy scalar would impose its own precision on a tensor.
            object.__setattr__(self, name, value if type(value) is int else float(value))
        if vars(self).get("steps") == 0:
            raise SettingError(f"{self}: steps must be more than 0.")

    def __call__(self, steps: Any) -> Any:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Linear(Schedule):
    """A straight line from `start` to `end` over `steps`, then `end`."""

    start: float
    end: float
    steps: float

    def __call__(self, steps: Any) -> Any:
        return self.end + (self.start - self.end) * _remaining(steps, self.steps)


@dataclasses.dataclass(frozen=True)
class Exponential(Schedule):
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
class InverseTime(Schedule):
    """`start / (1 + t / steps)`: half of `start` after `steps`, a third after twice that."""

    start: float
    steps: float

    def __call__(self, steps: Any) -> Any:
        return self.start / (1.0 + steps / self.steps)


def _remaining(steps: Any, duration: float) -> Any:
    # max(x, 0) in operators that numbers and tensors share, so this module needs no TensorFlow.
    left = 1.0 - steps / duration
    return (left + abs(left)) / 2


_KINDS = {"linear": Linear, "exponential": Exponential, "inverse_time": InverseTime}


def parse(text: str) -> Schedule:
    """Read `linear:1e-3,0,100000`, the spelling in flags, presets and saved files."""
    kind, _, arguments = text.partition(":")
    try:
        return _KINDS[kind.strip().lower()](*map(float, arguments.split(",")))
    except SettingError:
        raise
    except (KeyError, TypeError, ValueError):
        raise SettingError(
            f"{text!r} is not a schedule. Write linear:START,END,STEPS, "
            "exponential:START,END,STEPS or inverse_time:START,STEPS."
        ) from None


def is_spelling(value: Any) -> bool:
    """Whether `value` is text that sets out to be a schedule."""
    return isinstance(value, str) and value.startswith(tuple(f"{kind}:" for kind in _KINDS))


def spell(schedule: Schedule) -> str:
    """The inverse of `parse`."""
    kind = next(name for name, cls in _KINDS.items() if isinstance(schedule, cls))
    numbers_ = (repr(float(value)).removesuffix(".0") for value in vars(schedule).values())
    return f"{kind}:{','.join(numbers_)}"
