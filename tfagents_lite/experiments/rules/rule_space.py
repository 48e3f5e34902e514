"""A rule's parameters: their ranges, their place in the unit cube, and the policy they give."""

from __future__ import annotations

import functools
import inspect
import math
import re
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
from optuna import distributions

from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.search_space import Space

Parameters = dict[str, Any]
_NO_DEFAULT = inspect.Parameter.empty


class RuleSpace(Space):
    """Ranges as `tune` reads them, for a function's keywords or a class's constructor."""

    def __init__(self, rule: Any, space: Any) -> None:
        if not callable(rule):
            raise SettingError(
                f"rule must be a function of the observation, or a class; got {rule!r:.80}."
            )
        if not (isinstance(space, Mapping) and space):
            raise SettingError(
                'space must be a dict from parameters to ranges, such as {"level": (0, 60)}; '
                f"got {space!r:.80}."
            )
        self.rule, self._signature = rule, inspect.signature(rule)
        self.is_class = isinstance(getattr(rule, "func", rule), type)
        self._require_parameters(space)
        super().__init__(rule, space, {})
        self._axes = {name: _axis(found) for name, found in self.distributions.items()}
        self.start = np.concatenate([self._start_of(name) for name in self._axes])
        self.untuned = self.parameters(self.start)
        self.untuned |= {n: self._default(n) for n in space if self._default(n) is not _NO_DEFAULT}

    def policy(self, parameters: Parameters) -> Callable[..., Any]:
        if self.is_class:
            return self.rule(**parameters)
        policy: Any = functools.partial(self.rule, **parameters)
        if hasattr(self.rule, "reset"):
            policy.reset = self.rule.reset
        return policy

    def parameters(self, point: np.ndarray) -> Parameters:
        ends = np.cumsum([axis.width for axis in self._axes.values()])
        parts = zip(self._axes.items(), np.split(point, ends[:-1]), strict=True)
        return self.settings({name: axis.value(part) for (name, axis), part in parts}, 0)

    def neighbours(self, parameters: Parameters) -> list[Parameters]:
        """With one whole number a step higher or lower."""
        return [
            {**parameters, name: value}
            for name, found in self.distributions.items()
            if isinstance(found, distributions.IntDistribution)
            for value in (parameters[name] - found.step, parameters[name] + found.step)
            if found.low <= value <= found.high
        ]

    def _require_parameters(self, space: Mapping[str, Any]) -> None:
        own = list(self._signature.parameters.values())[0 if self.is_class else 1 :]
        names = [p.name for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        takes_any = any(p.kind is p.VAR_KEYWORD for p in own)
        for name in (name for name in space if name not in names and not takes_any):
            raise SettingError(
                f"space names {name!r}, but the rule's parameters are {', '.join(names) or 'none'}"
                ". Pass a function of the observation and keywords, or a class (not an instance) "
                "whose constructor takes them."
            )
        needed = [p.name for p in own if p.name in names and p.default is _NO_DEFAULT]
        # A function may ask for the action mask in this way.
        if unset := [name for name in needed if name not in space][0 if self.is_class else 1 :]:
            raise SettingError(f"The rule's {unset[0]} needs a default, or a range in space.")

    def _default(self, name: str) -> Any:
        return getattr(self._signature.parameters.get(name), "default", _NO_DEFAULT)

    def _start_of(self, name: str) -> np.ndarray:
        default = self._default(name)
        return self._axes[name].place(repr(default) if name in self._choices else default)

    def _checked(self, settings: Any) -> dict[str, Any]:
        return dict(settings)

    def _is_whole(self, name: str, example: Any) -> bool:
        """By the parameter's annotation, or else by its default, or else by the range's ends."""
        ends, default = self.given[name], self._default(name)
        if not all(map(math.isfinite, ends)):
            raise SettingError(f"The range of {name} must be finite; got {ends}.")
        annotation = getattr(self._signature.parameters.get(name), "annotation", None)
        examples = [default] if isinstance(default, Real) else ends
        is_whole = all(isinstance(number, Integral) for number in examples)
        if kinds := re.findall(r"\b(int|float)\b", str(annotation)):
            is_whole = "float" not in kinds
        if is_whole and ends[0] < ends[1] < math.ceil(ends[0]) + 1:
            raise SettingError(
                f"{name} is a whole number, so the range {ends} leaves nothing to choose. To "
                "search fractions, give it a default such as 1.0, or annotate it as float."
            )
        return is_whole


class _Range:
    """One coordinate, in which each value of a range with steps has an equal stretch."""

    width = 1

    def __init__(self, found: Any) -> None:
        self._found, margin = found, (found.step or 0) / 2
        self._scale: Callable[[Any], float] = math.log if found.log else float
        self._unscale: Callable[[Any], float] = math.exp if found.log else float
        self._ends = [self._scale(found.low - margin), self._scale(found.high + margin)]

    def value(self, place: np.ndarray) -> float:
        found, value = self._found, self._unscale(np.interp(place[0], (0, 1), self._ends))
        if found.step:
            value = found.low + found.step * round((value - found.low) / found.step)
        return min(max(value, found.low), found.high)

    def place(self, value: Any) -> np.ndarray:
        if isinstance(value, Real) and self._found.low <= value <= self._found.high:
            return np.interp([self._scale(value)], self._ends, (0, 1))
        return np.full(1, 0.5)


class _Ladder:
    """Numbers to choose from, in their order along one coordinate."""

    width = 1

    def __init__(self, choices: Any) -> None:
        self._choices = sorted(choices)

    def value(self, place: np.ndarray) -> Any:
        return self._choices[min(int(place[0] * len(self._choices)), len(self._choices) - 1)]

    def place(self, value: Any) -> np.ndarray:
        if isinstance(value, Real) and value in self._choices:
            return np.full(1, (self._choices.index(value) + 0.5) / len(self._choices))
        return np.full(1, 0.5)


class _Choice:
    """Choices in no order. Each has a coordinate, and the highest is chosen."""

    def __init__(self, choices: Any) -> None:
        self._choices, self.width = choices, len(choices)

    def value(self, place: np.ndarray) -> Any:
        return self._choices[int(place.argmax())]

    def place(self, value: Any) -> np.ndarray:
        return np.array([0.6 if repr(choice) == repr(value) else 0.5 for choice in self._choices])


def _axis(found: Any) -> _Range | _Ladder | _Choice:
    if not isinstance(found, distributions.CategoricalDistribution):
        return _Range(found)
    are_numbers = all(isinstance(choice, Real) for choice in found.choices)
    return _Ladder(found.choices) if are_numbers else _Choice(found.choices)
