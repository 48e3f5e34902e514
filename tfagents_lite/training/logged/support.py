"""Where a data set is thin, by a model of the policy that logged it."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.ops import choices
from tfagents_lite.parts.exploration import EpsilonGreedy
from tfagents_lite.parts.memory import Memory
from tfagents_lite.spaces.tensors import Observations
from tfagents_lite.training.learner.algorithm import Algorithm

ENOUGH = 200  # tries of an action, in a whole data set, from which its worth can be learnt
COMPONENTS, LEAST_STD = 4, 0.02  # of the mixture over continuous actions


class Support:
    """What `batch.support` holds in `fit_offline`: which actions the logs took often enough.

    An action is supported if its probability, over the likeliest one's, would give 200 tries
    in a data set of this size, times the `conservatism`.
    """

    def __init__(self, agent: Algorithm, rows: int, conservatism: float) -> None:
        context = self._context = agent.part_context
        own: dict[type, Any] = {type(part): part for part in context.parts}
        self._choices, self._width = own.get(EpsilonGreedy), agent.actions.width
        size = self._choices.head(1) if self._choices else COMPONENTS * (1 + 2 * self._width)
        self.network: keras.Model = own.get(Memory, agent).make_network(logged=size)
        self._least = math.log(min(conservatism * max(ENOUGH / rows, 0.002), 0.1))

    def losses(self, observations: Observations, codes: tf.Tensor) -> tf.Tensor:
        """−log μ(a|s), up to a constant."""
        if self._choices:
            legal, index = self._choices.legal(observations), self._choices.index(codes)
            return choices.softmax_gap(self._outputs(observations, training=True), index, legal)
        log_shares, means, stds = self._mixture(observations, training=True)
        errors = tf.reduce_sum(0.5 * tf.square((codes - means) / stds) + tf.math.log(stds), -1)
        return -tf.reduce_logsumexp(log_shares - errors, 0)

    def log_ratios(self, observations: Observations) -> tf.Tensor:
        """For each of a Q agent's actions, the log of its probability over the likeliest one's."""
        assert self._choices
        logits = choices.only_legal(self._outputs(observations), self._choices.legal(observations))
        return tf.stop_gradient(logits - tf.reduce_max(logits, -1, keepdims=True))

    def log_weights(self, observations: Observations) -> tf.Tensor:
        """For each of them, 0 if it is supported, and steeply less below that."""
        return 4.0 * tf.clip_by_value(self.log_ratios(observations) - self._least, -10.0, 0.0)

    def best_near(
        self, observations: Observations, codes: tf.Tensor, value: Callable[[tf.Tensor], tf.Tensor]
    ) -> tf.Tensor:
        """The best supported continuous actions, of each component's middle and nearest point.

        `value` takes `[M, N]` actions and gives `M * N` numbers.
        """
        log_shares, means, stds = self._mixture(observations)
        distances = tf.norm((codes - means) / stds, axis=-1, keepdims=True)
        shares = tf.minimum(math.sqrt(2 + self._width) / (distances + 1e-6), 1.0)
        candidates = tf.concat([means + shares * (codes - means), means], 0)
        candidates = tf.clip_by_value(candidates, -1.0, 1.0)
        peaks = log_shares - tf.reduce_mean(tf.math.log(stds), -1)
        is_supported = peaks - tf.reduce_max(peaks, 0) >= self._least
        values = tf.reshape(value(candidates), candidates.shape[:2])
        values += 0.1 * tf.tile(peaks, [2, 1])  # values cannot rank what one policy always does
        best = tf.argmax(tf.where(tf.tile(is_supported, [2, 1]), values, -1e30), 0)
        flags = tf.one_hot(best, 2 * COMPONENTS, axis=0)
        return tf.stop_gradient(tf.reduce_sum(flags[..., None] * candidates, 0))

    def _outputs(self, observations: Observations, **options: Any) -> tf.Tensor:
        return self._context.forward(self.network, observations, **options)["logged"]

    def _mixture(self, observations: Observations, **options: Any) -> tuple[tf.Tensor, ...]:
        """Log shares `[components, N]`, then means and standard deviations."""
        outputs = self._outputs(observations, **options)
        table = tf.transpose(tf.reshape(outputs, [outputs.shape[0], COMPONENTS, -1]), [1, 0, 2])
        means, spreads = tf.split(table[..., 1:], 2, -1)
        means += tf.linspace(-0.6, 0.6, COMPONENTS)[:, None, None]  # so that they start apart
        stds = LEAST_STD + 0.5 * tf.nn.softplus(spreads)
        return tf.nn.log_softmax(table[..., 0], 0), means, stds
