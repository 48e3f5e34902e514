"""Copies of a TensorFlow environment: one compiled call steps thousands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf

from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError
from tfagents_lite.ops import Random
from tfagents_lite.policies import batching
from tfagents_lite.policies.planning.answers import Answers
from tfagents_lite.policies.planning.simulators import Branches, Rule, Seen
from tfagents_lite.policies.players import own_action
from tfagents_lite.policies.policy import Blocks
from tfagents_lite.programs.compiling import Call, Compiler, NotCompilable
from tfagents_lite.programs.keys import Itself, key_of
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.actions import ActionCodec
from tfagents_lite.spaces.observations import MASK_KEY, Codec, holds_mask

# Batches are padded to one of these. Each is unusual, so a draw's first axis of that length is
# known to be the batch.
SIZES = 67, 263, 1031, 4099
MOST_STATE_VALUES = 2**22  # in one batch


class SharedRandom(Random):
    """Rows with equal `seeds` get equal numbers."""

    def __init__(self, seeds: tf.Tensor, counter: tf.Tensor) -> None:
        super().__init__(seeds[0], counter)
        self._offsets = tf.cast(seeds - seeds[0], tf.uint64)

    def _bits(self, shape: Sequence[int], dropped: np.uint64) -> tf.Tensor:
        if not len(shape) or shape[0] != self._offsets.shape[0]:
            return super()._bits(shape, dropped)
        origin = self._origin
        self._origin += tf.reshape(self._offsets, [-1] + [1] * (len(shape) - 1))
        bits, self._origin = super()._bits([1, *shape[1:]], dropped), origin
        return bits


class _Program(NamedTuple):
    start: Call  # (seeds, *one state) -> state
    step: Call  # (seeds, time, actions, *state) -> rewards, ended, *state, *observation, mask
    notes: dict[str, bool]  # what tracing has shown: whether it "draws", and has a "mask"


class TensorSimulator:
    """What is compiled for one environment, as its attributes are now."""

    def __init__(self, env: TensorFlowEnv) -> None:
        self.env, self.key = env, self.key_for(env)
        self._programs: dict[int, _Program] = {}
        self._action_leaves = [leaf for _, leaf in tree.leaves(env.action_space, "action")]
        self._ends = np.cumsum([math.prod(leaf.shape) for leaf in self._action_leaves])
        self.observation_leaves = [x for _, x in tree.leaves(env.observation_space, "observation")]

    @staticmethod
    def key_for(env: TensorFlowEnv) -> Any:
        return Itself(env), key_of(vars(env), depth=3)

    def packed(self, actions: Sequence[Any]) -> np.ndarray:
        """Each action's values side by side."""
        rows = [tree.split(self.env.action_space, action, "action") for action in actions]
        leaves = [np.reshape(leaf, (len(rows), -1)) for leaf in zip(*rows, strict=True)]
        return np.concatenate(leaves, 1, dtype=np.float64)

    def unpacked(self, actions: np.ndarray) -> list[Any]:
        parts = zip(self._action_leaves, np.split(actions, self._ends[:-1], 1), strict=True)
        leaves = [part.reshape(-1, *leaf.shape).astype(leaf.dtype) for leaf, part in parts]
        return members(self.env.action_space, self._action_leaves, leaves)

    def program(self, size: int, state: Any) -> _Program:
        if size not in self._programs:
            self._programs[size] = self._compile(size, state)
        return self._programs[size]

    def _compile(self, size: int, like: Any) -> _Program:
        env, notes = self.env, {"draws": False}

        def start(seeds: tf.Tensor, *parts: tf.Tensor) -> list[tf.Tensor]:
            state = tf.nest.pack_sequence_as(like, [tf.repeat(x[None], size, 0) for x in parts])
            if callable(resample := getattr(env, "resample", None)):
                state = resample(state, random := SharedRandom(seeds, 0))
                notes["draws"] |= bool(random._used)
            return _flat_like(like, state, size, "resample")

        def step(seeds: tf.Tensor, time: tf.Tensor, actions: tf.Tensor, *parts: Any) -> list[Any]:
            state, random = tf.nest.pack_sequence_as(like, parts), SharedRandom(seeds, time)
            state, rewards, ended = env.step(state, self._action(actions), random)
            seen, mask = env.observe(state), env.action_mask(state)
            mask = seen[MASK_KEY] if holds_mask(env.observation_space) else mask
            notes.update(draws=notes["draws"] or bool(random._used), mask=mask is not None)
            return [
                tf.reshape(tf.cast(rewards, tf.float32), [size]),
                tf.reshape(tf.cast(ended, tf.bool), [size]),
                *_flat_like(like, state, size, "step"),
                *tree.split(env.observation_space, seen, "observation"),
                *([] if mask is None else [tf.cast(mask, tf.int8)]),
            ]

        parts, seeds = tf.nest.flatten(like), tf.TensorSpec([size], tf.int64)
        one = [tf.TensorSpec(x.shape, x.dtype) for x in parts]
        many = [tf.TensorSpec([size, *x.shape], x.dtype) for x in parts]
        time, actions = (
            tf.TensorSpec([], tf.int64),
            tf.TensorSpec([size, self._ends[-1]], "float64"),
        )
        stepping = _compiled(step, [seeds, time, actions, *many])
        return _Program(Compiler().compile(None, start, [seeds, *one], False), stepping, notes)

    def _action(self, actions: tf.Tensor) -> Any:
        parts = tf.split(actions, np.diff(self._ends, prepend=0).tolist(), 1)
        leaves = (
            tf.cast(tf.reshape(part, [-1, *x.shape]), "float32" if x.dtype.kind == "f" else "int32")
            for x, part in zip(self._action_leaves, parts, strict=True)
        )
        return tree.join(self.env.action_space, leaves)


class TensorPresent:
    """`state` is that of one environment, without the batch axis."""

    def __init__(
        self, simulator: TensorSimulator, state: Any, elapsed: int, answers: Answers
    ) -> None:
        self.simulator, self.state, self.answers = simulator, state, answers
        self.steps_left = (simulator.env.max_episode_steps or math.inf) - elapsed
        values = sum(part.size for part in tf.nest.flatten(state))
        self.most_copies = max([SIZES[0], *(n for n in SIZES if n * values <= MOST_STATE_VALUES)])

    def copies(self, seeds: np.ndarray) -> Branches:
        return _TensorCopies(self, seeds)


class _TensorCopies:
    def __init__(self, present: TensorPresent, seeds: np.ndarray) -> None:
        self._present, self._time = present, 0
        self.packed, self.unpacked = present.simulator.packed, present.simulator.unpacked
        size = min(size for size in SIZES if size >= len(seeds))
        self._seeds = np.resize(seeds, size)
        self._program = present.simulator.program(size, present.state)
        self._state = self._program.start(self._seeds, *tf.nest.flatten(present.state))

    def step(self, rows: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        padded, self._time = np.repeat(actions[:1], len(self._seeds), 0), self._time + 1
        padded[rows] = actions
        inputs = self._seeds, np.int64(self._time), padded, *self._state
        rewards, ended, *rest = self._program.step(*inputs)
        self._state, self._seen = rest[: len(self._state)], rest[len(self._state) :]
        rewards = rewards.numpy()[rows]
        if not np.isfinite(rewards).all():
            raise EnvError("reward is not finite in one of the planner's simulations")
        return rewards, ended.numpy()[rows] | (self._time >= self._present.steps_left)

    def seen(self, rows: np.ndarray) -> Seen:
        leaves = [np.take(leaf.numpy(), rows, 0) for leaf in self._seen]
        return _Batched(
            self._present, leaves, leaves.pop() if self._program.notes["mask"] else None
        )

    def has_drawn(self, row: int) -> bool:
        return self._program.notes["draws"]


class _Batched:
    def __init__(self, present: TensorPresent, leaves: list[np.ndarray], masks: Any) -> None:
        self._answers, self._masks, simulator = present.answers, masks, present.simulator
        self._space, self._spaces = simulator.env.observation_space, simulator.observation_leaves
        self._leaves = [
            leaf.reshape(-1, *space.shape).astype(space.dtype, copy=False)
            for space, leaf in zip(self._spaces, leaves, strict=True)
        ]
        self.packed = simulator.packed

    def rows(self, chosen: Any = slice(None)) -> Sequence[tuple[Any, Any]]:
        found = members(self._space, self._spaces, [leaf[chosen].copy() for leaf in self._leaves])
        masks = [None] * len(found) if self._masks is None else self._masks[chosen]
        return [*zip(found, masks, strict=True)]

    def encoded(self, codec: Codec) -> tuple[Codec, Blocks]:
        observations = tree.join(self._space, iter(self._leaves))
        masks = None if holds_mask(self._space) else self._masks
        return codec.fitting(lambda roomy: batching.pack(roomy, observations, masks))

    def decoded(self, actions: ActionCodec, codes: np.ndarray) -> np.ndarray:
        leaves = [leaf.decode(codes).reshape(len(codes), -1) for leaf in actions.leaves]
        return np.concatenate(leaves, 1, dtype=np.float64)

    def answered(self, rule: Rule) -> np.ndarray:
        def ask(chosen: Any) -> np.ndarray:
            return self.packed([own_action(rule(*row)) for row in self.rows(chosen)])

        parts = self._leaves if self._masks is None else [*self._leaves, self._masks]
        flat = [np.ascontiguousarray(x.reshape(len(x), -1)).view(np.uint8) for x in parts]
        return self._answers.to(np.concatenate(flat, 1), ask)


def members(space: Any, spaces: Sequence[Any], leaves: Sequence[np.ndarray]) -> list[Any]:
    """From one batch of values for each of the space's leaves."""
    columns = [
        leaf.tolist() if isinstance(part, gymnasium.spaces.Discrete) else [*leaf]
        for part, leaf in zip(spaces, leaves, strict=True)
    ]
    return [tree.join(space, iter(values)) for values in zip(*columns, strict=True)]


def one_state(state: Any, copy: int) -> Any:
    return tf.nest.map_structure(lambda part: np.asarray(part)[copy, ...], state)


def _flat_like(like: Any, state: Any, size: int, method: str) -> list[tf.Tensor]:
    try:
        tf.nest.assert_same_structure(like, state, check_types=False)
        pairs = zip(tf.nest.flatten(like), tf.nest.flatten(state), strict=True)
        return [
            tf.ensure_shape(tf.convert_to_tensor(x, a.dtype), [size, *a.shape]) for a, x in pairs
        ]
    except (TypeError, ValueError):
        raise EnvError(f"{method} must return a state with the parts of the one it got") from None


def _compiled(function: Callable[..., Any], specs: list[tf.TensorSpec]) -> Call:
    """By XLA or, where that refuses, as a plain graph."""
    calls = [Compiler().compile(None, function, specs)]

    def call(*inputs: Any) -> Sequence[tf.Tensor]:
        try:
            return calls[-1](*inputs)
        except NotCompilable:
            calls.append(Compiler().compile(None, function, specs, xla=False))
            return calls[-1](*inputs)

    return call
