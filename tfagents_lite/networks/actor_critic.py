"""The model behind A2C and PPO: one or two towers, a policy head and a value head."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.networks.memory import Memory
from tfagents_lite.networks.trunks import Trunks, dense, resize
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.declared import Position

# A nearly uniform first policy explores whatever the scale of the features.
POLICY_GAIN = 0.01


class Tower(keras.layers.Layer):
    """A trunk and, for a recurrent agent, the memory on top of it."""

    def __init__(self, trunks: Trunks, memory: Memory | None, positions: Sequence[Any]) -> None:
        super().__init__()
        inputs = trunks.symbolic_inputs()
        features, grid = trunks.features(inputs)
        # FullyConv scores each cell of a position by a 1x1 convolution of its map.
        cell_logits = [
            keras.layers.Reshape((-1,))(dense(1, POLICY_GAIN)(resize(grid, size)))
            for size in (positions if grid is not None else ())
        ]
        self.scores_cells = bool(cell_logits)
        self.trunk = keras.Model(inputs, [features, *cell_logits] if cell_logits else features)
        self.memory = memory
        self.width = memory.cells[-1].units if memory else features.shape[-1]
        self.state_size = memory.state_size if memory else 0
        if memory:
            memory.build(features.shape)
        self.built = True

    def run(self, inputs: Any, state: Any, ends: Any, training: bool) -> tuple[Any, Any, list[Any]]:
        outputs = self.trunk(inputs, training=training)
        features, *cell_logits = outputs if self.scores_cells else [outputs]
        if self.memory:
            features, state = self.memory(features, state, ends)
        return features, state, cell_logits


class ActorCriticNetwork(keras.Model):
    """Maps encoded observations to "policy" (logits, means, log stds), "value" and "state"."""

    def __init__(
        self,
        trunks: Trunks,
        actions: ActionCodec,
        shared: bool,
        make_memory: Callable[[], Memory | None],
        initial_log_std: float,
    ) -> None:
        super().__init__()
        choices = [leaf for leaf in actions.leaves if leaf.sizes]
        positions = [c.space.nvec.tolist() for c in choices if isinstance(c.space, Position)]
        self.actor = Tower(trunks, make_memory(), positions)
        self.critic = None if shared else Tower(trunks, make_memory(), [])
        self.state_size = self.actor.state_size * (1 if shared else 2)
        # The width that each action leaf takes from the dense head; 0 where cells are scored.
        self._widths = tuple(
            0 if self.actor.scores_cells and isinstance(c.space, Position) else sum(c.sizes)
            for c in choices
        ) + (actions.continuous,) * bool(actions.continuous)
        self.policy_head = dense(max(sum(self._widths), 1), POLICY_GAIN)
        self.value_head = dense(1)
        for head in (self.policy_head, self.value_head):
            head.build((None, self.actor.width))
        self.log_std = None
        if actions.continuous:
            start = keras.initializers.Constant(initial_log_std)
            self.log_std = self.add_weight((actions.continuous,), start, name="log_std")
        self.built = True

    @property
    def policy_variables(self) -> list[keras.Variable]:
        own = [] if self.log_std is None else [self.log_std]
        return [*own, *self.actor.trainable_variables, *self.policy_head.trainable_variables]

    def call(
        self, inputs: Any, state: Any = None, ends: Any = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        size = self.actor.state_size
        if size and state is None:
            state = tf.zeros([tf.shape(tf.nest.flatten(inputs)[0])[0], self.state_size])
        states = tf.split(state, self.state_size // size, -1) if size else [None, None]
        features, states[0], cell_logits = self.actor.run(inputs, states[0], ends, training)
        policy = self._policy(features, cell_logits)
        if self.critic:
            features, states[1], _ = self.critic.run(inputs, states[1], ends, training)
        outputs = {"policy": policy, "value": self.value_head(features)[:, 0]}
        return {**outputs, "state": tf.concat(states, -1)} if size else outputs

    def _policy(self, features: tf.Tensor, cell_logits: list[tf.Tensor]) -> tf.Tensor:
        output = self.policy_head(features)
        parts = [output]
        if cell_logits:
            cells, start, parts = iter(cell_logits), 0, []
            for width in self._widths:
                parts.append(output[:, start : start + width] if width else next(cells))
                start += width
        if self.log_std is not None:
            parts.append(tf.zeros_like(output[:, :1]) + self.log_std)
        return tf.concat(parts, -1)
