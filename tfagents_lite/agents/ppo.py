"""Proximal policy optimisation (Schulman et al., 2017)."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tfagents_lite.agents.actor_critic import ActorCritic
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import losses
from tfagents_lite.ops.loops import repeat
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting

_METRICS = ("loss", "policy_loss", "value_loss", "entropy", "kl", "clip_fraction", "gradient_norm")


class Targets(NamedTuple):
    log_probs: tf.Tensor
    returns: tf.Tensor
    advantages: tf.Tensor


class PPO(ActorCritic):
    """Several epochs of minibatch steps on a clipped objective. Serves every action space."""

    rollout_length: int = 128
    gae_lambda: float = 0.95
    normalize_advantages: bool = True
    epochs: int = setting(default=6, help="passes over each rollout", check=checks.integer())
    batch_size: int = setting(
        default=256,
        help="steps per minibatch; an agent with memory takes whole sequences, at least one",
        check=checks.integer(),
    )
    clip_ratio: float | Schedule = setting(
        default=0.2, help="how far a probability ratio may move from 1", check=checks.rate()
    )
    target_kl: float | None = setting(
        default=None,
        help="stop a rollout's epochs once the KL to the old policy passes 1.5 times this",
        check=checks.optional(checks.number(above=True)),
    )

    def build(self) -> None:
        if self.accumulate != 1:
            raise SettingError("PPO does not accumulate; raise batch_size or rollout_length.")
        super().build()

    def learn(self, rollout: Rollout) -> Metrics:
        old = self._predict_rollout(rollout)
        returns = self._returns(rollout, old)
        advantages = self._advantages(rollout, returns, old.values)
        targets = Targets(old.policy.log_prob(rollout.actions), returns, advantages)
        explained = losses.explained_variance(old.values, returns, rollout.valid)

        # Minibatches are columns. Without memory, every step may be a column of its own.
        state, steps = rollout.state, (rollout._replace(state=()), targets)
        if not self.state_size:
            steps = tf.nest.map_structure(_as_one_row, steps)
        length, columns = steps[1].returns.shape
        size = min(max(self.batch_size // length, 1), columns)
        per_epoch = columns // size
        if size < columns:
            shuffled = tf.argsort(self.random().uniform([self.epochs, columns]))
            minibatches = tf.reshape(shuffled[:, : per_epoch * size], [-1, size])

        def step(index: tf.Tensor) -> Metrics:
            if size == columns:
                return self._update(steps[0]._replace(state=state), steps[1])
            chosen = minibatches[index]
            part, wanted = tf.nest.map_structure(lambda x: tf.gather(x, chosen, axis=1), steps)
            return self._update(
                part._replace(state=tf.gather(state, chosen) if self.state_size else state), wanted
            )

        stop = (lambda metrics: ~self._is_near(metrics["kl"])) if self.target_kl else None
        before = self.optimizer.iterations.value.read_value()
        metrics = repeat(step, self.epochs * per_epoch, _METRICS, stop)
        return {
            **metrics,
            "updates": self.optimizer.iterations - before,  # without the one that target_kl refused
            **self._entropy_metrics(metrics["entropy"]),
            "explained_variance": explained,
        }

    def _update(self, batch: Rollout, targets: Targets) -> Metrics:
        clip = self.current(self.clip_ratio)
        with tf.GradientTape() as tape:
            policy, values, _ = self._predict_rollout(batch, training=True)
            log_ratios = policy.log_prob(batch.actions) - targets.log_probs
            policy_loss = batch.mean(losses.clipped_surrogate(log_ratios, targets.advantages, clip))
            value_loss = batch.mean(losses.squared(values, targets.returns))
            entropy = batch.mean(policy.entropy())
            loss = policy_loss + self.value_weight * value_loss
            if self.entropy_weight:
                loss -= self.current(self.entropy_weight) * entropy
        change = tf.exp(tf.minimum(log_ratios, 20.0)) - 1.0
        kl = batch.mean(change - log_ratios)  # an estimate that is never negative
        norm = self._updater.minimize(
            tape, loss, only_if=self._is_near(kl) if self.target_kl else None
        )
        clipped = batch.mean(tf.cast(tf.abs(change) > clip, tf.float32))
        return dict(
            zip(_METRICS, (loss, policy_loss, value_loss, entropy, kl, clipped, norm), strict=True)
        )

    def _is_near(self, kl: tf.Tensor) -> tf.Tensor:
        return kl <= 1.5 * (self.target_kl or 0.0)


def _as_one_row(steps: tf.Tensor) -> tf.Tensor:
    return tf.reshape(steps, [1, -1]) if steps.shape.rank == 2 else to_rows(steps)[None]
