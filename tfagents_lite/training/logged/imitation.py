"""`imitate`: behaviour cloning, and a critic that knows what the behaviour earns."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.steps import FINAL, TERMINATED
from tfagents_lite.errors import SettingError
from tfagents_lite.parts import Metrics, Target, Updater, ValueScale
from tfagents_lite.settings import checks
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.logged.reading import NOTHING
from tfagents_lite.training.logged.study import Study, can_imitate
from tfagents_lite.training.reporting.history import History
from tfagents_lite.training.runtime import Runtime

# The default batch is small enough for a small data set to give about this many updates.
WANTED_UPDATES = 4000
# A continuous value agrees if it is off by at most a tenth of its range, which is 2 in codes.
TOLERANCE = 0.2


class Imitation(Study):
    most_replayed = 10_000  # so that what online steps show of other actions soon counts
    shown = "agreement"

    def __init__(self, runtime: Runtime, dataset: Any, *options: Any) -> None:
        if not can_imitate(runtime.agent):
            raise SettingError(
                f"{type(runtime.agent).__name__} cannot imitate: define its "
                "imitation_loss(rollout, returns)."
            )
        super().__init__(runtime, dataset, *options)

    def train(self, epochs: int, batch_size: Any, rate: Any, held_share: float) -> History:
        epochs = checks.checked("epochs", epochs, checks.integer())
        batch_size = checks.checked("batch_size", batch_size, checks.optional(checks.integer()))
        rate = checks.checked("learning_rate", rate, checks.optional(checks.number(above=True)))
        self._runs, self._held_out = self._split(held_share)
        length, count = self._runs.shape
        fitting = min(
            max(length * count * epochs // WANTED_UPDATES, 32, 4 * length), max(256, 4 * length)
        )
        width = self._width = min(max((batch_size or fitting) // length, 1), count)
        self.period, agent = count // width, self._runtime.agent
        most = max(self._reader.most_steps * 4 // (width * length), 1)
        self.most_at_once = min(most, self.period)
        self._updater = self.make_updater(
            [*self._runtime.models.values()], rate, epochs * self.period
        )
        learn = functools.partial(_learn, agent, self._updater, self._reader.steps.has_rewards)
        return self.run(epochs * self.period, learn)

    def update(self, count: int) -> list[np.ndarray]:
        reader, runs, done = self._reader, self._runs, self.position % self.period
        if not done:
            self._order = reader.random.permutation(runs.shape[1])
            self._states = reader.play(runs, act=False)[1]
            self._targets = self._returns(self.position > 0)
        chosen = self._order[done * self._width :][: count * self._width]
        chosen = np.resize(chosen, (int(self.most_at_once), self._width))
        rows = runs[:, chosen].swapaxes(0, 1)
        batches = reader.demonstration(rows, self._states[chosen]), self._targets[rows]
        self._context.parts.append(self._updater)  # only now, or a callback would save it
        try:
            return self._program(np.int32(count), *batches)
        finally:
            self._context.parts.remove(self._updater)

    def measure(self) -> dict[str, float]:
        epoch = math.ceil(self.position / self.period)
        return {"epoch": epoch, "agreement": self._agreement(self._held_out)}

    def _split(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Runs to learn from, and held-out ones. Of a single episode, the end is held out."""
        self.unused, reader = self.held_out(share), self._reader
        starts, lengths, held = reader.starts, reader.lengths, np.zeros_like(reader.lengths)
        held[self.unused] = lengths[self.unused]
        if len(held) == 1:
            held[0] = share * lengths[0]
        return reader.runs(starts, lengths - held), reader.runs(starts + lengths - held, held)

    def _returns(self, has_values: bool) -> np.ndarray:
        """Each row's discounted return. Where an episode was cut, its value stands for the rest."""
        steps, gamma = self._reader.steps, self._runtime.agent.gamma
        returns, terminal = steps.rewards.copy(), steps.kinds == TERMINATED
        if not steps.has_rewards:
            return returns
        cuts = np.flatnonzero((steps.kinds[1:] == FINAL) & ~terminal[:-1]) + 1
        values = self._reader.values(cuts) if has_values else None
        # At first, the one value that would fit all states.
        count = self._reader.lengths.sum()
        horizons = max(count - gamma * (count - terminal.sum()), len(self._reader.lengths))
        returns[cuts] = returns.sum(dtype=np.float64) / horizons if values is None else values
        carry, reach = np.float32(gamma) * ~(terminal | (steps.kinds == FINAL)), 1
        while reach <= self._reader.lengths.max():
            returns[:-reach] += carry[:-reach] * returns[reach:]
            carry[:-reach] *= carry[reach:]
            reach *= 2
        return returns

    def _agreement(self, runs: np.ndarray) -> float:
        """The share of these steps at which the greedy action is the logged one."""
        if not runs.size:
            return math.nan
        actions, real = self._runtime.codec.actions, runs != NOTHING
        chosen, logged = self._reader.play(runs)[0][real], self._reader.codes(runs[real])
        chosen = actions.encode([leaf.decode(chosen) for leaf in actions.leaves])
        agrees = np.abs(chosen - logged) <= TOLERANCE
        if actions.usage is not None:
            agrees[:, 1:] |= actions.usage[logged[:, 0].astype(int)] == 0
        return float(agrees.all(-1).mean())


def _learn(
    agent: Algorithm, updater: Updater, has_rewards: bool, count: tf.Tensor, *batches: Any
) -> Metrics:
    context = agent.part_context

    def update(index: tf.Tensor) -> Metrics:
        batch, returns = tf.nest.map_structure(lambda x: x[index], batches)
        returns = returns / context.reward_scale() if has_rewards else None
        for part in context.parts:
            if has_rewards and isinstance(part, ValueScale):
                part.adapt(returns, batch.valid)
        with tf.GradientTape() as tape:
            loss = agent.imitation_loss(batch, returns)
        updater.minimize(tape, loss)
        return {"imitation_loss": loss}

    metrics = ops.repeat(update, count)
    for part in context.parts:
        if isinstance(part, Target):
            part._catch_up()
    for own in context.updaters[:-1]:
        own.start_averages()
    return metrics
