"""Running statistics that shrug off a rare outlier and follow a lasting change of scale."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.state import Kind, Stateful, variable

OUTLIER = 10.0  # standard deviations, to which a sample is cut back
TRUSTED = 100.0  # samples before anything counts as an outlier
SHRINKAGE = 50.0  # a spread that falls by this factor has changed for good
PEAK_HALF_LIFE = 2000.0  # samples
IMAGES_SAMPLED = 16  # about as many of each rollout's are looked at
HUGE = 1e30  # stands for infinity, which would read as a diverged update
LEAST_CONTRAST = 0.02  # of an image's range, so that no pixel is over 50 spreads out


class Moments(Stateful):
    """Mean and variance per column, merged batch by batch (Chan et al., 1979).

    Outliers are cut back first. Samples are also gathered uncut in windows, and a window that is
    full of outliers, or far narrower than the past, replaces the past.

    Args:
        horizon: older samples fade once this many have been seen.
        window: the least number of samples that shows a lasting change.
        recurring: get used to large values that keep coming back, as sparse rewards do.
    """

    def __init__(
        self, width: int, horizon: float = 1e6, window: float = 4096, recurring: bool = False
    ) -> None:
        # Keras variables, because acting reads them.
        self.mean = keras.Variable(np.zeros(width), dtype="float32", trainable=False)
        self.variance = keras.Variable(np.ones(width), dtype="float32", trainable=False)
        self.count = variable([width])
        # The window's count, mean, variance and outliers; the usual peak; the worst excess.
        self._recent = variable([6, width])
        self._horizon, self._window, self._recurring = horizon, window, recurring

    def named_state(self) -> Mapping[str, Any]:
        own = {"mean": self.mean, "variance": self.variance, "count": self.count}
        return {**own, "recent": self._recent}

    def update(self, rows: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """Take in one row for each of `weights`. Returns the rows with outliers cut back."""
        shape, weights = rows.shape, tf.reshape(weights, [-1, 1])
        rows = tf.reshape(rows, [weights.shape[0], -1])
        rows = tf.clip_by_value(rows, -1e18, 1e18)  # so that squares stay finite
        past = (
            self.count.read_value(),
            self.mean.value.read_value(),
            self.variance.value.read_value(),
        )
        *window, strays, peak, worst = tf.unstack(self._recent)
        spread = tf.where(past[2] > 0, tf.sqrt(past[2]), 0.1 * tf.abs(past[1]))
        limit = tf.maximum(OUTLIER * spread, 4.0 * peak)
        limit = tf.where((past[0] >= TRUSTED) & (limit > 0), limit, 1e30)
        distances = tf.abs(rows - past[1]) * tf.sign(weights)
        tame = tf.where(distances > limit, past[1] + tf.sign(rows - past[1]) * limit, rows)
        whole, recent = _merge(past, tame, weights), _merge(window, rows, weights)
        strays += tf.reduce_sum(tf.where(distances > limit, weights, 0.0), 0)
        is_full = recent[0] >= tf.maximum(whole[0] / 16, self._window)
        has_shrunk = (recent[2] > 0) & (recent[2] < whole[2] / SHRINKAGE**2)
        has_moved = is_full & (has_shrunk | (strays > recent[0] / 4))
        count, mean, variance = (tf.where(has_moved, *x) for x in zip(recent, whole, strict=True))
        self.count.assign(tf.minimum(count, self._horizon))
        self.mean.assign(mean)
        self.variance.assign(variance)
        furthest = tf.reduce_max(distances, 0)
        if self._recurring:
            peak *= 0.5 ** (tf.reduce_sum(weights) / PEAK_HALF_LIFE)
            seen = tf.where(past[0] > 0, tf.minimum(furthest, limit), 0.0)
            peak = tf.where(has_moved, 0.0, tf.maximum(peak, seen))
        window = [tf.where(is_full, 0.0, row) for row in (*recent, strays)]
        worst = tf.maximum(worst, tf.minimum(furthest / limit, 1e30))
        self._recent.assign(tf.stack([*window, peak, worst]))
        return tf.reshape(tame, shape)

    def outliers(self, deviations: float) -> np.ndarray:
        """The columns that held a value this far out since the last such call."""
        recent = self._recent.numpy()
        columns = np.flatnonzero(recent[-1] * OUTLIER > deviations)
        if len(columns):
            recent[-1, columns] = 0
            self._recent.assign(recent)
        return columns


def _merge(past: Any, rows: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, ...]:
    count, mean, variance = past
    added = tf.reduce_sum(weights)
    shares = weights / tf.maximum(added, 1e-12)
    # Measured from one of them, equal values have a variance of exactly 0, however large they are.
    mean = tf.where(count > 0, mean, rows[0])
    shift = tf.reduce_sum((rows - mean) * shares, 0)
    within = tf.reduce_sum(tf.square(rows - mean - shift) * shares, 0)
    new = added / tf.maximum(count + added, 1e-12)
    variance = (1 - new) * variance + new * within + new * (1 - new) * tf.square(shift)
    return count + added, mean + new * shift, variance


class Extent(Stateful):
    """The least and the greatest value of each column so far."""

    def __init__(self, width: int) -> None:
        self.least, self.greatest = variable([width], HUGE), variable([width], -HUGE)

    def update(self, rows: tf.Tensor, weights: tf.Tensor) -> None:
        """Rows of weight 0 do not count."""
        rows, counts = tf.clip_by_value(rows, -HUGE, HUGE), weights[:, None] > 0
        least = tf.reduce_min(tf.where(counts, rows, HUGE), 0)
        greatest = tf.reduce_max(tf.where(counts, rows, -HUGE), 0)
        self.least.assign(tf.minimum(self.least, least))
        self.greatest.assign(tf.maximum(self.greatest, greatest))

    def read(self) -> np.ndarray | None:
        """`[2, width]`, or None before the first row."""
        bounds = np.stack([self.least.numpy(), self.greatest.numpy()])
        return bounds if bounds[0, 0] <= bounds[1, 0] else None


class Background(Stateful):
    """The mean image, and one variance for all pixels.

    What moves is often a few pixels on a still scene, which a network is slow to see past. A
    variance for each pixel would blow up those that seldom change.
    """

    def __init__(self, size: int) -> None:
        self.mean = keras.Variable(np.zeros(size), dtype="float32", trainable=False)
        self.variance = keras.Variable(0.0, dtype="float32", trainable=False)
        self.count = variable()

    def update(self, pixels: tf.Tensor, weights: tf.Tensor) -> None:
        every = max(weights.shape[0] // IMAGES_SAMPLED, 1) | 1  # odd, to reach each environment
        rows, weights = tf.cast(pixels[::every], tf.float32), weights[::every, None]
        past = self.count, self.mean.value.read_value(), self.variance.value.read_value()
        count, mean, variances = _merge(past, rows, weights)
        self.count.assign(tf.minimum(count, 1e6))
        self.mean.assign(mean)
        self.variance.assign(tf.reduce_mean(variances))

    def spread(self, full_scale: float) -> tf.Tensor:
        spread = tf.maximum(tf.sqrt(self.variance.value), LEAST_CONTRAST * full_scale)
        return tf.where(self.variance.value > 0, spread, full_scale)

    def remove(self, pixels: tf.Tensor, full_scale: float) -> tf.Tensor:
        """Standardised pixels, times the `full_scale` that encoding divides by."""
        return (tf.cast(pixels, tf.float32) - self.mean) * (full_scale / self.spread(full_scale))


class RunningReturns(Stateful):
    kind = Kind.PER_ENV

    def __init__(self, n_envs: int) -> None:
        self.values = variable([n_envs])

    def named_state(self) -> Mapping[str, Any]:
        return {"values": self.values}


class RewardScaler(Stateful):
    """The spread of discounted reward sums, by which rewards are divided."""

    def __init__(self, n_envs: int) -> None:
        window = max(4096, 512 * n_envs)
        self._sums = Moments(1, window=window, recurring=True)
        self._rewards = Moments(1, window=window, recurring=True)
        self._running = RunningReturns(n_envs)

    def named_state(self) -> Mapping[str, Any]:
        return {"moments": self._sums, "rewards": self._rewards, "running": self._running}

    def update(self, rollout: Rollout, gamma: float) -> None:
        # The sum so far is a return read backwards, which stops at the episode's first step.
        rewards = self._rewards.update(rollout.raw_rewards, rollout.valid)[::-1]
        first, carried = rollout.first[::-1], tf.broadcast_to(self._running.values, rewards.shape)
        sums = ops.discounted_returns(rewards, first, tf.zeros_like(first), carried, gamma)
        self._running.values.assign(sums[0])
        self._sums.update(sums, rollout.valid[::-1])

    def has_seen_reward(self) -> tf.Tensor:
        return (self._sums.count[0] > 0) & (self._square() > 0)

    def scale(self) -> tf.Tensor:
        square = self._square()
        return tf.where(square > 0, tf.sqrt(square + 1e-20), 1.0)

    def step_scale(self) -> tf.Tensor:
        """The spread of single rewards, or a stand-in while they are all alike."""
        variance = self._rewards.variance[0]
        is_known = (variance > 0) & (self._rewards.count[0] > 0)
        return tf.where(is_known, tf.sqrt(variance), 0.1 * self.scale())

    def warnings(self) -> Iterator[tuple[str, str]]:
        if len(self._rewards.outliers(5000)):
            yield "A reward was thousands of times further from the mean than is usual.", ADVICE

    def _square(self) -> tf.Tensor:
        return tf.squeeze(tf.maximum(self._sums.variance, 1e-2 * tf.square(self._sums.mean)))


ADVICE = (
    "The running statistics ignore it unless such values keep coming. If it is a fault, such as a "
    "bad sensor reading, mend it in the environment."
)
