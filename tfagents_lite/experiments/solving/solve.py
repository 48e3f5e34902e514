"""From an environment to a checked policy, in one call."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Mapping
from typing import Any

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import SettingError, import_extra
from tfagents_lite.experiments.running import store
from tfagents_lite.experiments.running.cells import TASK_SETTINGS, agent_class
from tfagents_lite.experiments.running.spending import Account, Budget
from tfagents_lite.experiments.solving.reporting.solution import Solution
from tfagents_lite.experiments.solving.stages import Stages
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.policies.episodes import check_cases
from tfagents_lite.policies.players import playable
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.training.reporting.progress import verbosity

FEWEST_STEPS = 500


def solve(
    env: Any,
    *,
    minutes: float | None = None,
    steps: int | None = None,
    baseline: Any = None,
    space: Mapping[str, Any] | None = None,
    fully_observed: bool = False,
    variations: Mapping[str, Any] | None = None,
    cases: Any = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    processes: int | None = None,
    backend: str = "process",
    verbose: str | int = "auto",
    **settings: Any,
) -> Solution:
    """Try the methods that suit a task, and score the best policy on fresh episodes.

    Args:
        env: as for an agent.
        minutes: how long it may take in all.
        steps: the most calls of the environment's step, probes and scoring included.
        baseline: a policy to beat, as `evaluate` takes it. One candidate builds on it, and you get
            it back if none does better.
        space: ranges for the baseline's parameters, as for `tune_rule`, which then takes part. The
            baseline may then be a class.
        fully_observed: as for a `Planner`. One is tried if this is true, or if the environment has
            a method `resample`.
        variations: for names in `env_kwargs`, a list of other values. The winner and the baseline
            are scored under each, and training sees none.
        cases: a dict of `reset`'s options for each episode of the final score.
        seed: fixes the candidates' weights, and all episodes.
        directory: keeps the candidates as they train; a second call goes on with them.
        processes: candidates that train at once; by default one a core, and 0 trains them here.
        backend: "process", or "ray" for the cluster that `ray.init` joined.
        settings: those of an agent that describe the task: `env_kwargs`, `wrappers`, `info_keys`,
            `limits`, `items` and `n_envs`.
    """
    minutes = checks.checked("minutes", minutes, checks.optional(checks.number(above=True)))
    steps = checks.checked("steps", steps, checks.optional(checks.integer(FEWEST_STEPS)))
    account = Account(Budget(steps or math.inf, 60 * (minutes or math.inf)))
    processes = checks.checked("processes", processes, checks.optional(checks.integer(0)))
    cases = checks.checked("cases", cases, check_cases)
    is_loud = checks.checked("verbose", verbose, verbosity) != 0
    if not (minutes or steps):
        raise SettingError("solve needs a budget: minutes, steps or both.")
    for name in settings.keys() - {*TASK_SETTINGS}:
        raise SettingError(
            f"solve takes no {name!r}. It takes {', '.join(TASK_SETTINGS)}, and chooses the rest; "
            "for control, build an agent such as tfl.PPO."
        )
    tunable = None if space is None else _tunable(baseline, space)
    if tunable:
        baseline = tunable.policy(tunable.untuned)
    if baseline is not None:
        playable(baseline, role="baseline")
    resolve(agent_class("PPO"), settings)
    stated = Task(
        env,
        settings,
        baseline,
        checks.checked("seed", seed, checks.integer(0)),
        checks.checked("fully_observed", fully_observed, checks.flag),
        checks.checked("variations", variations, _check_variations),
    )
    for varied in itertools.chain(*stated.varied().values()):
        _require_makeable(varied)
    with store.claimed(directory) as folder:
        stages = Stages(stated, tunable, cases, folder, account, is_loud)
        stages.tune_the_rule()
        stages.race(processes, backend)
        return stages.conclude({"minutes": minutes, "steps": steps})


def _check_variations(value: Any) -> dict[str, list[Any]]:
    def is_list(values: Any) -> bool:
        is_array = getattr(values, "ndim", 0) > 0
        return (is_array or isinstance(values, list | tuple | range)) and len(values) > 0

    value = {} if value is None else value
    if not (isinstance(value, Mapping) and all(map(is_list, value.values()))):
        raise checks.Wanted('a dict from names in env_kwargs to lists, such as {"demand": [3, 8]}')
    return {name: x.tolist() if hasattr(x, "tolist") else [*x] for name, x in value.items()}


def _tunable(rule: Any, space: Any) -> Any:
    if rule is None:
        raise SettingError("space names a rule's parameters, so pass that rule as baseline.")
    import_extra("cmaes", "tune")
    import_extra("optuna", "tune")
    from tfagents_lite.experiments.rules.rule_space import RuleSpace

    return RuleSpace(rule, space)


def _require_makeable(task: Task) -> None:
    """A mistyped name should show now, and not after the training."""
    maker = EnvMaker(task.env, task.settings["env_kwargs"])
    if not maker.tensor_env:
        maker.only_batch().close()
