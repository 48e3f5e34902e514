"""Advantage actor-critic (Mnih et al., 2016), synchronous."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Metrics, Observations
from tfagents_lite.schedules import InverseTime, Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class A2C(Agent, include=(parts.Returns, parts.ActorCritic, parts.Memory)):
    """One gradient step on the policy and the value per rollout. Serves every action space."""

    gamma: float = 0.995
    learning_rate: float | Schedule = InverseTime(2e-3, 200_000)
    activation: str = "relu"
    layer_norm: bool = True
    rollout_length: int = setting(default=16, search=[5, 8, 16, 32, 64])
    gae_lambda: float = 0.9
    normalize_observations: bool = True
    normalize_rewards: bool = True
    shared_luck: bool = True
    # Once play is perfect, advantages vanish, and Adam would follow any bonus that was left.
    entropy_weight: float | Schedule = Linear(0.002, 0.0, 100_000)
    target_kl: float | None = setting(
        default=None,
        help="adapt the policy's step size to keep the symmetric KL per update near this",
        check=checks.optional(checks.number(above=True)),
        live="value",
    )

    supports_natural_gradient = True

    def build(self) -> None:
        self._model, self._returns = parts.ActorCritic(self), parts.Returns(self)
        self.network = self._model.network
        self._updater = parts.Updater(
            self, self.network, optimizer=self.optimizer, accumulate=self.accumulate
        )
        self._kappa = parts.PolicyScale(self.network.policy_variables) if self.target_kl else None

    def named_state(self) -> Mapping[str, Any]:
        return {
            "popart": self._model.scale,
            "siblings": self._model.siblings,
            "policy_scale": self._kappa,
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
        """Descend −log π(a|s)·(G − V) + c·(G − V)² − β·H(π) (algorithm S3)."""
        model = self._model
        with tf.GradientTape() as tape:
            policy, values, _ = prediction = model.predict(rollout, training=True)
            with tape.stop_recording():
                returns = self._returns(rollout, model.next_values(rollout, prediction))
                targets = model.scale.normalize(returns)
                advantages = model.advantages(rollout, targets - values)
            log_probs = policy.log_prob(rollout.actions)
            policy_loss = rollout.mean(ops.policy_gradient(log_probs, advantages))
            value_loss = rollout.mean(ops.squared(values, targets))
            entropy = rollout.mean(policy.entropy())
            loss = policy_loss + self.value_weight * value_loss - model.entropy_bonus(entropy)
        stepped = self._step(tape, loss, rollout)
        model.scale.adapt(returns, rollout.valid)
        self.histogram("targets", targets)
        self.histogram("values", values)
        return {
            "loss": loss,
            "policy_loss": policy_loss,
            "value_loss": value_loss,
            **model.entropy_metrics(entropy),
            **model.luck_metrics(),
            "explained_variance": ops.explained_variance(values, targets, rollout.valid),
            **stepped,
        }

    def _step(self, tape: tf.GradientTape, loss: tf.Tensor, rollout: Rollout) -> Metrics:
        """Apply the gradient, through the natural gradient and the policy scale if they are on."""
        kappa, optimizer = self._kappa, getattr(self.optimizer, "inner_optimizer", self.optimizer)
        if not kappa and not hasattr(optimizer, "kl_scale"):
            return {"gradient_norm": self.minimize(tape, loss)}
        old = self._model.predict(rollout)

        def distance() -> tf.Tensor:
            new = self._model.predict(rollout)
            kl = old.policy.kl(new.policy)
            return rollout.mean(ops.squared(new.values, old.values) + optimizer.kl_scale * kl)

        with kappa.scaling() if kappa else contextlib.nullcontext():
            norm = self.minimize(tape, loss, distance=distance)
        if not kappa:
            return {"gradient_norm": norm}
        new = self._model.predict(rollout).policy
        kl = rollout.mean(old.policy.kl(new) + new.kl(old.policy))
        kappa.adapt(kl, self.target_kl, self._updater.just_applied())
        return {"gradient_norm": norm, "kl": kl, "policy_scale": kappa.scale.read_value()}
