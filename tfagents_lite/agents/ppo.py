"""Proximal policy optimisation (Schulman et al., 2017)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Metrics, Observations
from tfagents_lite.schedules import InverseTime, Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class PPO(Agent, include=(parts.Returns, parts.ActorCritic, parts.Saturation, parts.Memory)):
    """Several epochs of minibatch steps on a clipped objective. Serves every action space."""

    gamma: float = 0.995
    # Late steps of the early size flip the likeliest action, and the greedy policy then loops.
    learning_rate: float | Schedule = Piecewise(
        [(0, 1.5e-3), (100_000, 5e-4), (300_000, 1.2e-4), (10_000_000, 5e-5)]
    )
    activation: str = "relu"
    layer_norm: bool = True
    rollout_length: int = setting(default=128, search=[32, 64, 128, 256])
    gae_lambda: float = 0.95
    normalize_advantages: bool = True
    normalize_observations: bool = True
    normalize_rewards: bool = True
    shared_luck: bool = True
    entropy_weight: float | Schedule = InverseTime(0.02, 100_000)
    # Wider noise drives the mean past what a system can do, where all actions are alike.
    initial_std: float = 0.3
    std_speed: float = 3.0
    bound_weight: float = 1.0
    # Once the noise is narrow, a little leads back from there, and more would hold actions back.
    action_decay: float | Schedule = InverseTime(0.3, 10_000)
    epochs: int = setting(
        default=10, help="passes over each rollout", check=checks.integer(), search=[3, 6, 10]
    )
    batch_size: int = setting(
        default=256,
        help="steps per minibatch; an agent with memory takes whole sequences, at least one",
        check=checks.integer(),
    )
    clip_ratio: float | Schedule = setting(
        default=0.2, help="how far a probability ratio may move from 1", check=checks.rate()
    )
    target_kl: float | None = setting(
        default=0.015,
        help="stop a rollout's epochs once the KL to the old policy passes 1.5 times this",
        check=checks.optional(checks.number(above=True)),
    )

    # With a value for each state the critic has little bias, so more of the noise can go.
    tabular_defaults: ClassVar[Mapping[str, Any]] = {"gae_lambda": 0.8}

    @classmethod
    def suited_to(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        suited = super().suited_to(settings)
        if settings["network"]:  # whose dropout could pass the limit before any step
            suited["target_kl"] = None
        return suited

    def build(self) -> None:
        self._model, self._returns = parts.ActorCritic(self), parts.Returns(self)
        self.network, self._saturation = self._model.network, parts.Saturation(self)
        self._updater = parts.Updater(
            self, self.network, optimizer=self.optimizer, accumulate=self.accumulate
        )

    def named_state(self) -> Mapping[str, Any]:
        return {
            "popart": self._model.scale,
            "siblings": self._model.siblings,
            "updater": self._updater,
        }

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A sample from the policy or, without noise, its most likely action."""
        return self._model.choose(observations, state, noise)

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._model.views(observations, state)

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        return self._model.imitation_loss(rollout, returns)

    def learn(self, rollout: Rollout) -> Metrics:
        """Fix the advantages (eq. 11) and old probabilities, then pass over minibatches."""
        model = self._model
        old = model.predict(rollout)
        returns = self._returns(rollout, model.next_values(rollout, old))
        normalized = model.scale.normalize(returns)
        advantages = model.advantages(rollout, normalized - old.values)
        fixed = (
            model.acted_log_probs(rollout, old),
            old.policy.log_prob(rollout.actions),  # the same, unless `overlap` made acting late
            advantages,
            model.scale.adapt(returns, rollout.valid),
        )
        minibatch, count = rollout.minibatches(fixed, self.batch_size, self.epochs, self.random())
        stop = None if self.target_kl is None else lambda found: ~self._is_near(found["moved"])
        before = self._updater.count()
        metrics = ops.repeat(lambda index: self._update(*minibatch(index)), count, stop)
        del metrics["moved"]
        self.histogram("targets", normalized)
        self.histogram("values", old.values)
        return {
            **metrics,
            "updates": self._updater.count() - before,  # without the one that target_kl refused
            **model.entropy_metrics(metrics["entropy"]),
            **model.luck_metrics(),
            "explained_variance": ops.explained_variance(old.values, normalized, rollout.valid),
        }

    def _update(self, batch: Rollout, fixed: tuple[tf.Tensor, ...]) -> Metrics:
        """Descend −min(r·A, clip(r)·A) + c·(G − V)² − β·H(π), with r = π / π_old (eq. 7 and 9)."""
        acted_log_probs, old_log_probs, advantages, targets = fixed
        clip = self.current(self.clip_ratio)
        with tf.GradientTape() as tape:
            policy, values, _ = self._model.predict(batch, training=True)
            log_probs = policy.log_prob(batch.actions)
            log_ratios = log_probs - acted_log_probs
            policy_loss = batch.mean(ops.clipped_surrogate(log_ratios, advantages, clip))
            value_loss = batch.mean(ops.squared(values, targets))
            entropy = batch.mean(policy.entropy())
            loss = policy_loss + self.value_weight * value_loss - self._model.entropy_bonus(entropy)
            loss += self._saturation.penalty(policy, batch)
        moved = batch.mean(_kl_estimates(log_probs - old_log_probs))
        is_wanted = self._is_near(moved) if self.target_kl is not None else None
        with self._saturation.pacing(self.network.log_std):
            norm = self.minimize(tape, loss, only_if=is_wanted)
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            "entropy": entropy,
            "kl": batch.mean(_kl_estimates(log_ratios)),
            "moved": moved,
            "clip_fraction": batch.mean(tf.cast(tf.abs(_change(log_ratios)) > clip, tf.float32)),
            "gradient_norm": norm,
        }

    def _is_near(self, kl: tf.Tensor) -> tf.Tensor:
        return kl / 1.5 <= self.target_kl


def _change(log_ratios: tf.Tensor) -> tf.Tensor:
    """r − 1."""
    return tf.exp(tf.minimum(log_ratios, 20.0)) - 1.0


def _kl_estimates(log_ratios: tf.Tensor) -> tf.Tensor:
    """They are never negative."""
    return _change(log_ratios) - log_ratios
