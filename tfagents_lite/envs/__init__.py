"""Environments. Importing this module registers the `tf/` and `tfl/` ids with Gymnasium."""

import gymnasium

from tfagents_lite.envs.arcade import atari
from tfagents_lite.envs.tasks.beacon import Beacon
from tfagents_lite.envs.tasks.built_in import BUILT_IN
from tfagents_lite.envs.tasks.cue_recall import CueRecall
from tfagents_lite.envs.tensor_env import TensorFlowEnv

__all__ = ["Beacon", "CueRecall", "TensorFlowEnv", "atari"]

gymnasium.register("tfl/Beacon-v0", "tfagents_lite.envs.tasks.beacon:Beacon")
gymnasium.register("tfl/CueRecall-v0", "tfagents_lite.envs.tasks.cue_recall:CueRecall")
for _id in BUILT_IN:
    _twin = gymnasium.spec(_id.removeprefix("tf/"))
    gymnasium.register(
        _id,
        "tfagents_lite.envs.tasks.built_in:make_for_gymnasium",
        reward_threshold=_twin.reward_threshold,
        max_episode_steps=_twin.max_episode_steps,
        kwargs={"env_id": _id},
    )
