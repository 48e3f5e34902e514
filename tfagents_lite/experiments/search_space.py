"""What a search may choose, as a function from an Optuna trial to settings."""

from __future__ import annotations

import contextlib
import inspect
import math
import re
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any

import optuna
from optuna import distributions

from tfagents_lite.errors import SettingError
from tfagents_lite.settings.declaring import Configurable, resolve

_PLAIN = (type(None), bool, int, float, str)
# Each value of these compiles anew, so the default search comes to them only in later trials.
_SHAPES, FIRST_TRIAL_OF_SHAPES = {"rollout_length", "epochs", "n_step", "train_every"}, 16


class Space:
    def __init__(self, cls: type[Configurable], space: Any, fixed: Mapping[str, Any]) -> None:
        self._later = _SHAPES if space is None else set()
        if space is None:
            space = {n: s.search for n, s in cls.declared.items() if s.search and n not in fixed}
        if not (callable(space) or (isinstance(space, Mapping) and space)):
            raise SettingError(
                f"There is nothing to search for {cls.__name__}. Give space= a dict of ranges or "
                "a function of the trial, or declare ranges with tfl.setting(search=...)."
            )
        self.given, self._cls, self._fixed = space, cls, fixed
        self._choices: dict[str, dict[str, Any]] = {}
        self.distributions = {
            name: self._distribution(name, value)
            for name, value in ({} if callable(space) else space).items()
        }
        # A wrong name or end of a range should say so now, and not after hours of trials.
        for name, found in self.distributions.items():
            for value in getattr(found, "choices", None) or (found.low, found.high):
                self._checked({name: self._choices.get(name, {}).get(value, value)})

    def draw(self, study: optuna.Study, number: int, names: Collection[str] | None) -> optuna.Trial:
        """A new trial: of these `names`, or else of those whose turn has come."""
        if names is None:
            early = self.distributions.keys() - self._later
            names = early if early and number < FIRST_TRIAL_OF_SHAPES else self.distributions
        trial = study.ask({n: found for n, found in self.distributions.items() if n in names})
        if callable(self.given):
            self.given(trial)
        return trial

    def settings(self, params: dict[str, Any], number: int) -> dict[str, Any]:
        if callable(self.given):
            return self._checked(self.given(optuna.trial.FixedTrial(params, number)))
        return {n: self._choices.get(n, {}).get(v, v) for n, v in params.items()}

    def defaults(self) -> optuna.trial.FrozenTrial:
        """The defaults that lie within the ranges, from which the sampler can learn."""
        params: dict[str, Any] = {}
        for name, found in self.distributions.items():
            value = self._cls.declared[name].default
            value = repr(value) if name in self._choices else value
            with contextlib.suppress(ValueError, TypeError):
                optuna.create_trial(value=0, params={name: value}, distributions={name: found})
                params[name] = value
        known = {name: self.distributions[name] for name in params}
        return optuna.create_trial(value=0, params=params, distributions=known)

    def _checked(self, settings: Any) -> dict[str, Any]:
        if not isinstance(settings, Mapping):
            raise SettingError(f"space must return a dict of settings; got {settings!r:.80}.")
        if clash := [name for name in settings if name in self._fixed or name == "seed"]:
            raise SettingError(f"{clash[0]} is fixed, and so cannot be in space too.")
        resolve(self._cls, settings)
        return dict(settings)

    def _distribution(self, name: str, value: Any) -> Any:
        if isinstance(value, distributions.CategoricalDistribution):
            value = list(value.choices)
        if isinstance(value, distributions.BaseDistribution):
            return value
        if isinstance(value, list) and value:
            if not all(isinstance(choice, _PLAIN) for choice in value):  # Optuna stores no others
                self._choices[name] = {repr(choice): choice for choice in value}
            return distributions.CategoricalDistribution(list(self._choices.get(name, value)))
        match value:
            case (Real(), Real()) if value[0] <= value[1]:
                low, high = map(float, value)
                log = low > 0 and high >= 10 * low * (1 - 1e-9)
                if self._is_whole(name, value[1]):
                    return distributions.IntDistribution(math.ceil(low), int(high), log=log)
                return distributions.FloatDistribution(low, high, log=log)
        raise SettingError(
            f"The space of {name} must be a list of choices, a range (low, high) or an Optuna "
            f"distribution; got {value!r:.80}."
        )

    def _is_whole(self, name: str, example: Any) -> bool:
        """By the setting's annotation, or else by its check, or else by its default."""
        checked = resolve(self._cls, {name: example})[name]
        for base in self._cls.__mro__:
            if kinds := re.findall(
                r"\b(int|float)\b", str(inspect.get_annotations(base).get(name))
            ):
                return "float" not in kinds
        declared = self._cls.declared[name]
        is_open = declared.check or declared.default is None
        return not isinstance(checked if is_open else declared.default, float)
