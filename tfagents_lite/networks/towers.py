"""Models that may have memory: one or two towers, with heads on top."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.networks.cells import Cells
from tfagents_lite.networks.trunks import HEAD_GAIN, Trunks, head, resize
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.declared import Position

# A nearly uniform first policy explores whatever the scale of the features.
POLICY_GAIN = 0.01


class Tower(keras.layers.Layer):
    """A trunk and, for a recurrent agent, the memory on top of it."""

    def __init__(self, trunks: Trunks, memory: Cells | None, positions: Sequence[Any]) -> None:
        super().__init__(dtype="float32")
        inputs = trunks.symbolic_inputs()
        features, grid = trunks.features(inputs)
        # FullyConv scores each cell of a position by a 1x1 convolution of its map.
        cell_logits = [
            keras.layers.Reshape((-1,), dtype="float32")(head(1, POLICY_GAIN)(resize(grid, size)))
            for size in (positions if grid is not None else ())
        ]
        # Older Keras refuses a model whose output is its input.
        features = keras.layers.Identity()(features) if features is inputs else features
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


class RecurrentNetwork(keras.Model):
    """Maps encoded observations and a state to a dict of linear heads and the next "state"."""

    def __init__(self, trunks: Trunks, cells: Cells, heads: Mapping[str, int]) -> None:
        super().__init__(dtype="float32")
        self.tower, self._names = Tower(trunks, cells, []), tuple(heads)
        self.heads = [head(size, HEAD_GAIN, f"{name}_head") for name, size in heads.items()]
        for layer in self.heads:
            layer.build((None, self.tower.width))
        self.built = True

    def call(
        self, inputs: Any, state: Any = None, ends: Any = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        if state is None:
            state = tf.zeros([tf.shape(tf.nest.flatten(inputs)[0])[0], self.tower.state_size])
        features, state, _ = self.tower.run(inputs, state, ends, training)
        outputs = (layer(features) for layer in self.heads)
        return {**dict(zip(self._names, outputs, strict=True)), "state": state}


class ActorCriticNetwork(keras.Model):
    """Maps encoded observations to "policy" (logits, means, log stds), "value" and "state"."""

    def __init__(
        self,
        trunks: Trunks,
        actions: ActionCodec,
        shared: bool,
        make_memory: Callable[[], Cells | None],
        initial_log_std: float,
    ) -> None:
        super().__init__(dtype="float32")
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
        self.policy_head = head(max(sum(self._widths), 1), POLICY_GAIN)
        self.value_head = head(1)
        for layer in (self.policy_head, self.value_head):
            layer.build((None, self.actor.width))
        self.log_std = None
        if actions.continuous:
            start = keras.initializers.Constant(initial_log_std)
            self.log_std = self.add_weight((actions.continuous,), start, name="log_std")
        self.built = True

    @property
    def policy_variables(self) -> list[keras.Variable]:
        own = [] if self.log_std is None else [self.log_std]
        return [*own, *self.actor.weights, *self.policy_head.weights]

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
