"""Measuring a policy without touching its training."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tfagents_lite import seeding
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.source import EnvSource, discover_codec
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import EnvError, TrainingWarning
from tfagents_lite.runtime.collector import Collector, Plan
from tfagents_lite.runtime.compiling import compile_call
from tfagents_lite.runtime.layout import REWARD, TERMINATED, TRUNCATED, Layout
from tfagents_lite.runtime.tensor_collector import TensorCollector
from tfagents_lite.spaces.description import find_difference
from tfagents_lite.spaces.observations import Codec

if TYPE_CHECKING:
    from tfagents_lite.runtime.core import Runtime

DEFAULT_MAX_STEPS = 30_000
# (counter, restart) -> outcomes [time, envs, columns]
Play = Callable[[int, bool], np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Evaluation:
    """The raw return and the length of each episode."""

    returns: np.ndarray
    lengths: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std())

    def __repr__(self) -> str:
        return f"Evaluation(mean={self.mean:.1f}, std={self.std:.1f}, episodes={len(self.returns)})"


class Evaluator:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiled: dict[tuple[Any, ...], tuple[Any, Play]] = {}

    def evaluate(
        self, env: Any, episodes: int, seed: int | None, explore: bool, max_steps: int | None
    ) -> Evaluation:
        runtime = self._runtime
        path = (runtime.agent.seed, runtime.steps) if seed is None else (seed,)
        returns, lengths, cut = [], [], 0
        with self._player(env, episodes, explore) as (play, size, time_limit):
            cap = max_steps or max(DEFAULT_MAX_STEPS, time_limit or 0)
            # Each round counts the first episode of every copy, so short ones get no head start.
            for index in range(math.ceil(episodes / size)):
                counter = seeding.derive(path[0], seeding.Stream.EVALUATION, *path[1:], index) >> 1
                total, length, running = _round(
                    play, counter, min(size, episodes - index * size), cap
                )
                returns.append(total)
                lengths.append(length)
                cut += running.sum()
        if cut:
            warnings.warn(
                f"{cut} of {episodes} episodes had not ended after max_steps={cap:,} and were cut.",
                TrainingWarning,
                stacklevel=3,
            )
        return Evaluation(np.concatenate(returns), np.concatenate(lengths))

    def plan(self, name: str, codec: Codec, length: int, size: int, explore: bool) -> Plan:
        if difference := find_difference(self._runtime.codec, codec):
            raise EnvError(f"{name} does not fit: {difference}.")
        layout = Layout(codec, self._runtime.agent.state_size, ())
        noise_size = self._runtime.acting.noise_size if explore else 0
        return Plan(name, layout, length, range(size), size, 0, noise_size)

    def play_on(self, envs: Batch, name: str, explore: bool) -> Play:
        plan = self.plan(name, discover_codec(envs, 0), 1, envs.size, explore)
        actor = self._runtime.acting.actor(envs.size, explore)
        actor.set_weights(self._runtime.acting.read_weights())
        collector = Collector(plan, envs, actor)
        return lambda counter, restart: collector.collect(counter, restart)[0][
            ..., plan.layout.outcome
        ]

    @contextlib.contextmanager
    def _player(self, env: Any, episodes: int, explore: bool) -> Iterator[tuple[Play, int, Any]]:
        own = self._runtime.source
        source = own if env is None or env is own.instance else EnvSource(env)
        if tensor_env := source.tensor_env:
            key = (
                source.env_id if source is not own and source.env_id else id(tensor_env),
                episodes,
                explore,
            )
            if key not in self._compiled:
                batch = TensorBatch(tensor_env, min(episodes, 256), source.name)
                # The environment is kept too, so that its id cannot be reused.
                self._compiled[key] = tensor_env, self._compile(batch, explore)
            yield self._compiled[key][1], min(episodes, 256), tensor_env.max_episode_steps
            return
        envs = source.separate_batch() if source is own else source.only_batch()
        with contextlib.closing(envs):
            time_limit = getattr(getattr(envs.envs[0], "spec", None), "max_episode_steps", None)
            yield self.play_on(envs, source.name, explore), envs.size, time_limit

    def _compile(self, envs: TensorBatch, explore: bool) -> Play:
        plan = self.plan(envs.name, envs.codec, 32, envs.size, explore)
        collector = TensorCollector(plan, envs, self._runtime.acting)

        def collect(counter: tf.Tensor) -> list[tf.Tensor]:
            floats = collector.collect(counter)[0]
            return [floats, collector.screen(floats)[0]]

        call = compile_call(collect, [tf.TensorSpec([], tf.int64)], self._runtime.agent.run_eagerly)

        def play(counter: int, restart: bool) -> np.ndarray:
            if restart:
                collector.restart(counter)
            floats, sound = (output.numpy() for output in call(np.int64(counter)))
            if not sound and (fault := collector.find_fault(floats, 0)):
                raise fault
            return floats[..., plan.layout.outcome]

        return play


def _round(play: Play, counter: int, count: int, cap: int) -> tuple[np.ndarray, ...]:
    totals, lengths, running = np.zeros(count), np.zeros(count, np.int64), np.ones(count, bool)
    elapsed = 0
    while elapsed < cap and running.any():
        for outcome in play(counter + elapsed, elapsed == 0)[: cap - elapsed, :count]:
            totals += outcome[:, REWARD] * running
            lengths += running
            running &= outcome[:, TERMINATED] + outcome[:, TRUNCATED] == 0
            elapsed += 1
    return totals, lengths, running
