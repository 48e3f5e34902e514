"""SAC's policy: discrete choices, and continuous amounts that depend on them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.ops.distributions import ILLEGAL_LOGIT, ActionDistribution, squashed_gaussian
from tfagents_lite.ops.losses import squashed_error
from tfagents_lite.ops.random import Noise, Random
from tfagents_lite.ops.shapes import unflatten_last

MOST_LISTED, DRAWS = 12, 6  # beyond so many combinations of options, so many are drawn
# What a clone keeps to explore with: a share of random choices, and a spread of continuous values.
CLONE_FLOOR, CLONE_STD = 0.01, 0.2


class SoftPolicy:
    """Independent categorical choices, then a squashed Gaussian of amounts. Either may be absent.

    Log-probabilities have a column for the amounts, if there are any, and then one for the choices.

    Args:
        parameters: `[..., size]`: the logits, then each option's means and log standard deviations.
            Those of the chosen options are averaged.
        sizes: the number of options of each choice.
        continuous: the number of amounts.
        mask: 1 for legal options.
    """

    def __init__(
        self, parameters: tf.Tensor, sizes: Sequence[int], continuous: int, mask: Any = None
    ) -> None:
        self._parameters, self._sizes, self._continuous = parameters, sizes, continuous
        self._mask, self._logits = mask, parameters[..., : sum(sizes)]
        self._choices = self._categorical(self._logits)

    @staticmethod
    def size(sizes: Sequence[int], continuous: int) -> int:
        """The width of `parameters`."""
        return sum(sizes) + 2 * continuous * max(sum(sizes), 1)

    @staticmethod
    def one_hot(actions: tf.Tensor, sizes: Sequence[int]) -> tf.Tensor:
        """Action codes as critics take them: with flags in the place of each choice's index."""
        flags = [tf.one_hot(tf.cast(actions[..., i], tf.int32), n) for i, n in enumerate(sizes)]
        has_amounts = actions.shape[-1] > len(sizes)
        return tf.concat(flags + [actions[..., len(sizes) :]] * has_amounts, -1)

    def choose(self, normal: Any = None, noise: Noise | None = None) -> tf.Tensor:
        """Action codes: the likeliest options with their middle amounts or, given noise, a draw."""
        options = self._choices.sample(noise) if self._sizes else None
        if not self._continuous:
            return options
        if noise is None:
            amounts = tf.tanh(self._gaussian(options)[..., : self._continuous])
        else:
            amounts, _ = squashed_gaussian(self._gaussian(options), normal)
        return self._joined(options, amounts)

    def any_options(self, noise: Noise) -> tf.Tensor | None:
        """Legal options, all equally likely; None without choices."""
        return self._categorical(0.0 * self._logits).sample(noise) if self._sizes else None

    def sample(self, random: Random) -> tuple[tf.Tensor, tf.Tensor]:
        """Action codes for `[B]` parameters, and their log-probabilities."""
        return self._complete(self._draw(random) if self._sizes else None, random)

    def candidates(self, random: Random) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """`[M, B]` action codes, log-probabilities, and shares with which a sum is an expectation.

        Few combinations of options are all listed. Of many, some are drawn, and the shares carry
        the score function's gradient, with the other draws as a baseline (Kool et al., 2019).
        """
        if not self._sizes:
            actions, log_probs = self.sample(random)
            return actions[None], log_probs[None], tf.ones([1, actions.shape[0]])
        if math.prod(self._sizes) <= MOST_LISTED:
            listed = np.array([*np.ndindex(*self._sizes)], np.float32)
            options = tf.tile(listed[:, None], [1, self._logits.shape[0], 1])
            shares = tf.exp(self._log_prob(options))
        else:
            options = tf.stack([self._draw(random) for _ in range(DRAWS)])
            scores = self._log_prob(options)
            scores -= tf.stop_gradient(scores)
            shares = 1 / DRAWS + (scores - tf.reduce_mean(scores, 0)) / (DRAWS - 1)
        return *self._complete(options, random), shares

    def probabilities(self) -> tf.Tensor:
        """Of the options, one choice after another."""
        return self._choices.probabilities()

    def most_entropy(self) -> tf.Tensor:
        """That the choices can have: the logarithm of the number of legal combinations."""
        return self._categorical(0.0 * tf.stop_gradient(self._logits)).entropy()

    def imitation_losses(self, actions: tf.Tensor) -> tf.Tensor:
        """How far it is from taking these action codes, with some spread to explore with."""
        losses = []
        if self._sizes:
            logged = self._categorical(ILLEGAL_LOGIT * (1.0 - self._flags(actions)), CLONE_FLOOR)
            losses.append(logged.kl(self._choices))
        if self._continuous:
            means, log_stds = tf.split(self._gaussian(actions), 2, -1)
            losses.append(squashed_error(means, actions[..., len(self._sizes) :]))
            losses.append(0.01 * tf.reduce_sum(tf.square(log_stds - math.log(CLONE_STD)), -1))
        return tf.add_n(losses)

    def _categorical(self, logits: tf.Tensor, floor: float | None = None) -> ActionDistribution:
        return ActionDistribution(logits, self._sizes, mask=self._mask, floor=floor)

    def _draw(self, random: Random) -> tf.Tensor:
        return self._choices.sample(Noise(random.uniform(self._logits.shape)))

    def _flags(self, options: tf.Tensor) -> tf.Tensor:
        return self.one_hot(options[..., : len(self._sizes)], self._sizes)

    def _log_prob(self, options: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self._flags(options) * self._choices.log_probabilities(), -1)

    def _gaussian(self, options: Any) -> tf.Tensor:
        if not self._sizes:
            return self._parameters
        count = sum(self._sizes)
        table = unflatten_last(self._parameters[..., count:], count, 2 * self._continuous)
        return tf.reduce_sum(self._flags(options)[..., None] * table, -2) / len(self._sizes)

    def _joined(self, options: Any, amounts: tf.Tensor) -> tf.Tensor:
        return tf.concat([options, amounts], -1) if self._sizes else amounts

    def _complete(self, options: Any, random: Random) -> tuple[tf.Tensor, tf.Tensor]:
        # The gradient of the choices' own log-probability is 0 on average.
        log_probs = [tf.stop_gradient(self._log_prob(options))] if self._sizes else []
        if not self._continuous:
            return options, tf.stack(log_probs, -1)
        # One draw serves all of a row's candidates, so that luck does not rank them.
        normal = random.normal([self._parameters.shape[0], self._continuous])
        amounts, log_density = squashed_gaussian(self._gaussian(options), normal)
        return self._joined(options, amounts), tf.stack([log_density, *log_probs], -1)
