"""The opponents in a turn-based game: the agent as it is, and as it was."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.litert import LiteRTActor, split_output
from tfagents_lite.envs.players.seat import Opponent
from tfagents_lite.parts.state import Kind, Part, state_of, variable
from tfagents_lite.programs.compiling import Call, compile_call
from tfagents_lite.spaces.observations import Codec

COPIES = 8
PAST_SHARE = 0.5  # of the games
MIN_GAP = 1000  # steps between two copies


class PastCopies(Part):
    """Copies of the weights that acting reads, spread evenly over training from its first step."""

    kind = Kind.PER_ENV  # a file may be loaded for another game, or for none
    untraced = ("_actors", "_present", "_call", "_times")

    def __init__(self, acting: Acting) -> None:
        self._acting, read = acting, {*map(id, acting.weights)}
        self._weights: dict[str, Any] = {
            s.name: s.keras_variable for s in state_of(acting.agent) if id(s.keras_variable) in read
        }
        self._stacks = {
            name: variable([COPIES, *weight.shape], dtype=weight.dtype)
            for name, weight in self._weights.items()
        }
        self._taken = variable([COPIES], -1, tf.int64)  # the step of each; -1 for none
        self._times: list[int] = []
        self.forget_actors()

    def named_state(self) -> Mapping[str, Any]:
        return {"taken": self._taken, "weights": self._stacks}

    def forget_actors(self) -> None:
        # By the acting that has room for their sets; the slot of the present agent is None.
        self._actors: dict[tuple[int | None, Acting], Any] = {}
        self._calls: dict[Acting, Call] = {}

    def prepare(self, weights: np.ndarray, steps: int, in_litert: bool) -> None:
        """Before each rollout. The opponents act as the agent does: in LiteRT, or in TensorFlow."""
        acting, self._in_litert, self._flat = self._acting, in_litert, weights
        for (slot, _), actor in self._actors.items():
            if slot is None:
                actor.set_weights(weights)
        self._times = self._times or self._taken.numpy().tolist()
        latest = max(self._times)
        if latest < 0 or steps - latest >= max(MIN_GAP, steps // (2 * COPIES)):
            slot = vacancy(self._times, steps)
            # With `overlap`, another thread is changing the variables themselves.
            with acting.holding(tf.constant(weights)) if in_litert else contextlib.nullcontext():
                for name, weight in self._weights.items():
                    self._stacks[name][slot].assign(weight.value)
            self._taken[slot].assign(steps)
            self._times[slot] = steps
            self._actors = {key: x for key, x in self._actors.items() if key[0] != slot}

    def draw(self, generator: np.random.Generator) -> Opponent:
        """For one game."""
        acting, slot = self._acting, None
        if generator.random() < PAST_SHARE:
            slot = int(generator.integers(COPIES - self._times.count(-1)))
        actor = functools.partial(self.actor, slot)
        return Opponent(acting.codec, actor, acting.agent.state_size, acting.noise_size)

    def actor(self, slot: int | None, codec: Codec | None = None) -> Any:
        acting = self._acting.at(codec.capacities) if codec else self._acting
        if (slot, acting) not in self._actors:
            actor: Any
            if self._in_litert:
                actor = LiteRTActor(acting.model_for_workers(1))
                past = slot is not None and self._compiled(self._acting)(np.int32(slot))
                actor.set_weights(past[0].numpy() if past else self._flat)
            elif slot is None:
                actor = acting.actor(1, explore=True)
            else:
                actor = functools.partial(_act, self._compiled(acting), np.int32(slot))
            self._actors[slot, acting] = actor
        return self._actors[slot, acting]

    def _compiled(self, acting: Acting) -> Call:
        """From a slot to its weights for LiteRT or, with the inputs, to its choice."""

        def as_it_was(slot: tf.Tensor, *inputs: tf.Tensor) -> list[tf.Tensor]:
            then = [(w, tf.gather(self._stacks[name], slot)) for name, w in self._weights.items()]
            with keras.StatelessScope(then):
                return [acting.packed(inputs, True) if inputs else acting.flat_weights()]

        if acting not in self._calls:
            specs = [
                tf.TensorSpec([], tf.int32),
                *([] if self._in_litert else acting.specs(1, True)),
            ]
            self._calls[acting] = compile_call(
                as_it_was, specs, acting.agent.run_eagerly, xla=False
            )
        return self._calls[acting]


def vacancy(times: Sequence[int], now: int) -> int:
    """An empty slot, or else the one whose loss leaves the smallest gap. The oldest stays."""
    if -1 in times:
        return times.index(-1)
    line = np.array([*sorted(times), now])
    return times.index(line[1 + np.argmin(line[2:] - line[:-2])])


def _act(call: Call, slot: Any, blocks: Any, state: np.ndarray, noise: np.ndarray) -> Any:
    return split_output(call(slot, *blocks, state, noise)[0].numpy(), state)
