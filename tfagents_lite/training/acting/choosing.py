"""An agent's `choose` as a function of observations and of the weights that it reads."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Noise
from tfagents_lite.ops.shapes import flatten, unflatten
from tfagents_lite.programs import graphs
from tfagents_lite.programs.compiling import Call, Compiler, trace
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.learner.algorithm import Algorithm
from tfagents_lite.training.learner.holdings import state_of

# Keras variables, each with a value to take in its place.
Values = Sequence[tuple[keras.Variable, Any]]
MOST_SMALL = 4096  # values in a weight that travels joined to the other small ones


class Choosing:
    """A policy's vector holds these `weights` in float32: small ones first, in LiteRT's layout.

    A method that takes a `codec` serves any capacity for sets, on which no weight depends.
    """

    def __init__(self, agent: Algorithm, compiler: Compiler) -> None:
        self.agent, self.codec = agent, agent.part_context.codec
        self.state_size = agent.state_size
        held = [s.keras_variable for s in state_of(agent) if s.keras_variable is not None]
        held.append(agent.part_context.settings.now)
        self.noise_size = 2**24
        measured = compiler.shared("measure", lambda: self._measure(held))
        self.noise_size, places, self.reads_only_weights = measured
        # A program that only handles the weights asks for none of the settings that chose them.
        self.compiler = compiler.including(measured)
        self.weights: list[keras.Variable] = sorted((held[place] for place in places), key=size_of)
        self.size = sum(map(size_of, self.weights))
        self._read: Call | None = None

    def name(self, codec: Codec, *details: Hashable) -> Hashable:
        """Of a program for this layout."""
        return *details, *codec.capacities.values()

    def specs(self, codec: Codec, rows: int | None, explore: bool) -> list[tf.TensorSpec]:
        """The observation's blocks, the state and the noise."""
        columns = [
            *codec.blocks,
            (self.state_size, "float32"),
            (self.noise_size if explore else 0, "float32"),
        ]
        return [tf.TensorSpec([rows, w], t, f"input_{i}") for i, (w, t) in enumerate(columns)]

    def choose(
        self, codec: Codec, observations: Sequence[tf.Tensor], state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with self.agent.part_context.encoder.reading(codec):
            codes, state = self.agent.choose(tuple(observations), state, noise)
        wanted = codec.actions.width
        if codes.shape.rank != 2 or codes.shape[1] != wanted:
            raise SettingError(
                f"choose must return codes of shape [B, {wanted}], not {codes.shape}."
            )
        return tf.cast(codes, tf.float32), state

    def packed(self, codec: Codec, inputs: Sequence[tf.Tensor], explore: bool) -> tf.Tensor:
        """From the inputs of `specs` to the codes and the state, side by side."""
        *observations, state, uniforms = inputs
        codes, state = self.choose(codec, observations, state, Noise(uniforms) if explore else None)
        return tf.concat([codes, state], -1) if self.state_size else codes

    def pieces(self) -> list[tf.Tensor]:
        """The vector, from the variables, for `joined`.

        A large weight is a piece of its own, which XLA transposes several times as fast.
        """
        sent = [_transposed(w.value, _order(w, 1)) for w in self.weights]
        # XLA joins rows by plain copies, but vectors element by element, which is far slower.
        rows = [flatten([x])[None] for x in sent if size_of(x) <= MOST_SMALL]
        large = [tf.cast(tf.convert_to_tensor(x), tf.float32) for x in sent[len(rows) :]]
        return [tf.concat(rows or [[[]]], 1)[0], *large]

    def read(self) -> np.ndarray:
        """The vector, from the variables."""
        if self._read is None:
            self._read = self.compiler.compile("vector", self.pieces, [], False)
        return joined([piece.numpy() for piece in self._read()])

    def vector(self, values: Values) -> np.ndarray:
        """With these values in the place of their variables."""
        given = {id(variable): value for variable, value in values}
        parts = [
            np.transpose(given[id(w)] if id(w) in given else w.numpy(), _order(w, 1)).ravel()
            for w in self.weights
        ]
        vector = np.concatenate([[], *parts], dtype=np.float32, casting="unsafe")
        vector.flags.writeable = False
        return vector

    def values(self, vector: np.ndarray) -> Values:
        """The inverse of `vector`."""
        parts = np.split(vector, np.cumsum([*map(size_of, self.weights)], dtype=int))
        return [
            (w, part.reshape(sent.shape).transpose(_order(w, -1)).astype(w.dtype))
            for w, sent, part in zip(self.weights, self.sent(), parts, strict=False)
        ]

    def sent(self) -> list[tf.TensorSpec]:
        """The weights as they lie in the vector."""
        return [tf.TensorSpec([w.shape[i] for i in _order(w, 1)], w.dtype) for w in self.weights]

    def holding(self, flat: tf.Tensor) -> keras.StatelessScope:
        """A scope in which the agent computes with this vector."""
        return self.holding_parts(unflatten(flat, self.sent()))

    def holding_parts(self, sent: Sequence[tf.Tensor]) -> keras.StatelessScope:
        pairs = zip(self.weights, sent, strict=True)
        return keras.StatelessScope(
            [(w, tf.cast(_transposed(x, _order(w, -1)), w.dtype)) for w, x in pairs]
        )

    def _measure(self, held: list[keras.Variable]) -> tuple[int, tuple[int, ...], bool]:
        """The noise that `choose` takes, which of `held` it reads, and whether only those."""
        noises: list[Noise] = []

        def choose(*inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            noises.append(Noise(inputs[-1]))
            return self.choose(self.codec, inputs[:-2], inputs[-2], noises[-1])

        needed = graphs.read_captures(trace(choose, self.specs(self.codec, 1, True)).graph)
        places = tuple(i for i, weight in enumerate(held) if id(weight.value.handle) in needed)
        return noises[-1].used, places, len(places) == len(needed)


def joined(pieces: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate(pieces, axis=None) if len(pieces) > 1 else pieces[0]


def size_of(tensor: Any) -> int:
    return math.prod(tensor.shape)


def _order(weight: keras.Variable, shift: int) -> list[int]:
    """LiteRT wants a kernel's outputs first, and would otherwise transpose it at every step."""
    return np.roll(range(weight.ndim), shift * (weight.ndim in (2, 4))).astype(int).tolist()


def _transposed(tensor: tf.Tensor, order: list[int]) -> tf.Tensor:
    return tensor if order == sorted(order) else tf.transpose(tensor, order)
