"""The environments that a new agent starts with."""

from __future__ import annotations

import warnings
from typing import Any

from tfagents_lite.envs import arcade
from tfagents_lite.envs.batches import EnvBatch
from tfagents_lite.envs.maker import Absent, EnvMaker, discover_codec
from tfagents_lite.envs.tensor_batch import TensorBatch
from tfagents_lite.errors import SettingError, TrainingWarning, callers_level
from tfagents_lite.spaces.observations import Codec


def open_envs(
    env: Any, source: EnvMaker, values: dict[str, Any]
) -> tuple[Codec, EnvBatch | TensorBatch | None]:
    """The environment's encoding, and its batch if this process is to step one."""
    if isinstance(env, Absent):
        return env.codec, None
    if source.tensor_env:
        keys = dict.fromkeys([*values["info_keys"], *(values["limits"] or ())])
        tensors = TensorBatch(source.tensor_env, values["n_envs"], source.name, keys)
        return tensors.codec, tensors
    if source.game and values["workers"]:
        raise SettingError("A game with several players runs in this process; use workers=0.")
    values["n_envs"] += -values["n_envs"] % source.seats  # whole games
    batch = source.batch(1 if values["workers"] else values["n_envs"])
    if source.env_id and not values["wrappers"]:
        _hint_at_preprocessing(source.env_id, batch)
    codec = discover_codec(batch, values["seed"] % 2**31)
    if values["workers"]:
        batch.close()
        source.live = []
    return codec, None if values["workers"] else batch


def _hint_at_preprocessing(env_id: str, batch: EnvBatch) -> None:
    spec = getattr(batch.envs[0], "spec", None)
    is_ale = str(getattr(spec, "entry_point", "")).startswith("ale_py")
    if spec and is_ale and spec.kwargs.get("obs_type") != "ram":
        game = arcade.full_id(spec.kwargs["game"])
        warnings.warn(
            f"{env_id} shows single full-size frames, which are slow to learn from and hide "
            f"motion. For the standard preprocessing, pass {game!r}, or "
            f"tfl.envs.atari({game.removeprefix(arcade.PREFIX)!r}).",
            TrainingWarning,
            stacklevel=callers_level(),
        )
