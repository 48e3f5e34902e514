"""What a search may choose, as a function from an Optuna trial to settings."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

import optuna
from optuna import distributions

from tfagents_lite.errors import SettingError
from tfagents_lite.settings.declaring import Configurable, resolve

_PLAIN = (type(None), bool, int, float, str)


class Space:
    def __init__(self, cls: type[Configurable], space: Any, fixed: Mapping[str, Any]) -> None:
        if space is None:
            space = {n: s.search for n, s in cls.declared.items() if s.search and n not in fixed}
        if not (callable(space) or (isinstance(space, Mapping) and space)):
            raise SettingError(
                f"There is nothing to search for {cls.__name__}. Give space= a dict of ranges or "
                "a function of the trial, or declare ranges with tfl.setting(search=...)."
            )
        self.given, self._cls, self._fixed = space, cls, fixed
        self._function: Callable[[Any], Any] | None = space if callable(space) else None
        self._choices: dict[str, dict[str, Any]] = {}
        self.distributions = {
            name: self._distribution(name, value)
            for name, value in ({} if callable(space) else space).items()
        }
        # A wrong name or end of a range should say so now, and not after hours of trials.
        for name, found in self.distributions.items():
            for value in getattr(found, "choices", None) or (found.low, found.high):
                self._checked({name: self._choices.get(name, {}).get(value, value)})

    def draw(self, study: optuna.Study) -> tuple[optuna.Trial, dict[str, Any]]:
        """A new trial, and the settings that it chooses."""
        trial = study.ask(self.distributions)
        if self._function:
            return trial, self._checked(self._function(trial))
        return trial, {n: self._choices.get(n, {}).get(v, v) for n, v in trial.params.items()}

    def default_params(self) -> dict[str, Any]:
        """The defaults that lie within the ranges, from which the sampler can learn."""
        params: dict[str, Any] = {}
        for name, found in self.distributions.items():
            value = self._cls.declared[name].default
            value = repr(value) if name in self._choices else value
            with contextlib.suppress(ValueError, TypeError):
                optuna.create_trial(value=0, params={name: value}, distributions={name: found})
                params[name] = value
        return params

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
            case (int() | float() as low, int() | float() as high) if low <= high:
                log = low > 0 and high >= 10 * low * (1 - 1e-9)
                if isinstance(low, int) and isinstance(high, int):
                    return distributions.IntDistribution(low, high, log=log)
                return distributions.FloatDistribution(low, high, log=log)
        raise SettingError(
            f"The space of {name} must be a list of choices, a range (low, high) or an Optuna "
            f"distribution; got {value!r:.80}."
        )
