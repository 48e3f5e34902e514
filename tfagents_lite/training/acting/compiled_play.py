"""An agent's policy on a TensorFlow environment, played in compiled calls."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable, Iterator

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import INFO, REWARD, TERMINATED, TRUNCATED, Layout, Plan
from tfagents_lite.envs.info import ALIAS
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.policies.episodes import CUT, LENGTH, MEASURES, RETURN, Episodes, Rounds
from tfagents_lite.programs.compiling import Call, NotCompilable
from tfagents_lite.programs.keys import Itself
from tfagents_lite.spaces.description import fitted
from tfagents_lite.training.acting.choosing import Choosing
from tfagents_lite.training.acting.weights import HeldCall
from tfagents_lite.training.sources.tensor_collector import TensorCollector, attributes_of

STEPS_PER_CALL = 32
MOST_KEPT = 8  # programs, each for an environment and a number of copies


class CompiledPlay:
    def __init__(self, choosing: Choosing) -> None:
        self._choosing = choosing
        self._programs: dict[Hashable, tuple[TensorCollector, HeldCall]] = {}

    def rounds(
        self, weights: np.ndarray, explore: bool, maker: EnvMaker, episodes: Episodes
    ) -> Rounds:
        env = maker.instance
        measures = episodes.info_keys.items()
        key = Itself(env), attributes_of(env), explore, episodes.tensor_copies, *measures
        with tf.device(self._choosing.compiler.device):
            program = self._programs.pop(key, None) or self._compile(maker, episodes, explore)
        collector, held = program
        collect = held.holding(self._choosing.values(weights))

        def play(index: int, count: int, cap: int) -> np.ndarray:
            return _first_episodes(_outcomes(collector, collect, episodes.key(index)), count, cap)

        self._programs = dict([*self._programs.items(), (key, program)][-MOST_KEPT:])
        return Rounds(play, episodes.tensor_copies, env.max_episode_steps, collector.envs)

    def _compile(
        self, maker: EnvMaker, episodes: Episodes, explore: bool
    ) -> tuple[TensorCollector, HeldCall]:
        choosing, size = self._choosing, episodes.tensor_copies
        envs = TensorBatch(maker.instance, size, maker.name, episodes.info_keys)
        envs.codec = fitted(choosing.codec, envs.codec, envs.name)
        costs = [ALIAS + key for key in episodes.limits]
        layout = Layout(envs.codec, choosing.state_size, episodes.info_keys, costs)
        noise_size = choosing.noise_size * explore
        plan = Plan(envs.name, layout, STEPS_PER_CALL, range(size), size, 0, noise_size)
        codec = choosing.codec.resized(envs.codec.capacities)
        collector, choose = TensorCollector(plan, envs), functools.partial(choosing.choose, codec)

        def collect(counter: tf.Tensor) -> list[tf.Tensor]:
            (floats, *_), _ = collector.collect(choose, counter)
            return [floats, collector.screen(floats)[0]]

        compiler = choosing.compiler.including(collector.key(), collector.variables())
        specs = [tf.TensorSpec([], tf.int64)]
        return collector, HeldCall(compiler, "play", collect, specs, choosing.weights, xla=True)


def _first_episodes(outcomes: Iterator[np.ndarray], count: int, cap: int) -> np.ndarray:
    first = next(outcomes)
    results, running = np.zeros((MEASURES + len(first) - INFO, count)), np.ones(count, bool)
    for outcome in itertools.islice(itertools.chain([first], outcomes), cap):
        results[RETURN] += outcome[REWARD, :count] * running
        results[LENGTH] += running
        np.copyto(results[MEASURES:], outcome[INFO:, :count], where=running)
        running &= outcome[TERMINATED, :count] + outcome[TRUNCATED, :count] == 0
        if not running.any():
            break
    results[CUT] = running
    return results


def _outcomes(collector: TensorCollector, collect: Call, seed: int) -> Iterator[np.ndarray]:
    """Each step's, as `[columns, copies]`."""
    plan = collector.plan
    origin = seed >> 1  # with room to count upward in int64; as_gymnasium.Copies does the same
    collector.restart(origin)
    for time in itertools.count(0, plan.length):
        try:
            floats, sound = (output.numpy() for output in collect(np.int64(origin + time)))
        except NotCompilable:
            collector.envs.require_compilable()
            raise
        if not sound and (fault := collector.find_fault(floats, time * plan.n_envs)):
            raise fault
        yield from floats[..., plan.layout.outcome].transpose(0, 2, 1)
