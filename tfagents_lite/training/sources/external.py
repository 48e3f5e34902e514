"""What stands for an environment that calls the agent."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import gymnasium

from tfagents_lite.envs.maker import Absent, EnvMaker
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import Codec, codec_for

NAME = "tfl.External"
_NO_SIMULATOR = (
    f"{NAME} is only a pair of spaces, so there is nothing to step. Train with agent.interact(), "
    "imitate or fit_offline, and give evaluate, Evaluate and record an env=. To fit on an "
    "environment, save the agent and use tfl.load(path, env=...)."
)


class External(gymnasium.Env[Any, Any]):
    """In an environment's place, for an agent that learns through `interact` or from a `Dataset`.

    Args:
        action_masks: whether actions are masked. A new agent also finds that out from its first
            `reset` or data set.
        compute_reward, compute_terminated: for `hindsight`, functions of `(achieved_goal,
            desired_goal, info)`, as a goal environment's methods of these names.
    """

    def __init__(
        self,
        observation_space: Any,
        action_space: Any,
        *,
        action_masks: bool = False,
        compute_reward: Callable[..., Any] | None = None,
        compute_terminated: Callable[..., Any] | None = None,
    ) -> None:
        given = {"compute_reward": compute_reward, "compute_terminated": compute_terminated}
        for name, function in given.items():
            if callable(function):
                setattr(self, name, function)
            elif function is not None:
                raise SettingError(f"{name} must be a function; got {function!r}.")
        self.observation_space, self.action_space = observation_space, action_space
        self._is_masked = checks.checked("action_masks", action_masks, checks.flag)
        codec_for(observation_space, action_space, self._is_masked)  # refuses unusable spaces

    def reset(self, **options: Any) -> NoReturn:
        raise EnvError(_NO_SIMULATOR)

    def step(self, action: Any) -> NoReturn:
        raise EnvError(_NO_SIMULATOR)


def is_external(env: Any) -> bool:
    return isinstance(env, External) or (isinstance(env, Absent) and env.name == NAME)


class ExternalMaker(EnvMaker):
    def __init__(self, env: External | Absent, kwargs: Any, wrappers: Any) -> None:
        super().__init__(env, kwargs, wrappers)
        self.name = NAME
        if isinstance(env, Absent):
            self.codec: Codec = env.codec
        else:
            self.codec = codec_for(env.observation_space, env.action_space, env._is_masked)

    @property
    def fixed_size(self) -> int:
        return 1

    def require(self) -> None:
        raise EnvError(_NO_SIMULATOR)
