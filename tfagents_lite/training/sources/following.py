"""A collector's part in `baseline=`: asking the rule, and keeping near it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.layout import Plan
from tfagents_lite.policies.baseline.rule import Advisor, trust
from tfagents_lite.policies.players import mask_in
from tfagents_lite.spaces.advice import RADIUS
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.system import seeding
from tfagents_lite.training.controllers.trust_region import DEPARTURES, RULE_SHARE, TRUST_REGION


class Following:
    """An episode keeps the radius that it began with. `floats` are rows of the first block."""

    def __init__(self, plan: Plan) -> None:
        self._advisor, self.radius = Advisor(plan.rule), plan.radius
        key = seeding.derive(plan.seed, seeding.Stream.ACTING, 2)
        self._noise = seeding.HostNoise(key, plan.length + 1, plan.copies, 2, plan.n_envs)
        self._departs = [False] * len(plan.copies)
        self._radii = [0.0] * len(plan.copies)

    def clear(self, steps: int) -> None:
        """Before the rollout that follows `steps`."""
        self._draws = self._noise(steps).tolist()

    def see(
        self, codec: Codec, floats: np.ndarray, copy: int, time: int, seen: Any, is_first: bool
    ) -> None:
        """`seen` is an observation and its info, after `time` steps of this rollout."""
        for_episode, for_step = self._draws[time][copy]
        if is_first:
            self._advisor.restart(copy)
            self._radii[copy] = self.radius * (for_episode > RULE_SHARE)
        self._advisor.advise(codec, floats, copy, seen[0], mask_in(*seen))
        trust(codec, floats, self._radii[copy], for_step < self._radii[copy])

    def see_last(self, codec: Codec, floats: np.ndarray, copy: int) -> None:
        """A rule need not cope with an episode's last observation, so its last action stands."""
        trust(codec, floats, self._radii[copy], True)

    def resume(self, codec: Codec, floats: np.ndarray) -> None:
        assert codec.advice
        self._radii = floats[:, codec.advice.columns][:, RADIUS].ravel().tolist()

    def actions(self, codec: Codec, floats: np.ndarray, codes: np.ndarray) -> Sequence[Any]:
        """From the agent's own codes."""
        assert codec.advice
        final = codec.advice.departed(floats[:, codec.advice.columns], codes)
        actions, self._departs = self._advisor.actions(codec, floats, final)
        return actions

    def measured(self, copy: int, info: Mapping[str, Any] | None) -> Mapping[str, Any]:
        own = {DEPARTURES: float(self._departs[copy]), TRUST_REGION: self._radii[copy]}
        return {**(info or {}), **own}
