"""One training run, by this package, by Stable-Baselines3 or by SBX, as a small record."""

from __future__ import annotations

import functools
import importlib
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import tasks

CURVE_POINTS, EVALUATION_SEED, MAX_EPISODE = 20, 1_000_000, 27_000
RESULTS = {"score", "success", "seconds", "curve"}  # the keys that `run` can give
FIRST_CHECK, GROWTH = 4096, 1.125  # steps; the factor between one check and the next
Stop = Callable[[Any, int], bool]  # told the policy and the steps, at each check


def run(agent: str, env: str, steps: int, seed: int, episodes: int, **settings: Any) -> Any:
    """`agent` is a class, after "sb3:" or "sbx:" for a peer's. All meet the same episodes."""
    policy, (ends, returns), seconds = train(agent, env, steps, seed, settings)
    parts = np.minimum(np.asarray(ends) * CURVE_POINTS // steps, CURVE_POINTS - 1)
    means = (np.asarray(returns)[parts == part] for part in range(CURVE_POINTS))
    curve = [float(f"{part.mean():.3g}") if len(part) else None for part in means]
    scores = score(policy, tasks.make(env, **settings.get("env_kwargs", {})), episodes)
    return {**scores, "seconds": round(seconds, 1), "curve": curve}


def train(
    agent: str, env: str, steps: int, seed: int, settings: dict[str, Any], stop: Stop | None = None
) -> Any:
    """The policy, the episodes' ends and returns, and the seconds."""
    library, _, name = agent.rpartition(":")
    start = functools.partial(_peer, library) if library else _ours
    return start(name, env, steps, seed, dict(settings), stop)


def train_peer(make: Any, steps: int, seed: int, settings: Any, deadline: float) -> Any:
    """Stable-Baselines3's PPO, until the steps are taken or the CPU clock shows `deadline`."""
    return _peer("sb3", "PPO", make, steps, seed, dict(settings), None, deadline)[0]


def _next_check(steps: int) -> int:
    check = FIRST_CHECK
    while check <= steps:
        check = int(check * GROWTH)
    return check


def _ours(name: str, env: str, steps: int, seed: int, settings: Any, stop: Stop | None) -> Any:
    import tfagents_lite as tfl

    kind, start = getattr(tfl, name), time.perf_counter()
    is_own = env.startswith(("tf/", "tfl/", "atari/"))
    agent = kind(env if is_own else functools.partial(tasks.make, env), seed=seed, **settings)
    policy: Any = None

    def act(observation: Any, info: dict[str, Any], is_first: bool) -> Any:
        nonlocal policy
        if is_first:
            policy = agent.policy()
        return policy(observation, action_mask=info.get("action_mask"))

    while agent.steps < steps and not (stop and agent.steps and stop(act, agent.steps)):
        agent.fit((_next_check(agent.steps) if stop else steps) - agent.steps, verbose=0)
    seconds, history = time.perf_counter() - start, agent.history
    return act, (history.episode_steps, history.episode_returns), seconds


def _peer(
    library: str,
    name: str,
    env: Any,
    steps: int,
    seed: int,
    settings: Any,
    stop: Stop | None,
    deadline: float = np.inf,
) -> Any:
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import VecNormalize

    torch.distributions.Distribution.set_default_validate_args(False)
    kind = getattr(
        importlib.import_module({"sb3": "stable_baselines3"}.get(library, library)), name
    )
    start, policy = time.perf_counter(), "MlpPolicy"
    make = env if callable(env) else functools.partial(tasks.make, env)
    envs = make_vec_env(make, settings.pop("n_envs", 1))
    if normalizes := settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    if activation := settings.get("policy_kwargs", {}).get("activation_fn"):
        named = {"activation_fn": getattr(torch.nn, activation)}
        settings["policy_kwargs"] = {**settings["policy_kwargs"], **named}
    if std := settings.pop("action_noise", None):
        zeros = np.zeros(envs.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + std)
    if shape := settings.pop("convolutions", None):
        policy, settings["policy_kwargs"] = tasks.minatar_policy(library, name, *shape)
    model, due = kind(policy, envs, seed=seed, device="cpu", **settings), FIRST_CHECK

    def act(observation: Any, *_: Any) -> Any:
        observation = envs.normalize_obs(observation) if normalizes else observation
        return model.predict(observation, deterministic=True)[0][()]

    def goes_on(*_: Any) -> bool:
        nonlocal due
        if not stop or model.num_timesteps < due:
            return deadline == np.inf or time.process_time() < deadline
        due = _next_check(model.num_timesteps)
        return not stop(act, model.num_timesteps)

    model.learn(steps, goes_on)
    lengths, returns = (envs.env_method(f"get_episode_{n}") for n in ("lengths", "rewards"))
    ends = np.concatenate([np.cumsum(own) * envs.num_envs for own in lengths])
    return act, (ends, np.concatenate(returns)), time.perf_counter() - start


def score(policy: Any, env: Any, episodes: int, first: int = 0) -> dict[str, float]:
    returns, successes = np.zeros(episodes), []
    for episode in range(episodes):
        observation, info = env.reset(seed=EVALUATION_SEED + first + episode)
        for step in range(MAX_EPISODE):
            observation, reward, *ends, info = env.step(policy(observation, info, step == 0))
            returns[episode] += reward
            if any(ends):
                break
        successes += [info["is_success"]] if "is_success" in info else []
    success = {"success": float(np.mean(successes))} if successes else {}
    return {"score": float(f"{returns.mean():.4g}"), **success}
