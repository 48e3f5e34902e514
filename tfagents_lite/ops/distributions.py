"""Policies as distributions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.ops.random import Noise
from tfagents_lite.ops.shapes import unflatten_last

# Finite, so that 0 * log(0) stays 0 in entropies and their gradients.
ILLEGAL_LOGIT = -1e9
LOG_STD_RANGE = (-10.0, 2.0)
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)


class ActionDistribution:
    """Independent categorical choices followed by a diagonal Gaussian.

    Args:
        parameters: `[..., sum(sizes) + 2 * continuous]`: logits, means, log standard deviations.
            There may instead be one set of means for each option of the first choice.
        sizes: the number of options of each categorical choice.
        continuous: the number of Gaussian dimensions.
        mask: 1 for legal options, covering the first logits.
        usage: for composite actions, `[functions, arguments]`, 1 where the first choice uses a
            later one. An argument counts only to the extent that it is used.
        floor: the weight of a uniform distribution over legal options, mixed into each choice.
        varying: whether `sizes` follow a set's capacity, on which the noise must not depend.
    """

    def __init__(
        self,
        parameters: tf.Tensor,
        sizes: Sequence[int],
        continuous: int = 0,
        *,
        mask: tf.Tensor | None = None,
        usage: np.ndarray | None = None,
        floor: Any = None,
        varying: bool = False,
    ) -> None:
        self._varying = varying
        self._usage, self._choices, self._continuous = usage, len(sizes), continuous
        # Neighbouring choices of one size form one batch: [..., count, size].
        self._logits = []
        start = 0
        for size, count in _runs(sizes, first_apart=usage is not None):
            columns = slice(start, start + size * count)
            start = columns.stop
            logits = unflatten_last(parameters[..., columns], count, size)
            legal = tf.ones_like(logits)
            if mask is not None and columns.stop <= mask.shape[-1]:
                legal = unflatten_last(mask[..., columns], count, size)
                logits = tf.where(legal > 0, logits, ILLEGAL_LOGIT)
            self._logits.append(logits if floor is None else _mix_uniform(logits, legal, floor))
        if continuous:
            means, log_std = parameters[..., start:-continuous], parameters[..., -continuous:]
            self.means = unflatten_last(means, means.shape[-1] // continuous, continuous)
            self._log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)

    def sample(self, noise: Noise | None) -> tf.Tensor:
        """Action codes for a batch; the most likely ones if `noise` is None."""
        parts = []
        for logits in self._logits:
            count, size = logits.shape[-2:]
            if noise is not None and self._varying:
                logits = _reached(tf.nn.softmax(logits), noise.uniform(count)[..., None])
            elif noise is not None:
                logits += unflatten_last(noise.gumbel(count * size), count, size)
            parts.append(tf.cast(tf.argmax(logits, -1, tf.int32), tf.float32))
        if self._continuous:
            spread = 0.0 if noise is None else self._std * noise.normal(self._continuous)
            parts.append(self._mean(parts[0] if parts else None) + spread)
        return tf.concat(parts, -1)

    def log_prob(self, actions: tf.Tensor) -> tf.Tensor:
        """For a categorical choice this is minus the sparse softmax cross-entropy."""
        widths = [logits.shape[-2] for logits in self._logits]
        parts = tf.split(actions, widths + [self._continuous] * bool(self._continuous), -1)
        taken = [tf.cast(part, tf.int32) for part in parts[: len(widths)]] + parts[len(widths) :]
        terms = [
            -tf.nn.sparse_softmax_cross_entropy_with_logits(options, logits)
            for options, logits in zip(taken, self._logits, strict=False)
        ]
        if self._continuous:
            deviations = (taken[-1] - self._mean(actions)) / self._std
            terms.append(_normal_log_density(deviations, self._log_std))
        return self._total(terms, lambda: tf.one_hot(taken[0][..., 0], self._logits[0].shape[-1]))

    def entropy(self) -> tf.Tensor:
        terms = [-tf.reduce_sum(tf.exp(x) * x, -1) for x in map(tf.nn.log_softmax, self._logits)]
        if self._continuous:
            terms.append(self._log_std + (0.5 + _LOG_ROOT_TWO_PI))
        return self._total(terms, self._function_probabilities)

    def kl(self, other: ActionDistribution) -> tf.Tensor:
        """KL(self ‖ other)."""
        ours, theirs = (map(tf.nn.log_softmax, policy._logits) for policy in (self, other))
        terms = [tf.reduce_sum(tf.exp(p) * (p - q), -1) for p, q in zip(ours, theirs, strict=True)]
        if self._continuous:
            gaps = 0.5 * tf.square((self.means - other.means) / other._std[..., None, :])
            shares = self._function_probabilities()[..., None] if gaps.shape[-2] > 1 else 1.0
            log_ratios = self._log_std - other._log_std
            widths = 0.5 * tf.math.expm1(2.0 * log_ratios) - log_ratios
            terms.append(tf.reduce_sum(shares * gaps, -2) + widths)
        return self._total(terms, self._function_probabilities)

    def probabilities(self) -> tf.Tensor:
        """The options' probabilities, one categorical choice after another."""
        choices = (c for logits in self._logits for c in tf.unstack(logits, axis=-2))
        return tf.concat([tf.nn.softmax(choice) for choice in choices], -1)

    def log_probabilities(self) -> tf.Tensor:
        """Their logarithms, which are finite for illegal options too."""
        choices = (c for logits in self._logits for c in tf.unstack(logits, axis=-2))
        return tf.concat([tf.nn.log_softmax(choice) for choice in choices], -1)

    def _mean(self, codes: Any) -> tf.Tensor:
        """Of the amounts, given the first choice in `codes`."""
        if (count := self.means.shape[-2]) == 1:
            return self.means[..., 0, :]
        is_chosen = tf.cast(codes[..., :1] == np.arange(count, dtype=np.float32), tf.float32)
        return tf.reduce_sum(is_chosen[..., None] * self.means, -2)

    @property
    def _std(self) -> tf.Tensor:
        return tf.exp(self._log_std)

    def _function_probabilities(self) -> tf.Tensor:
        return tf.nn.softmax(self._logits[0][..., 0, :])

    def _total(self, terms: list[tf.Tensor], functions: Callable[[], tf.Tensor]) -> tf.Tensor:
        joined = tf.concat(terms, -1)
        if self._usage is not None:
            counted = np.insert(self._usage, 0, 1.0, axis=1).astype(np.float32)
            joined *= tf.tensordot(functions(), counted, 1)
        return tf.reduce_sum(joined, -1)


def draw(probabilities: tf.Tensor, noise: Noise) -> tf.Tensor:
    """An index for each row, from one uniform number however many options there are."""
    return tf.argmax(_reached(probabilities, noise.uniform(1)), -1, tf.int32)


def normals(size: int, noise: Noise) -> tf.Tensor:
    """Pairwise independent standard normal values, from four uniform numbers for any `size`."""
    places = np.arange(size, dtype=np.float32)
    lines = [noise.uniform(1) + places * noise.uniform(1) for _ in range(2)]
    uniforms = tf.concat([tf.maximum(line - tf.floor(line), 1e-7) for line in lines], 1)
    return Noise(uniforms).normal(size)


def _reached(probabilities: tf.Tensor, uniform: tf.Tensor) -> tf.Tensor:
    """Scores whose first maximum inverts the distribution, and is possible despite any rounding."""
    totals = tf.cumsum(probabilities, -1)
    is_reached = tf.cast(totals >= uniform * totals[..., -1:], tf.float32)
    return tf.cast(probabilities > 0, tf.float32) * (1.0 + is_reached)


def squashed_gaussian(parameters: tf.Tensor, normal: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """`tanh(mean + std * normal)` and its log-density (Haarnoja et al., 2018, appendix C)."""
    mean, log_std = tf.split(parameters, 2, axis=-1)
    log_std = tf.clip_by_value(log_std, *LOG_STD_RANGE)
    raw = mean + tf.exp(log_std) * normal
    # log(1 − tanh²), from the value before the squash, since tanh soon rounds to 1.
    stretch = 2.0 * (math.log(2.0) - raw - tf.nn.softplus(-2.0 * raw))
    return tf.tanh(raw), tf.reduce_sum(_normal_log_density(normal, log_std) - stretch, -1)


def _normal_log_density(deviations: Any, log_std: tf.Tensor) -> tf.Tensor:
    """Of values that lie so many standard deviations from the mean."""
    return -0.5 * deviations * deviations - log_std - _LOG_ROOT_TWO_PI


def _runs(sizes: Sequence[int], first_apart: bool) -> list[tuple[int, int]]:
    if first_apart:
        return [(sizes[0], 1), *_runs(sizes[1:], first_apart=False)]
    return [(size, len(list(run))) for size, run in itertools.groupby(sizes)]


def _mix_uniform(logits: tf.Tensor, legal: tf.Tensor, floor: Any) -> tf.Tensor:
    uniform = legal / tf.reduce_sum(legal, -1, keepdims=True)
    mixed = (1.0 - floor) * tf.nn.softmax(logits) + floor * uniform
    return tf.where(legal > 0, tf.math.log(tf.maximum(mixed, 1e-18)), ILLEGAL_LOGIT)
