"""The environments that a new agent starts with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tfagents_lite.envs.batches import Batch
from tfagents_lite.envs.maker import Absent, EnvMaker, discover_codec
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.spaces.observations import Codec


def open_envs(
    env: Any, source: EnvMaker, values: Mapping[str, Any]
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
    source.watch.accept()
    return codec, None if values["workers"] else batch
