"""Losses and statistics. Shapes must match exactly: `[B,1] - [B]` would broadcast silently."""

from __future__ import annotations

import tensorflow as tf


def require_same_shape(**tensors: tf.Tensor) -> None:
    shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
    if len(set(shapes.values())) > 1:
        raise ValueError(f"These must have the same shape: {shapes}.")


def weighted_mean(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """The mean of `values` under `weights` of the same shape; 0 if all weights are 0."""
    require_same_shape(values=values, weights=weights)
    return tf.reduce_sum(values * (weights / tf.maximum(tf.reduce_sum(weights), 1e-12)))


def weighted_variance(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    return weighted_mean(tf.square(_centred(values, weights)), weights)


def standardize(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """`values` with a weighted mean of 0 and a standard deviation of 1."""
    return _centred(values, weights) / (tf.sqrt(weighted_variance(values, weights)) + 1e-8)


def _centred(values: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    # Measured from one of them, equal values give exactly 0, however their mean would round.
    values -= tf.reshape(values, [-1])[0]
    return values - weighted_mean(values, weights)


def explained_variance(values: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
    """1 for a perfect fit, 0 for a constant or for constant targets, and never below -1."""
    total = weighted_variance(targets, weights)
    share = weighted_variance(targets - values, weights) / tf.maximum(total, 1e-12)
    return tf.where(total > 1e-12, tf.maximum(1.0 - share, -1.0), 0.0)


def squared(predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Squared errors. No loss sends a gradient to its targets."""
    require_same_shape(predictions=predictions, targets=targets)
    return tf.square(predictions - tf.stop_gradient(targets))


def huber(predictions: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Half the squared error up to an error of 1, and linear beyond (Huber, 1964)."""
    require_same_shape(predictions=predictions, targets=targets)
    error = tf.abs(predictions - tf.stop_gradient(targets))
    return tf.where(error < 1.0, 0.5 * tf.square(error), error - 0.5)


def squashed_error(raw: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
    """|tanh(raw) − actions|². A bound counts as 0.99, which tanh reaches with a slope left."""
    return tf.reduce_sum(squared(tf.tanh(raw), tf.clip_by_value(actions, -0.99, 0.99)), -1)


def quantile_huber(quantiles: tf.Tensor, targets: tf.Tensor, kappa: float = 0.01) -> tf.Tensor:
    """The loss of N quantiles `[..., N]` on samples `[..., M]` (Dabney et al., 2018, eq. 10).

    `kappa` must be small beside the targets' spread, or it learns expectiles.
    """
    count = quantiles.shape[-1]
    levels = (tf.range(count, dtype=tf.float32)[:, None] + 0.5) / count
    errors = tf.stop_gradient(targets)[..., None, :] - quantiles[..., None]
    # Huber(u) / kappa has the slope clip(u / kappa), which is all that the gradient needs.
    slopes = tf.stop_gradient(tf.clip_by_value(errors / kappa, -1.0, 1.0))
    weights = tf.where(slopes < 0, 1.0 - levels, levels)
    return tf.reduce_sum(tf.reduce_mean(weights * slopes * (errors - kappa / 2 * slopes), -1), -1)


def gaussian(means: tf.Tensor, log_variances: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
    """Twice the Gaussian negative log-likelihood, less its constant."""
    require_same_shape(means=means, log_variances=log_variances)
    return squared(means, targets) * tf.exp(-log_variances) + log_variances


def policy_gradient(log_probs: tf.Tensor, advantages: tf.Tensor) -> tf.Tensor:
    """Its gradient is minus the policy gradient (Williams, 1992)."""
    require_same_shape(log_probs=log_probs, advantages=advantages)
    return -log_probs * tf.stop_gradient(advantages)


def clipped_surrogate(log_ratios: tf.Tensor, advantages: tf.Tensor, clip: tf.Tensor) -> tf.Tensor:
    """Minus PPO's clipped objective (Schulman et al., 2017)."""
    require_same_shape(log_ratios=log_ratios, advantages=advantages)
    # The cap keeps exp() finite; a ratio of e^20 is far outside any clip range anyway.
    ratios = tf.exp(tf.minimum(log_ratios, 20.0))
    clipped = tf.clip_by_value(ratios, 1.0 - clip, 1.0 + clip)
    return -tf.minimum(ratios * advantages, clipped * advantages)
