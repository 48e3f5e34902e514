"""One update from packed rows, undone if anything in it was not finite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.data.layout import INFO, METRICS, REPORT_SIZE, Layout
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import DivergenceError, SettingError
from tfagents_lite.networks import convolutions
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.state import Kind, State
from tfagents_lite.schedules import Schedule

_PRIME = 16_777_213  # the largest that float32 holds exactly


class TrainStep:
    def __init__(self, context: Context, layout: Layout) -> None:
        self._context, self._layout = context, layout
        self.metric_names: list[str] = []  # it only grows, so that a name keeps its column

    def guard(self, state: Sequence[State]) -> None:
        """Name the variables to roll back. Those that are infinite on purpose are not watched."""
        self._guarded = [s.variable for s in state if s.kind is not Kind.REPLAY]
        floats = [variable for variable in self._guarded if variable.dtype == tf.float32]
        watched = {id(variable): variable for variable in floats if not np.isinf(variable).any()}
        # Looking at every weight costs a small agent a fifth of its speed. Where only parts write
        # them, one vector of changes per updater tells as much.
        self._changes = []
        if type(self._context.agent).__module__.startswith("tfagents_lite."):
            self._changes = [u.change.value for u in self._context.updaters if u.change is not None]
            for part in self._context.parts:
                for variable in part.derived():
                    watched.pop(id(variable), None)
        self._watched = [*watched.values()]

    def __call__(
        self, rows: Sequence[tf.Tensor], allowed: Any = True, acted: Any = None
    ) -> tf.Tensor:
        self._context.as_acted = acted
        starts = [variable.read_value() for variable in self._guarded]
        rollout = self._unpack(rows)
        metrics = self._learn(rollout)
        self.metric_names += [name for name in metrics if name not in self.metric_names]
        values = [tf.cast(metrics.get(name, 0.0), tf.float32) for name in self.metric_names]
        if len(values) > REPORT_SIZE - METRICS or any(v.shape.rank != 0 for v in values):
            raise SettingError(
                f"learn must return a dict of at most {REPORT_SIZE - METRICS} scalars."
            )
        sums = [tf.reduce_sum(variable * 1e-10) for variable in self._watched]
        sums += [tf.tensordot(change, change, 1) for change in self._changes]
        kept = tf.reduce_all(tf.math.is_finite(tf.stack(values + sums))) & allowed
        # XLA fuses these selects into the updates themselves; a tf.cond would copy everything.
        for variable, start in zip(self._guarded, starts, strict=True):
            variable.assign(tf.where(kept, variable, start))
        report = tf.stack([tf.cast(kept, tf.float32), _checksum(rollout), *values])
        return tf.pad(report, [[0, REPORT_SIZE - report.shape[0]]])

    def set_rates(self, keep: bool = False) -> None:
        """Give the optimizers the next update's rate: the setting's, or else the main one's."""
        context, rate = self._context, self._context.values["learning_rate"]
        rate = optimizers.rate_variable(context.agent.optimizer) if rate is None or keep else rate
        if rate is None:
            return
        rate = context.agent.current(rate)
        for updater in context.updaters:
            own = optimizers.rate_variable(updater.optimizer)
            if updater.shares_rate and own is not None:
                own.assign(tf.cast(rate, own.dtype))

    def _learn(self, rollout: Rollout) -> dict[str, tf.Tensor]:
        context, agent = self._context, self._context.agent
        context.penalties.clear()
        if context.reward_scaler:
            context.reward_scaler.update(rollout, agent.gamma)
            rollout = rollout._replace(rewards=rollout.rewards / context.reward_scale())
        with convolutions.as_products(() if agent.run_eagerly else context.layers()):
            metrics = dict(agent.learn(rollout))
        metrics.setdefault("learning_rate", tf.convert_to_tensor(agent.optimizer.learning_rate))
        # Afterwards, so that learning saw observations scaled as they were when acting.
        context.encoder.update(rollout.observations, rollout.valid)
        context.steps.assign_add(rollout.valid.shape.num_elements())
        if isinstance(context.values["learning_rate"], Schedule):
            self.set_rates()
        return metrics

    def divergence(self, report: np.ndarray, steps: int) -> DivergenceError:
        for change in self._changes:
            change.assign(tf.zeros_like(change))
        values = zip(self.metric_names, report[METRICS:], strict=False)
        culprits = ", ".join(name for name, value in values if not np.isfinite(value))
        return DivergenceError(
            f"Not finite after step {steps:,}: {culprits or 'the weights'}. That update was not "
            "applied. Likely causes: a learning_rate that is too high; very large rewards or "
            "observations (see normalize_rewards and normalize_observations); a network that "
            "takes the log of, or divides by, zero."
        )

    def _unpack(self, rows: Sequence[tf.Tensor]) -> Rollout:
        layout = self._layout
        outcome = tf.unstack(rows[0][..., layout.outcome][..., :INFO], axis=-1)
        rewards, terminated, truncated, valid, first = outcome
        return Rollout(
            observations=layout.observations(rows),
            actions=rows[0][..., layout.action],
            rewards=rewards,
            next_observations=layout.observations(rows, following=True),
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            first=first,
            raw_rewards=rewards,
            state=rows[0][0, :, layout.state],
            states=rows[0][..., layout.state] if layout.state_size else (),
        )


def _checksum(rollout: Rollout) -> tf.Tensor:
    """Lets the host notice observations that never change, without fetching them."""
    # Of the bits, since beside a large number a small one's changes would be rounded away.
    blocks = [block[:, 0] for block in rollout.observations]
    bits = [
        tf.bitcast(b, tf.int32) if b.dtype.is_floating else tf.cast(b, tf.int32) for b in blocks
    ]
    hashes = tf.add_n([tf.reduce_sum(b * tf.range(1, 2 * b.shape[-1], 2), -1) for b in bits])
    # Infinity says that they change within this rollout.
    changes = tf.reduce_any(tf.not_equal(hashes, hashes[0]))
    return tf.where(changes, np.inf, tf.cast(hashes[0] % _PRIME, tf.float32))
