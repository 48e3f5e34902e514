"""A data set as an agent's rollouts: for its statistics, its replay, and its policy to act on."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.dataset import steps_of
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.data.steps import FINAL, LOST, TERMINATED, TRUNCATED
from tfagents_lite.errors import SettingError
from tfagents_lite.parts.rehearsal import demonstration
from tfagents_lite.programs.compiling import Call
from tfagents_lite.system import seeding
from tfagents_lite.training.adopting import adopt
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.runtime import Runtime

# Steps that go into TensorFlow together, and the most bytes that they may take.
MOST_STEPS, MOST_BYTES = 4096, 2**24
LEAST_RUN = 32
NOTHING = -1  # the last row is no step, so it serves as padding


class NestedCall:
    """A function from a nest of arrays to a list of tensors, compiled at its first call."""

    def __init__(
        self, runtime: Runtime, function: Callable[..., Any], names: list[str] | None = None
    ) -> None:
        """With the `names` of its metrics it is one that learns, and long enough for XLA to pay."""
        self._runtime, self._function, self._names = runtime, function, names
        self._call: Call | None = None
        self._generation = -1

    def __call__(self, *nest: Any) -> list[np.ndarray]:
        runtime, arrays = self._runtime, tf.nest.flatten(nest)
        if self._call is None or self._generation != runtime.generation:
            shape, function = tf.nest.map_structure(lambda _: None, nest), self._function
            self._call = runtime.compiler.compile(
                None,
                lambda *flat: _listed(function(*tf.nest.pack_sequence_as(shape, flat))),
                [tf.TensorSpec(array.shape, array.dtype) for array in arrays],
                self._names is not None and not runtime.context.blueprint.calls_python,
                self._names,
            )
            self._generation = runtime.generation
        return [output.numpy() for output in self._call(*arrays)]


class Reader:
    """Rows are indices into `steps`. A run is a column of them, from one episode, padded."""

    def __init__(self, runtime: Runtime, dataset: Any) -> None:
        self._runtime, self._agent = runtime, runtime.agent
        self.steps, ours = adopt(runtime, steps_of(dataset)), runtime.codec
        self.starts, self.lengths = self.steps.episodes()
        studied = runtime.training.offline_updates or 0
        self.random = np.random.default_rng(self.seed(runtime.steps, studied))
        step_bytes = 4 * (ours.float_width + self._agent.state_size) + ours.byte_width
        self.most_steps = min(MOST_STEPS, max(MOST_BYTES // step_bytes, 1))
        self.has_memory = (
            bool(self._agent.state_size) and not runtime.context.blueprint.state_is_noise
        )
        if self.has_memory and self.steps.is_loose:
            raise SettingError(
                "An agent with memory learns from whole episodes, and these rows are in no order. "
                "Give from_arrays episode_ids= and times=, or use an agent without memory."
            )
        wanted = self._agent.settings.get("sequence_length", runtime.plan.length)
        longest = min(max(wanted, LEAST_RUN), 128, int(self.lengths.max()))
        self.run_length = longest if self.has_memory else 1
        # With memory, a run waits for the one before it, so only episodes go side by side.
        side_by_side = len(self.starts) if self.has_memory else len(self.steps.kinds)
        self._width = min(max(self.most_steps // self.run_length, 1), side_by_side, 512)
        self._play = NestedCall(runtime, functools.partial(_unroll, runtime))
        self._value = NestedCall(runtime, functools.partial(_values, self._agent))

    def seed(self, *path: int) -> int:
        return seeding.derive(self._agent.seed, seeding.Stream.LEARNING, len(path), *path)

    def runs(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """These stretches of rows, cut into `[run_length, runs]`."""
        size = self.run_length
        counts = -(-lengths // size)
        rows = _ranges(starts, counts * size).reshape(-1, size).T
        return np.where(rows < np.repeat(starts + lengths, counts), rows, NOTHING)

    def some_episodes(self, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The starts and lengths of random ones with `most` steps in all. The last may be cut."""
        order = self.random.permutation(len(self.starts))
        lengths = np.diff(np.minimum(np.cumsum(self.lengths[order]), most), prepend=0)
        return self.starts[order][lengths > 0], lengths[lengths > 0]

    def demonstration(self, rows: np.ndarray, states: np.ndarray) -> Rollout:
        valid = (rows != NOTHING).astype(np.float32)
        return demonstration(self._blocks(rows), self.codes(rows), valid, states)

    def play(self, runs: np.ndarray, act: bool = True) -> tuple[np.ndarray, np.ndarray]:
        """The policy's greedy codes along these runs, and its state before each run."""
        count = runs.shape[1]
        states = np.zeros((count + 1, self._agent.state_size), np.float32)
        codes = np.zeros((*runs.shape, self._runtime.codec.actions.width * act), np.float32)
        follows = np.zeros(count + 1, bool)
        follows[1:-1] = self.has_memory & (runs[0, 1:] == runs[0, :-1] + len(runs))
        due = np.flatnonzero(~follows[:-1]) if act or self.has_memory else np.empty(0, int)
        while len(due):
            for start in range(0, len(due), self._width):
                chosen = np.resize(due[start : start + self._width], self._width)
                actions, after = self._play(self._blocks(runs[:, chosen]), states[chosen])
                codes[:, chosen] = actions[..., : codes.shape[-1]]
                states[chosen[follows[chosen + 1]] + 1] = after[follows[chosen + 1]]
            due = due[follows[due + 1]] + 1
        return codes, states[:-1]

    def values(self, rows: np.ndarray) -> np.ndarray | None:
        """What `agent.value` gives for these observations, if the agent has one."""
        starts = range(0, len(rows), self._width)
        pieces = (np.resize(rows[i : i + self._width], self._width) for i in starts)
        found = [value for piece in pieces for value in self._value(self._blocks(piece))]
        return np.concatenate(found)[: len(rows)] if found else None

    def stream(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """These episodes one after another, shared out as `[time, n_envs]`."""
        rows, n_envs = _ranges(starts, lengths), self._runtime.plan.n_envs
        padded = np.pad(rows, (0, -len(rows) % n_envs), constant_values=NOTHING)
        return padded.reshape(n_envs, -1).T

    def firsts(self, stream: np.ndarray) -> np.ndarray:
        return np.diff(stream, axis=0, prepend=NOTHING - 2) != 1

    def feed(
        self, stream: np.ndarray, take: Callable[[Rollout], Any], longest: float = math.inf
    ) -> None:
        """Pass a stream to `take`, as rollouts of one length."""
        longest = max(1, min(longest, self.most_steps // stream.shape[1]))
        count = math.ceil(len(stream) / longest)
        stream = np.pad(stream, [(0, -len(stream) % count), (0, 0)], constant_values=NOTHING)
        program = NestedCall(self._runtime, take)
        for rows, first in zip(
            *(np.split(x, count) for x in (stream, self.firsts(stream))), strict=True
        ):
            kinds, rewards = self.steps.kinds[rows], self.steps.rewards[rows]
            ends = kinds == TERMINATED, (kinds == TRUNCATED) | (kinds == LOST)
            flags = (x.astype(np.float32) for x in (*ends, kinds < LOST, first))
            states = np.zeros((*rows.shape, self._agent.state_size), np.float32)
            following = self._blocks(np.where(kinds == FINAL, rows, rows + 1))
            now = self._blocks(rows), self.codes(rows), rewards, following
            program(Rollout(*now, *flags, rewards, states[0], states))  # type: ignore[call-arg]

    def take_statistics(self) -> None:
        """Let the normalisers see all of the data, as if it had been played."""
        context, has_rewards = self._runtime.context, self.steps.has_rewards

        def take(rollout: Rollout) -> None:
            # A step whose outcome is unknown still has an observation and a reward.
            rollout = rollout._replace(valid=tf.maximum(rollout.valid, rollout.truncated))
            if self.steps.is_loose:  # chained up to each termination, rewards sum to likely returns
                rollout = rollout._replace(first=tf.roll(rollout.terminated, 1, 0))
            if context.reward_scaler and has_rewards:
                context.reward_scaler.update(rollout, context.settings.read("gamma"))
            context.encoder.update(rollout.observations, rollout.valid)

        if context.reward_scaler or context.encoder.moments or context.encoder.backgrounds:
            self.feed(self.stream(*self.some_episodes(len(self.steps.kinds))), take)

    def _blocks(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._runtime.codec.centred([block[rows] for block in self.steps.observations])

    def codes(self, rows: np.ndarray) -> np.ndarray:
        # Padding takes a real action, which is finite and in range.
        real = np.where(rows == NOTHING, 0, rows).ravel()
        codes = self._runtime.codec.actions.encode([leaf[real] for leaf in self.steps.actions])
        return codes.reshape(*rows.shape, -1)


def _unroll(runtime: Runtime, observations: Any, state: tf.Tensor) -> list[tf.Tensor]:
    choose = functools.partial(runtime.acting.choosing.choose, runtime.codec)
    start = tf.zeros([state.shape[0], runtime.codec.actions.width]), state
    codes, states = tf.scan(lambda last, x: choose(x, last[1], None), observations, start)
    return [codes, states[-1]]


def _values(agent: Algorithm, observations: Any) -> list[tf.Tensor]:
    views = agent.inspect(observations, tf.zeros([observations[0].shape[0], agent.state_size]))
    return [views["value"]] if "value" in views else []


def _listed(outputs: Any) -> list[tf.Tensor]:
    return [] if outputs is None else tf.nest.flatten(outputs)


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.arange(lengths.sum()) + np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
