"""Evaluating on a TensorFlow environment, in compiled calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.acting.actors import Acting
from tfagents_lite.data.layout import INFO, REWARD, TERMINATED, TRUNCATED, Layout, Plan
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.evaluation.playing import CUT, LENGTH, MEASURES, RETURN, Episodes
from tfagents_lite.evaluation.scores import Evaluation
from tfagents_lite.programs.compiling import NotCompilable, compile_call
from tfagents_lite.sources.tensor_collector import TensorCollector, require_compilable
from tfagents_lite.spaces.description import reconcile
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.runtime import Runtime


class CompiledEvaluator:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def evaluate(self, source: EnvMaker, episodes: Episodes, explore: bool) -> Evaluation:
        with self._runtime.on_device():
            program = _Program(self._runtime.acting, source, episodes, explore)
        return episodes.score(
            lambda index, count, cap: program.play(episodes.key(index), count, cap),
            episodes.tensor_copies,
            source.instance.max_episode_steps,
            program.collector.envs,
        )


def fitted(acting: Acting, codec: Codec, name: str) -> Codec:
    try:
        codec = codec.with_items(acting.codec.items)
    except SettingError as error:
        raise EnvError(f"{name} does not fit: {error}") from None
    if difference := reconcile(acting.codec, codec):
        raise EnvError(f"{name} does not fit: {difference}.")
    return codec


class _Program:
    """Compiled play on a TensorFlow environment."""

    def __init__(self, acting: Acting, source: EnvMaker, episodes: Episodes, explore: bool) -> None:
        size = episodes.tensor_copies
        envs = TensorBatch(source.instance, size, source.name, episodes.info_keys)
        codec = envs.codec = fitted(acting, envs.codec, envs.name)
        acting = acting.at(codec.capacities)
        layout = Layout(codec, acting.agent.state_size, episodes.info_keys)
        self._plan = Plan(envs.name, layout, 32, range(size), size, 0, acting.noise_size * explore)
        self.collector = collector = TensorCollector(self._plan, envs, acting.choose)

        def collect(counter: tf.Tensor) -> list[tf.Tensor]:
            floats = collector.collect(counter)[0]
            return [floats, collector.screen(floats)[0]]

        specs = [tf.TensorSpec([], tf.int64)]
        self._collect: Callable[..., Any] = compile_call(collect, specs, acting.agent.run_eagerly)

    def play(self, seed: int, count: int, cap: int) -> np.ndarray:
        results = np.zeros((MEASURES + len(self._plan.layout.info_keys), count))
        running = np.ones(count, bool)
        for outcome in itertools.islice(self._outcomes(seed), cap):
            results[RETURN] += outcome[REWARD, :count] * running
            results[LENGTH] += running
            np.copyto(results[MEASURES:], outcome[INFO:, :count], where=running)
            running &= outcome[TERMINATED, :count] + outcome[TRUNCATED, :count] == 0
            if not running.any():
                break
        results[CUT] = running
        return results

    def _outcomes(self, seed: int) -> Any:
        plan, collector = self._plan, self.collector
        origin = seed >> 1  # with room to count upward in int64; as_gymnasium.Copies does the same
        collector.restart(origin)
        for time in itertools.count(0, plan.length):
            try:
                floats, sound = (
                    output.numpy() for output in self._collect(np.int64(origin + time))
                )
            except NotCompilable:
                require_compilable(collector.envs)
                raise
            if not sound and (fault := collector.find_fault(floats, time * plan.n_envs)):
                raise fault
            yield from floats[..., plan.layout.outcome].transpose(0, 2, 1)
