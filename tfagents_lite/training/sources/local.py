"""Rollouts from Gymnasium environments in this process."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.data.layout import Plan
from tfagents_lite.envs import lending, steering
from tfagents_lite.envs.batches import EnvBatch, EnvList, is_broken
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players.seat import seats_in
from tfagents_lite.parts.state import Stateful
from tfagents_lite.training.sources.collector import Collector
from tfagents_lite.training.sources.source import Opponents


class LocalSource(Stateful):
    """`actor` gives the exploring actor for a codec. `past` are a turn-based game's opponents."""

    def __init__(
        self,
        plan: Plan,
        maker: EnvMaker,
        envs: EnvBatch | None,
        actor: Callable[[Any], Any],
        past: Opponents | None,
    ) -> None:
        self.plan, self._maker, self._envs, self._actor, self.past = plan, maker, envs, actor, past
        self._collector: Collector | None = None
        self._disturbed: set[str] = set()  # "first" or "all": whose episodes evaluation has ended

    def named_state(self) -> Mapping[str, Any]:
        return {"past": self.past}

    def envs(self) -> EnvBatch:
        if self._envs and is_broken(self._envs.envs[0]):
            self.close()
        self._envs = self._envs or self._maker.batch(self.plan.n_envs)
        return self._envs

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        actor = self._ready(weights)
        disturbed, self._disturbed = self._disturbed, set()
        restart |= "all" in disturbed
        envs = self.envs() if restart or self._envs is None else self._envs
        if self._collector is None:
            self._collector, restart = Collector(self.plan, envs, actor), True
        self._collector.actor = actor
        if self.past:
            self.past.prepare(weights, steps)
            for seat in seats_in(envs):
                seat.draw = self.past.draw
        if disturbed and not restart:
            self._collector.restart_first(steps)
        rows = self._collector.collect(steps, restart)
        while rows is None:
            self._collector.actor = self._ready(weights)
            rows = self._collector.proceed()
        self.plan = self._collector.plan
        return rows

    def _ready(self, weights: np.ndarray) -> Any:
        self.plan = self._collector.plan if self._collector else self.plan
        actor = self._actor(self.plan.layout.codec)
        actor.set_weights(weights)
        return actor

    def renew(self, plan: Plan) -> None:
        self.plan = plan
        if self._collector:
            self._collector.renew(plan)

    def send(self, request: steering.Request) -> list[Any]:
        return steering.send_to_all(self.envs().envs, request)

    def lend(self, render: bool, env: Any = None) -> contextlib.AbstractContextManager[Any]:
        if env is None and self._envs is None:
            return self._maker.lend_while_closed(render)
        is_first = env is None and isinstance(self.envs(), EnvList)
        disturb = functools.partial(self._disturbed.add, "first" if is_first else "all")
        return lending.lend(self._maker.live[0] if env is None else env, render, disturb)

    def info_search(self) -> tuple[set[str], set[str]]:
        if self._collector is None:
            return set(), set()
        return self._collector.measures.missing, self._collector.measures.offered

    def close(self) -> None:
        envs, self._envs, self._collector = self._envs, None, None
        if envs:
            with contextlib.closing(envs):
                self._maker.keep()
