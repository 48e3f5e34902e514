"""Many gradient steps inside one compiled call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

Metrics = dict[str, tf.Tensor]


def repeat(
    step: Callable[[tf.Tensor], Metrics],
    count: Any,
    names: Sequence[str],
    stop: Callable[[Metrics], tf.Tensor] | None = None,
) -> Metrics:
    """Run `step(i)` `count` times or until `stop`. Returns mean metrics and "updates" made."""

    def body(i: tf.Tensor, totals: tf.Tensor, going: tf.Tensor) -> tuple[tf.Tensor, ...]:
        metrics = step(i)
        going = going if stop is None else ~stop(metrics)
        return i + 1, totals + tf.stack([metrics[name] for name in names]), going

    # `i < count` and not tf.range(count), which XLA compiles again for every new count.
    done, totals, _ = tf.while_loop(
        lambda i, totals, going: (i < count) & going,
        body,
        (tf.constant(0), tf.zeros(len(names)), tf.constant(True)),
    )
    updates = tf.cast(done, tf.float32)
    means = tf.unstack(totals / tf.maximum(updates, 1.0))
    return {**dict(zip(names, means, strict=True)), "updates": updates}


def once_if(condition: tf.Tensor, step: Callable[[], Metrics], names: Sequence[str]) -> Metrics:
    """`repeat` for a count of 0 or 1."""

    def run() -> tf.Tensor:
        metrics = step()
        return tf.stack([*(metrics[name] for name in names), 1.0])

    values = tf.cond(condition, run, lambda: tf.zeros(len(names) + 1))
    return dict(zip((*names, "updates"), tf.unstack(values), strict=True))
