"""The `tf/` ids."""

from __future__ import annotations

from typing import Any

import gymnasium

from tfagents_lite.envs.tensor_env import TensorFlowEnv

BUILT_IN = {
    "tf/Acrobot-v1": "Acrobot",
    "tf/CartPole-v1": "CartPole",
    "tf/MountainCar-v0": "MountainCar",
    "tf/MountainCarContinuous-v0": "MountainCarContinuous",
    "tf/Pendulum-v1": "Pendulum",
}


def make_built_in(env_id: str, **kwargs: Any) -> TensorFlowEnv:
    from tfagents_lite.envs.tasks import classic  # only now, as Gymnasium's ids need no TensorFlow

    return getattr(classic, BUILT_IN[env_id])(**kwargs)


def make_for_gymnasium(env_id: str, render_mode: str | None = None, **kwargs: Any) -> gymnasium.Env:
    """The entry point of these ids in Gymnasium's registry."""
    env = make_built_in(env_id, **kwargs)
    # gymnasium.make adds the time limit, so that its max_episode_steps can lengthen it too.
    env.max_episode_steps = None
    return env.as_gymnasium(render_mode)
