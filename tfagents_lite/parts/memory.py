"""Recurrent networks, and observations that know what came before them."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite import optimizers
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.networks.cells import Cells
from tfagents_lite.networks.sets import PerItem
from tfagents_lite.networks.towers import RecurrentNetwork
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.context import Remembered, Step
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations


def remembered(observations: Observations, run: Callable[[Step], Any]) -> Observations:
    result = Remembered(observations)
    result.run = run
    return result


class Memory(Part):
    """Recurrent cells after the trunk. Without `recurrent`, it passes everything through."""

    recurrent: str | None = setting(
        default=None,
        help="'gru' or 'lstm' adds memory after the trunk",
        check=checks.optional(checks.one_of("gru", "lstm")),
    )
    recurrent_units: tuple[int, ...] = setting(
        default=(64,),
        help="the width of each stacked recurrent cell",
        check=checks.widths,
        needs="recurrent",
    )

    def __init__(self, agent: Owner, **settings: Any) -> None:
        super().__init__(agent, **settings)
        # XLA cannot take the second derivative of a loop.
        self._unrolled = isinstance(optimizers.inner(agent.optimizer), optimizers.NaturalGradient)

    def check_settings(self, given: Collection[str]) -> None:
        if not self.recurrent_units:
            raise SettingError("recurrent_units needs at least one width.")

    def cells(self) -> Cells | None:
        """New cells, if there are to be any."""
        self.check_settings(())
        return (
            Cells(self.recurrent, self.recurrent_units, self._unrolled) if self.recurrent else None
        )

    def make_network(self, **heads: int | PerItem) -> keras.Model:
        """As the agent's, with memory, whose next "state" is one more output. Sets `state_size`."""
        if not (cells := self.cells()):
            return self.part_context.trunks().model(heads)
        self.part_context.blueprint.state_size = cells.state_size
        return RecurrentNetwork(self.part_context.trunks(), cells, heads)

    def at(self, observations: Observations, state: tf.Tensor) -> Observations:
        """The observations of one step, for `forward` to take from `state`."""
        if not self.recurrent:
            return observations
        return remembered(observations, lambda step: step(observations, state=state))

    def along(self, rollout: Rollout) -> Rollout:
        """The rollout, with observations that `forward` unrolls from its first state."""
        if not self.recurrent:
            return rollout

        def now(step: Step) -> dict[str, tf.Tensor]:
            return step(rollout.observations, state=rollout.state, ends=rollout.ends)

        def following(step: Step) -> dict[str, tf.Tensor]:
            return step(rollout.next_observations, state=to_rows(now(step)["state"]))

        return rollout._replace(
            observations=remembered(rollout.observations, now),
            next_observations=remembered(rollout.next_observations, following),
        )
