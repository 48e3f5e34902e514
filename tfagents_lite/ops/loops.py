"""Many gradient steps inside one compiled call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

Metrics = dict[str, tf.Tensor]
_ROOM = 32


def repeat(
    step: Callable[[tf.Tensor], Metrics],
    count: Any,
    stop: Callable[[Metrics], tf.Tensor] | None = None,
) -> Metrics:
    """Run `step(i)` `count` times or until `stop`. Returns its mean metrics, and "updates" made.

    `count` may be a condition, for once or not at all.
    """
    names: list[str] = []

    def body(i: tf.Tensor, totals: tf.Tensor, going: tf.Tensor) -> tuple[tf.Tensor, ...]:
        metrics = step(i)
        names[:] = metrics
        values = [tf.cast(value, tf.float32) for value in metrics.values()]
        totals += tf.pad(tf.stack(values or [0.0]), [[0, _ROOM - max(len(values), 1)]])
        return i + 1, totals, going if stop is None else ~stop(metrics)

    start = (tf.constant(0), tf.zeros(_ROOM), tf.constant(True))
    if tf.is_tensor(count) and count.dtype == tf.bool:
        done, totals, _ = tf.cond(count, lambda: body(*start), lambda: start)
    else:
        # `i < count` and not tf.range(count), which XLA compiles again for every new count.
        done, totals, _ = tf.while_loop(lambda i, _, going: (i < count) & going, body, start)
    updates = tf.cast(done, tf.float32)
    means = totals / tf.maximum(updates, 1.0)
    return {**{name: means[i] for i, name in enumerate(names)}, "updates": updates}
