"""All that an agent holds: its parts' context, with what only the learner sees, and its state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import keras
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.context import Context
from tfagents_lite.parts.exploration import Novelty
from tfagents_lite.parts.rehearsal import Rehearsal
from tfagents_lite.parts.state import State, find_leaves, find_state
from tfagents_lite.parts.updater import Updater, main_updater, updaters_in
from tfagents_lite.programs.internals import layers_of


class LearnerContext(Context):
    novelty: Novelty | None = None  # only while there is a bonus
    rehearsal: Rehearsal | None = None  # what `imitate` and `fit_offline` leave for `minimize`

    @property
    def updaters(self) -> list[Updater]:
        return updaters_in(self)

    @property
    def updater(self) -> Updater:
        return main_updater(self)

    @property
    def has_bonus(self) -> bool:
        return self.novelty is not None

    @property
    def has_rehearsal(self) -> bool:
        return self.rehearsal is not None

    def unsaved_variables(self) -> list[tf.Variable]:
        """Those that programs read or write, and that no saved file holds."""
        changes = [updater.change.value for updater in self.updaters if updater.change is not None]
        return [
            self.keys,
            self.prices,
            *self.settings.variables(),
            *changes,
            *self.samples.values(),
        ]

    def advance(self) -> None:
        """Bring schedules, the learning rate's too, to the step count."""
        self.settings.advance(self.steps.value)
        for rate in self.shared_rates():
            rate.assign(self.settings.if_scheduled("learning_rate", rate.value))

    def shared_rates(self) -> list[keras.Variable]:
        rates = (optimizers.rate_variable(u.optimizer) for u in self.updaters if u.shares_rate)
        return [rate for rate in rates if rate is not None]

    def take_in(self, rollout: Rollout) -> Rollout:
        """Shape a fresh rollout's rewards, once the statistics have seen them."""
        seen, valid = rollout.observations, rollout.valid
        if self.novelty:
            self.novelty.count(seen, valid)
        rewards = self._adjusted(rollout.raw_rewards, rollout.costs, seen, valid)
        if self.reward_scaler:
            adjusted = rollout._replace(raw_rewards=rewards)
            self.reward_scaler.update(adjusted, self.settings.read("gamma"))
        return rollout._replace(rewards=rewards / self.reward_scale())

    def _adjusted(self, rewards: tf.Tensor, costs: Any, seen: Any, valid: tf.Tensor) -> tf.Tensor:
        rewards = super()._adjusted(rewards, costs, seen, valid)
        return rewards + self.novelty(seen, valid) if self.novelty else rewards


class Holder(Protocol):
    """An agent that has been built."""

    network: keras.Layer
    optimizer: keras.Optimizer

    @property
    def part_context(self) -> LearnerContext: ...

    def named_state(self) -> Mapping[str, Any]: ...


def state_of(agent: Holder) -> list[State]:
    """All that an agent holds, under the names that it has in saved files."""
    return find_state(*_holdings(agent))


def models_of(agent: Holder) -> dict[str, keras.Layer]:
    leaves = find_leaves(*_holdings(agent))
    return {name: leaf for name, _, leaf in leaves if isinstance(leaf, keras.Layer)}


def layers_in(agent: Holder) -> list[keras.Layer]:
    return [layer for model in models_of(agent).values() for layer in layers_of(model)]


def _holdings(agent: Holder) -> list[Mapping[str, Any]]:
    context = agent.part_context
    own = {"network": agent.network, "optimizer": agent.optimizer}
    shared = ("steps", "draws", "encoder", "reward_scaler", "novelty")
    own |= {name: getattr(context, name) for name in shared}
    given = {name: value for name, value in context.settings.given.items() if name not in own}
    del given["baseline"]  # which may be a Keras model
    return [own, agent.named_state(), given, vars(agent), {"updater": context.updater}]
