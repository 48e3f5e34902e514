"""Advantage actor-critic (Mnih et al., 2016), synchronous."""

from __future__ import annotations

import contextlib
from typing import Any

import tensorflow as tf

from tfagents_lite.agents.actor_critic import ActorCritic, Prediction
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import losses
from tfagents_lite.parts.policy_scale import PolicyScale
from tfagents_lite.schedules import Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class A2C(ActorCritic):
    """One gradient step on the policy and the value per rollout. Serves every action space."""

    learning_rate: float | Schedule = 7e-4
    optimizer: Any = "rmsprop"
    target_kl: float | None = setting(
        default=None,
        help="adapt the policy's step size to keep the symmetric KL per update near this",
        check=checks.optional(checks.number(above=True)),
    )

    _has_output_distance = True

    def build(self) -> None:
        super().build()
        self._policy_scale = None
        if self.target_kl:
            self._policy_scale = PolicyScale(self.network.policy_variables, self.target_kl)

    def learn(self, rollout: Rollout) -> Metrics:
        with tf.GradientTape() as tape:
            prediction = self._predict_rollout(rollout, training=True)
            policy, values, _ = prediction
            with tape.stop_recording():
                returns = self._returns(rollout, prediction)
                advantages = self._advantages(rollout, returns, values)
            log_probs = policy.log_prob(rollout.actions)
            policy_loss = rollout.mean(losses.policy_gradient(log_probs, advantages))
            value_loss = rollout.mean(losses.squared(values, returns))
            entropy = rollout.mean(policy.entropy())
            loss = policy_loss + self.value_weight * value_loss
            if self.entropy_weight:
                loss -= self.current(self.entropy_weight) * entropy
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            **self._entropy_metrics(entropy),
            "explained_variance": losses.explained_variance(values, returns, rollout.valid),
            **self._step(tape, loss, rollout),
        }

    def _step(self, tape: tf.GradientTape, loss: tf.Tensor, rollout: Rollout) -> Metrics:
        """Apply the gradient, through the natural gradient and the policy scale if they are on."""
        scale, is_natural = self._policy_scale, hasattr(self.optimizer, "kl_scale")
        if not scale and not is_natural:
            return {"gradient_norm": self.minimize(tape, loss)}
        old = self._predict_rollout(rollout)
        with scale.scaling() if scale else contextlib.nullcontext():
            norm = self._updater.minimize(tape, loss, distance=lambda: self._distance(rollout, old))
        if not scale:
            return {"gradient_norm": norm}
        new = self._predict_rollout(rollout).policy
        kl = rollout.mean(old.policy.kl(new) + new.kl(old.policy))
        scale.adapt(kl, self._updater.just_applied())
        return {"gradient_norm": norm, "kl": kl, "policy_scale": scale.scale.read_value()}

    def _distance(self, rollout: Rollout, old: Prediction) -> tf.Tensor:
        """How far the outputs have moved from `old`."""
        new = self._predict_rollout(rollout)
        kl = old.policy.kl(new.policy)
        return rollout.mean(losses.squared(new.values, old.values) + self.optimizer.kl_scale * kl)
