"""Why a setting that was not given has the value that it has.

An algorithm's own numbers are in its file: its declarations, `sized_for` and `suited_to`. A default
of None, as of `hidden`, may stand for a value that `build` reads off the spaces; its help says so.
"""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from tfagents_lite import optimizers
from tfagents_lite.parts.models.model import Model
from tfagents_lite.parts.replay.replay import Replay
from tfagents_lite.schedules import KINDS, Piecewise
from tfagents_lite.settings.declaring import (
    Configurable,
    Setting,
    check_values,
    included_parts,
    resolve,
)

USUAL_STEPS = 100_000  # the declared schedules suit runs of this length or more
FEWEST_SHARED_STEPS = 50_000  # with fewer, fewer environments give more updates

Values = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class TaskFacts:
    """What the defaults need to know of the environment."""

    is_game: bool = False
    n_envs: int | None = None  # if the user's object holds a number of its own
    is_tensor: bool = False
    is_tabular: bool = False  # whether an observation is one of a few states


class Defaulting(Configurable):
    """Where an algorithm has its say."""

    tabular_defaults: ClassVar[Values] = {}
    """Optional: the defaults where the observation is a `Discrete`, and the agent has no memory."""

    @classmethod
    def sized_for(cls, budget: int, given: Collection[str]) -> dict[str, Any]:
        """Optional: the defaults under a `budget`, beside the `given` settings. Extend this one."""
        return _for_budget(cls.declared, budget, given)

    @classmethod
    def suited_to(cls, settings: Values) -> dict[str, Any]:
        """Optional: the defaults that change with these other `settings`. Extend this one."""
        return {}


def defaults(cls: type[Defaulting], given: Values, task: TaskFacts) -> dict[str, Any]:
    """Every setting's value. Each rule overrules those above it, and none what was given."""
    values = resolve(cls, given)

    def prefer(changes: Values) -> None:
        values.update({name: value for name, value in changes.items() if name not in given})

    if Model in included_parts(cls) and values["model"] is None:
        values["model"] = "environment" if task.is_tensor else "learnt"
    if task.is_tabular and not values.get("recurrent"):
        prefer(cls.tabular_defaults)
    if values["budget"]:
        prefer(check_values(cls, cls.sized_for(values["budget"], given)))
    if any(issubclass(part, Replay) for part in included_parts(cls)):
        prefer(_for_replay(values, given))
    if values["limits"] or values.get("hindsight") or values["baseline"] is not None:
        prefer({"curiosity": None})
    prefer(check_values(cls, cls.suited_to(dict(values))))
    for name, declared in cls.declared.items():
        prefer(_as_declared(name, declared, values, given))
    prefer(_for_optimizer(values["optimizer"]))
    if task.is_game:  # the other players keep changing what is new
        prefer({"curiosity": None})
    prefer({"n_envs": task.n_envs or max(values["n_envs"], values["workers"])})
    if values["seed"] is None:
        values["seed"] = secrets.randbits(31)
    return values


def _for_budget(
    declared: Mapping[str, Setting], budget: int, given: Collection[str]
) -> dict[str, Any]:
    usual = {name: s.default for name, s in declared.items() if name not in given}
    haste = max(USUAL_STEPS / budget, 1)
    sized = {name: _faster(x, haste) for name, x in usual.items() if type(x) in KINDS}
    if "learning_rate" in sized:  # as usual for half of the run, and then down to rest
        rate = usual["learning_rate"]
        points = [(share * budget, rate(share * budget)) for share in (0, 0.125, 0.25, 0.5)]
        sized["learning_rate"] = Piecewise([*points, (budget, rate(budget) / 10)])
    if "update_boost" in sized:
        most = usual["update_boost"](0)
        least = min(haste, most)
        points = [(step, max(value, least)) for step, value in usual["update_boost"].points]
        sized["update_boost"] = Piecewise(points)
    if "n_envs" in usual:
        sized["n_envs"] = max(round(usual["n_envs"] * min(budget / FEWEST_SHARED_STEPS, 1)), 1)
    if "learning_starts" in usual:
        sized["learning_starts"] = min(usual["learning_starts"], budget // 5)
    return sized


def _faster(schedule: Any, factor: float) -> Any:
    if isinstance(schedule, Piecewise):
        return Piecewise([(step / factor, value) for step, value in schedule.points])
    return dataclasses.replace(schedule, steps=schedule.steps / factor)


def _for_replay(values: Values, given: Collection[str]) -> Values:
    suited: dict[str, Any] = {}
    if "train_every" in given or "updates_per_train" in given:  # the user sets the pace
        suited.update(update_boost=None, steps_per_call=None)
    if "n_step" in given:  # which a boost would shorten
        suited.update(update_boost=None)
    if values["hindsight"]:  # later steps of a window were heading for another goal
        suited.update(n_step=1, info_keys=("is_success",))
    return suited


def _as_declared(name: str, declared: Setting, values: Values, given: Collection[str]) -> Values:
    """The rules that `tfl.setting` lets a user's agent or part state in a word."""
    value = values[name]
    suited = dict(declared.implies or {}) if value else {}
    if any(map(values.get, declared.yields_to)) or any(x in given for x in declared.replaced_by):
        suited[name] = False if isinstance(value, bool) else None
    return suited


def _for_optimizer(setting: Any) -> Values:
    """An optimizer keeps the step size and the clipping that it brings."""
    optimizer = optimizers.inner(optimizers.create(setting))
    suited: dict[str, Any] = {}
    if not isinstance(setting, str) or getattr(optimizer, "target_distance", None):
        suited["learning_rate"] = None
    if optimizers.clips(optimizer):
        suited["max_grad_norm"] = None
    return suited
