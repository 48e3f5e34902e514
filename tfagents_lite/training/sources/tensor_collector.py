"""The collector for TensorFlow environments: the same rows, made inside the graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfagents_lite.data.layout import FIRST, REWARD, SIBLINGS, Plan
from tfagents_lite.envs import steering
from tfagents_lite.envs.info import label
from tfagents_lite.envs.tensor_batch import Departure, TensorBatch
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.ops import Noise, Random
from tfagents_lite.parts.state import Kind, Stateful
from tfagents_lite.programs.keys import key_of
from tfagents_lite.system import seeding

_STREAMS = (seeding.Stream.ENVIRONMENTS, seeding.Stream.ACTING)
_FOLDS = {"sum": tf.add, "mean": tf.add, "min": tf.minimum, "max": tf.maximum}


class _UnderWay(NamedTuple):
    env: Any
    elapsed: tf.Tensor
    policy: tf.Tensor
    measures: tuple[tf.Tensor, ...]  # a total and a count for each key that reads every step


class TensorCollector(Stateful):
    kind = Kind.PER_ENV

    def __init__(self, plan: Plan, envs: TensorBatch) -> None:
        self.plan, self.envs = plan, envs
        keys = [seeding.derive(plan.seed, stream) for stream in _STREAMS]
        self._keys = tf.Variable(np.array(keys, np.int64), trainable=False)
        fresh = self._fresh(0)
        self._types = [value.dtype for value in tf.nest.flatten(fresh)]
        self.episodes = tf.nest.map_structure(
            lambda value: tf.Variable(_widened(value), trainable=False), fresh
        )
        codec, width = plan.layout.codec, plan.layout.arrays[0][0]
        # Bounds on the columns that the environment fills, up to and including the reward.
        self._low, self._high = np.tile(codec.low, 2), np.tile(codec.high, 2)
        self._blank = np.zeros(width, np.float32)
        self._blank[plan.layout.outcome][FIRST] = 1
        for block in plan.layout.observations([self._blank, self._blank])[
            : bool(codec.mask_source)
        ]:
            block[codec.mask_columns] = 1

    def key(self) -> Hashable:
        """All that `collect` depends on beyond the agent; None if the environment is the user's."""
        plan, env = self.plan, self.envs.key
        return env and (
            env,
            plan.length,
            plan.noise_size,
            plan.shares_luck,
            *plan.layout.info_keys.items(),
        )

    def variables(self) -> list[tf.Variable]:
        return [self._keys, *tf.nest.flatten(self.episodes)]

    def info_search(self) -> tuple[set[str], set[str]]:
        return self.envs.missing, self.envs.offered

    def send(self, request: steering.Request) -> Any:
        """Compiled code sees a change only if it is to a variable, which all copies share."""
        env, name, size = self.envs.env, request.name, self.plan.n_envs
        refusal = SettingError(
            f"{self.envs.name} is compiled, so {name} cannot change its Python attributes. Keep "
            "the value in a tf.Variable, which all copies share, and assign to that."
        )
        if request.values:
            if not hasattr(getattr(env, name, None), "assign") or request.values[1:]:
                raise refusal
            getattr(env, name).assign(request.values[0])
            return [True] * size
        attributes, before = dict(vars(env)), attributes_of(env)
        (answer,) = steering.send(env, request)
        if attributes_of(env) != before:
            env.__dict__ = attributes
            raise refusal
        return [answer.numpy() if hasattr(answer, "numpy") else answer] * size

    def named_state(self) -> Mapping[str, Any]:
        return {"episodes": self.episodes}

    def renew(self, plan: Plan) -> None:
        self.plan = plan

    def close(self) -> None:
        pass

    def restart(self, counter: int) -> None:
        self._store(self._fresh(counter))

    def collect(
        self, choose: Callable[..., Any], counter: tf.Tensor
    ) -> tuple[list[tf.Tensor], Departure]:
        """A rollout's rows, and what it takes to compute them again."""
        plan, keys = self.plan, self._keys.read_value()
        size, siblings = plan.n_envs, SIBLINGS if plan.shares_luck else 1

        def random(t: tf.Tensor) -> Random:
            return Random(keys[0], counter + tf.cast(t, tf.int64))

        def noise(t: tf.Tensor) -> Noise | None:
            draws = Random(keys[1], counter + tf.cast(t, tf.int64))
            return Noise(draws.uniform([size, plan.noise_size])) if plan.noise_size else None

        def step(t: tf.Tensor, now: _UnderWay, arrays: list[tf.TensorArray]) -> tuple[Any, ...]:
            before = self.envs.observe(now.env)
            codes, policy = choose(before, now.policy, noise(t))
            after = self.envs.step(now.env, now.elapsed, codes, random(t), siblings)
            first = tf.equal(now.elapsed, 0)
            outcome = [after.rewards, after.terminated, after.truncated, tf.ones([size]), first]
            measured, measures = self._measure(after.info, now.measures, first)
            found = dict(zip(plan.layout.info_keys, after.info, strict=True))
            found |= dict.fromkeys(self.envs.missing, tf.zeros([size]))  # no key, no cost
            costs = [found[key] for key in plan.layout.cost_keys]
            columns = [tf.cast(x, tf.float32)[:, None] for x in (*costs, *outcome, *measured)]
            both = [*before, *after.observations]
            floats = [x for x in both if x.dtype == tf.float32] + [codes, now.policy, *columns]
            rows = (floats, [x for x in both if x.dtype == tf.uint8])
            arrays = [a.write(t, tf.concat(row, -1)) for a, row in zip(arrays, rows, strict=False)]
            policy = tf.where(after.elapsed[:, None] > 0, policy, 0.0)
            return t + 1, _UnderWay(after.state, after.elapsed, policy, measures), arrays

        arrays = [
            tf.TensorArray(dtype, plan.length, element_shape=[size, width])
            for width, dtype in plan.layout.arrays
        ]
        held = [variable.read_value() for variable in tf.nest.flatten(self.episodes)]
        start = tf.nest.pack_sequence_as(self.episodes, [*map(tf.cast, held, self._types)])
        _, end, arrays = tf.while_loop(
            lambda t, *_: t < plan.length, step, (tf.constant(0), start, arrays)
        )
        self._store(end)
        rows = [tf.ensure_shape(a.stack(), [plan.length, size, None]) for a in arrays]
        return rows, Departure(start.env, start.elapsed, random, noise)

    def screen(self, floats: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Whether the rows are sound, and rows that replay can store safely either way."""
        layout = self.plan.layout
        observed = floats[..., : layout.action.start]
        sound = tf.reduce_all((observed >= self._low) & (observed <= self._high))
        sound &= tf.reduce_all(tf.math.is_finite(floats[..., layout.outcome.start + REWARD]))
        sound &= tf.reduce_all(tf.math.is_finite(floats[..., layout.costs]))
        if layout.codec.mask_source:
            sound &= tf.reduce_all(
                self.envs.has_legal_action(floats[..., layout.codec.mask_columns])
            )
        return sound, tf.where(sound, floats, self._blank)

    def find_fault(self, floats: np.ndarray, steps: int) -> EnvError | None:
        """What `screen` objects to, in words."""
        plan, layout, codec = self.plan, self.plan.layout, self.plan.layout.codec
        for index, row in enumerate(floats.reshape(-1, floats.shape[-1])):
            observed = row[: plan.layout.action.start].reshape(2, -1)
            numbers = dict(zip(map(label, layout.cost_keys), row[layout.costs], strict=True))
            numbers["reward"] = row[layout.outcome][REWARD]
            if fault := codec.find_fault(observed):
                problem = fault[1]
            elif name := next((k for k, x in numbers.items() if not np.isfinite(x)), None):
                problem = f"{name} is {'NaN' if np.isnan(numbers[name]) else numbers[name]}"
            elif codec.mask_source and not self.envs.has_legal_action(row[codec.mask_columns]):
                problem = "action_mask leaves no legal action, but the episode has not ended"
            else:
                continue
            return plan.fault(index % plan.n_envs, steps + index + 1, problem)
        return None

    def _fresh(self, counter: int) -> _UnderWay:
        # Steps count upward from 0, so a restart never repeats a step's random numbers.
        state = self.envs.reset(Random(self._keys[0], np.int64(-1 - counter)))
        size = self.plan.n_envs
        layout = self.plan.layout
        measures = tuple(tf.zeros([size, 2]) for how in layout.info_keys.values() if how != "last")
        return _UnderWay(state, tf.zeros([size]), tf.zeros([size, layout.state_size]), measures)

    def _measure(self, values: Any, before: Any, first: tf.Tensor) -> tuple[list[Any], Any]:
        """Each of `info_keys` over the episode so far, by the rules of `Measures`."""
        measured, after = [], list[tf.Tensor]()
        for (key, how), value in zip(self.plan.layout.info_keys.items(), values, strict=True):
            if how != "last":
                total, count = tf.unstack(tf.where(first[:, None], 0.0, before[len(after)]), axis=1)
                folded = tf.where(count > 0, _FOLDS[how](total, value), value)
                skipped = tf.math.is_nan(value)
                total, count = tf.where(skipped, total, folded), tf.where(skipped, count, count + 1)
                after.append(tf.stack([total, count], 1))
                nothing = 0.0 if how == "sum" and key not in self.envs.missing else np.nan
                value = tf.where(count > 0, total / count if how == "mean" else total, nothing)
            measured.append(value)
        return measured, tuple(after)

    def _store(self, episodes: _UnderWay) -> None:
        tf.nest.map_structure(
            lambda variable, value: variable.assign(_widened(value)), self.episodes, episodes
        )


def _widened(value: tf.Tensor) -> tf.Tensor:
    """A GPU has no kernels for int32 variables."""
    return tf.cast(value, tf.int64) if value.dtype == tf.int32 else value


def attributes_of(env: TensorFlowEnv) -> Hashable:
    """What compiled code may have taken from an environment's attributes as constants."""
    return key_of(vars(env), depth=3)
