"""Checks for setting values. Each returns the value in its plain form or says what it wants."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite import schedules
from tfagents_lite.errors import SettingError

__all__ = ["flag", "integer", "number", "one_of", "optional", "rate", "widths"]

Check = Callable[[Any], Any]


class Wanted(Exception):
    """Raised by a check with the words that complete "must be ..."."""


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def number(low: float = 0.0, high: float = math.inf, *, above: bool = False) -> Check:
    """A number in [low, high], or in (low, high] with `above`."""

    def check(value: Any) -> float:
        if not _is_number(value) or not low <= value <= high or (above and value == low):
            lower = f" {'above' if above else 'of at least'} {low:g}" if low > -math.inf else ""
            upper = f" {'and' if lower else 'of'} at most {high:g}" if high < math.inf else ""
            raise Wanted(f"a number{lower}{upper}")
        return float(value)

    return check


def integer(low: int = 1) -> Check:
    """A whole number of at least `low`."""

    def check(value: Any) -> int:
        whole = type(value) is int or (_is_number(value) and value == int(value))
        if not whole or value < low:
            raise Wanted(f"a whole number of at least {low}")
        return int(value)

    return check


def rate(high: float = math.inf) -> Check:
    """A number or a schedule that stays within [0, high]."""
    in_range = number(0.0, high)

    def check(value: Any) -> Any:
        if isinstance(value, str):
            value = schedules.parse(value)
        try:
            if not isinstance(value, schedules.Schedule):
                return in_range(value)
            if type(value) in schedules.KINDS:
                for step in (0, 1e30, *(point[0] for point in getattr(value, "points", ()))):
                    in_range(round(float(value(step)), 9))
            elif type(value) is schedules.Schedule:
                in_range(None)
            return value
        except Wanted as wanted:
            raise Wanted(f"{wanted}, or a tfl.schedules schedule in that range") from None

    return check


def one_of(*choices: str) -> Check:
    """One of these words."""

    def check(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise Wanted("one of " + ", ".join(map(repr, choices)))
        return value

    return check


def optional(inner: Check) -> Check:
    """None, or what `inner` accepts."""

    def check(value: Any) -> Any:
        try:
            return None if value is None else inner(value)
        except Wanted as wanted:
            raise Wanted(f"{wanted}, or None") from None

    return check


def flag(value: Any) -> bool:
    """True or False."""
    if not isinstance(value, bool | np.bool_):
        raise Wanted("True or False")
    return bool(value)


def widths(value: Any) -> tuple[int, ...]:
    """Layer widths, as a tuple."""
    try:
        return tuple(map(integer(), value if isinstance(value, list | tuple) else [value]))
    except Wanted:
        raise Wanted("layer widths such as (64, 64)") from None


def convolutions(value: Any) -> tuple[tuple[int, ...], ...]:
    """Triples, which a flag may give as one row of numbers."""
    try:
        numbers = widths(np.ravel(value).tolist())
        if len(numbers) % 3 == 0 and np.shape(value)[1:] in ((), (3,)):
            return tuple(numbers[start : start + 3] for start in range(0, len(numbers), 3))
    except (Wanted, TypeError, ValueError):
        pass
    raise Wanted("triples of filters, kernel and stride, such as [(16, 4, 2), (32, 3, 1)]")


def names(value: Any) -> tuple[str, ...]:
    value = [value] if isinstance(value, str) else value
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise Wanted("a list of names")
    return tuple(dict.fromkeys(value))


def keywords(value: Any) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise Wanted("a dict of keyword arguments")
    return dict(value)


def checked(name: str, value: Any, check: Check) -> Any:
    """Apply a check, and name the argument if it fails."""
    try:
        return check(value)
    except Wanted as wanted:
        raise SettingError(f"{name} must be {wanted}; got {value!r}.") from None
    except ValueError as error:
        raise SettingError(f"{name}: {error}") from None
