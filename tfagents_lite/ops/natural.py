"""The natural-gradient direction by conjugate gradient (Amari, 1998; Martens, 2010)."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import tensorflow as tf

from tfagents_lite.ops.shapes import flatten, unflatten

Product = Callable[[tf.Tensor], tf.Tensor]
_ZERO = tf.UnconnectedGradients.ZERO


def _dot(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(a * b)


def conjugate_gradient(product: Product, b: tf.Tensor, steps: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Solve `A x = b` for positive definite A. Returns x and `A x`."""
    # Solving for a unit vector makes the tolerance relative, however small b is.
    scale = tf.reduce_max(tf.abs(b))
    unit = tf.math.divide_no_nan(b, scale)

    def iterate(x: tf.Tensor, residual: tf.Tensor, search: tf.Tensor) -> tuple[tf.Tensor, ...]:
        image, size = product(search), _dot(residual, residual)
        curvature = _dot(search, image)
        length = tf.where(curvature > 0, tf.math.divide_no_nan(size, curvature), 0.0)
        residual -= length * image
        return x + length * search, residual, residual + _dot(residual, residual) / size * search

    x, residual, _ = tf.while_loop(
        lambda x, residual, search: _dot(residual, residual) > 1e-12,
        iterate,
        (tf.zeros_like(b), unit, unit),
        maximum_iterations=steps,
    )
    return x * scale, (unit - residual) * scale


def curvature_product(
    distance: Callable[[], tf.Tensor], variables: Sequence[tf.Variable]
) -> Product:
    """v ↦ F v, with F the Hessian of `distance`, by double backpropagation."""

    def product(vector: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                value = distance()
            slope = _dot(flatten(inner.gradient(value, variables, None, _ZERO)), vector)
        return flatten(outer.gradient(slope, variables, None, _ZERO))

    return product


def natural_direction(
    gradients: Sequence[tf.Tensor],
    product: Product,
    damping: float,
    steps: int,
    target_distance: float | None,
) -> list[tf.Tensor]:
    """`(F + damping·I)⁻¹ g`, scaled so that `½ xᵀF x` is `target_distance` if one is given."""
    gradient = flatten(gradients)
    if target_distance:
        gradient = tf.math.divide_no_nan(gradient, tf.reduce_max(tf.abs(gradient)))
    x, image = conjugate_gradient(lambda v: product(v) + damping * v, gradient, steps)
    if target_distance:
        # The floor stops a direction that F barely sees from growing without bound.
        curvature = tf.maximum(_dot(x, image - damping * x), 1e-3 * _dot(x, image))
        x *= tf.sqrt(tf.math.divide_no_nan(2.0 * target_distance, curvature))
    return unflatten(x, gradients)
