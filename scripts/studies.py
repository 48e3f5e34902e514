"""The learning results in the docs: each study trains fresh seeds and prints a Markdown table.

Finished runs are kept in --directory, so a study resumes where it was stopped. The studies on
LunarLander need `pip install "gymnasium[box2d]"`.
"""

from __future__ import annotations

import functools
import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from absl import app, flags

import tfagents_lite as tfl

# Settings were tuned on other seeds. Where one range took part in a choice, the next is reported.
FIRST_SEED, LATER_SEED, LAST_SEED = 100, 200, 300
_STUDIES = flags.DEFINE_list("studies", None, "which to run; all of them take two to three hours")
_CELLS = flags.DEFINE_list("cells", None, "of control_presets, only these, as AGENT:ENVIRONMENT")
_DIRECTORY = flags.DEFINE_string("directory", "runs/studies", "where finished runs are kept")
_PROCESSES = flags.DEFINE_integer("processes", None, "runs at a time; by default one per core")

CARTPOLE, FAST_CARTPOLE = "CartPole-v1", "tf/CartPole-v1"
STUDIES: dict[str, Callable[[], None]] = {}


def study(function: Callable[[], None]) -> Callable[[], None]:
    STUDIES[function.__name__] = function
    return function


def measure(
    folder: str, agents: Any, envs: Any, seeds: int, first: int = FIRST_SEED, **options: Any
) -> None:
    """Without `steps`, agents use their presets; with them, their defaults."""
    comparison = tfl.compare(
        agents,
        envs,
        seeds=range(first, first + seeds),
        presets="steps" not in options,
        directory=Path(_DIRECTORY.value) / folder,
        processes=_PROCESSES.value,
        **options,
    )
    print(comparison, end="\n\n", flush=True)


def variants(agent: str, **changes: dict[str, Any]) -> dict[str, Any]:
    return {name: (agent, settings) for name, settings in changes.items()}


def played(env_id: str, choose: Callable[[Any, Any, dict[str, Any]], Any]) -> float:
    """The mean return of a scripted player over 1,000 episodes."""
    env, returns = gymnasium.make(env_id), np.zeros(1000)
    env.action_space.seed(0)
    for episode in range(len(returns)):
        (observation, info), ends = env.reset(seed=episode), [False]
        while not any(ends):
            observation, reward, *ends, info = env.step(choose(env, observation, info))
            returns[episode] += reward
    return float(returns.mean())


def scaled_cartpole(factor: float) -> gymnasium.Env:
    return gymnasium.wrappers.TransformReward(gymnasium.make(CARTPOLE), lambda r: r * factor)


@study
def cartpole_presets() -> None:
    measure("presets", ["A2C", "PPO"], CARTPOLE, 20)
    measure("presets", "DQN", CARTPOLE, 20, LATER_SEED)
    measure("presets", "NStepQ", CARTPOLE, 5, LATER_SEED)
    measure("presets", "GaussianQ", CARTPOLE, 5, LAST_SEED)


@study
def control_presets() -> None:
    for env in ("Acrobot-v1", "MountainCar-v0", "Pendulum-v1", "LunarLander-v3"):
        agents = ["A2C", "PPO", "SAC" if env == "Pendulum-v1" else "DQN"]
        if agents := [a for a in agents if not _CELLS.value or f"{a}:{env}" in _CELLS.value]:
            measure("presets", agents, env, 5, episodes=100)


@study
def cartpole_defaults() -> None:
    measure("defaults", "A2C", CARTPOLE, 10, steps=300_000)
    measure("defaults", "PPO", CARTPOLE, 3, steps=100_000)
    measure("defaults", "DQN", CARTPOLE, 10, LATER_SEED, steps=100_000)


@study
def q_family() -> None:
    family = variants("NStepQ", NStepQ={}, sarsa={"bootstrap": "sarsa"}, one_step={"n_step": 1})
    measure("defaults", family, CARTPOLE, 10, LAST_SEED, steps=500_000)
    measure("defaults", "GaussianQ", CARTPOLE, 10, LATER_SEED, steps=500_000)


@study
def control_defaults() -> None:
    envs = ["tf/Acrobot-v1", "tf/MountainCar-v0", "tf/Pendulum-v1"]
    for agent, steps in {"A2C": 500_000, "PPO": 200_000, "DQN": 100_000}.items():
        measure("defaults", agent, envs, 3, steps=steps, episodes=100)
        measure("defaults", agent, "LunarLander-v3", 3, steps=steps)
    measure("defaults", "SAC", "tf/Pendulum-v1", 3, steps=20_000, episodes=100)


@study
def unwrapped() -> None:
    envs = {
        "FrozenLake-v1": 50_000,
        "Blackjack-v1": 50_000,
        "Taxi-v4": 100_000,
        "LunarLander-v3": 200_000,
    }
    for env, steps in envs.items():
        score = played(env, lambda env, _, info: env.action_space.sample(info.get("action_mask")))
        print(f"A random policy scores {score:.3g} on {env}.\n")
        episodes = 20 if env == "LunarLander-v3" else 1000
        measure("defaults", "PPO", env, 3, steps=steps, episodes=episodes)


@study
def natural_gradient() -> None:
    for agent, first in {"A2C": FIRST_SEED, "NStepQ": LATER_SEED}.items():
        measure("natural", agent, CARTPOLE, 5, first, steps=300_000, optimizer="natural")


@study
def memory() -> None:
    cells = variants("A2C", gru={}, lstm={"recurrent": "lstm"})
    without = {"feed_forward": ("A2C", {"recurrent": None, "recurrent_units": (64,)})}
    measure("presets", {**cells, **without}, "tfl/CueRecall-v0", 5, episodes=400, solved_at=0.95)


@study
def beacon() -> None:
    best = played("tfl/Beacon-v0", lambda env, seen, _: tfl.envs.Beacon.optimal_action(seen))
    print(f"The scripted optimal player scores {best:.1f}.\n")
    enough = round(0.9 * best, 2)
    measure("presets", "A2C", "tfl/Beacon-v0", 5, LATER_SEED, episodes=100, solved_at=enough)


@study
def dqn_scales() -> None:
    for factor in (1000, 0.001):
        envs = {f"CartPole times {factor}": functools.partial(scaled_cartpole, factor)}
        agents = variants(
            "DQN", running={"target_norm": "running"}, none={"normalize_rewards": False}
        )
        measure("options", agents, envs, 5, steps=50_000, solved_at=475 * factor)
    measure("options", "DQN", "Pendulum-v1", 5, steps=40_000, episodes=100, solved_at=-250)


@study
def dqn_options() -> None:
    agents = variants(
        "DQN",
        defaults={},
        rmsprop={"optimizer": "rmsprop"},
        single_q={"double_q": False},
        one_step={"n_step": 1},
        huber={"loss": "huber"},
        hard_target={"target_update_every": 100},
        softmax={"epsilon": 0.01, "temperature": 0.3},
        per_variable={"grad_clipping": "per_variable"},
        dueling={"dueling": True},
        prioritized={"prioritized": True},
        reward_clip={"reward_clip": 0.5},
        running_norm={"target_norm": "running"},
        batch_norm={"target_norm": "batch"},
    )
    measure("options/dqn", agents, FAST_CARTPOLE, 5, steps=30_000)


@study
def nstep_options() -> None:
    agents = variants(
        "NStepQ",
        defaults={},
        one_step={"n_step": 1},
        three_step={"n_step": 3},
        sarsa={"bootstrap": "sarsa"},
        no_target={"target_update_every": None},
        pqn={"target_update_every": None, "gae_lambda": 0.65},
        accumulate={"accumulate": 4},
    )
    measure("options/nstep", agents, FAST_CARTPOLE, 5, steps=200_000)


@study
def gaussian_options() -> None:
    agents = variants(
        "GaussianQ",
        defaults={},
        sarsa={"bootstrap": "sarsa"},
        full_sampling={"temperature": 1.0},
        no_sampling={"temperature": 0.0},
    )
    measure("options/gaussian", agents, FAST_CARTPOLE, 5, steps=200_000)


def main(_: list[str]) -> None:
    if unknown := set(_STUDIES.value or ()) - set(STUDIES):
        raise app.UsageError(f"Unknown studies {sorted(unknown)}; choose from {list(STUDIES)}.")
    # Runs share the cores, so more threads would only spin.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
    importlib.import_module("tfagents_lite.envs")  # registers the tf/ and tfl/ ids
    for name in _STUDIES.value or STUDIES:
        print(f"## {name}\n", flush=True)
        STUDIES[name]()


if __name__ == "__main__":
    app.run(main)
