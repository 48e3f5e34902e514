"""Rollouts from Gymnasium environments in this process."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tfagents_lite.acting.actors import Acting
from tfagents_lite.data.layout import Plan
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.sources.collector import Collector


class LocalSource:
    def __init__(
        self, plan: Plan, maker: EnvMaker, envs: Batch | None, acting: Callable[[], Acting]
    ) -> None:
        self._plan, self._maker, self._envs, self._acting = plan, maker, envs, acting
        self._collector: Collector | None = None

    def envs(self) -> Batch:
        self._envs = self._envs or self._maker.batch(self._plan.n_envs)
        return self._envs

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        actor = self._acting().actor(self._plan.n_envs, explore=True)
        actor.set_weights(weights)
        if self._collector is None:
            self._collector, restart = Collector(self._plan, self.envs(), actor), True
        self._collector.actor = actor
        return self._collector.collect(steps, restart)

    def close(self) -> None:
        envs, self._envs, self._collector = self._envs, None, None
        if envs:
            envs.close()
