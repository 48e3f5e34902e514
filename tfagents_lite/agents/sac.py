"""Soft actor-critic (Haarnoja et al., 2018), and with quantiles TQC (Kuznetsov et al., 2020)."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Batch, Metrics, Observations
from tfagents_lite.schedules import InverseTime, Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class SAC(Agent, include=(parts.Replay, parts.ActionNoise, parts.Quantiles)):
    """Twin critics and a stochastic policy, for discrete choices, bounded amounts, or both.

    `network` is the policy and `critics` the pair of Q functions.
    """

    learning_rate: float | Schedule = InverseTime(1.5e-3, 50_000)
    max_grad_norm: float | None = None
    activation: str = "relu"
    layer_norm: bool = True
    normalize_observations: bool = True
    normalize_rewards: bool = True
    batch_size: int = 128
    train_every: int = 1
    update_boost: float | Schedule | None = Piecewise([(5000, 8.0), (10_000, 1.0)])
    steps_per_call: int | None = 4
    learning_starts: int = 1000  # boosted updates on fewer steps can fix a bad habit for long
    n_step: int = 3
    n_envs: int = 1
    noise_correlation: float = setting(default=0.0, search=[0.0, 0.5, 0.9])
    tau: float = setting(
        default=0.02,
        help="how far the targets move each time",
        check=checks.number(0, 1, above=True),
        search=[0.005, 0.01, 0.02],
    )
    target_update_every: int = setting(
        default=1,
        help="updates between moves of the target critics",
        check=checks.integer(),
        count=True,
    )
    initial_alpha: float = setting(
        default=0.2,
        help="the entropy temperature's first value; with normalize_rewards, in rewards' spreads",
        check=checks.number(above=True),
        search=[0.03, 0.2, 1.0],
    )
    target_entropy: float | None = setting(
        default=None,
        help="of continuous actions, steered by the temperature; None is minus their number",
        check=checks.optional(checks.number(-math.inf)),
    )
    target_choice_entropy: float | None = setting(
        default=None,
        help="of discrete choices, as a share of the most that the legal ones allow; None is 0.2",
        check=checks.optional(checks.number(0, 0.99, above=True)),
    )
    drop_quantiles: int | None = setting(
        default=None,
        help="each critic's highest quantiles that targets leave out; None is one in 12",
        check=checks.optional(checks.integer(0)),
        needs="quantiles",
    )
    batch_norm: bool = setting(
        default=False,
        help="BatchNormalization in the critics, which takes more time and fewer steps",
        check=checks.flag,
    )

    @classmethod
    def sized_for(cls, budget: int, given: Collection[str]) -> dict[str, Any]:
        sized = super().sized_for(budget, given)
        if {"network", "image_convolutions"} & {*given}:
            return sized
        return sized | {"batch_norm": True} | ({"hidden": (192, 192)} if budget >= 20_000 else {})

    @classmethod
    def suited_to(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        suited = super().suited_to(settings)
        if settings["batch_norm"]:
            suited["unit_norm"] = True
        return suited

    def build(self) -> None:
        self._noise = parts.ActionNoise(self, with_choices=True)
        self._values = parts.Quantiles(self)
        sizes, continuous = self.actions.sizes, self.actions.continuous
        self.network = self.make_network(policy=ops.SoftPolicy.size(sizes, continuous))
        self.critics = self.make_critics(
            2, self._values.count, sum(sizes) + continuous, self.batch_norm
        )
        self._target = parts.Target(self, self.critics)
        heads = [self.critics.get_layer(f"{index}_head") for index in range(2)]
        self._scale = parts.ValueScale(self, heads, self._target)
        # Amounts and choices each have a temperature, and these prefixes in the history.
        self._kinds = [""] * bool(continuous) + ["choice_"] * bool(sizes)
        first = np.full([2] if sizes and continuous else [], math.log(self.initial_alpha))
        self._log_alpha = keras.Variable(first, dtype="float32")
        parts.Updater(self, [self.network, self._log_alpha], optimizer=self.optimizer)
        self._critic_updater = parts.Updater(self, self.critics)
        self._replay = parts.Replay(self)

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Options, then tanh(μ + σ·n) for them; without noise, the likeliest and tanh(μ)."""
        policy = self._policy(observations)
        if noise is None:
            return policy.choose(), state
        normal, state = self._noise.draw(state, noise)
        actions, options = policy.choose(normal, noise), policy.any_options(noise)
        return self._noise.warm_up(actions, normal, self.learning_starts, options), state

    def learn(self, rollout: Rollout) -> Metrics:
        """Store the steps, then update from replay."""
        self._replay.add(rollout)
        return self._replay.repeat(self._update)

    def _update(self, batch: Batch) -> Metrics:
        """A step each for the critics (eq. 5), the policy (eq. 9) and the temperature (eq. 18)."""
        scale, random = self._scale, self.random()
        alpha = tf.exp(self._log_alpha.value) * scale.reward_unit()
        # y = r + γ·(Q⁻(s′, a′) − α·log π(a′|s′))
        actions, log_probs = self._policy(batch.next_observations).sample(random)
        taken = batch.observations, batch.actions
        following, size = (batch.next_observations, actions), actions.shape[0]
        if self.batch_norm:  # both pairs must meet the same statistics (Bhatt et al., 2024)
            taken = following = tf.nest.map_structure(lambda *x: tf.concat(x, 0), taken, following)
        next_q = self._q(self._target, *following, batch_statistics=self.batch_norm)
        next_q = self._cautious(next_q[-size:])
        bonus = -tf.reduce_sum(alpha * log_probs, -1, keepdims=True)
        returns = batch.returns(scale.denormalize(next_q) + bonus, self.gamma)
        targets = scale.adapt(returns, batch.weights)
        with tf.GradientTape() as tape:
            q = self._q(self.critics, *taken, training=True)[:size]
            errors = [self._values.loss(twin, targets) for twin in tf.split(q, 2, -1)]
            critic_loss = batch.mean(0.5 * tf.add_n(errors))
        critic_norm = self._critic_updater.minimize(tape, critic_loss)

        weight = alpha / scale.return_unit()  # α in the units of the critics' outputs
        with tf.GradientTape() as tape:
            policy = self._policy(batch.observations, training=True)
            actions, log_probs, shares = policy.candidates(random)
            values = self._value(self._q(self.critics, batch.observations, actions))
            costs = tf.reduce_sum(weight * log_probs, -1) - tf.reshape(values, shares.shape)
            policy_loss = ops.weighted_mean(tf.reduce_sum(shares * costs, 0), batch.weights)
            entropies = tf.unstack(-tf.reduce_sum(shares[..., None] * log_probs, 0), axis=-1)
            entropy = tf.stack([ops.weighted_mean(own, batch.weights) for own in entropies])
            excess = tf.stop_gradient(entropy - self._target_entropies(policy, batch))
            loss = policy_loss + tf.reduce_sum(self._log_alpha.value * excess)
        norm = tf.norm([critic_norm, self.minimize(tape, loss)])
        self._target.follow()

        self._replay.prioritize(batch, tf.reduce_mean(q, -1) - tf.reduce_mean(targets, -1))
        alpha = tf.reshape(weight * scale.unit(), [-1])  # and in the environment's
        return {
            "critic_loss": critic_loss,
            "policy_loss": policy_loss,
            **{f"{kind}entropy": entropy[i] for i, kind in enumerate(self._kinds)},
            **{f"{kind}alpha": alpha[i] for i, kind in enumerate(self._kinds)},
            "reward_bonus": tf.reduce_sum(alpha * entropy),
            "gradient_norm": norm,
            **scale.metrics(q, targets),
        }

    def named_state(self) -> Mapping[str, Any]:
        own = {"critics": self.critics, "target": self._target, "log_alpha": self._log_alpha}
        return {
            **own,
            "popart": self._scale,
            "critic_updater": self._critic_updater,
            "replay": self._replay,
        }

    def check_settings(self, given: Collection[str]) -> None:
        for name, meaning, kind, is_present in (
            ("target_entropy", -1.0 * self.actions.continuous, "continuous", "" in self._kinds),
            ("target_choice_entropy", 0.2, "discrete", "choice_" in self._kinds),
        ):
            if is_present:
                self.resolved(name, meaning)
            elif self.settings[name] is not None:
                raise SettingError(f"{name} needs {kind} actions. Drop it.")
        self._kept = self._values.count - self.resolved("drop_quantiles", self._values.count // 12)
        if self._kept < 1:
            raise SettingError("drop_quantiles must be less than quantiles.")

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Move the policy to the logged action, with a spread to explore with, and Q to returns."""
        losses = self._policy(rollout.observations, training=True).imitation_losses(rollout.actions)
        loss = rollout.mean(losses)
        if returns is None:
            return loss
        q = self._q(self.critics, rollout.observations, rollout.actions, training=True)
        twins = tf.unstack(tf.reshape(q, [-1, 2, self._values.count]), axis=1)
        targets = tf.reshape(self._scale.normalize(returns), [-1, 1])
        errors = tf.add_n([self._values.loss(twin, targets, ops.huber) for twin in twins])
        return loss + rollout.mean(tf.reshape(errors, losses.shape)) / self._values.count

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        policy = self._policy(observations)
        q = self._scale.in_reward_units(self._q(self.critics, observations, policy.choose()))
        views = {"value": self._value(q)}
        if self._values.quantiles:
            views["quantiles"] = tf.reduce_mean(tf.sort(tf.split(q, 2, -1)), 0)
        if self.actions.sizes:
            views["action_probabilities"] = policy.probabilities()
        return views

    def quantiles(self, observation: Any) -> np.ndarray:
        """With the `quantiles` setting: the greedy action's return's quantiles, in reward units."""
        return self.inspected("quantiles", observation)

    def _policy(self, observations: Observations, **options: Any) -> ops.SoftPolicy:
        parameters = self.forward(self.network, observations, **options)["policy"]
        parameters = self.with_prior(parameters, observations)
        shape = self.actions.sizes, self.actions.continuous
        return ops.SoftPolicy(parameters, *shape, self.action_mask(observations))

    def _q(self, critics: Any, observations: Any, actions: tf.Tensor, **options: Any) -> tf.Tensor:
        actions = ops.SoftPolicy.one_hot(actions, self.actions.sizes)
        return self.forward(critics, observations, actions, **options)

    def _target_entropies(self, policy: ops.SoftPolicy, batch: Batch) -> tf.Tensor:
        targets = [self.resolved("target_entropy", None)] if self.actions.continuous else []
        if self.actions.sizes:
            most = ops.weighted_mean(policy.most_entropy(), batch.weights)
            targets.append(self.resolved("target_choice_entropy", None) * most)
        return tf.stack(targets)

    def _cautious(self, q: tf.Tensor) -> tf.Tensor:
        """The lower twin, or all quantiles of both but the highest."""
        if self._values.quantiles:
            return tf.sort(q)[:, : 2 * self._kept]
        return tf.reduce_min(q, -1, keepdims=True)

    def _value(self, q: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(q, -1) if self._values.quantiles else tf.reduce_min(q, -1)
