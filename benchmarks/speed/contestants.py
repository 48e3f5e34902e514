"""The libraries under test in the speed benchmark, set up for the same work or left as they are.

`serve` serves one library: it reads a JSON request per line and answers with a
time. It imports nothing but the library asked for, so peers can live in another environment.
"""

from __future__ import annotations

import functools
import itertools
import json
import sys
import time
from collections.abc import Callable
from typing import Any

from benchmarks import tasks

# Trains for about this many steps, and returns how many it took.
Run = Callable[[int], int]

_DQN = {"n_envs": 1, "batch_size": 32, "train_every": 4, "learning_starts": 100}
CASES: dict[str, dict[str, Any]] = {
    "a2c": {"agent": "A2C", "n_envs": 8, "rollout_length": 5, "hidden": (64, 64)},
    "dqn": {"agent": "DQN", **_DQN, "hidden": (64, 64)},
    "ppo": {
        "agent": "PPO",
        "n_envs": 8,
        "rollout_length": 32,
        "epochs": 20,
        "batch_size": 256,
        "hidden": (64, 64),
    },
    "ppo_pendulum": {
        "agent": "PPO",
        "env": "Pendulum-v1",
        "n_envs": 4,
        "rollout_length": 1024,
        "epochs": 2,
        "batch_size": 256,
        "hidden": (64, 64),
    },
    "sac": {
        "agent": "SAC",
        "env": "Pendulum-v1",
        "n_envs": 1,
        "batch_size": 256,
        "train_every": 1,
        "learning_starts": 100,
        "hidden": (256, 256),
    },
}
_PPO = {"agent": "PPO", "n_envs": 8, "epochs": 4, "batch_size": 256}
_MINATAR, _PONG = {"env": "MinAtar/Breakout", "hidden": (256,)}, {"env": "pong", "hidden": (512,)}
_HOPPER_PPO = {"rollout_length": 256, "epochs": 10, "batch_size": 64, "hidden": (64, 64)}
CASES.update(
    ppo_hopper={**_PPO, **_HOPPER_PPO, "env": "Hopper-v5"},
    sac_hopper={**CASES["sac"], "env": "Hopper-v5"},
    ppo_minatar={**_PPO, **_MINATAR, "n_envs": 16, "rollout_length": 128},
    dqn_minatar={**CASES["dqn"], **_MINATAR},
    dqn_pong={**CASES["dqn"], **_PONG, "buffer_size": 10_000},
    ppo_pong={**_PPO, **_PONG, "rollout_length": 64},
)
DEFAULTS = {
    f"{agent} on {env}": {"agent": agent, "env": env}
    for agent in ("DQN", "PPO", "A2C")
    for env in ("CartPole-v1", "LunarLander-v3")
}
CASES.update(DEFAULTS)
# Stable-Baselines3's algorithms, where this package's defaults differ.
_PLAIN = {"gamma": 0.99, "activation": "tanh", "layer_norm": False, "entropy_weight": 0.0}
_AS_THE_PEERS = {
    "A2C": {
        **_PLAIN,
        "optimizer": "rmsprop",
        "learning_rate": 7e-4,
        "gae_lambda": 1.0,
        "normalize_observations": False,
        "normalize_rewards": False,
    },
    "PPO": {
        **_PLAIN,
        "learning_rate": 3e-4,
        "gae_lambda": 0.95,
        "initial_std": 1.0,
        "target_kl": None,
        "normalize_observations": False,
        "normalize_rewards": False,
    },
    "SAC": {
        "learning_rate": 3e-4,
        "n_step": 1,
        "layer_norm": False,
        "tau": 0.005,
        "initial_alpha": 1.0,
        "normalize_observations": False,
        "normalize_rewards": False,
    },
    "DQN": {
        "learning_rate": 1e-4,
        "n_step": 1,
        "double_q": False,
        "layer_norm": False,
        "normalize_observations": False,
        "normalize_rewards": False,
        "loss": "huber",
        "target_update_every": 250,
        "epsilon": 0.05,
    },
}
_BUFFER = 100_000
_EARLY_STEPS = 10_000  # in which the replay agents make more updates


def ours(case: dict[str, Any], prefix: str = "") -> Run:
    import tfagents_lite as tfl

    name, env = case.pop("agent"), prefix + case.pop("env")
    source = env if prefix else functools.partial(tasks.make, env)
    settings = case and {**_AS_THE_PEERS[name], "curiosity": 0, **case}
    agent = getattr(tfl, name)(source, seed=0, **settings)
    if not settings:
        agent.fit(_EARLY_STEPS, verbose=0)

    def run(steps: int) -> int:
        before = agent.steps
        agent.fit(steps, verbose=0)
        return agent.steps - before

    return run


def environments_alone(case: dict[str, Any]) -> Run:
    envs = [tasks.make(case["env"]) for _ in range(case["n_envs"])]
    actions = [envs[0].action_space.sample() for _ in range(997)]
    for env in envs:
        env.reset(seed=0)

    def run(steps: int) -> int:
        for step in range(steps):
            env = envs[step % len(envs)]
            if any(env.step(actions[step % len(actions)])[2:4]):
                env.reset()
        return steps

    return run


def gradients_alone(case: dict[str, Any]) -> Run:
    from benchmarks.speed import gradients

    return gradients.fastest(case, tasks.make(case["env"]))


def baselines(library: Any, case: dict[str, Any]) -> Run:
    """Stable-Baselines3 or SBX, which share an interface."""
    from stable_baselines3.common.vec_env import DummyVecEnv

    envs = DummyVecEnv([functools.partial(tasks.make, case["env"])] * case.get("n_envs", 1))
    policy, options = ("MlpPolicy", {}) if case in DEFAULTS.values() else _equal(library, case)
    model = getattr(library, case["agent"])(policy, envs, seed=0, device="cpu", **options)

    def run(steps: int) -> int:
        before = model.num_timesteps
        model.learn(steps, reset_num_timesteps=False, log_interval=None)
        return model.num_timesteps - before

    return run


def _equal(library: Any, case: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The peer's policy and settings for the work that a case asks of ours."""
    name = case["agent"]
    options: dict[str, Any] = {"policy_kwargs": {"net_arch": list(case["hidden"])}}
    renamed = {
        "rollout_length": "n_steps",
        "epochs": "n_epochs",
        "train_every": "train_freq",
        "updates_per_train": "gradient_steps",
        "batch_size": "batch_size",
        "learning_starts": "learning_starts",
    }
    options.update({theirs: case[name] for name, theirs in renamed.items() if name in case})
    if name in ("DQN", "SAC"):
        options["buffer_size"] = case.get("buffer_size", _BUFFER)
    if name == "DQN":
        options.update(target_update_interval=1000, exploration_initial_eps=0.05)
    policy = "CnnPolicy" if case["env"] == "pong" else "MlpPolicy"
    if case["env"] == "pong":
        del options["policy_kwargs"]
        if library.__name__ == "sbx":
            options["policy_kwargs"] = {"net_arch": [512]}
    elif case["env"].startswith("MinAtar/"):
        policy, options["policy_kwargs"] = tasks.minatar_policy(library.__name__, name)
    return policy, options


def sb3(case: dict[str, Any]) -> Run:
    import stable_baselines3
    import torch

    torch.distributions.Distribution.set_default_validate_args(False)
    train, speeds = baselines(stable_baselines3, case), {}
    calls = itertools.count()

    def run(steps: int) -> int:
        # After start-up, its runs try one thread and two; the rest use whichever was faster.
        threads = next((n for n in (1, 2) if n not in speeds), None) or max(speeds, key=speeds.get)
        torch.set_num_threads(threads)
        start = time.perf_counter()
        done = train(steps)
        if next(calls):
            speeds.setdefault(threads, done / (time.perf_counter() - start))
        return done

    return run


def sbx(case: dict[str, Any]) -> Run:
    import sbx as library

    return baselines(library, case)


def rejax(case: dict[str, Any]) -> Run:
    """Its PPO; with one epoch and one minibatch that is A2C's work."""
    import jax
    import rejax as library

    per_rollout = case["n_envs"] * case["rollout_length"]
    algorithm = library.PPO.create(
        env=case["env"],
        num_envs=case["n_envs"],
        num_steps=case["rollout_length"],
        num_epochs=case.get("epochs", 1),
        num_minibatches=per_rollout // case.get("batch_size", per_rollout),
        max_grad_norm=0.5,
        agent_kwargs={"hidden_layer_sizes": case["hidden"], "activation": "tanh"},
    )
    loop = jax.jit(
        lambda state, n: jax.lax.fori_loop(0, n, lambda _, s: algorithm.train_iteration(s), state)
    )
    start = algorithm.init_state(jax.random.PRNGKey(0))

    def run(steps: int) -> int:
        rollouts = -(-steps // per_rollout)
        jax.block_until_ready(loop(start, rollouts))
        return rollouts * per_rollout

    return run


CONTESTANTS: dict[str, Callable[[dict[str, Any]], Run]] = {
    "gymnasium": ours,
    "compiled": lambda case: ours(case, "tf/"),
    "environments": environments_alone,
    "gradients": gradients_alone,
    "sb3": sb3,
    "sbx": sbx,
    "rejax": rejax,
}
_IMPORTS = {"sb3": "stable_baselines3", "sbx": "sbx", "rejax": "rejax", "environments": "gymnasium"}


def serve() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    runs: dict[str, Run] = {}
    for line in sys.stdin:
        request = json.loads(line)
        contestant = request["contestant"]
        key = json.dumps([contestant, request["case"]])
        __import__(_IMPORTS.get(contestant, "tfagents_lite.agents"))
        start = time.perf_counter()
        if key not in runs:
            runs[key] = CONTESTANTS[contestant]({"env": "CartPole-v1", **request["case"]})
        steps = runs[key](request["steps"])
        print(json.dumps([steps, time.perf_counter() - start]), file=answers, flush=True)
