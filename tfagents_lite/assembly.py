"""Settling the settings that depend on each other or on the environment."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from typing import Any

import keras

from tfagents_lite import optimizers
from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.source import Absent, EnvSource, discover_codec
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import SettingError
from tfagents_lite.runtime.workers import pickle_factory
from tfagents_lite.spaces.observations import Codec


def complete(values: dict[str, Any], given: Mapping[str, Any], source: EnvSource) -> None:
    """Fill in the seed, the number of environments and the learning rate, in place."""
    if values["seed"] is None:
        values["seed"] = secrets.randbits(31)
    if size := source.fixed_size:
        if given.get("n_envs", size) != size:
            raise SettingError(
                f"n_envs={given['n_envs']} needs an id or a factory; this object holds {size}."
            )
        values["n_envs"] = size
    elif "n_envs" not in given:
        values["n_envs"] = max(values["n_envs"], values["workers"])
    optimizer = optimizers.create(values["optimizer"])
    if getattr(optimizer, "target_distance", None):
        if given.get("learning_rate") is not None:
            raise SettingError(
                "NaturalGradient sets its step by target_distance, so learning_rate would do "
                "nothing. Drop it, or pass NaturalGradient(target_distance=None)."
            )
        values["learning_rate"] = None
    elif not isinstance(values["optimizer"], str) and "learning_rate" not in given:
        values["learning_rate"] = None
    if values["learning_rate"] is not None and not isinstance(
        optimizer.learning_rate, keras.Variable
    ):
        raise SettingError(
            "The optimizer has a Keras schedule; give that or learning_rate, not both."
        )
    if values["run_eagerly"] and values["actor"] == "litert":
        raise SettingError('run_eagerly acts through TensorFlow; drop actor="litert".')
    if values["workers"]:
        _check_workers(values, source)


def _check_workers(values: Mapping[str, Any], source: EnvSource) -> None:
    if source.tensor_env:
        raise SettingError(
            "A TensorFlow environment runs inside the learner's loop; use workers=0."
        )
    if source.instance is not None:
        raise SettingError("Workers build their own environments: pass an id or a factory of one.")
    if values["workers"] > values["n_envs"]:
        raise SettingError(f"workers={values['workers']} needs n_envs of at least that.")
    if values["run_eagerly"] or values["actor"] == "tensorflow":
        raise SettingError('Workers act through LiteRT; drop run_eagerly and actor="tensorflow".')
    pickle_factory(source.factory)


def open_envs(
    env: Any, source: EnvSource, values: Mapping[str, Any]
) -> tuple[Codec, Batch | TensorBatch | None]:
    """The environment's encoding, and its batch if this process is to step one."""
    if isinstance(env, Absent):
        return env.codec, None
    if source.tensor_env:
        tensors = TensorBatch(source.tensor_env, values["n_envs"], source.name, values["info_keys"])
        return tensors.codec, tensors
    batch = source.batch(1 if values["workers"] else values["n_envs"])
    codec = discover_codec(batch, values["seed"] % 2**31)
    if values["workers"]:
        batch.close()
    return codec, None if values["workers"] else batch
