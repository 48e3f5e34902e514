"""Models that may have memory: one or two towers, with heads on top."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf
from gymnasium.spaces import Discrete

from tfagents_lite.networks.cells import Cells
from tfagents_lite.networks.sets import OptionDense, PerItem, RowDense, condition
from tfagents_lite.networks.trunks import HEAD_GAIN, Trunks, head, only_present, option_head, resize
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.declared import Position

# A nearly uniform first policy explores whatever the scale of the features.
POLICY_GAIN = 0.01


class Tower(keras.layers.Layer):
    """A trunk and, for a recurrent agent, the memory on top of it."""

    def __init__(
        self,
        trunks: Trunks,
        memory: Cells | None,
        positions: Sequence[Any],
        acts: bool = True,
    ) -> None:
        super().__init__(dtype="float32")
        inputs = trunks.symbolic_inputs()
        features, grid, rows = trunks.features(inputs)
        self.named = tuple(trunks.named(rows) if acts else ())
        picks = [*trunks.picks, *self.named] if acts else []
        # FullyConv scores each cell of a position by a 1x1 convolution of its map.
        cell_logits = [
            keras.layers.Reshape((-1,), dtype="float32")(head(1, POLICY_GAIN)(resize(grid, size)))
            for size in (positions if grid is not None else ())
        ]
        # Older Keras refuses a model whose output is its input.
        features = keras.layers.Identity()(features) if features is inputs else features
        self.scored_positions = len(cell_logits)
        self.trunk = keras.Model(inputs, [features, *cell_logits, *(rows[key] for key in picks)])
        self.memory = memory
        self.width = memory.cells[-1].units if memory else features.shape[-1]
        self.row_widths = tuple(rows[key].shape[-1] for key in picks)
        self.state_size = memory.state_size if memory else 0
        if memory:
            memory.build(features.shape)
        # So that a pick can depend on what is remembered.
        self.recalls = [_recall(width, self.width) for width in self.row_widths if memory]
        self.built = True

    def run(self, inputs: Any, state: Any, ends: Any, training: bool) -> tuple[Any, ...]:
        """The features, the next state, the logits of positions, and the rows to choose from."""
        features, *others = tf.nest.flatten(self.trunk(inputs, training=training))
        cell_logits, rows = others[: self.scored_positions], others[self.scored_positions :]
        if self.memory:
            features, state = self.memory(features, state, ends)
            rows = [recall([x, features]) for recall, x in zip(self.recalls, rows, strict=True)]
        if self.named:  # and so there is no pick
            rows = [only_present(x, inputs, key) for x, key in zip(rows, self.named, strict=True)]
        return features, state, cell_logits, rows

    def build_head(self, layer: keras.Layer) -> None:
        if isinstance(layer, OptionDense):
            layer.build((None, self.width), [(None, None, width) for width in self.row_widths])
        else:
            layer.build((None, self.row_widths[0] if isinstance(layer, RowDense) else self.width))


class RecurrentNetwork(keras.Model):
    """Maps encoded observations and a state to a dict of linear heads and the next "state"."""

    def __init__(self, trunks: Trunks, cells: Cells, heads: Mapping[str, int | PerItem]) -> None:
        super().__init__(dtype="float32")
        trunks.check_heads(heads)
        self.tower, self._names = Tower(trunks, cells, []), tuple(heads)
        self._picks = tuple(trunks.picks)
        self.heads = []
        for name, size in heads.items():
            layer = trunks.head_for_options(name, heads) if self.tower.named else None
            self.heads.append(layer or head(size, HEAD_GAIN, f"{name}_head"))
            self.tower.build_head(self.heads[-1])
        self.built = True

    def call(
        self, inputs: Any, state: Any = None, ends: Any = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        if state is None:
            state = tf.zeros([tf.shape(tf.nest.flatten(inputs)[0])[0], self.tower.state_size])
        features, state, _, rows = self.tower.run(inputs, state, ends, training)
        outputs = (_apply(layer, features, rows) for layer in self.heads)
        present = {"present": inputs[f"{self._picks[0]}_present"]} if self._picks else {}
        return {**dict(zip(self._names, outputs, strict=True)), **present, "state": state}


class ActorCriticNetwork(keras.Model):
    """Maps encoded observations to "policy" (logits, means, log stds), "value" and "state"."""

    def __init__(
        self,
        trunks: Trunks,
        actions: ActionCodec,
        shared: bool,
        make_memory: Callable[[], Cells | None],
        initial_log_std: float,
        sets_of_means: int = 1,
    ) -> None:
        super().__init__(dtype="float32")
        choices = [leaf for leaf in actions.leaves if leaf.sizes]
        positions = [c.space.nvec.tolist() for c in choices if isinstance(c.space, Position)]
        self.actor = Tower(trunks, make_memory(), positions)
        self.critic = None if shared else Tower(trunks, make_memory(), [], acts=False)
        self.state_size = self.actor.state_size * (1 if shared else 2)
        # What each action leaf takes from the dense head: a width, or else its own logits.
        own: dict[type, str] = {Position: "cells"} if self.actor.scored_positions else {}
        own |= {Discrete: "options"} if self.actor.named else {}
        self._sources = tuple(
            "rows" if c.table else own.get(type(c.space), sum(c.sizes)) for c in choices
        ) + (sets_of_means * actions.continuous,) * bool(actions.continuous)
        self.policy_head = head(
            max(sum(x for x in self._sources if isinstance(x, int)), 1), POLICY_GAIN
        )
        self.value_head = head(1)
        for layer in (self.policy_head, self.value_head):
            layer.build((None, self.actor.width))
        self.pick_heads = [head(PerItem(), POLICY_GAIN) for _ in trunks.picks]
        for layer, width in zip(self.pick_heads, self.actor.row_widths, strict=False):
            layer.build((None, width))
        options = [n for n in trunks.named_by if n and self.actor.named]
        self.option_heads = [option_head(n, n, POLICY_GAIN) for n in options]
        for layer in self.option_heads:
            self.actor.build_head(layer)
        self.log_std = None
        if actions.continuous:
            start = keras.initializers.Constant(initial_log_std)
            self.log_std = self.add_weight((actions.continuous,), start, name="log_std")
        self.built = True

    @property
    def policy_variables(self) -> list[keras.Variable]:
        own = [] if self.log_std is None else [self.log_std]
        layers = [self.actor, self.policy_head, *self.pick_heads, *self.option_heads]
        return [*own, *(weight for layer in layers for weight in layer.weights)]

    def call(
        self, inputs: Any, state: Any = None, ends: Any = None, training: bool = False
    ) -> dict[str, tf.Tensor]:
        size = self.actor.state_size
        if size and state is None:
            state = tf.zeros([tf.shape(tf.nest.flatten(inputs)[0])[0], self.state_size])
        states = tf.split(state, self.state_size // size, -1) if size else [None, None]
        features, states[0], cell_logits, rows = self.actor.run(inputs, states[0], ends, training)
        policy = self._policy(features, cell_logits, rows)
        if self.critic:
            features, states[1], *_ = self.critic.run(inputs, states[1], ends, training)
        outputs = {"policy": policy, "value": self.value_head(features)[:, 0]}
        return {**outputs, "state": tf.concat(states, -1)} if size else outputs

    def _policy(self, features: tf.Tensor, cell_logits: list[Any], rows: list[Any]) -> tf.Tensor:
        output, start, parts = self.policy_head(features), 0, []
        own = {
            "cells": iter(cell_logits),
            "rows": map(_per_item, self.pick_heads, rows),
            "options": (layer(features, rows) for layer in self.option_heads),
        }
        for source in self._sources if cell_logits or rows else [output.shape[1]]:
            if isinstance(source, str):
                parts.append(next(own[source]))
            else:
                parts.append(output[:, start : (start := start + source)])
        if self.log_std is not None:
            parts.append(tf.zeros_like(output[:, :1]) + self.log_std)
        return tf.concat(parts, -1)


def _apply(layer: keras.Layer, features: tf.Tensor, rows: list[tf.Tensor]) -> tf.Tensor:
    if isinstance(layer, OptionDense):
        return layer(features, rows)
    return _per_item(layer, rows[0]) if isinstance(layer, RowDense) else layer(features)


def _per_item(layer: RowDense, rows: tf.Tensor) -> tf.Tensor:
    return tf.reshape(layer(rows), [-1, rows.shape[1] * layer.units])


def _recall(width: int, memory_width: int) -> keras.Model:
    rows, memory = (keras.Input(x, dtype="float32") for x in ((None, width), (memory_width,)))
    return keras.Model([rows, memory], condition(rows, memory, width))
