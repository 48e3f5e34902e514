"""Learning one step late, so that SARSA knows the action that really came next."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.state import Kind, variable
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.tensors import relay


class OneStepDelay(Part):
    """Holds back each rollout's last step and puts it in front of the next rollout."""

    kind = Kind.PER_ENV

    def __init__(self, agent: Owner) -> None:
        super().__init__(agent)
        codec, n_envs = self.part_context.codec, self.part_context.settings["n_envs"]
        self._held = {
            "observations": self._blocks(),
            "next_observations": self._blocks(),
            "actions": variable([1, n_envs, codec.actions.width]),
            **{n: variable([1, n_envs]) for n in ("rewards", "terminated", "truncated", "valid")},
            **({"states": variable([1, n_envs, agent.state_size])} if agent.state_size else {}),
        }

    def named_state(self) -> Mapping[str, Any]:
        return {"held": self._held}

    def shift(self, rollout: Rollout) -> tuple[Rollout, tf.Tensor]:
        """The delayed rollout, and the action taken after each of its steps."""

        def exchange(held: tf.Variable, steps: tf.Tensor) -> tf.Tensor:
            shifted = tf.concat([held.read_value(), steps[:-1]], 0)
            held.assign(steps[-1:])
            return shifted

        fields = {
            name: tf.nest.map_structure(exchange, held, getattr(rollout, name))
            for name, held in self._held.items()
        }
        # An episode that was abandoned between rollouts counts as truncated.
        fields["truncated"] = tf.maximum(fields["truncated"], rollout.first)
        fields["state"] = fields["states"][0] if "states" in fields else rollout.state
        return rollout._replace(**fields), rollout.actions

    def _blocks(self) -> tuple[tf.Variable, ...]:
        blocks, n_envs = self.part_context.codec.blocks, self.part_context.settings["n_envs"]
        return tuple(variable([1, n_envs, width], dtype=dtype) for width, dtype in blocks)

    def _relay(self, codec: Codec, old: Codec) -> None:
        for name in ("observations", "next_observations"):
            self._held[name] = tuple(relay(codec, old, self._held[name], self._held["valid"].shape))
