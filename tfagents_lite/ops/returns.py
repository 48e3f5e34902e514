"""Discounted returns over time-major `[T, B]` steps."""

from __future__ import annotations

import tensorflow as tf

from tfagents_lite.ops.losses import require_same_shape


def discounted_returns(
    rewards: tf.Tensor,
    terminated: tf.Tensor,
    truncated: tf.Tensor,
    next_values: tf.Tensor,
    gamma: float,
    *,
    n_step: int | None = None,
    gae_lambda: float = 1.0,
    differentiable: bool = False,
) -> tf.Tensor:
    """n-step and λ-returns (Sutton and Barto, chapter 12), with a gradient if `differentiable`.

    All tensors are float `[T, B]`, with flags as 0 and 1. `next_values[t]` is the value of the
    observation that step t led to, before any reset. A return stops at a termination, and
    bootstraps at a truncation, after `n_step` steps and at the last row. Subtract the values
    from the result to get generalised advantage estimates.
    """
    require_same_shape(
        rewards=rewards, terminated=terminated, truncated=truncated, next_values=next_values
    )
    if rewards.shape.rank != 2:
        raise ValueError(f"Returns take [time, batch] tensors, not {rewards.shape}.")
    length, finish = rewards.shape[0], (lambda x: x) if differentiable else tf.stop_gradient
    discounts = gamma * (1.0 - terminated)
    one_step = rewards + discounts * next_values
    # G[t] = own[t] + carry[t] * G[t + 1]
    not_last = tf.constant([[1.0]] * (length - 1) + [[0.0]])
    carry = discounts * gae_lambda * (1.0 - truncated) * not_last
    own = rewards + (discounts - carry) * next_values
    if n_step is not None and n_step < length:
        returns = one_step
        for _ in range(n_step - 1):
            returns = own + carry * tf.pad(returns[1:], [[0, 1], [0, 0]])
        return finish(returns)
    # Doubling the reach takes log2(T) passes. A loop of them compiles much sooner than a chain.
    times, passes = tf.range(length), (length - 1).bit_length()

    def doubled(reach: tf.Tensor, own: tf.Tensor, carry: tf.Tensor) -> tuple[tf.Tensor, ...]:
        later = tf.minimum(times + reach, length - 1)  # where that cuts, `carry` is 0 already
        return 2 * reach, own + carry * tf.gather(own, later), carry * tf.gather(carry, later)

    start = tf.constant(1), finish(own), finish(carry)
    return tf.while_loop(lambda *_: True, doubled, start, maximum_iterations=passes)[1]
