"""An environment that calls the agent, and the rollouts that its calls fill."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import gymnasium
import numpy as np

from tfagents_lite.data.layout import INFO, TRUNCATED, Plan
from tfagents_lite.envs.info import LARGEST, Measures, number
from tfagents_lite.envs.maker import Absent, EnvMaker
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import MASK_KEY, Codec, codec_for
from tfagents_lite.system import seeding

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


class Feed:
    """One environment's rollout, filled a call at a time. A call that raises changes nothing."""

    def __init__(self, plan: Plan) -> None:
        layout = plan.layout
        self._codec = codec = layout.codec
        self.renew(plan)
        self.rows, self.filled = layout.empty(plan.length, 1), 0
        self._before, self._after = (layout.observations(self.rows, x) for x in (False, True))
        self._actions, self._states, self._outcomes = (
            self.rows[0][:, 0, columns] for columns in (layout.action, layout.state, layout.outcome)
        )
        # A new observation is checked in the spare blocks, which then become the current ones.
        self._current, self._spare = ((b, [x[0] for x in b]) for b in map(codec.empty, (1, 1)))
        self._is_free = (codec.low == -LARGEST).all() and 0 < codec.float_width <= 128
        self._state = self._next_state = np.zeros((1, layout.state_size), np.float32)
        self._codes = np.zeros((1, codec.actions.width), np.float32)
        self.is_running, self._is_first = False, True
        self.measures = Measures(layout.info_keys, 1)

    def renew(self, plan: Plan) -> None:
        """Take a plan that differs in its noise alone."""
        key, self.plan = seeding.derive(plan.seed, seeding.Stream.ACTING), plan
        self._noise = seeding.HostNoise(key, plan.length, range(1), plan.noise_size)

    def forget(self) -> None:
        """Drop the unfinished rollout. What comes next does not continue what was learnt last."""
        self.filled, self._is_first = 0, True

    def begin(self, observation: Any, info: Any) -> None:
        self._read(observation, info, final=False)
        if self.is_running and self.filled:
            self._outcomes[self.filled - 1, TRUNCATED] = 1
            self._outcomes[self.filled - 1, INFO:] = math.nan
        self.measures.restart()
        self._current, self._spare = self._spare, self._current
        self._state, self.is_running, self._is_first = np.zeros_like(self._state), True, True

    def choose(self, actor: Any, steps: int) -> Any:
        """The action for the current observation, in the rollout that follows `steps`."""
        noise = self._noise(steps)[self.filled]
        codes, state = actor(self._current[0], self._state, noise)
        # Evaluation may use the actor, and with it these arrays, before the step is reported.
        self._codes[:], self._next_state = codes, state.copy()
        return self._codec.actions.decode(codes)[0]

    def add(
        self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any
    ) -> None:
        """What the last action led to."""
        if not isinstance(reward, float) or not abs(reward) <= LARGEST:
            reward = number("reward", reward)
        if type(terminated) is not bool or type(truncated) is not bool:
            terminated = bool(number("terminated", terminated))
            truncated = bool(number("truncated", truncated))
        t, done = self.filled, terminated or truncated
        self._read(observation, info, done)
        if self.plan.layout.info_keys:
            Measures(self.plan.layout.info_keys, 1).add(0, info or {}, done)  # a trial
            self.measures.add(0, info or {}, done)
            if done:
                self._outcomes[t, INFO:] = self.measures.take(0)
        for i, block in enumerate(self._current[0]):
            self._before[i][t], self._after[i][t] = block, self._spare[0][i]
        self._actions[t] = self._codes
        if self._state.size:
            self._states[t], self._state = self._state, self._next_state
        self._outcomes[t, :INFO] = reward, terminated, done and not terminated, 1, self._is_first
        self._current, self._spare = self._spare, self._current
        self.filled, self.is_running, self._is_first = t + 1, not done, False

    def _read(self, observation: Any, info: Any, final: bool) -> None:
        codec, (blocks, rows), mask = self._codec, self._spare, None
        if info is not None:
            if type(info) is not dict and not isinstance(info, Mapping):
                raise EnvError(f"info must be a dict or None, but is {info!r:.80}")
            mask = None if codec.mask_source == "observation" else info.get(MASK_KEY)
            if mask is not None and not codec.mask_source:
                raise EnvError(
                    "info holds an action_mask, but this agent began without masks. Give one from "
                    "its very first reset on, or build it on External(..., action_masks=True)"
                )
        codec.write(rows, observation, mask, final)
        is_fine = self._is_free and math.isfinite(sum(rows[0].tolist()))
        if not is_fine and codec.float_width and (fault := codec.find_fault(blocks[0])):
            raise EnvError(fault[1])
