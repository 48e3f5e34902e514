"""Environments by name, the same for this package and for its peers."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers


class Bits(gymnasium.Env):
    """Flip one of 15 bits a step until they match the goal (Andrychowicz et al., 2017)."""

    size, keys = 15, ("observation", "achieved_goal", "desired_goal")
    observation_space = gymnasium.spaces.Dict(dict.fromkeys(keys, gymnasium.spaces.MultiBinary(15)))
    action_space = gymnasium.spaces.Discrete(size)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._bits, self._goal = self.np_random.integers(2, size=(2, self.size), dtype=np.int8)
        return self._observe(), {}

    def step(self, action: int) -> Any:
        self._bits[action] ^= 1
        is_done = bool(self.compute_terminated(self._bits, self._goal, {}))
        return self._observe(), is_done - 1.0, is_done, False, {"is_success": is_done}

    def compute_reward(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> np.ndarray:
        return self.compute_terminated(achieved, desired, info) - 1.0

    def compute_terminated(self, achieved: np.ndarray, desired: np.ndarray, info: Any) -> Any:
        return (achieved == desired).all(-1)

    def _observe(self) -> dict[str, np.ndarray]:
        return dict(zip(self.keys, np.array([self._bits, self._bits, self._goal]), strict=True))


class Bsuite(gymnasium.Env):
    """A task of DeepMind's bsuite (Osband et al., 2020), as in "bsuite/deep_sea/20"."""

    def __init__(self, name: str, size: int = 0) -> None:
        from bsuite.environments import deep_sea, discounting_chain, memory_chain, umbrella_chain
        from bsuite.experiments.cartpole_swingup.cartpole_swingup import CartpoleSwingup

        self._task = {
            "deep_sea": lambda: deep_sea.DeepSea(size, mapping_seed=42),
            "swingup": CartpoleSwingup,
            "umbrella": lambda: umbrella_chain.UmbrellaChain(size, n_distractor=20),
            "discounting": lambda: discounting_chain.DiscountingChain(mapping_seed=3),
            "memory": lambda: memory_chain.MemoryChain(size),
        }[name]()
        width = int(np.prod(self._task.observation_spec().shape))
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (width,))
        self.action_space = gymnasium.spaces.Discrete(self._task.action_spec().num_values)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        if seed is not None:
            self._task._rng = np.random.RandomState(seed % 2**32)  # bsuite seeds only new tasks
        return self._task.reset().observation.ravel(), {}

    def step(self, action: int) -> Any:
        step = self._task.step(int(action))
        return step.observation.ravel(), float(step.reward), step.last(), False, {}


def make(name: str, **options: Any) -> gymnasium.Env:
    """A Gymnasium id, "MinAtar/game", "bsuite/task", "heating/penalty", "pong" or "bits"."""
    if name.startswith("atari/"):
        from tfagents_lite.envs import atari

        return atari(name, **options)
    if name.startswith("bsuite/"):
        _, task, *size = name.split("/")
        return Bsuite(task, *map(int, size))
    if name.startswith("heating/"):  # with this penalty in the place of its limit
        from benchmarks.decisions.heating import Heating

        return Heating(float(name.removeprefix("heating/")))
    if name.startswith("decisions/"):  # as one vector, for the peers
        from benchmarks.decisions import PROBLEMS

        return wrappers.FlattenObservation(PROBLEMS[name.removeprefix("decisions/")]())
    if name.startswith("MiniGrid-"):
        from minigrid.wrappers import ImgObsWrapper

        # Neither library reads the mission's text, and the view is codes rather than pixels.
        view = ImgObsWrapper(make(f"minigrid:{name}"))
        return wrappers.DtypeObservation(wrappers.FlattenObservation(view), np.float32)
    if name == "CliffWalking-v1":  # which has no time limit of its own
        return gymnasium.make(name, max_episode_steps=200)
    if name == "bits":
        return wrappers.TimeLimit(Bits(), Bits.size)
    if name == "pong":
        # The preprocessing skips frames itself.
        env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1, disable_env_checker=True)
        return wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4)
    if name.startswith("MinAtar/"):
        from minatar.gym import BaseEnv

        game = name.removeprefix("MinAtar/").removesuffix("-v1")
        game = re.sub(r"\B[A-Z]", r"_\g<0>", game).lower()
        return BaseEnv(game, use_minimal_action_set=True)
    return gymnasium.make(name.removeprefix("tf/"), disable_env_checker=True)


def minatar_policy(
    library: str, agent: str, filters: Sequence[int] = (16, 32), width: int = 256
) -> tuple[str, dict[str, Any]]:
    """A peer's policy name and keywords for 3×3 convolutions and a dense layer, by default ours."""
    if library == "sbx":
        return "CnnPolicy", _minatar_in_flax(agent, filters, width)
    import torch
    from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
    from torch import nn

    class Features(BaseFeaturesExtractor):
        def __init__(self, space: gymnasium.spaces.Box) -> None:
            super().__init__(space, width)
            channels = itertools.pairwise([space.shape[-1], *filters])
            layers = [nn.Sequential(nn.Conv2d(*pair, 3), nn.ReLU()) for pair in channels]
            dense = nn.Linear(filters[-1] * (10 - 2 * len(filters)) ** 2, width)
            self.layers = nn.Sequential(*layers, nn.Flatten(), dense, nn.ReLU())

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            return self.layers(images.permute(0, 3, 1, 2))

    return "MlpPolicy", {"features_extractor_class": Features, "net_arch": []}


def _minatar_in_flax(agent: str, filters: Sequence[int], width: int) -> dict[str, Any]:
    """SBX finds its trunk by the name NatureCNN, so this one takes that name and its place."""
    import sbx
    from flax import linen

    class NatureCNN(linen.Module):
        n_features: int = width
        activation_fn: Any = linen.relu

        @linen.compact
        def __call__(self, images: Any) -> Any:
            x = images.astype("float32")
            for count in filters:
                x = linen.relu(linen.Conv(count, (3, 3), padding="VALID")(x))
            return linen.relu(linen.Dense(self.n_features)(x.reshape(len(x), -1)))

    sbx.dqn.policies.NatureCNN = sbx.ppo.policies.NatureCNN = NatureCNN
    return {
        "net_arch": [width],
        **({"features_extractor_class": NatureCNN} if agent == "PPO" else {}),
    }
