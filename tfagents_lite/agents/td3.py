"""Twin delayed deep deterministic policy gradients (Fujimoto et al., 2018)."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Batch, Metrics, Observations
from tfagents_lite.schedules import InverseTime, Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class TD3(Agent, include=(parts.Replay, parts.ActionNoise)):
    """A deterministic policy and twin critics, for bounded continuous actions.

    With `n_critics=1, policy_delay=1, target_noise=0` it is DDPG.
    """

    normalize_observations: bool = True
    learning_rate: float | Schedule = InverseTime(1.5e-3, 50_000)
    max_grad_norm: float | None = None
    activation: str = "relu"
    layer_norm: bool = True
    normalize_rewards: bool = True
    batch_size: int = 128
    train_every: int = 1
    update_boost: float | Schedule | None = Piecewise([(5000, 3.0), (10_000, 1.0)])
    steps_per_call: int | None = 4
    learning_starts: int = 250
    n_step: int = 3
    n_envs: int = 1
    noise_correlation: float = setting(default=0.0, search=[0.0, 0.5, 0.9])
    tau: float = setting(
        default=0.01,
        help="how far the targets move each time",
        check=checks.number(0, 1, above=True),
        search=[0.005, 0.01, 0.02],
    )
    action_noise: float | Schedule = setting(
        default=Piecewise([(0, 0.5), (30_000, 0.2), (300_000, 0.1)]),
        help="the standard deviation of exploration, in units of half the actions' range",
        check=checks.rate(),
        search=[0.1, 0.2, 0.3, 0.5],
    )
    target_noise: float = setting(
        default=0.2, help="the same for the next action in targets", check=checks.number()
    )
    target_noise_clip: float = setting(
        default=0.5, help="the limit of that noise", check=checks.number()
    )
    policy_delay: int = setting(
        default=2,
        help="critic updates for each of the policy and the targets",
        check=checks.integer(),
        count=True,
    )
    n_critics: int = setting(
        default=2, help="Q functions, of which targets take the lowest", check=checks.integer()
    )

    def build(self) -> None:
        self._noise = parts.ActionNoise(self)
        self.network = self.make_network(action=self.actions.width)
        self.critics = self.make_critics(self.n_critics)
        self._target_policy = parts.Target(self, self.network)
        self._target_critics = parts.Target(self, self.critics)
        heads = [self.critics.get_layer(f"{index}_head") for index in range(self.n_critics)]
        self._scale = parts.ValueScale(self, heads, self._target_critics)
        self._critic_updater = parts.Updater(self, self.critics)
        self._replay = parts.Replay(self)

    def named_state(self) -> Mapping[str, Any]:
        own = {
            "critics": self.critics,
            "critic_updater": self._critic_updater,
            "popart": self._scale,
        }
        targets = {"target_policy": self._target_policy, "target_critics": self._target_critics}
        return {**own, **targets, "replay": self._replay}

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """μ(s), plus Gaussian noise to explore."""
        actions = tf.tanh(self.forward(self.network, observations)["action"])
        if noise is None:
            return actions, state
        normal, state = self._noise.draw(state, noise)
        actions = tf.clip_by_value(actions + self.current(self.action_noise) * normal, -1.0, 1.0)
        return self._noise.warm_up(actions, normal, self.learning_starts), state

    def learn(self, rollout: Rollout) -> Metrics:
        """Store the steps, then update from replay."""
        self._replay.add(rollout)
        return self._replay.repeat(self._update)

    def _update(self, batch: Batch) -> Metrics:
        """Move each Q(s, a) to y = r + γ·min Q⁻(s′, μ⁻(s′) + clipped noise) (algorithm 1)."""
        targets = self._scale.adapt(self._returns(batch), batch.weights)
        with tf.GradientTape() as tape:
            q = self.forward(self.critics, batch.observations, batch.actions, training=True)
            loss = batch.mean(
                tf.add_n([ops.squared(twin, targets) for twin in tf.unstack(q, axis=-1)])
            )
        norm = self._critic_updater.minimize(tape, loss)

        is_due = tf.equal(tf.cast(self._critic_updater.count(), tf.int64) % self.policy_delay, 0)
        tf.cond(is_due, lambda: self._update_policy(batch), lambda: None)
        self._replay.prioritize(batch, tf.reduce_mean(q, -1) - targets)
        return {"critic_loss": loss, "gradient_norm": norm, **self._scale.metrics(q, targets)}

    def _returns(self, batch: Batch) -> tf.Tensor:
        following, limit = batch.next_observations, self.target_noise_clip
        noise = self.target_noise * self.random().normal(batch.actions.shape)
        actions = tf.tanh(self.forward(self._target_policy, following)["action"])
        actions = tf.clip_by_value(actions + tf.clip_by_value(noise, -limit, limit), -1.0, 1.0)
        next_q = tf.reduce_min(self.forward(self._target_critics, following, actions), -1)
        return batch.returns(self._scale.denormalize(next_q), self.gamma)

    def _update_policy(self, batch: Batch) -> None:
        """Ascend Q₁(s, μ(s)), and move the targets."""
        with tf.GradientTape() as tape:
            raw = self.forward(self.network, batch.observations, training=True)["action"]
            values = self.forward(self.critics, batch.observations, tf.tanh(raw))[:, 0]
            if batch.support:
                with tape.stop_recording():
                    lowest = functools.partial(self._lowest, batch.observations)
                    wanted = batch.support.best_near(batch.observations, tf.tanh(raw), lowest)
                values -= 20.0 * ops.squashed_error(raw, wanted)
            # Deep in tanh's tails no gradient is left to come back by.
            excess = tf.reduce_sum(tf.square(tf.nn.relu(tf.abs(raw) - 3.0)), -1)
            loss = ops.weighted_mean(0.01 * excess - values, batch.weights)
        self.minimize(tape, loss)
        self._target_policy.follow()
        self._target_critics.follow()

    def learn_offline(self, batch: Batch, conservatism: float) -> Metrics:
        """The actor is drawn to the best action that the data supports, unless it takes that."""
        return self._update(batch._replace(support=batch.support or _Anywhere(self)))

    def offline_values(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        q = tf.reduce_mean(self.forward(self.critics, batch.observations, batch.actions), -1)
        return self._scale.denormalize(q), self._returns(batch)

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Move μ(s) to the logged action, and each Q(s, a) to the return."""
        raw = self.forward(self.network, rollout.observations, training=True)["action"]
        losses = ops.squashed_error(raw, rollout.actions)
        if returns is not None:
            q = self.forward(self.critics, rollout.observations, rollout.actions, training=True)
            targets = self._scale.normalize(returns)
            losses += tf.add_n([ops.huber(twin, targets) for twin in tf.unstack(q, axis=-1)])
        return rollout.mean(losses)

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        actions, _ = self.choose(observations, state, None)
        return {"value": self._scale.in_reward_units(self._lowest(observations, actions))}

    def _lowest(self, observations: Observations, actions: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self.forward(self.critics, observations, actions), -1)


class _Anywhere:
    """What stands in for the data's support at a `conservatism` of 0, which allows every action.

    Outside the data, a critic's slope is an accident of its first weights, and no new step corrects
    it. An actor that only climbed would stop at the first false peak.
    """

    DRAWS = 4

    def __init__(self, agent: TD3) -> None:
        self._agent = agent

    def best_near(self, observations: Observations, codes: tf.Tensor, _: object) -> tf.Tensor:
        """The best of these actions and random ones, by the critics' mean, which has no caution."""
        agent = self._agent
        drawn = 2.0 * agent.random().uniform([self.DRAWS, *codes.shape]) - 1.0
        candidates = tf.concat([codes[None], drawn], 0)
        values = tf.reduce_mean(agent.forward(agent.critics, observations, candidates), -1)
        best = tf.argmax(tf.reshape(values, candidates.shape[:2]), 0)
        flags = tf.one_hot(best, 1 + self.DRAWS, axis=0)
        return tf.stop_gradient(tf.reduce_sum(flags[..., None] * candidates, 0))
