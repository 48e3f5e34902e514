"""The problem as its user stated it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium

from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.running.cells import Cell, FixedPolicy, make_cells
from tfagents_lite.experiments.running.spending import Meter


@dataclasses.dataclass(frozen=True)
class Task:
    env: Any
    settings: Mapping[str, Any]
    baseline: FixedPolicy | None
    seed: int
    fully_observed: bool = False
    variations: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)

    def only(self, *names: str) -> dict[str, Any]:
        return {name: self.settings[name] for name in names if name in self.settings}

    @property
    def making(self) -> dict[str, Any]:
        return self.only("env_kwargs", "wrappers")

    @property
    def scoring(self) -> dict[str, Any]:
        return self.only("env_kwargs", "wrappers", "info_keys", "limits")

    @property
    def rivals(self) -> dict[str, FixedPolicy]:
        """What the winner is scored beside."""
        return {"random": "random"} | ({} if self.baseline is None else {"baseline": self.baseline})

    @property
    def rival(self) -> str:
        """The one that it has to beat."""
        return "random" if self.baseline is None else "baseline"

    def cell(self, label: str, kind: str, settings: Mapping[str, Any]) -> Cell:
        """An agent of this `kind` on this task."""
        entrant = {label: (kind, {**settings, **self.settings})}
        (cell,) = make_cells(entrant, {"task": self.env}, {}, 1, None, use_presets=False, keep=True)
        return cell

    def varied(self) -> dict[str, list[Task]]:
        """The task under each of its variations."""

        def under(name: str, value: Any) -> Task:
            arguments = {**(self.settings.get("env_kwargs") or {}), name: value}
            return dataclasses.replace(self, settings={**self.settings, "env_kwargs": arguments})

        return {name: [under(name, x) for x in values] for name, values in self.variations.items()}

    def metered(self) -> Task:
        """The meter lies under any `wrappers`, which may take several steps for one."""
        maker = EnvMaker(self.env, self.settings.get("env_kwargs"))
        is_plain = isinstance(maker.first_product(), gymnasium.Env)
        if not maker.tensor_env:
            maker.only_batch().close()
        if not is_plain:
            raise SettingError(
                f"steps counts the calls of one Gymnasium environment, which {maker.name} is not. "
                "Give minutes alone."
            )
        env = functools.partial(_metered, maker.factory) if maker.factory else Meter(self.env)
        settings = {name: x for name, x in self.settings.items() if name != "env_kwargs"}
        return dataclasses.replace(self, env=env, settings=settings)


def _metered(factory: Any, **options: Any) -> Meter:
    return Meter(factory(**options))
