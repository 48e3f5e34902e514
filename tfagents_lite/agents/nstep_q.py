"""Q-learning and SARSA without replay, over many environments (Mnih et al., 2016)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Metrics, Observations
from tfagents_lite.schedules import InverseTime, Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting


class NStepQ(Agent, include=(parts.Returns, parts.EpsilonGreedy, parts.Target, parts.Memory)):
    """One Q-learning or SARSA step per rollout, for discrete actions or a grid."""

    n_envs: int = 16
    rollout_length: int = setting(default=8, search=[4, 8, 16, 32])
    gamma: float = 0.995
    learning_rate: float | Schedule = InverseTime(3e-3, 50_000)
    # Without replay, only fresh mistakes remind the network of what they cost.
    epsilon: float | Schedule = Piecewise(
        [(0, 1.0), (50_000, 0.35), (500_000, 0.3), (3_000_000, 0.02)]
    )
    normalize_rewards: bool = True
    gae_lambda: float = 0.8
    activation: str = "relu"
    layer_norm: bool = True
    normalize_observations: bool = True
    max_grad_norm: float | None = 10.0
    bootstrap: str = setting(
        default="max",
        help="'max' values the best next action; 'sarsa' the one that was taken",
        check=checks.one_of("max", "sarsa"),
    )
    advantage_learning: float = setting(
        default=0.0,
        help="the network's gaps between actions are Q's over 1 - this, to steady its choice",
        check=checks.number(0, 0.99),
        live=False,
    )

    supports_natural_gradient = True
    q_heads: tuple[str, ...] = ("q",)
    """For subclasses: the network's outputs, each with one value per action."""
    soft_tau = 0.3
    """For subclasses: what `tau=None` stands for."""

    def build(self) -> None:
        self._actions, self._memory = parts.EpsilonGreedy(self), parts.Memory(self)
        self.network = self._memory.make_network(
            **dict.fromkeys(self.q_heads, self._actions.head())
        )
        has_target = self.target_update_every
        self._target = parts.Target(self, self.network, self.soft_tau) if has_target else None
        self._scale = parts.ValueScale(self, [self.network.get_layer("q_head")], self._target)
        self._returns, self._widens_gaps = parts.Returns(self), self.advantage_learning > 0
        self._delay = parts.OneStepDelay(self) if self.bootstrap == "sarsa" else None
        self._updater = parts.Updater(
            self, self.network, optimizer=self.optimizer, accumulate=self.accumulate
        )

    def named_state(self) -> Mapping[str, Any]:
        own = {"popart": self._scale, "target": self._target}
        return {**own, "delay": self._delay, "updater": self._updater}

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The action of the highest Q or, with noise, an ε-greedy one."""
        outputs = self._values(self.network, self._memory.at(observations, state))
        index = self._pick(outputs, observations, noise)
        return self._actions.codes(index), outputs.get("state", state)

    def learn(self, rollout: Rollout) -> Metrics:
        """Move Q(s, a) to the return that bootstraps from Q⁻ of the best or the next action."""
        # SARSA learns one step late, when it knows the action that came next.
        rollout, next_actions = self._delay.shift(rollout) if self._delay else (rollout, None)
        rollout = self._memory.along(rollout)
        next_q = self._values(self._target or self.network, rollout.next_observations)["q"]
        if next_actions is None:
            index = self._actions.pick(next_q, rollout.next_observations)
        else:  # after a truncation, that action belongs to another episode
            index = tf.where(
                rollout.truncated > 0, self._draw(rollout), self._actions.index(next_actions)
            )
        returns = self._returns(rollout, self._scale.denormalize(ops.take(next_q, index)))
        targets = self._scale.adapt(returns, rollout.valid)

        with tf.GradientTape() as tape:
            outputs = self._values(self.network, rollout.observations, training=True)
            actions = self._actions.index(rollout.actions)
            taken = {name: ops.take(outputs[name], actions) for name in self.q_heads}
            loss = rollout.mean(self.q_losses(taken, targets))
        norm = self.minimize(tape, loss, distance=lambda: self._distance(rollout))
        metrics = {"loss": loss, "gradient_norm": norm, **self._scale.metrics(taken["q"], targets)}
        metrics["epsilon"] = self.current(self.epsilon)
        if self._target:
            self._target.follow()
            metrics["target_updates"] = (
                tf.cast(self._updater.count(), tf.int64) // self.target_update_every
            )
        return metrics

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Make the logged action the likeliest under softmax(Q), and its Q the return."""
        observations = self._memory.along(rollout).observations
        outputs = self.forward(self.network, observations, training=True)
        losses = self._actions.imitation_losses(outputs["q"], observations, rollout.actions)
        if returns is not None:
            actions, targets = self._actions.index(rollout.actions), self._scale.normalize(returns)
            taken = {name: ops.take(outputs[name], actions) for name in self.q_heads}
            losses += ops.huber(taken["q"], targets)
            if len(taken) > 1:  # other heads learn too, but do not weigh the errors of Q
                losses += 0.1 * self.q_losses({**taken, "q": tf.stop_gradient(taken["q"])}, targets)
        return rollout.mean(losses)

    def q_losses(self, taken: dict[str, tf.Tensor], targets: tf.Tensor) -> tf.Tensor:
        """For subclasses: each step's loss, given each head's output for the action taken."""
        return ops.squared(taken["q"], targets)

    def q_spreads(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor | None:
        """For subclasses: the standard deviations of Q, if exploration is to draw from them."""
        return None

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self._values(self.network, self._memory.at(observations, state))
        views = self._actions.views(self._scale.in_reward_units(outputs["q"]), observations)
        if (stds := self.q_spreads(outputs)) is not None:
            del views["action_probabilities"]  # the largest of several Gaussians has no closed form
            views["q_stds"] = stds * self._scale.unit()
        return views

    def _values(self, network: Any, observations: Any, **options: Any) -> dict[str, tf.Tensor]:
        """The outputs, with Q = z + α·(max z − z) in place of the network's z (Baird, 1999)."""
        outputs = self.forward(network, observations, **options)
        if not self._widens_gaps:
            return outputs
        z = outputs["q"]
        gaps = ops.take(z, self._actions.pick(z, observations))[..., None] - z
        return {**outputs, "q": z + tf.stop_gradient(self.advantage_learning * gaps)}

    def _pick(self, outputs: Any, observations: Observations, noise: Noise | None) -> tf.Tensor:
        stds = self.q_spreads(outputs)
        return self._actions.pick(outputs["q"], observations, noise, self._scale.unit, stds)

    def _draw(self, rollout: Rollout) -> tf.Tensor:
        """What the exploring policy would do after each step."""
        shape, following = rollout.rewards.shape, tuple(rollout.next_observations)
        outputs = self._values(self.network, rollout.next_observations)
        rows = tf.nest.map_structure(
            lambda x: tf.reshape(x, [-1, x.shape[-1]]), (outputs, following)
        )
        noise = Noise(self.random().uniform([shape.num_elements(), 3 * self._actions.size + 1]))
        return tf.reshape(self._pick(rows[0], rows[1], noise), shape)

    def _distance(self, rollout: Rollout) -> tf.Tensor:
        """K·mean(ΔQ²), measured from where Q stands now."""
        outputs = self.forward(self.network, rollout.observations)
        q = outputs["q"] * outputs.get("present", 1.0)
        return rollout.mean(tf.reduce_sum(ops.squared(q, q), -1))
