"""Defaults for an agent that knows how many steps it will get."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

from tfagents_lite.schedules import KINDS, Piecewise
from tfagents_lite.settings.declaring import Setting

USUAL = 100_000  # steps; the declared schedules suit runs of this length or more
FEWEST_SHARED = 50_000  # steps; with fewer, fewer environments give more updates


def defaults(
    declared: Mapping[str, Setting], budget: int, given: Collection[str]
) -> dict[str, Any]:
    usual = {name: s.default for name, s in declared.items() if name not in given}
    haste = max(USUAL / budget, 1)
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
        sized["n_envs"] = max(round(usual["n_envs"] * min(budget / FEWEST_SHARED, 1)), 1)
    if "learning_starts" in usual:
        sized["learning_starts"] = min(usual["learning_starts"], budget // 5)
    return sized


def _faster(schedule: Any, factor: float) -> Any:
    if isinstance(schedule, Piecewise):
        return Piecewise([(step / factor, value) for step, value in schedule.points])
    return dataclasses.replace(schedule, steps=schedule.steps / factor)
