"""A `TensorFlowEnv` with checked shapes, encoded observations, resets and a time limit."""

from __future__ import annotations

import contextlib
import math
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import tensorflow as tf

from tfagents_lite.envs.info import advice_for_several, find, label, names
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, TrainingWarning, first_line
from tfagents_lite.ops import Noise, Random
from tfagents_lite.programs.compiling import Compiler, NotCompilable
from tfagents_lite.programs.keys import is_data, key_of
from tfagents_lite.programs.sharing import shared
from tfagents_lite.settings import checks
from tfagents_lite.spaces import tensors, tree
from tfagents_lite.spaces.observations import MASK_KEY, Codec, holds_mask

_MISTAKES = (
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
    tf.errors.InvalidArgumentError,
)
_UNSEEDED = ("Random", "Multinomial", "TruncatedNormal")


class Stepped(NamedTuple):
    state: Any  # after any reset, as is `elapsed`
    elapsed: tf.Tensor
    observations: tensors.Observations  # before any reset
    rewards: tf.Tensor
    terminated: tf.Tensor
    truncated: tf.Tensor
    info: list[tf.Tensor]


class Departure(NamedTuple):
    """All that a rollout followed from, beside the policy. The functions take its step's index."""

    state: Any
    elapsed: tf.Tensor
    random: Callable[[tf.Tensor], Random]
    noise: Callable[[tf.Tensor], Noise | None]


class TensorBatch:
    def __init__(self, env: TensorFlowEnv, size: int, name: str, info_keys: Any = ()) -> None:
        self.env, self.size, self.name, self.info_keys = env, size, name, list(info_keys)
        for attribute in ("observation_space", "action_space"):
            space = getattr(env, attribute, None)
            if not isinstance(space, gymnasium.Space):
                raise EnvError(f"{name} needs a Gymnasium space as its {attribute}.")
            tree.leaves(space, attribute.removesuffix("_space"))
            if isinstance(space, tree.SETS) or tree.has_part(space, tree.SETS):
                raise EnvError(f"{name}: a set has no tensor form; pad a Box, and pass items=.")
            if tree.has_one_of(space):
                raise EnvError(f"{name}: a OneOf has no tensor form; use a Tuple with an index.")
        checks.checked(
            "max_episode_steps", env.max_episode_steps, checks.optional(checks.integer())
        )
        space, source = env.observation_space, None
        state = self.reset(Random(0, 0))
        with self._calling("action_mask"):
            has_mask = env.action_mask(state) is not None
        if holds_mask(space) and Codec(space, env.action_space, None).actions.mask_sizes:
            source = "observation"
        elif has_mask:
            source = "info"
        self.codec = Codec(space, env.action_space, source)
        with self._calling("info"):
            info = env.info(state) if self.info_keys else {}
        self.missing = {key for key in self.info_keys if find(info, key) is None}
        self.offered = {*names(info)}
        self.impurity = shared(self.key, self._find_impurity)  # which reports wrong shapes too
        self.codec.settle_on(tf.nest.map_structure(lambda x: np.asarray(x)[0], env.observe(state)))
        if self.impurity:
            warnings.warn(f"{name}: {self.impurity}", TrainingWarning, stacklevel=4)

    @property
    def key(self) -> Hashable:
        """What programs that step it are shared under; None if any of its code is the user's."""
        kind, attributes = type(self.env), vars(self.env)
        is_ours = kind.__module__.startswith("tfagents_lite.")
        if not is_ours or any(map(callable, attributes.values())):
            return None
        data = filter(is_data, map(key_of, attributes.items()))
        return kind.__qualname__, *data, self.size, *self.info_keys

    def require_compilable(self) -> None:
        """Raises if it is the environment, and not the agent, that XLA cannot compile."""
        try:
            Compiler().compile(None, self._trial, [tf.TensorSpec([], tf.int64)])(np.int64(0))
        except NotCompilable as error:
            raise EnvError(
                f"XLA cannot compile {self.name}: {error.reason}. Replace that operation, or "
                "train on env.as_gymnasium()."
            ) from error

    def _trial(self, counter: tf.Tensor) -> list[tf.Tensor]:
        """One reset and one step."""
        random = Random(0, counter)
        # Zeros that the compiler cannot foresee, or it would skip the operations on them.
        codes = tf.floor(random.uniform([self.size, self.codec.actions.width]))
        return tf.nest.flatten(self.step(self.reset(random), tf.zeros([self.size]), codes, random))

    def reset(self, random: Random) -> Any:
        with self._calling("reset"):
            state = tf.nest.map_structure(tf.convert_to_tensor, self.env.reset(self.size, random))
        for part in tf.nest.flatten(state):
            self._shaped("reset's state", part, part.shape[1:])
        return state

    def observe(self, state: Any, final: tf.Tensor | None = None) -> tensors.Observations:
        codec = self.codec
        with self._calling("observe"):
            observation = self.env.observe(state)
            values = tree.split(codec.input_space, observation, "observation")
            mask = observation[MASK_KEY] if codec.mask_source == "observation" else None
        if codec.mask_source == "info":
            with self._calling("action_mask"):
                mask = self.env.action_mask(state)
        leaves = []
        for field, value in zip(codec.fields, values, strict=True):
            if table := codec.tables.get(field.key):  # padded, so every row counts
                rows = self._shaped(field.label, value, (table.capacity, *table.space.shape))
                leaves += [rows, tf.fill([self.size], table.capacity)]
            else:
                leaves.append(self._shaped(field.label, value, field.shape))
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

    def step(
        self, state: Any, elapsed: tf.Tensor, codes: tf.Tensor, random: Random, siblings: int = 1
    ) -> Stepped:
        """Groups of so many `siblings` meet the same draws in the step, and not in resets."""
        leaves = [tensors.decode_leaf(leaf, codes) for leaf in self.codec.actions.leaves]
        return self.take(state, elapsed, leaves, random, siblings)

    def take(
        self, state: Any, elapsed: tf.Tensor, leaves: Any, random: Random, siblings: int = 1
    ) -> Stepped:
        """`step`, given each leaf of the actions in the environment's units."""
        action = tree.join(self.codec.actions.space, iter(leaves))
        with self._calling("step"), random._in_groups(self.size, siblings):
            result = self.env.step(state, action, random)
            if not isinstance(result, tuple | list) or len(result) != 3:
                raise EnvError("it must return (state, rewards, terminated)")
            moved = _like(state, result[0])
        with self._calling("info"):
            info = self.env.info(moved) if self.info_keys else {}
        rewards = tf.cast(self._shaped("reward", result[1], ()), tf.float32)
        terminated = tf.cast(self._shaped("terminated", result[2], ()), tf.bool)
        truncated = (elapsed + 1 >= (self.env.max_episode_steps or math.inf)) & ~terminated
        ended = terminated | truncated

        def choose(fresh: tf.Tensor, old: tf.Tensor) -> tf.Tensor:
            return tf.where(tf.reshape(ended, [-1] + [1] * (old.shape.rank - 1)), fresh, old)

        absent, found = tf.fill([self.size], math.nan), {k: find(info, k) for k in self.info_keys}
        logged = [
            tf.cast(self._shaped(label(k), absent if v is None else v, ()), tf.float32)
            for k, v in found.items()
        ]
        return Stepped(
            state=tf.nest.map_structure(choose, self.reset(random), moved),
            elapsed=tf.where(ended, 0.0, elapsed + 1),
            observations=self.observe(moved, ended),
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
            info=logged,
        )

    def _find_impurity(self) -> str | None:
        return _find_impurity(self._trace(), self._trace())

    def _trace(self) -> tf.Graph:
        function = tf.function(self._trial, autograph=False)
        return function.get_concrete_function(tf.TensorSpec([], tf.int64)).graph

    def _shaped(self, what: str, value: Any, shape: Sequence[int]) -> tf.Tensor:
        try:
            tensor, wanted = tf.convert_to_tensor(value), (self.size, *shape)
        except (TypeError, ValueError):
            raise EnvError(f"{self.name}: {what} is no tensor, but {value!r:.80}.") from None
        is_column = not shape and tensor.shape.is_compatible_with([self.size, 1])
        if not is_column and not tensor.shape.is_compatible_with(wanted):
            advice = advice_for_several(what) * (what != "reward" and tensor.shape.rank == 2)
            raise EnvError(
                f"{self.name}: {what} has shape {tensor.shape}, but should have {wanted}{advice}."
            )
        return tf.reshape(tensor, wanted)

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            yield
        except _MISTAKES as error:
            where, problem = f"{self.name}.{method}", first_line(error)
            if "symbolic" in problem.lower():
                raise EnvError(
                    f"{where} cannot be compiled: {problem.rstrip('.')}. Use TensorFlow operations "
                    "only: tf.where in place of `if`, and no .numpy() or NumPy calls."
                ) from error
            kind = "" if isinstance(error, EnvError) else f"{type(error).__name__}: "
            raise EnvError(f"{where}: {kind}{problem}") from error


def _like(state: Any, moved: Any) -> Any:
    """`moved` as tensors, if it has the structure, shapes and types of `state`."""
    try:
        tf.nest.assert_same_structure(state, moved, check_types=False)
    except ValueError:
        raise EnvError("it must return a state with the keys and parts that reset's has") from None
    parts = []
    for before, value in zip(tf.nest.flatten(state), tf.nest.flatten(moved), strict=True):
        after = tf.convert_to_tensor(value)
        if before.dtype != after.dtype or not after.shape.is_compatible_with(before.shape):
            raise EnvError(
                f"it turns a state of shape {before.shape}, {before.dtype.name}, "
                f"into one of shape {after.shape}, {after.dtype.name}"
            )
        is_known = after.shape.is_fully_defined()
        parts.append(after if is_known else tf.ensure_shape(after, before.shape))
    return tf.nest.pack_sequence_as(state, parts)


def _find_impurity(first: tf.Graph, second: tf.Graph) -> str | None:
    """Given two traces of an environment, how it depends on more than its arguments."""

    def constants(graph: tf.Graph) -> list[bytes]:
        found = (op for op in graph.get_operations() if op.type == "Const")
        return [op.get_attr("value").SerializeToString() for op in found]

    if any(op.type.startswith(_UNSEEDED) for op in first.get_operations()):
        return "tf.random ignores the agent's seed. Draw from the `random` argument instead."
    if constants(first) != constants(second):
        return (
            "Its Python code gives other values each time, as np.random or a counter in self does, "
            "but runs only once, when compiled. Draw from the `random` argument, and keep "
            "whatever changes in the state."
        )
    return None
