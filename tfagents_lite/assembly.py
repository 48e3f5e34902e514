"""Settling the settings that depend on each other or on the environment."""

from __future__ import annotations

import secrets
import types
from collections.abc import Mapping
from typing import Any

import keras

from tfagents_lite import optimizers, seeding
from tfagents_lite.algorithm import Algorithm
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.envs.opening import open_envs
from tfagents_lite.errors import SettingError
from tfagents_lite.settings.declaring import resolve
from tfagents_lite.sources.workers import pickle_factory
from tfagents_lite.training.runtime import Runtime


def assemble(agent: Algorithm, env: Any, given: Mapping[str, Any]) -> Runtime:
    values = resolve(type(agent), given)
    maker = EnvMaker(env, values["env_kwargs"], values["wrappers"])
    complete(values, given, maker)
    codec, envs = open_envs(env, maker, values)
    with seeding.seeded_keras(seeding.derive(values["seed"], seeding.Stream.WEIGHTS)):
        agent._assemble(values, codec)
    vars(agent)["settings"] = types.MappingProxyType(values)
    return Runtime(
        agent, maker, codec, envs, agent._learn_from, agent._trunks.custom, agent._samples
    )


def complete(values: dict[str, Any], given: Mapping[str, Any], source: EnvMaker) -> None:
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


def _check_workers(values: Mapping[str, Any], source: EnvMaker) -> None:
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
