"""Measuring a policy without touching its training."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import seeding
from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.compiling import NotCompilable, compile_call
from tfagents_lite.data.layout import REWARD, TERMINATED, TRUNCATED, Layout, Plan
from tfagents_lite.envs.batches import Batch, EnvList, Start
from tfagents_lite.envs.maker import EnvMaker, NotCopyable, discover_codec
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import EnvError, TrainingWarning
from tfagents_lite.sources.collector import Collector
from tfagents_lite.sources.tensor_collector import TensorCollector, require_compilable
from tfagents_lite.spaces.description import find_difference
from tfagents_lite.spaces.observations import Codec

DEFAULT_MAX_STEPS = 30_000
MAX_TENSOR_COPIES = 256
KEPT_PROGRAMS = 8
# From a seed, new episodes and the outcomes [envs, columns] of each step, without end.
Play = Callable[[int], Iterator[np.ndarray]]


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


class _OneEpisode(EnvList):
    """Leaves the reset to the next round, so that the environment sees one for each episode."""

    def restart(self, ended: Sequence[int]) -> Iterator[Start]:
        return iter(())


class Evaluator:
    def __init__(self, acting: Acting, maker: EnvMaker, end_episodes: Callable[[], None]) -> None:
        self._acting, self._maker, self._end_episodes = acting, maker, end_episodes
        self._compiled: dict[tuple[Any, ...], tuple[Any, Play]] = {}

    def evaluate(
        self, env: Any, episodes: int, seed: Sequence[int], explore: bool, max_steps: int | None
    ) -> Evaluation:
        root, *path = seed
        returns, lengths, cut = [], [], 0
        with self._player(env, episodes, explore) as (play, size, time_limit):
            cap = max_steps or max(DEFAULT_MAX_STEPS, time_limit or 0)
            # Each round counts the first episode of every copy, so short ones get no head start.
            for index in range(math.ceil(episodes / size)):
                outcomes = play(seeding.derive(root, seeding.Stream.EVALUATION, *path, index))
                total, length, running = _round(outcomes, min(size, episodes - index * size), cap)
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

    @contextlib.contextmanager
    def _player(self, env: Any, episodes: int, explore: bool) -> Iterator[tuple[Play, int, Any]]:
        own = self._maker
        source = own if env is None else EnvMaker(env)
        if source.tensor_env:
            size = min(episodes, MAX_TENSOR_COPIES)
            play = self._compiled_once(env, source, size, explore)
            yield play, size, source.tensor_env.max_episode_steps
            return
        with contextlib.closing(self._open(source)) as envs:
            time_limit = getattr(getattr(envs.envs[0], "spec", None), "max_episode_steps", None)
            codec = self._acting.codec if source is own else discover_codec(envs, 0)
            yield self._play_on(envs, codec, source.name, explore), envs.size, time_limit

    def _open(self, source: EnvMaker) -> Batch:
        own = self._maker
        if source is own:
            return own.separate_batch()
        if source.shares_instance(own):
            try:
                return source.separate_batch()
            except NotCopyable:
                self._end_episodes()  # so that training starts new episodes
        return source.only_batch()

    def _plan(self, name: str, codec: Codec, length: int, size: int, explore: bool) -> Plan:
        if difference := find_difference(self._acting.codec, codec):
            raise EnvError(f"{name} does not fit: {difference}.")
        layout = Layout(codec, self._acting.agent.state_size, ())
        noise_size = self._acting.noise_size if explore else 0
        return Plan(name, layout, length, range(size), size, 0, noise_size)

    def _play_on(self, envs: Batch, codec: Codec, name: str, explore: bool) -> Play:
        plan = self._plan(name, codec, 1, envs.size, explore)
        actor = self._acting.actor(envs.size, explore)
        actor.set_weights(self._acting.read_weights())
        if isinstance(envs, EnvList) and envs.size == 1:
            envs = _OneEpisode(envs.envs, owned=False)

        def play(seed: int) -> Iterator[np.ndarray]:
            collector = Collector(dataclasses.replace(plan, seed=seed), envs, actor)
            for steps in itertools.count(0, envs.size):
                yield collector.collect(steps, steps == 0)[0][0, :, plan.layout.outcome]

        return play

    def _compiled_once(self, env: Any, source: EnvMaker, size: int, explore: bool) -> Play:
        env = None if env is self._maker.instance else env
        key = (env if isinstance(env, str) else id(env), size, explore)
        # `env` is kept too, so that its id cannot be reused. The latest entry goes last.
        if key not in self._compiled:
            self._compiled[key] = env, self._compile(source, size, explore)
        self._compiled[key] = self._compiled.pop(key)
        for stale in list(self._compiled)[:-KEPT_PROGRAMS]:
            del self._compiled[stale]
        return self._compiled[key][1]

    def _compile(self, source: EnvMaker, size: int, explore: bool) -> Play:
        envs = TensorBatch(source.instance, size, source.name)
        plan = self._plan(envs.name, envs.codec, 32, size, explore)
        collector = TensorCollector(plan, envs, self._acting.choose)

        def collect(counter: tf.Tensor) -> list[tf.Tensor]:
            floats = collector.collect(counter)[0]
            return [floats, collector.screen(floats)[0]]

        call = compile_call(collect, [tf.TensorSpec([], tf.int64)], self._acting.agent.run_eagerly)

        def play(seed: int) -> Iterator[np.ndarray]:
            origin = seed >> 1  # with room to count upward in int64
            collector.restart(origin)
            for time in itertools.count(0, plan.length):
                try:
                    floats, sound = (output.numpy() for output in call(np.int64(origin + time)))
                except NotCompilable:
                    require_compilable(envs)
                    raise
                if not sound and (fault := collector.find_fault(floats, time * size)):
                    raise fault
                yield from floats[..., plan.layout.outcome]

        return play


def _round(outcomes: Iterator[np.ndarray], count: int, cap: int) -> tuple[np.ndarray, ...]:
    totals, lengths, running = np.zeros(count), np.zeros(count, np.int64), np.ones(count, bool)
    for outcome in itertools.islice(outcomes, cap):
        totals += outcome[:count, REWARD] * running
        lengths += running
        running &= outcome[:count, TERMINATED] + outcome[:count, TRUNCATED] == 0
        if not running.any():
            break
    return totals, lengths, running
