"""One training run, by this package or by Stable-Baselines3, as a small record."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks import tasks

CURVE_POINTS, EVALUATION_SEED, MAX_EPISODE = 20, 1_000_000, 27_000
RESULTS = {"score", "success", "seconds", "curve"}  # the keys that `run` can give
Stop = Callable[[float], bool]  # told the return of each training episode


def run(agent: str, env: str, steps: int, seed: int, episodes: int, **settings: Any) -> Any:
    """`agent` is a class's name, after "sb3:" for the peer's. All meet the same episodes."""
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
    library = _peer if agent.startswith("sb3:") else _ours
    return library(agent.removeprefix("sb3:"), env, steps, seed, dict(settings), stop)


def _ours(name: str, env: str, steps: int, seed: int, settings: Any, stop: Stop | None) -> Any:
    import tfagents_lite as tfl

    class Stopping(tfl.callbacks.Callback):
        def on_episode_end(self, logs: dict[str, float]) -> None:
            if stop and stop(logs["return"]):
                self.agent.stop_training = True

    kind, start = getattr(tfl, name), time.perf_counter()
    is_own = env.startswith(("tf/", "tfl/", "atari/"))
    agent = kind(env if is_own else functools.partial(tasks.make, env), seed=seed, **settings)
    history = agent.fit(steps, callbacks=[Stopping()] if stop else [], verbose=0)
    seconds, policy = time.perf_counter() - start, agent.policy()
    agent.close()

    def act(observation: Any, info: dict[str, Any], is_first: bool) -> Any:
        if is_first:
            policy.reset()
        return policy(observation, action_mask=info.get("action_mask"))

    return act, (history.episode_steps, history.episode_returns), seconds


def _peer(name: str, env: str, steps: int, seed: int, settings: Any, stop: Stop | None) -> Any:
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import VecNormalize

    torch.distributions.Distribution.set_default_validate_args(False)
    start = time.perf_counter()
    envs = make_vec_env(functools.partial(tasks.make, env), settings.pop("n_envs", 1))
    if normalizes := settings.pop("normalize", False):
        envs = VecNormalize(envs, gamma=settings["gamma"])
    if activation := settings.get("policy_kwargs", {}).get("activation_fn"):
        named = {"activation_fn": getattr(torch.nn, activation)}
        settings["policy_kwargs"] = {**settings["policy_kwargs"], **named}
    if std := settings.pop("action_noise", None):
        zeros = np.zeros(envs.action_space.shape)
        settings["action_noise"] = NormalActionNoise(zeros, zeros + std)
    model = getattr(stable_baselines3, name)("MlpPolicy", envs, seed=seed, device="cpu", **settings)

    def goes_on(local: dict[str, Any], _: Any) -> bool:
        ended = [info["episode"]["r"] for info in local["infos"] if "episode" in info]
        return not (stop and any(map(stop, ended)))

    model.learn(steps, goes_on if stop else None)
    lengths, returns = (envs.env_method(f"get_episode_{n}") for n in ("lengths", "rewards"))
    ends = np.concatenate([np.cumsum(own) * envs.num_envs for own in lengths])

    def act(observation: Any, *_: Any) -> Any:
        observation = envs.normalize_obs(observation) if normalizes else observation
        return model.predict(observation, deterministic=True)[0][()]

    return act, (ends, np.concatenate(returns)), time.perf_counter() - start


def score(policy: Any, env: Any, episodes: int) -> dict[str, float]:
    returns, successes = np.zeros(episodes), []
    for episode in range(episodes):
        observation, info = env.reset(seed=EVALUATION_SEED + episode)
        for step in range(MAX_EPISODE):
            observation, reward, *ends, info = env.step(policy(observation, info, step == 0))
            returns[episode] += reward
            if any(ends):
                break
        successes += [info["is_success"]] if "is_success" in info else []
    success = {"success": float(np.mean(successes))} if successes else {}
    return {"score": float(f"{returns.mean():.4g}"), **success}
