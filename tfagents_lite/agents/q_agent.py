"""What the Q-learning family shares: the action table, exploration and the target network."""

from __future__ import annotations

from typing import Any, ClassVar

import tensorflow as tf

from tfagents_lite.agent import Agent
from tfagents_lite.algorithm import Metrics
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise, choices
from tfagents_lite.parts.target import TargetNetwork
from tfagents_lite.schedules import Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.table import ActionTable
from tfagents_lite.spaces.tensors import Observations


class QAgent(Agent):
    activation: str = "relu"
    layer_norm: bool = True
    normalize_observations: bool = True
    max_grad_norm: float | None = 10.0
    epsilon: float | Schedule = setting(
        default=Linear(1.0, 0.1, 20_000),
        help="the chance of a uniformly random legal action",
        check=checks.rate(1),
    )
    temperature: float | Schedule = setting(
        default=0.0,
        help="otherwise sample from softmax(Q / temperature); 0 takes the best action",
        check=checks.rate(),
    )
    target_update_every: int | None = setting(
        default=1,
        help="updates between moves of the target network; None or 0 switches it off",
        check=checks.optional(checks.integer(0)),
    )
    tau: float | None = setting(
        default=None,
        help="how far the target moves; None is a small step if it moves every update, else a copy",
        check=checks.optional(checks.number(0, 1, above=True)),
    )
    grid_points: int = setting(
        default=7, help="values tried per dimension of a Box action", check=checks.integer(2)
    )

    _soft_tau: ClassVar[float] = 0.03

    def choose(
        self, observations: Observations, state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        index = self._pick(self.forward(self.network, observations), observations, noise)
        return self._table.codes(index), state

    def inspect(self, observations: Observations, state: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs, legal = self.forward(self.network, observations), self._legal(observations)
        q_values = self._in_reward_units(self._q(outputs))
        rates = self.current(self.epsilon), self.current(self.temperature)
        return {
            "q_values": q_values,
            "value": tf.reduce_max(choices.only_legal(q_values, legal), -1),
            "action_probabilities": choices.exploration_probabilities(
                self._q(outputs), legal, *rates
            ),
        }

    def _build_q(self, gain: float, per_action: tuple[str, ...] = ("q",), **heads: int) -> None:
        self._table = ActionTable(self._codec.actions, self.grid_points)
        self.network = self._trunks.model(
            {**dict.fromkeys(per_action, self._table.size), **heads}, gain
        )
        self._target: TargetNetwork | None = None
        if every := self.target_update_every:
            tau = self.tau or (self._soft_tau if every == 1 else 1.0)
            self._target = TargetNetwork(self.network, tau, every)
        elif self.tau:
            raise SettingError("tau needs a target network; set target_update_every to 1 or more.")

    def _q(self, outputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return outputs["q"]

    def _target_q(self, observations: Observations) -> tf.Tensor:
        return self._q(self.forward(self._target or self.network, observations))

    def _in_reward_units(self, q_values: tf.Tensor) -> tf.Tensor:
        return q_values * self._reward_scale()

    def _legal(self, observations: Observations) -> tf.Tensor | None:
        return self._table.legal(self.action_mask(observations))

    def _pick(self, outputs: Any, observations: Observations, noise: Noise | None) -> tf.Tensor:
        values, legal = self._q(outputs), self._legal(observations)
        if noise is None:
            return choices.best(values, legal)
        if self.temperature:
            values += self.current(self.temperature) * self._perturbation(outputs, noise)
        return choices.epsilon_greedy(values, legal, self.current(self.epsilon), noise)

    def _perturbation(self, outputs: dict[str, tf.Tensor], noise: Noise) -> tf.Tensor:
        return noise.gumbel(self._table.size)

    def _follow(self) -> None:
        if self._target:
            self._target.follow(self.optimizer.iterations, self._updater.just_applied())

    def _q_metrics(self, taken: tf.Tensor, targets: tf.Tensor) -> Metrics:
        self._samples.record("targets", targets)
        self._samples.record("q_values", taken)
        values = self._in_reward_units(taken)
        return {"mean_q": tf.reduce_mean(values), "max_q": tf.reduce_max(values)}

    def _schedule_metrics(self) -> Metrics:
        metrics = {"epsilon": self.current(self.epsilon)}
        if self._target:
            metrics["target_updates"] = self.optimizer.iterations // self.target_update_every
        return metrics
