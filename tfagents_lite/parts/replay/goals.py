"""An environment's `compute_reward` and `compute_terminated`, for batches of stored goals."""

from __future__ import annotations

import contextlib
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tfagents_lite.envs.info import number
from tfagents_lite.envs.tensor_env import TensorFlowEnv
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.spaces import tensors
from tfagents_lite.spaces.observations import Field

# A batch's answers are compared with single calls: all of the first rows, and then a few of each.
FIRST_CHECKED, LATER_CHECKED = 4096, 2
_LACKING = (
    "hindsight needs the environment's compute_reward, which it lacks. With no simulator, build "
    "or load the agent on tfl.External(..., compute_reward=...)."
)


class NoInfo:
    """Stands in for `info`, which replay does not keep."""

    def _refuse(self, *arguments: Any) -> NoReturn:
        raise SettingError(
            "hindsight cannot serve a compute_reward that reads info, which replay does not keep. "
            "Put what it needs in achieved_goal."
        )

    __getitem__ = __getattr__ = __iter__ = __len__ = __contains__ = _refuse


class GoalRules:
    def __init__(self, env: Any, field: Field) -> None:
        self._field, self.in_graph = field, isinstance(env, TensorFlowEnv)
        self.error: Exception | None = None  # the last that a call in Python met
        self.differs_from_step = False
        found = {name: _find(env, name) for name in ("compute_reward", "compute_terminated")}
        if env is not None and not found["compute_reward"]:
            raise SettingError(_LACKING)
        self._on_tensors = [*filter(None, found.values())] * self.in_graph
        self._in_python = [_Rule(*pair) for pair in found.items() if pair[1] and not self.in_graph]
        zeros = np.zeros((1, 1, field.low.size), np.float32)
        self._ask(zeros, zeros, np.ones((1, 1), bool), np.zeros((1, 1), bool), zeros[..., 0])
        if isinstance(self.error, SettingError):  # other errors may be the fault of these goals
            raise self.error

    def __call__(self, achieved: Any, desired: Any, *more: tf.Tensor) -> list[tf.Tensor]:
        """Rewards and terminations `[T, N]`. `more` is as in `_ask`."""
        if not (self._on_tensors or self._in_python):
            raise SettingError(_LACKING)
        pair, shape = [tf.cast(x, tf.float32) for x in (achieved, desired)], achieved.shape[:2]
        if self.in_graph:
            goals = [tensors.read(self._field, x) for x in pair]
            answers = [rule(*goals, NoInfo()) for rule in self._on_tensors] + [tf.zeros(shape)]
        else:
            answers = tf.unstack(tf.numpy_function(self._ask, [*pair, *more], tf.float32), 2)
        return [tf.reshape(tf.cast(x, tf.float32), shape) for x in answers[:2]]

    def _ask(self, achieved: Any, desired: Any, is_new: Any, is_plain: Any, paid: Any) -> Any:
        """For the relabelled steps, and for plain ones, whose rewards should be those `paid`."""
        answers, asked = np.zeros((2, *paid.shape), np.float32), is_new | is_plain
        goals = [self._field.read(x[asked]) for x in (achieved, desired)]
        try:
            for answer, rule in zip(answers, self._in_python, strict=False):
                answer[asked] = rule(*goals)
        except Exception as error:
            self.error = error
            return answers + np.float32("nan")
        if is_plain[0].sum() >= 8:
            agrees = np.isclose(answers[0, 0], paid[0], 1e-3, 1e-4)[is_plain[0]]
            self.differs_from_step |= bool(agrees.mean() < 0.5)
        return answers


class _Rule:
    """Calls a function on whole batches for as long as that gives what single calls give."""

    def __init__(self, name: str, function: Any) -> None:
        self._name, self._function, self._takes_batches, self._rows = name, function, True, 0

    def __call__(self, achieved: np.ndarray, desired: np.ndarray) -> Any:
        count = len(achieved)
        if self._takes_batches and count > 1:
            checked = np.arange(count if self._rows < FIRST_CHECKED else LATER_CHECKED)
            self._rows += count
            single = [self._one(achieved[row], desired[row]) for row in checked]
            with contextlib.suppress(Exception):  # such as that of an `if` on a batch
                whole = self._function(achieved.copy(), desired.copy(), NoInfo())
                whole = np.asarray(whole, np.float32).reshape(count)
                if np.isfinite(whole).all() and np.allclose(whole[checked], single, 1e-4, 1e-6):
                    return whole
            self._takes_batches = False
        return [*map(self._one, achieved, desired)]

    def _one(self, achieved: np.ndarray, desired: np.ndarray) -> float:
        try:
            answer = self._function(achieved.copy(), desired.copy(), NoInfo())
        except (IndexError, ValueError):  # it may take nothing but batches
            answer = self._function(achieved[None].copy(), desired[None].copy(), NoInfo())
        try:
            return number(self._name, answer)
        except EnvError as error:
            raise EnvError(f"{error} for the goals {achieved} and {desired}.") from None


def _find(env: Any, name: str) -> Any:
    """A method from under any wrappers, or of a vector environment's first copy."""
    if hasattr(env, "get_wrapper_attr"):
        return env.get_wrapper_attr(name) if env.has_wrapper_attr(name) else None
    core = getattr(env, "unwrapped", env)
    if hasattr(core, "envs") and not hasattr(core, name):
        return _find(core.envs[0], name)
    return getattr(core, name, None)
