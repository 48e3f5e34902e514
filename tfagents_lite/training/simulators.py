"""Which environment an agent's evaluation, film or trial plays."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tfagents_lite.envs import lending, native, steering
from tfagents_lite.envs.batches import EnvBatch, as_batch
from tfagents_lite.envs.copying import NotCopyable, Snapshot, has_own_close
from tfagents_lite.envs.maker import EnvMaker, discover_codec
from tfagents_lite.envs.steering import OBSERVATION_STATISTICS, Request
from tfagents_lite.errors import EnvError
from tfagents_lite.policies.simulator import Simulator
from tfagents_lite.spaces.description import fitted
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.sources.tensor_collector import TensorCollector


class AgentSimulator(Simulator):
    """What the agent's source lends or, for another `maker`, its environment."""

    def __init__(self, runtime: Runtime, maker: EnvMaker) -> None:
        super().__init__(maker)
        self._runtime = runtime

    @contextlib.contextmanager
    def open(self, render: bool = False) -> Iterator[EnvBatch]:
        self.maker.require()
        with self._choose(render) as env:
            self._check(env)
            envs = as_batch(env, owned=False, whole_games=True)
            if self.maker is not self._runtime.maker:
                fitted(self._runtime.codec, discover_codec(envs, 0), self.maker.name)
            yield envs

    def _choose(self, render: bool) -> contextlib.AbstractContextManager[Any]:
        maker, own, source = self.maker, self._runtime.maker, self._runtime.source
        if maker.tensor_env or isinstance(source, TensorCollector):
            return self._opened(render)
        if maker is own and (twin := native.one_like(maker.instance, maker.factory)):
            return contextlib.closing(twin)
        if maker is own or own.holds(maker.first_product()):
            return source.lend(render, None if maker is own else maker.first_product())
        return self._opened(render, {n: source.send(Request(n))[0] for n in own.statistics_names})

    def _check(self, env: Any) -> None:
        runtime, own = self._runtime, self._runtime.maker
        if runtime.catch_up and own.factory is None and own.holds(env):
            raise EnvError(
                f"{own.name} cannot be copied, and your own loop is in the middle of an "
                "episode. Evaluate after interact has ended, or pass another one as env=."
            )
        names = own.statistics_names
        if OBSERVATION_STATISTICS in {*names} - {*self.maker.statistics_names}:
            runtime.warn(
                "Training's observations pass through NormalizeObservation, and this "
                "environment's do not.",
                "Wrap it likewise, and it gets training's statistics.",
            )
        parts = steering.parts(env)
        if runtime.steps and any(lending.is_untrained(part, n) for part in parts for n in names):
            runtime.warn(
                "A wrapper's normaliser starts from nothing, as this agent's file holds none.",
                "Restore it in the factory, or train with normalize_observations and "
                "normalize_rewards in place of the wrappers.",
            )


def aside_from_training(runtime: Runtime) -> AgentSimulator | None:
    """The task, where it can be played with no effect on training and none on a real plant."""
    maker = runtime.maker
    env = maker.live[0] if maker.live else maker.first_product()
    with contextlib.suppress(NotCopyable):
        if not maker.tensor_env:
            Snapshot(env)
        return AgentSimulator(runtime, maker)
    if maker.factory is None or any(has_own_close(type(x)) for x in steering.parts(env)):
        return None
    try:
        return AgentSimulator(runtime, maker.renewed())
    except Exception:  # a simulator that allows one instance
        return None
