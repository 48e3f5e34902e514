"""What values are learnt as: their horizon, their units, and their distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import losses
from tfagents_lite.parts.normalizers import Moments
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.target import Target
from tfagents_lite.parts.updater import main_updater, updaters_in
from tfagents_lite.programs import graphs
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import ROLLOUT_LENGTH, setting

HORIZON = 64_000  # targets that the running moments remember
WILDEST = 30.0  # a target's greatest distance from their mean, in deviations


class Returns(Part):
    """The settings of an agent that learns straight from each rollout, and its targets."""

    rollout_length: int = ROLLOUT_LENGTH
    n_step: int | None = setting(
        default=None,
        help="rewards in a target before it bootstraps; None goes to the rollout's end",
        check=checks.optional(checks.integer()),
    )
    gae_lambda: float = setting(
        default=1.0,
        help="below 1, mixes in shorter horizons: less variance, more bias",
        check=checks.number(0, 1),
        search=[0.65, 0.8, 0.9, 0.95, 0.98, 1.0],
    )
    accumulate: int = setting(
        default=1, help="gradients that are summed for each optimizer step", check=checks.integer()
    )

    def __call__(self, rollout: Rollout, next_values: tf.Tensor) -> tf.Tensor:
        """`rollout.returns` under these settings."""
        gamma = self.part_context.settings.read("gamma")
        return rollout.returns(next_values, gamma, self.n_step, self.gae_lambda)


class ValueScale(Part):
    """Lets value heads predict standardised targets, whatever the rewards' size and offset.

    As the statistics move, the heads are rescaled so that their values stay the same: PopArt (van
    Hasselt et al., 2016). Without `normalize_rewards` or `always`, it changes nothing.

    Args:
        heads: the dense layers that give values.
        advantages: further ones, whose outputs are differences of values.
        target: a `Target` that holds copies of them.
    """

    def __init__(
        self,
        agent: Owner,
        heads: Sequence[keras.Layer],
        target: Target | None = None,
        *,
        advantages: Sequence[keras.Layer] = (),
        always: bool = False,
    ) -> None:
        super().__init__(agent)
        self._heads, self._advantages, self._target = heads, advantages, target
        self._rewards = self.part_context.reward_scaler
        self._moments = Moments(1, HORIZON) if always or self._rewards else None
        # What an output of 0 is worth, and an output of 1 beyond that. Zeros at first.
        self._units = keras.Variable(np.zeros(2), dtype="float32", trainable=False)

    def named_state(self) -> Mapping[str, Any]:
        return {"moments": self._moments, "units": self._units} if self._moments else {}

    def in_reward_units(self, outputs: tf.Tensor) -> tf.Tensor:
        """The values that a head's outputs stand for, in the environment's units."""
        return self._units[0] + self.unit() * outputs if self._moments else outputs

    def denormalize(self, outputs: tf.Tensor) -> tf.Tensor:
        """The same in the units of `rollout.rewards` and `batch.rewards`, to bootstrap from."""
        return self.in_reward_units(outputs) / self.part_context.reward_scale()

    def normalize(self, returns: tf.Tensor) -> tf.Tensor:
        """The inverse of `denormalize`, but for wild values."""
        if not self._moments:
            return returns
        scale, unit = self.part_context.reward_scale(), self.unit()
        limit = WILDEST * tf.maximum(1.0, scale / unit if self._rewards else 1.0)
        return tf.clip_by_value((returns * scale - self._units[0]) / unit, -limit, limit)

    def unit(self) -> tf.Tensor | float:
        """What a difference of 1 between outputs is worth, in the environment's units."""
        if not self._moments:
            return 1.0
        return tf.where(self._units[1] > 0, self._units[1], self.part_context.reward_scale())

    def return_unit(self) -> tf.Tensor | float:
        """The same in the units of `batch.rewards`."""
        return self.unit() / self.part_context.reward_scale()

    def reward_unit(self) -> tf.Tensor | float:
        """The spread of single rewards, in the units of `batch.rewards`."""
        return self._rewards.step_scale() / self._rewards.scale() if self._rewards else 1.0

    def metrics(self, outputs: tf.Tensor, targets: tf.Tensor) -> dict[str, tf.Tensor]:
        """ "mean_q" and "max_q" in reward units, which `fit` watches; and the histograms."""
        self.part_context.record("targets", targets)
        self.part_context.record("q_values", outputs)
        values = self.in_reward_units(outputs)
        return {"mean_q": tf.reduce_mean(values), "max_q": tf.reduce_max(values)}

    def adapt(self, returns: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Move the statistics to these returns, outside the tape, and give them normalised."""
        layers = [*self._heads, *self._advantages]
        if not self._moments or not all(w.trainable for layer in layers for w in layer.weights):
            return self.normalize(returns)
        optimizer = main_updater(self.part_context).optimizer
        is_learning = tf.convert_to_tensor(optimizer.learning_rate) > 0
        is_learning &= self._rewards.has_seen_reward() if self._rewards else True
        shares = tf.reshape(
            weights, [*weights.shape, *[1] * (returns.shape.rank - weights.shape.rank)]
        )
        shares = tf.broadcast_to(shares, returns.shape) * (
            np.prod(weights.shape) / np.prod(returns.shape)
        )
        self._moments.update(
            returns * self.part_context.reward_scale(), tf.where(is_learning, shares, 0.0)
        )
        mean, spread = self._moments.mean[0], tf.sqrt(self._moments.variance[0])
        # Without a floor, targets that are all alike would blow rounding errors up to a signal.
        floor = self._rewards.step_scale() if self._rewards else 0.1 * tf.abs(mean)
        unit = tf.maximum(tf.maximum(spread, floor), 1e-5 * tf.abs(mean) + 1e-10)
        old = self._units.value.read_value()
        new = tf.where(is_learning & (self._moments.count[0] > 0), tf.stack([mean, unit]), old)
        self._units.assign(new)
        # An untrained head has no values worth keeping.
        factor = tf.where(old[1] > 0, old[1] / new[1], 1.0)
        shift = tf.where(old[1] > 0, (old[0] - new[0]) / new[1], 0.0)
        averages = {id(w): a for u in updaters_in(self.part_context) for w, a in u.averages()}
        for layer, weight in ((x, weight) for x in layers for weight in x.weights):
            moves = weight is layer.bias and layer in self._heads
            target = self._target.copy_of(weight) if self._target else None
            for copy in (weight.value, target, averages.get(id(weight))):
                if copy is not None:
                    with tf.name_scope(graphs.VOUCHED):  # by `_units`
                        copy.assign(copy * factor + shift if moves else copy * factor)
        return self.normalize(returns)


class Quantiles(Part):
    """A value as one number, or as quantiles of the return (Dabney et al., 2018)."""

    quantiles: int | None = setting(
        default=None,
        help="learn this many quantiles of the return, and not only its mean",
        check=checks.optional(checks.integer()),
    )

    @property
    def count(self) -> int:
        """The outputs that one value takes."""
        return self.quantiles or 1

    def loss(self, values: tf.Tensor, targets: tf.Tensor, plain: Any = None) -> tf.Tensor:
        """Of `[N, count]` values on `[N, M]` targets. Without quantiles, `plain` or squared."""
        if self.quantiles:
            return losses.quantile_huber(values, targets)
        return (plain or losses.squared)(values[:, 0], targets[:, 0])
