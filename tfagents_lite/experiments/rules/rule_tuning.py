"""`tune_rule`: the best parameters for a rule of the user's. It needs no TensorFlow."""

from __future__ import annotations

import dataclasses
import math
import sys
import time
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import (
    SettingError,
    TrainingWarning,
    callers_level,
    first_line,
    import_extra,
)
from tfagents_lite.evidence import Difference, significant
from tfagents_lite.experiments.running.spending import Budget
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.playing import check_opponent
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.settings import checks


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TunedRule:
    """What `tune_rule` found. `policy` is the rule with `parameters`.

    `score` and `untuned_score` are on the same episodes, which the search never played. The latter
    is None if the untuned rule failed on them. `failures` has the parameters and the error of each
    candidate that raised or did not finish. `steps` and `seconds` are what was spent, and
    `is_stopped` says whether Ctrl-C ended the search.
    """

    parameters: dict[str, Any]
    policy: Callable[..., Any]
    score: Evaluation
    untuned_parameters: dict[str, Any]
    untuned_score: Evaluation | None
    failures: list[tuple[dict[str, Any], Exception]]
    steps: int
    seconds: float
    is_stopped: bool = False

    @property
    def gain(self) -> Difference | None:
        """The mean return less the untuned rule's, with its interval and verdict."""
        return self.score.versus(self.untuned_score) if self.untuned_score else None

    @property
    def keeps_limits(self) -> bool:
        """Whether the fresh episodes show that every limit is kept."""
        return self.score.keeps_limits

    def __repr__(self) -> str:
        lines = [f"Tuned:   {_spelled(self.parameters)}: {self.score}"]
        if self.score is self.untuned_score:
            lines.append("These are the untuned rule's parameters. No others proved better.")
        else:
            untuned = self.untuned_score or "it failed"
            lines.append(f"Untuned: {_spelled(self.untuned_parameters)}: {untuned}")
            if gain := self.gain:
                mean, low, high = map(significant, (gain.mean, gain.low, gain.high))
                lines.append(f"Gain:    {mean} (95% interval {low} to {high}): {gain.words}")
        if self.failures:
            lines.append(_told(self.failures))
        return "\n".join([*lines, f"Used {self.steps:,} steps and {self.seconds:.1f} seconds."])


def tune_rule(
    rule: Any,
    env: Any,
    *,
    space: Mapping[str, Any],
    steps: int | None = None,
    minutes: float | None = None,
    limits: Mapping[str, float] | None = None,
    seed: int = 0,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Any = None,
    opponent: Any = None,
) -> TunedRule:
    """Search a rule's parameters with CMA-ES, and compare the best with the untuned rule.

    Args:
        rule: a function of the observation with keyword arguments, or a class whose constructor
            takes them and whose instances are policies. Its defaults are the untuned rule.
        env: as for `evaluate`.
        space: for each parameter, a range `(low, high)`, a list of choices or an Optuna
            distribution, as for `tune`. A parameter whose default is an int stays whole.
        steps: the most steps of the environment to use, the comparison included.
        minutes: the most time to take. Give this, `steps` or both.
        limits: for a key of `info`, the most that an episode's sum may be on average.
        seed: fixes the episodes and, unless `minutes` is given, the result.
        opponent: in a PettingZoo game, the policy of the other seats.
    """
    began = time.monotonic()
    import_extra("cmaes", "tune")
    import_extra("optuna", "tune")
    from tfagents_lite.experiments.rules import rule_search
    from tfagents_lite.experiments.rules.rule_space import RuleSpace
    from tfagents_lite.experiments.rules.rule_trials import Trials

    budget, ranges = _budget(steps, minutes), RuleSpace(rule, space)
    like = Episodes(1, [seed], sys.maxsize, None, opponent, limits=limits)  # the budget cuts them
    maker = EnvMaker(env, env_kwargs, wrappers)
    check_opponent(opponent, maker)
    with Trials(ranges, maker, like, budget, began) as trials:
        best, generations = rule_search.tuned(ranges, trials, like.seed[0])
        is_new = repr(best) != repr(ranges.untuned)
        scores = rule_search.check([best, ranges.untuned] if is_new else [best], trials)
    score, untuned = scores[0], scores[-1]
    if untuned and not (score and (score.excess, -score.mean) < (untuned.excess, -untuned.mean)):
        best, score = ranges.untuned, untuned
    if score is None:
        raise _why_no_score(trials.failures)
    _warn(score, generations, trials.failures, trials.is_stopped)
    spent = int(trials.spent.steps), trials.spent.seconds
    policy = ranges.policy(best)
    found = best, policy, score, ranges.untuned, untuned, trials.failures
    return TunedRule(*found, *spent, trials.is_stopped)


def _budget(steps: Any, minutes: Any) -> Budget:
    steps = checks.checked("steps", steps, checks.optional(checks.integer()))
    minutes = checks.checked("minutes", minutes, checks.optional(checks.number(above=True)))
    if not (steps or minutes):
        raise SettingError("tune_rule needs a budget: steps=, minutes= or both.")
    return Budget(steps or math.inf, 60 * (minutes or math.inf))


def _why_no_score(failures: list[tuple[dict[str, Any], Exception]]) -> Exception:
    if failures:
        return failures[0][1]
    return SettingError("The budget ended before whole episodes could be compared. Raise it.")


def _warn(
    score: Evaluation,
    generations: int,
    failures: list[tuple[dict[str, Any], Exception]],
    is_stopped: bool,
) -> None:
    problems = [_told(failures)] if failures else []
    if is_stopped:
        problems.append("It was stopped, so these are the best parameters so far.")
    elif not generations:
        problems.append("The budget ended within the search's first generation. Raise it.")
    if score.excess:
        problems.append(f"No parameters were found that keep the limits: {score}.")
    for problem in problems:
        warnings.warn(problem, TrainingWarning, stacklevel=callers_level())


def _told(failures: list[tuple[dict[str, Any], Exception]]) -> str:
    parameters, error = failures[0]
    return (
        f"{len(failures)} of the trials failed, first with {_spelled(parameters)}: "
        f"{type(error).__name__}: {first_line(error)}"
    )


def _spelled(parameters: Mapping[str, Any]) -> str:
    return ", ".join(
        f"{name}={significant(value) if isinstance(value, float) else repr(value)}"
        for name, value in parameters.items()
    )
