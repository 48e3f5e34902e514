"""Deep Q-learning from replay (Mnih et al., 2015), and the additions that make up Rainbow."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite import ops, parts
from tfagents_lite.agents.core.agent import Agent
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.parts import Batch, Metrics, Observations
from tfagents_lite.schedules import Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting

_PARTS = (parts.Replay, parts.EpsilonGreedy, parts.Target, parts.Quantiles, parts.Memory)
_LOSSES = {"huber": ops.huber, "squared": ops.squared}


class DQN(Agent, include=(*_PARTS, parts.Sequences)):
    """Q-learning from replay, for discrete actions or a grid over bounded continuous ones."""

    # Both fall fast enough for a short run, and go on falling through a long one.
    learning_rate: float | Schedule = Piecewise(
        [(0, 2e-3), (30_000, 6e-4), (100_000, 2.5e-4), (1_000_000, 1e-4), (10_000_000, 5e-5)]
    )
    epsilon: float | Schedule = Piecewise(
        [(0, 1.0), (2000, 0.25), (10_000, 0.15), (20_000, 0.1), (200_000, 0.05), (2_000_000, 0.01)]
    )
    normalize_rewards: bool = True
    train_every: int = setting(default=4, search=[1, 2, 4, 8])
    update_boost: float | Schedule | None = Piecewise([(5000, 8.0), (10_000, 1.0)])
    steps_per_call: int | None = 32
    learning_starts: int = 250
    n_step: int = 5
    activation: str = "relu"
    layer_norm: bool = True
    normalize_observations: bool = True
    max_grad_norm: float | None = 10.0
    n_envs: int = 1
    double_q: bool = setting(
        default=True,
        help="the online network picks the next action and the target network values it",
        check=checks.flag,
    )
    dueling: bool = setting(
        default=False, help="Q is a state value plus centred advantages", check=checks.flag
    )
    loss: str = setting(
        default="squared", help="'squared' or 'huber'", check=checks.one_of(*_LOSSES)
    )
    reward_clip: float | None = setting(
        default=None,
        help="learn from rewards clipped to plus or minus this",
        check=checks.optional(checks.number(above=True)),
    )
    target_norm: str | None = setting(
        default=None,
        help="standardise targets by 'running' moments (PopArt), or per 'batch' (Q is no return)",
        check=checks.optional(checks.one_of("batch", "running")),
    )

    @classmethod
    def suited_to(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        suited = super().suited_to(settings)
        if settings["target_norm"] or settings["reward_clip"]:  # each sets the scale in its own way
            suited["normalize_rewards"] = False
        return suited

    def build(self) -> None:
        self._actions, self._memory = parts.EpsilonGreedy(self), parts.Memory(self)
        self._values = parts.Quantiles(self)
        count = self._values.count
        heads = {
            "q": self._actions.head(count),
            **({"state_value": count} if self.dueling else {}),
        }
        self.network = self._memory.make_network(**heads)
        *advantages, values = (self.network.get_layer(f"{name}_head") for name in heads)
        if is_running := self.target_norm == "running":
            for layer in (*advantages, values):  # so that targets start at the rewards' own scale
                layer.kernel.assign(tf.zeros_like(layer.kernel))
        self._target = parts.Target(self, self.network, 0.03) if self.target_update_every else None
        self._scale = parts.ValueScale(
            self, [values], self._target, advantages=advantages, always=is_running
        )
        self._replay = parts.Replay(self, parts.Sequences(self) if self.recurrent else None)

    def named_state(self) -> Mapping[str, Any]:
        return {"popart": self._scale, "target": self._target, "replay": self._replay}

    def check_settings(self, given: Collection[str]) -> None:
        if self.target_norm == "batch" and (self.batch_size < 2 or self._values.quantiles):
            raise SettingError(
                "target_norm='batch' needs a batch_size of 2 or more, and no quantiles."
            )

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The action of the highest Q or, with noise, an ε-greedy one."""
        outputs = self.forward(self.network, self._memory.at(observations, state))
        # Acting skips what cannot change the choice.
        q = tf.reduce_mean(self._atoms(outputs), -1) if self._values.quantiles else outputs["q"]
        index = self._actions.pick(q, observations, noise, self._scale.unit)
        return self._actions.codes(index), outputs.get("state", state)

    def learn(self, rollout: Rollout) -> Metrics:
        """Store the steps, then update from replay."""
        self._replay.add(rollout)
        metrics = {**self._replay.repeat(self._update), "epsilon": self.current(self.epsilon)}
        if self._target:
            metrics["target_updates"] = (
                tf.cast(self.optimizer.iterations, tf.int64) // self.target_update_every
            )
        return metrics

    def _update(self, batch: Batch) -> Metrics:
        """Move Q(s, a) to y = Σ γⁱrᵢ + γᵏ·Q⁻(s′, a*), where a* is the best legal next action."""
        targets = self._scale.adapt(self._returns(batch), batch.weights)
        if self.target_norm == "batch":
            targets = ops.standardize(targets, batch.weights[:, None])

        with tf.GradientTape() as tape:
            q = self._atoms(self.forward(self.network, batch.observations, training=True))
            taken = ops.take(q, self._actions.index(batch.actions))
            loss = batch.mean(self._values.loss(taken, targets, _LOSSES[self.loss]))
            if batch.support:
                loss += self._optimism(q, batch)
        norm = self.minimize(tape, loss)
        if self._target:
            self._target.follow()

        self._replay.prioritize(batch, tf.reduce_mean(taken - targets, -1))
        return {"loss": loss, "gradient_norm": norm, **self._scale.metrics(taken, targets)}

    def _returns(self, batch: Batch) -> tf.Tensor:
        if self.reward_clip is not None:
            limit = self.reward_clip * self._scale.return_unit() / self._scale.unit()
            batch = batch._replace(rewards=tf.clip_by_value(batch.rewards, -limit, limit))
        following = batch.next_observations
        next_q = self._atoms(self.forward(self._target or self.network, following))
        chooser = self._atoms(self.forward(self.network, following)) if self.double_q else next_q
        scores = tf.reduce_mean(chooser, -1)
        if batch.support:
            scores += 1e3 * batch.support.log_weights(following)
        best = self._actions.pick(scores, following)
        values = ops.take(next_q, best)
        if batch.support:  # no new data will check a maximum, so the logs have a share
            probabilities = tf.nn.softmax(batch.support.log_ratios(following))[..., None]
            values += 0.3 * (tf.reduce_sum(probabilities * next_q, 1) - values)
        return batch.returns(self._scale.denormalize(values), self.gamma)

    def learn_offline(self, batch: Batch, conservatism: float) -> Metrics:
        """Q-learning among the actions that the data supports (after Fujimoto et al., 2019)."""
        return self._update(batch)

    def offline_values(self, batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        q = self._atoms(self.forward(self.network, batch.observations))
        taken = self._scale.denormalize(ops.take(q, self._actions.index(batch.actions)))
        return tf.reduce_mean(taken, -1), tf.reduce_mean(self._returns(batch), -1)

    def _optimism(self, atoms: tf.Tensor, batch: Batch) -> tf.Tensor:
        """log Σ exp Q − log Σ w·exp Q, as if single rewards had a spread of 1.

        It is 0 where the data supports every action, and where it supports only one it is the
        penalty of conservative Q-learning (Kumar et al., 2020, eq. 4).
        """
        unit = self._scale.reward_unit() / self._scale.return_unit()
        legal = self._actions.legal(batch.observations)
        q = ops.only_legal(tf.reduce_mean(atoms, -1) / unit, legal)
        supported = q + batch.support.log_weights(batch.observations)
        gaps = tf.reduce_logsumexp(q, -1) - tf.reduce_logsumexp(supported, -1)
        return 4 * self._values.count * unit**2 * batch.mean(gaps)

    def imitation_loss(self, rollout: Rollout, returns: tf.Tensor | None) -> tf.Tensor:
        """Make the logged action the likeliest under softmax(Q), and its Q the return."""
        observations, count = self._memory.along(rollout).observations, self._values.count
        atoms = self._atoms(self.forward(self.network, observations, training=True))
        q = tf.reshape(tf.reduce_mean(atoms, -1), [*rollout.valid.shape, -1])
        losses = self._actions.imitation_losses(q, observations, rollout.actions)
        if returns is not None:
            taken = ops.take(atoms, tf.reshape(self._actions.index(rollout.actions), [-1]))
            targets = tf.reshape(self._scale.normalize(returns), [-1, 1])
            losses += tf.reshape(self._values.loss(taken, targets, ops.huber), losses.shape) / count
        return rollout.mean(losses)

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self.forward(self.network, self._memory.at(observations, state))
        atoms = self._scale.in_reward_units(self._atoms(outputs))
        views = self._actions.views(tf.reduce_mean(atoms, -1), observations)
        return views | ({"quantiles": tf.sort(atoms)} if self._values.quantiles else {})

    def quantiles(self, observation: Any) -> np.ndarray:
        """With the `quantiles` setting: a row of return quantiles per action, in reward units."""
        return self.inspected("quantiles", observation)

    def _atoms(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        """`[N, actions, quantiles]`. Dueling has Q = V + A − mean(A) (Wang et al., 2016, eq. 9)."""
        q = tf.reshape(outputs["q"], [-1, self._actions.size, self._values.count])
        if not self.dueling:
            return q
        values = tf.reshape(outputs["state_value"], [-1, 1, self._values.count])
        if (present := outputs.get("present")) is None:
            return values + q - tf.reduce_mean(q, 1, True)
        shares = tf.reshape(present, [-1, q.shape[1], 1])  # of a Pick's rows
        shares /= tf.maximum(tf.reduce_sum(shares, 1, True), 1.0)
        return values + q - tf.reduce_sum(q * shares, 1, True)
