"""`imitate`: behaviour cloning, and a critic that knows what the behaviour earns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.data.steps import FINAL, TERMINATED
from tfagents_lite.errors import SettingError
from tfagents_lite.parts import Metrics, Target, Updater, ValueScale
from tfagents_lite.reporting.history import History
from tfagents_lite.settings import checks
from tfagents_lite.training.logged.reading import NOTHING, Reader
from tfagents_lite.training.logged.study import Study, can_imitate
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
        super().__init__(runtime, Reader(runtime, dataset), *options)

    def train(self, epochs: int, batch_size: Any, rate: Any, held_share: float) -> History:
        epochs = checks.checked("epochs", epochs, checks.integer())
        batch_size = checks.checked("batch_size", batch_size, checks.optional(checks.integer()))
        rate = checks.checked("learning_rate", rate, checks.optional(checks.number(above=True)))
        reader, (runs, held_out) = self._reader, self._split(held_share)
        length, count = runs.shape
        fitting = min(
            max(runs.size * epochs // WANTED_UPDATES, 32, 4 * length), max(256, 4 * length)
        )
        width = min(max((batch_size or fitting) // length, 1), count)
        per_epoch, most = count // width, max(reader.most_steps * 4 // (width * length), 1)
        self._updater = self._make_updater(rate, epochs * per_epoch)
        program, most = self.program(self._learn), min(most, per_epoch)

        def learn(updates: int) -> list[np.ndarray]:
            chosen = np.resize(order[self.done % per_epoch :][:updates], (most, width))
            rows = runs[:, chosen].swapaxes(0, 1)
            with self._with_updater():
                batches = reader.demonstration(rows, states[chosen]), returns[rows]
                return program(np.int32(updates), *batches)

        with self.studying(epochs * per_epoch):
            for epoch in range(1, epochs + 1):
                order = reader.random.permutation(count)[: per_epoch * width].reshape(-1, width)
                states, returns = reader.play(runs, act=False)[1], self._returns(epoch > 1)
                self.advance(epoch * per_epoch, most, learn)
                self.conclude(epoch=epoch, agreement=self._agreement(held_out))
                if self._runtime.agent.stop_training:
                    break
        return self.history()

    def _split(self, share: float) -> tuple[np.ndarray, np.ndarray]:
        """Whole episodes are held out, since neighbouring steps give each other away."""
        if checks.checked("validation_split", share, checks.number(0, 1)) == 1:
            raise SettingError("validation_split must be less than 1.")
        reader = self._reader
        order = np.random.default_rng(reader.seed()).permutation(len(reader.starts))
        starts, lengths = reader.starts[order], reader.lengths[order]
        held = np.zeros_like(lengths)
        if len(order) == 1:
            held[0] = share * lengths[0]
        elif share:
            count = np.abs(np.cumsum(lengths[:-1]) - share * lengths.sum()).argmin() + 1
            held[:count] = lengths[:count]
        return reader.runs(starts, lengths - held), reader.runs(starts + lengths - held, held)

    def _make_updater(self, rate: float | None, updates: int) -> Updater:
        """With an optimizer of its own, which leaves that of `fit` as it is."""
        context = self._context
        convolves = any(isinstance(layer, keras.layers.Conv2D) for layer in self._runtime.layers)
        rate = rate or (1e-3 if context.blueprint.custom or convolves else 5e-3)
        optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(rate, updates))
        if context.blueprint.facts["dtype_policy"] == "mixed_float16":
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        with self._runtime.on_device():
            updater = Updater(
                self._runtime.agent, [*self._runtime.models.values()], optimizer=optimizer
            )
        context.parts.remove(updater)
        return updater

    @contextlib.contextmanager
    def _with_updater(self) -> Iterator[None]:
        """Only while it works, or a callback would save it with the agent."""
        self._context.parts.append(self._updater)
        try:
            yield
        finally:
            self._context.parts.remove(self._updater)

    def _learn(self, updates: tf.Tensor, batches: Rollout, all_returns: tf.Tensor) -> Metrics:
        context, has_rewards = self._context, self._reader.steps.has_rewards

        def update(index: tf.Tensor) -> Metrics:
            batch, returns = tf.nest.map_structure(lambda x: x[index], (batches, all_returns))
            returns = returns / context.reward_scale() if has_rewards else None
            for part in context.parts:
                if has_rewards and isinstance(part, ValueScale):
                    part.adapt(returns, batch.valid)
            with tf.GradientTape() as tape:
                loss = self._runtime.agent.imitation_loss(batch, returns)
            self._updater.minimize(tape, loss)
            return {"imitation_loss": loss}

        metrics = ops.repeat(update, updates)
        for part in context.parts:
            if isinstance(part, Target):
                part._catch_up()
        for updater in context.updaters[:-1]:
            updater.start_averages()
        return metrics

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
