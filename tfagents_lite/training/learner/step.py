"""One update, undone if anything in it was not finite."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import INFO, METRICS, REPORT_SIZE, Layout
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.envs.tensor_batch import Departure
from tfagents_lite.errors import DivergenceError, SettingError
from tfagents_lite.networks import convolutions
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.ops.shapes import flatten
from tfagents_lite.parts.narrowing import narrowly
from tfagents_lite.parts.replay.replay import Replay
from tfagents_lite.parts.state import Kind
from tfagents_lite.programs import graphs
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.holdings import layers_in, state_of

_FEW = 256
_PRIME = 16_777_213  # the largest that float32 holds exactly


class GuardedStep:
    """Any way of learning, as a function that gives a report; `names` are those of its metrics."""

    def __init__(self, agent: Algorithm, names: list[str]) -> None:
        self._agent, self._context, self.names = agent, agent.part_context, names
        self._held = [s.variable for s in state_of(agent) if s.kind is not Kind.REPLAY]
        # Those that are infinite on purpose are not watched.
        self._floats = [v for v in self._held if v.dtype == tf.float32 and not np.isinf(v).any()]

    def guard(self, learn: Callable[[], Metrics], allowed: Any = True, checksum: Any = 0.0) -> Any:
        context, agent = self._context, self._agent
        starts = [variable.read_value() for variable in self._held]
        context.penalties.clear()
        is_plain = agent.run_eagerly or "CPU" not in context.draws.device
        with convolutions.as_products(() if is_plain else layers_in(agent)):
            metrics = learn()
        context.penalties.clear()
        self.names += [name for name in metrics if name not in self.names]  # each keeps its column
        values = [tf.cast(metrics.get(name, 0.0), tf.float32) for name in self.names]
        if len(values) > REPORT_SIZE - METRICS or any(v.shape.rank != 0 for v in values):
            raise SettingError(
                f"learn must return a dict of at most {REPORT_SIZE - METRICS} scalars."
            )
        # Looking at every weight costs a small agent a fifth of its speed. For those that only an
        # updater writes, its one vector of changes tells as much.
        changes = [u.change.value for u in context.updaters if u.change is not None]
        watched = graphs.written(self._floats) if tf.inside_function() else self._floats
        # Plain sums: scaled ones are several times slower.
        # Small ones are looked at together, since each sum is one more kernel to compile.
        sums = [x if x.shape.num_elements() <= _FEW else tf.reduce_sum(x) for x in watched]
        sums += [tf.tensordot(change, change, 1) for change in changes]
        kept = tf.reduce_all(tf.math.is_finite(flatten(values + sums))) & allowed
        # XLA fuses these selects into the updates themselves; a tf.cond would copy everything.
        with tf.name_scope(graphs.VOUCHED):
            for variable, start in zip(self._held, starts, strict=True):
                variable.assign(tf.where(kept, variable, start))
        context.advance()
        report = tf.stack([tf.cast(kept, tf.float32), checksum, *values])
        return tf.pad(report, [[0, REPORT_SIZE - report.shape[0]]])

    def divergence(self, report: np.ndarray, when: str) -> DivergenceError:
        for change in (u.change for u in self._context.updaters if u.change is not None):
            change.assign(tf.zeros_like(change))
        values = zip(self.names, report[METRICS:], strict=False)
        culprits = ", ".join(name for name, value in values if not np.isfinite(value))
        return DivergenceError(
            f"Not finite after {when}: {culprits or 'the weights'}. That update was not "
            "applied. Likely causes: a learning_rate that is too high; very large rewards or "
            "observations (see normalize_rewards and normalize_observations); a network that "
            "takes the log of, or divides by, zero."
        )


class TrainStep(GuardedStep):
    """`learn`, from the packed rows of a rollout."""

    def __init__(self, agent: Algorithm, names: list[str], layout: Layout) -> None:
        super().__init__(agent, names)
        self._layout = layout

    def __call__(
        self,
        rows: Sequence[tf.Tensor],
        allowed: Any = True,
        acted: Any = None,
        departure: Departure | None = None,
    ) -> Any:
        self._context.as_acted, self._context.departure = acted, departure
        rollout = self._unpack(rows)
        return self.guard(lambda: self._learn(rollout), allowed, _checksum(rollout))

    def _learn(self, rollout: Rollout) -> Metrics:
        context, agent = self._context, self._agent
        shaped = context.take_in(rollout)
        # Replay stores whole rows, and narrows its own batches.
        stores = any(isinstance(part, Replay) for part in context.parts)
        metrics = dict(agent.learn(shaped) if stores else narrowly(context, agent.learn, shaped))
        metrics.setdefault("learning_rate", tf.convert_to_tensor(agent.optimizer.learning_rate))
        # Afterwards, so that learning saw observations scaled as they were when acting.
        context.encoder.update(rollout.observations, rollout.valid)
        context.steps.assign_add(rollout.valid.shape.num_elements())
        return metrics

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
            costs=rows[0][..., layout.costs] if layout.cost_keys else (),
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
