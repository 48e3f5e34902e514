"""Deep Q-learning from replay (Mnih et al., 2015)."""

from __future__ import annotations

import tensorflow as tf

from tfagents_lite.agents.off_policy import ReplayAgent
from tfagents_lite.agents.q_agent import QAgent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import choices, losses
from tfagents_lite.parts.normalizers import PopArt
from tfagents_lite.parts.replay import Batch
from tfagents_lite.schedules import Exponential, Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting

_LOSSES = {"huber": losses.huber, "squared": losses.squared}
_POPART_UPDATES = 1000  # how many updates the running moments remember


class DQN(QAgent, ReplayAgent):
    """Q-learning from replay, for discrete actions or a grid over bounded continuous ones."""

    learning_rate: float | Schedule = Exponential(2e-3, 5e-5, 100_000)
    n_step: int = 5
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
    prioritized: bool = setting(
        default=False, help="replay transitions with large errors more often", check=checks.flag
    )
    priority_alpha: float = setting(
        default=0.6, help="priority is the error to this power", check=checks.number(0, 1)
    )
    priority_beta: float | Schedule = setting(
        default=Linear(0.4, 1.0, 100_000),
        help="how fully weights undo the sampling bias",
        check=checks.rate(1),
    )

    def build(self) -> None:
        if self.normalize_rewards and (self.target_norm or self.reward_clip):
            raise SettingError("Use normalize_rewards without target_norm and reward_clip.")
        if self.target_norm == "batch" and self.batch_size < 2:
            raise SettingError("target_norm='batch' needs a batch_size of 2 or more.")
        if not self.prioritized and self._differs("priority_alpha", "priority_beta"):
            raise SettingError("priority_alpha and priority_beta need prioritized=True.")
        self._popart = None
        if self.target_norm == "running":
            self._popart = PopArt(_POPART_UPDATES * self.batch_size)
        # With PopArt, Q starts at 0, so that the first targets have the rewards' scale alone.
        heads = {"state_value": 1} if self.dueling else {}
        self._build_q(0.0 if self._popart else 0.1, ("q",), **heads)
        self._build_replay(self.prioritized)

    def learn(self, rollout: Rollout) -> Metrics:
        names = ("loss", "gradient_norm", "mean_q", "max_q")
        return {**self._store_and_update(rollout, self._update, names), **self._schedule_metrics()}

    def _update(self) -> Metrics:
        batch = self._sample(self.current(self.priority_beta), self.reward_clip)
        targets = self._normalize(self._targets(batch), batch.weights)
        with tf.GradientTape() as tape:
            q_values = self._q(self.forward(self.network, batch.observations, training=True))
            taken = choices.take(q_values, self._table.index(batch.actions))
            loss = tf.reduce_mean(batch.weights * _LOSSES[self.loss](taken, targets))
        norm = self.minimize(tape, loss)
        self._follow()
        if self._replay.priorities:
            priorities = (tf.abs(taken - targets) + 1e-6) ** self.priority_alpha
            self._replay.priorities.set(batch.rows, tf.where(batch.weights > 0, priorities, 0.0))
        return {"loss": loss, "gradient_norm": norm, **self._q_metrics(taken, targets)}

    def _targets(self, batch: Batch) -> tf.Tensor:
        following = batch.next_observations
        next_q = self._target_q(following)
        chooser = self._q(self.forward(self.network, following)) if self.double_q else next_q
        values = choices.take(next_q, choices.best(chooser, self._legal(following)))
        return batch.returns(
            self._popart.denormalize(values) if self._popart else values, self.gamma
        )

    def _normalize(self, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        if not self._popart:
            return losses.standardize(targets, weights) if self.target_norm else targets
        names = ("q", "state_value") if self.dueling else ("q",)
        scaled = [w for name in names for w in self.network.get_layer(f"{name}_head").weights]
        groups = [[weight.value for weight in scaled]]
        if self._target:
            groups.append([self._target.copy_of(weight) for weight in scaled])
        # The last bias carries the mean: dueling subtracts any shift of the advantages.
        self._popart.update(targets, weights, tf.nest.flatten(groups), [g[-1] for g in groups])
        return self._popart.normalize(targets)

    def _q(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        if not self.dueling:
            return outputs["q"]
        return outputs["state_value"] + outputs["q"] - tf.reduce_mean(outputs["q"], -1, True)

    def _in_reward_units(self, q_values: tf.Tensor) -> tf.Tensor:
        if self._popart:
            return self._popart.denormalize(q_values)
        return super()._in_reward_units(q_values)
