"""Rollouts from Gymnasium environments in this process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.litert import LiteRTActor
from tfagents_lite.data.layout import Plan
from tfagents_lite.envs import steering
from tfagents_lite.envs.batches import Batch, is_broken
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.players import games
from tfagents_lite.envs.players.seat import seats_in
from tfagents_lite.parts.state import Part
from tfagents_lite.sources.collector import Collector
from tfagents_lite.sources.self_play import PastCopies


class LocalSource(Part):
    def __init__(
        self, plan: Plan, maker: EnvMaker, envs: Batch | None, acting: Callable[[], Acting]
    ) -> None:
        self._plan, self._maker, self._envs, self._acting = plan, maker, envs, acting
        self._collector: Collector | None = None
        self.past: PastCopies | None = None
        if maker.game == games.TURNS:
            agent: Any = acting().agent
            self.past = PastCopies(acting(), agent.part_context.state())

    def named_state(self) -> Mapping[str, Any]:
        return {"past": self.past}

    def envs(self) -> Batch:
        if self._envs and is_broken(self._envs.envs[0]):
            self.close()
        self._envs = self._envs or self._maker.batch(self._plan.n_envs)
        return self._envs

    def collect(self, weights: np.ndarray, steps: int, restart: bool) -> list[np.ndarray]:
        actor = self._acting().actor(self._plan.n_envs, explore=True)
        actor.set_weights(weights)
        envs = self.envs() if restart or self._envs is None else self._envs
        if self._collector is None:
            self._collector, restart = Collector(self._plan, envs, actor), True
        self._collector.actor = actor
        if self.past:
            self.past.prepare(weights, steps, isinstance(actor, LiteRTActor))
            for seat in seats_in(envs):
                seat.draw = self.past.draw
        self._maker.watch.look()
        try:
            rows = self._collector.collect(steps, restart)
        finally:
            self._maker.watch.accept()
        if names := self._maker.statistics_names:
            self._maker.acquired.statistics = steering.read(envs.envs[0], names)
        return rows

    def renew(self, plan: Plan) -> None:
        self._plan = plan
        if self.past:
            self.past.forget_actors()
        if self._collector:
            self._collector.renew(plan)

    def send(self, request: steering.Request) -> tuple[list[Any], bool]:
        return steering.send_to_all(self.envs().envs, request)

    def info_search(self) -> tuple[set[str], set[str]]:
        if self._collector is None:
            return set(), set()
        return self._collector.measures.missing, self._collector.measures.offered

    def close(self) -> None:
        envs, self._envs, self._collector = self._envs, None, None
        self._maker.watch.look()
        self._maker.watch.follow(())
        if envs:
            envs.close()
