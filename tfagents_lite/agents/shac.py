"""Short-horizon actor-critic (Xu et al., 2022), on a task's own gradient or on a learnt model."""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Metrics, Observations
from tfagents_lite.schedules import InverseTime, Linear, Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting

OFFLINE_CAUTION = 2.0  # times the usual one, since no new step will correct the model


class SHAC(Agent, include=(parts.Model, parts.LearntModel)):
    """Unrolls its policy through a model, closes the window with a critic, and ascends the return.

    The model is a `TensorFlowEnv` itself, or else an ensemble that is learnt from the steps so far.
    Actions are bounded amounts.
    """

    normalize_observations: bool = True
    normalize_rewards: bool = True
    learning_rate: float | Schedule = InverseTime(5e-3, 300_000)
    # The gradient shrinks a hundredfold as the policy improves, and Adam would remember the first.
    max_grad_norm: float | None = 0.003
    activation: str = "silu"
    n_envs: int = 16
    curiosity: float | None = None
    rollout_length: int = setting(
        default=32,
        help="the horizon: steps of a window, and of each environment between rounds of updates",
        check=checks.integer(),
        search=[8, 16, 32, 64],
    )
    action_noise: float | Schedule = setting(
        default=InverseTime(0.2, 30_000),
        help="the standard deviation of exploration, in units of half the actions' range",
        check=checks.rate(),
    )
    action_decay: float | Schedule = setting(
        default=InverseTime(0.02, 30_000),
        help="penalty on an action's distance from 0, to lead it back from where it does nothing",
        check=checks.rate(),
    )
    gae_lambda: float = setting(
        default=0.6,
        help="below 1, the critic's targets mix in shorter horizons, which steadies its slope",
        check=checks.number(0, 1),
    )

    @classmethod
    def sized_for(cls, budget: int, given: Collection[str]) -> dict[str, Any]:
        sized = super().sized_for(budget, given)
        sized.pop("updates_per_step", None)  # it is made for few steps as it is
        return sized

    @classmethod
    def suited_to(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        """A model is learnt where steps are expensive, and its errors add up over a long window."""
        suited, budget = super().suited_to(settings), settings["budget"]
        if settings["model"] == "learnt":
            rate = Linear(3e-3, 3e-4, budget) if budget else InverseTime(3e-3, 1500)
            noise = Piecewise([(0, 0.5), (1000, 0.25), (3000, 0.1)])
            suited.update(n_envs=1, rollout_length=20, gamma=0.98, gae_lambda=0.95)
            suited.update(learning_rate=rate, action_noise=noise, action_decay=0.0)
        return suited

    def build(self) -> None:
        is_learnt = self.model == "learnt"
        self.dynamics = parts.LearntModel(self) if is_learnt else parts.EnvironmentModel(self)
        self.network = self.make_network(action=self.actions.width)
        # Otherwise the policy seeks out states where the critic extrapolates, and values diverge.
        self.critic = self.make_network(value=1, layer_norm=is_learnt or None)
        self._scale = parts.ValueScale(self, [self.critic.get_layer("value_head")])
        self._critic_updater = parts.Updater(self, self.critic)

    def named_state(self) -> Mapping[str, Any]:
        own = {"critic": self.critic, "critic_updater": self._critic_updater}
        return {**own, "popart": self._scale, "model": self.dynamics}

    def check_settings(self, given: Collection[str]) -> None:
        if self.curiosity:
            raise SettingError("No gradient leads to novelty. Drop curiosity, or use SAC or PPO.")
        if self.model == "environment":
            for name in sorted({*given} & vars(parts.LearntModel).keys()):
                if self.settings[name] != self.declared[name].default:
                    raise SettingError(f"{name} needs model='learnt'. Pass that too, or drop it.")

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """μ(s), plus Gaussian noise to explore."""
        amounts = self._act(observations, noise)
        if noise is not None and isinstance(self.dynamics, parts.LearntModel):
            amounts = self.dynamics.warm_up(amounts, noise)
        return self.dynamics.codes(amounts), state

    def learn(self, rollout: Rollout) -> Metrics:
        """The model takes in the steps, and says where to unroll from."""
        return self.dynamics.repeat(rollout, self._update)

    def _act(
        self, observations: Observations, noise: Noise | None, training: bool = False
    ) -> tf.Tensor:
        amounts = tf.tanh(self.forward(self.network, observations, training=training)["action"])
        if noise is None:
            return amounts
        change = self.current(self.action_noise) * noise.normal(self.actions.width)
        noisy = tf.clip_by_value(amounts + change, -1.0, 1.0)
        # The clip has no gradient, so the policy's own passes by it.
        return amounts + tf.stop_gradient(noisy - amounts) if training else noisy

    def _update(self, start: Any, **options: Any) -> Metrics:
        """Ascend Σ γᵗ·rₜ + γᴴ·V(s_H) through the model (equation 5), and then fit V."""
        actor = functools.partial(self._act, training=True)
        with tf.GradientTape() as tape:
            window = self.dynamics.unroll(actor, start, **options)
            values = self._scale.denormalize(self._values(window.next_observations))
            flags = window.terminated, window.truncated
            returns = ops.discounted_returns(
                window.rewards, *flags, values, self.gamma, differentiable=True
            )
            seen = tf.nest.map_structure(tf.stop_gradient, window.observations)
            raw = self.forward(self.network, seen, training=True)["action"]
            # Deep in tanh's tails no gradient is left to come back by.
            excess = tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(raw) - 3.0)), -1)
            effort = tf.reduce_sum(tf.square(tf.tanh(raw) - self.dynamics.idle), -1)
            penalty = window.mean(0.01 * excess + self.current(self.action_decay) * effort)
            loss = penalty - tf.reduce_mean(returns * window.first)
        norm = self.minimize(tape, loss)

        returns = window.returns(values, self.gamma, gae_lambda=self.gae_lambda)
        targets = self._scale.adapt(returns, window.valid)
        with tf.GradientTape() as tape:
            critic_loss = window.mean(ops.squared(self._values(seen, training=True), targets))
        self._critic_updater.minimize(tape, critic_loss)
        reward = window.mean(window.raw_rewards)
        return {"window_reward": reward, "critic_loss": critic_loss, "gradient_norm": norm}

    def learn_offline(self, batch: Any, conservatism: float) -> Metrics:
        """`batch` is a start from the learnt model."""
        return self._update(batch, caution=OFFLINE_CAUTION * conservatism * self.caution)

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Move μ(s) to the logged action, and V(s) to the return."""
        raw = self.forward(self.network, rollout.observations, training=True)["action"]
        losses = ops.squashed_error(raw, self.dynamics.amounts(rollout.actions))
        if returns is not None:
            values = self._values(rollout.observations, training=True)
            losses += ops.huber(values, self._scale.normalize(returns))
        return rollout.mean(losses)

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"value": self._scale.in_reward_units(self._values(observations))}

    def _values(self, observations: Observations, training: bool = False) -> tf.Tensor:
        return self.forward(self.critic, observations, training=training)["value"][..., 0]
