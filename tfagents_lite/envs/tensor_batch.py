"""A `TensorFlowEnv` with checked shapes, encoded observations, resets and a time limit."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import tensorflow as tf

from tfagents_lite import checks
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, first_line
from tfagents_lite.ops import Random
from tfagents_lite.spaces import tensors, tree
from tfagents_lite.spaces.observations import MASK_KEY, Codec


class Stepped(NamedTuple):
    state: Any  # after any reset, as is `elapsed`
    elapsed: tf.Tensor
    observations: tensors.Observations  # before any reset
    rewards: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    info: list[tf.Tensor]


class TensorBatch:
    def __init__(
        self, env: TensorFlowEnv, size: int, name: str, info_keys: Sequence[str] = ()
    ) -> None:
        self._env, self.size, self.name, self._info_keys = env, size, name, info_keys
        for attribute in ("observation_space", "action_space"):
            space = getattr(env, attribute, None)
            if not isinstance(space, gymnasium.Space):
                raise EnvError(f"{name} needs a Gymnasium space as its {attribute}.")
            tree.leaves(space, attribute.removesuffix("_space"))
            if tree.has_one_of(space):
                raise EnvError(f"{name}: a OneOf has no tensor form; use a Tuple with an index.")
        checks.checked(
            "max_episode_steps", env.max_episode_steps, checks.optional(checks.integer())
        )
        space, source = env.observation_space, None
        if isinstance(space, gymnasium.spaces.Dict) and MASK_KEY in space.spaces:
            source = "observation"
        elif env.action_mask(self.reset(Random(0, 0))) is not None:
            source = "info"
        self.codec = Codec(space, env.action_space, source)
        # Tracing a step now reports wrong shapes at construction.
        tf.function(self.trial, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int64))

    def trial(self, counter: tf.Tensor) -> list[tf.Tensor]:
        """One reset and one step."""
        random = Random(0, counter)
        codes = tf.zeros([self.size, self.codec.actions.width])
        return tf.nest.flatten(self.step(self.reset(random), tf.zeros([self.size]), codes, random))

    def reset(self, random: Random) -> Any:
        with self._calling("reset"):
            state = tf.nest.map_structure(tf.convert_to_tensor, self._env.reset(self.size, random))
        for part in tf.nest.flatten(state):
            self._shaped("reset's state", part, part.shape[1:])
        return state

    def observe(self, state: Any, final: tf.Tensor | None = None) -> tensors.Observations:
        codec = self.codec
        with self._calling("observe"):
            observation, mask = self._env.observe(state), self._env.action_mask(state)
            values = tree.split(codec.input_space, observation, "observation")
            mask = observation[MASK_KEY] if codec.mask_source == "observation" else mask
        leaves = [
            self._shaped(f.label, v, f.shape) for f, v in zip(codec.fields, values, strict=True)
        ]
        if mask is not None:
            mask = tf.cast(
                self._shaped(MASK_KEY, mask, [sum(codec.actions.mask_sizes)]), tf.float32
            )
            if final is not None:
                mask = tf.where((final & ~self.has_legal_action(mask))[:, None], 1.0, mask)
        return tensors.pack(codec, leaves, mask)

    def has_legal_action(self, mask: tf.Tensor) -> tf.Tensor:
        choices = tf.split(mask, self.codec.actions.mask_sizes, -1)
        return tf.reduce_min([tf.reduce_max(choice, -1) for choice in choices], 0) > 0

    def step(self, state: Any, elapsed: tf.Tensor, codes: tf.Tensor, random: Random) -> Stepped:
        actions = self.codec.actions
        action = tree.join(actions.space, (tensors.decode_leaf(x, codes) for x in actions.leaves))
        with self._calling("step"):
            result = self._env.step(state, action, random)
            if not isinstance(result, tuple | list) or len(result) != 3:
                raise EnvError("it must return (state, rewards, terminated)")
            tf.nest.assert_same_structure(state, result[0], check_types=False)
            info = self._env.info(result[0]) if self._info_keys else {}
        moved = tf.nest.pack_sequence_as(
            state, list(map(tf.convert_to_tensor, tf.nest.flatten(result[0])))
        )
        for before, after in zip(tf.nest.flatten(state), tf.nest.flatten(moved), strict=True):
            if before.dtype != after.dtype or before.shape != after.shape:
                raise EnvError(
                    f"{self.name}: step turns a state of shape {before.shape}, {before.dtype.name}, "
                    f"into one of shape {after.shape}, {after.dtype.name}."
                )
        rewards = tf.cast(self._shaped("reward", result[1], ()), tf.float32)
        terminated = tf.cast(self._shaped("terminated", result[2], ()), tf.bool)
        truncated = (elapsed + 1 >= (self._env.max_episode_steps or math.inf)) & ~terminated
        ended = terminated | truncated

        def choose(fresh: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(ended, [-1] + [1] * (old.shape.rank - 1)), fresh, old)

        absent = tf.fill([self.size], math.nan)
        logged = [self._shaped(f"info[{k!r}]", info.get(k, absent), ()) for k in self._info_keys]
        return Stepped(
            state=tf.nest.map_structure(choose, self.reset(random), moved),
            elapsed=tf.where(ended, 0.0, elapsed + 1),
            observations=self.observe(moved, ended),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            info=logged,
        )

    def _shaped(self, what: str, value: Any, shape: Sequence[int]) -> tf.Tensor:
        tensor, wanted = tf.convert_to_tensor(value), (self.size, *shape)
        if tuple(tensor.shape) not in (wanted, (self.size, 1) if not shape else wanted):
            raise EnvError(
                f"{self.name}: {what} has shape {tensor.shape}, but should have {wanted}."
            )
        return tf.reshape(tensor, wanted)

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            yield
        except (
            tf.errors.OperatorNotAllowedInGraphError,
            AttributeError,
            NotImplementedError,
        ) as error:
            raise EnvError(
                f"{self.name}.{method} cannot be compiled: {first_line(error)} Use TensorFlow "
                "operations only: tf.where in place of `if`, and no .numpy() or NumPy calls."
            ) from error
        except (TypeError, ValueError) as error:
            raise EnvError(f"{self.name}.{method}: {first_line(error)}") from error
