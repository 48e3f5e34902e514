"""The device on which an agent learns."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import gymnasium
import tensorflow as tf

from tfagents_lite.envs.maker import Absent, EnvMaker
from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.programs import internals

# Below these, a transfer for each rollout would cost more than a GPU saves.
LARGE_BATCH, WIDE_LAYER = 1024, 512


@contextlib.contextmanager
def placed(values: Mapping[str, Any], env: Any, maker: EnvMaker) -> Iterator[None]:
    """The scope in which to build. Programs then run where their variables are."""
    wanted, gpus = values["device"], tf.config.list_logical_devices("GPU")
    if wanted == "gpu" and not gpus:
        raise SettingError('device="gpu", but TensorFlow sees no GPU. Use "auto" or "cpu".')
    if wanted == "auto" and (enclosing := internals.enclosing_device()):
        name = enclosing
    elif wanted == "gpu" or (wanted == "auto" and gpus and _is_heavy(values, env, maker)):
        name = gpus[0].name
    else:
        name = "CPU:0"
    try:
        with tf.device(name):
            yield
    except tf.errors.ResourceExhaustedError as error:
        raise SettingError(
            f"This agent does not fit in the memory of {name} ({first_line(error)}). Lower "
            'buffer_size, or pass device="cpu".'
        ) from error


def _is_heavy(values: Mapping[str, Any], env: Any, maker: EnvMaker) -> bool:
    first = env.codec if isinstance(env, Absent) else maker.first_product()
    space = getattr(first, "single_observation_space", getattr(first, "observation_space", None))
    batch = max(values["n_envs"], values.get("batch_size") or 0)
    is_wide = max(values["hidden"] or [0]) >= WIDE_LAYER
    return batch >= LARGE_BATCH or is_wide or _has_pictures(space)


def _has_pictures(space: Any) -> bool:
    if isinstance(space, gymnasium.spaces.Dict | gymnasium.spaces.Tuple):
        return any(map(_has_pictures, space.values() if hasattr(space, "values") else space))
    shape = getattr(space, "shape", None) or ()
    return len(shape) >= 3 or (len(shape) == 2 and space.dtype == "uint8")
