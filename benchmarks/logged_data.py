"""The studies of docs/logged-data.md and docs/own-loop.md, on data generated here."""

import functools
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

import tfagents_lite as tfl
from benchmarks import offers as shop
from benchmarks.runner.tables import grouped, table

CARTPOLE, LANDER, PENDULUM = "CartPole-v1", "LunarLander-v3", "Pendulum-v1"
Rule = Callable[[np.ndarray], Any]


def balance(observation: np.ndarray) -> int:
    return int(observation @ [0.1, 0.3, 3.0, 1.0] > 0)


def lean(observation: np.ndarray) -> int:
    """Ignores the cart, which drifts off the track."""
    return int(observation[3] > 0)


@functools.cache
def _lander() -> Any:
    return gymnasium.make(LANDER)


def land(observation: np.ndarray) -> int:
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(_lander(), observation)


def swing(observation: np.ndarray, most: float = 2.0) -> list[float]:
    """Pumps energy with a torque of at most `most`, then balances."""
    cos, sin, speed = observation
    if cos > 0.85:
        return [np.clip(-10 * np.arctan2(sin, cos) - 2 * speed, -2, 2)]
    lacking = 15 * (1 - cos) - speed**2 / 2
    return [np.clip(lacking * np.sign(speed + 1e-6), -most, most)]


EXPERTS: dict[str, Rule] = {CARTPOLE: balance, LANDER: land, PENDULUM: swing}
RULES: dict[str, Rule] = {CARTPOLE: lean, PENDULUM: functools.partial(swing, most=0.8)}
WARM_STEPS = {
    "PPO": 100_000,
    "A2C": 200_000,
    "NStepQ": 300_000,
    "GaussianQ": 300_000,
    "DQN": 80_000,
}
_REPLAY = {"batch_size": 256, "learning_rate": 1e-3, "n_step": 1, "layer_norm": False}
_PLAIN = {"activation": "tanh", "layer_norm": False, "entropy_weight": 0.0}
SETTINGS: dict[str, dict[str, Any]] = {
    "PPO": {
        **_PLAIN,
        "gae_lambda": 0.95,
        "n_envs": 8,
        "rollout_length": 128,
        "batch_size": 256,
        "epochs": 6,
        "target_kl": None,
        "learning_rate": 1e-3,
    },
    "A2C": {
        **_PLAIN,
        "optimizer": "rmsprop",
        "gae_lambda": 1.0,
        "n_envs": 8,
        "rollout_length": 5,
        "learning_rate": 7e-4,
    },
    "DQN": {
        "n_envs": 1,
        "batch_size": 64,
        "train_every": 4,
        "learning_rate": tfl.schedules.Exponential(2e-3, 5e-5, 100_000),
        "n_step": 5,
        "epsilon": tfl.schedules.Linear(1.0, 0.1, 20_000),
    },
    "SAC": {**_REPLAY, "tau": 0.005, "initial_alpha": 1.0},
    "TD3": {**_REPLAY, "tau": 0.01, "action_noise": 0.2},
}


def make(cls: Any, env: Any, seed: int, **changes: Any) -> Any:
    settings = {"gamma": 0.99, "hidden": (64, 64), **SETTINGS.get(cls.__name__, {}), **changes}
    return cls(env, seed=seed, **settings)


def score(policy: Any, env: str, seed: int, episodes: int = 50) -> float:
    return tfl.evaluate(policy, env, episodes=episodes, seed=10_000 + seed).mean


def clone(cls: Any, env: str, seed: int) -> dict[str, float]:
    agent = make(cls, env, seed)
    history = agent.imitate(tfl.collect(EXPERTS[env], env, 50_000, seed=seed), verbose=0)
    expert, ours = score(EXPERTS[env], env, seed), score(agent, env, seed)
    return {"expert": expert, "clone": ours, "agreement": history.metrics["agreement"][-1]}


def _offline(cls: Any, env: str, seed: int, data: tfl.Dataset) -> dict[str, float]:
    agent = cls(env, seed=seed)
    updates = agent.fit_offline(data, verbose=0).metrics["updates"].sum()
    logs = data.episode_returns[:-1].mean()
    return {"logs": logs, "offline": score(agent, env, seed), "updates": updates}


def narrow(cls: Any, env: str, seed: int) -> dict[str, float]:
    return _offline(cls, env, seed, tfl.collect(EXPERTS[env], env, 50_000, seed=seed))


def mixed(cls: Any, env: str, seed: int) -> dict[str, float]:
    """A tenth of the steps are an expert's, and the rest are random."""
    data = tfl.collect(EXPERTS[env], env, 5000, seed=seed)
    return _offline(cls, env, seed, data + tfl.collect("random", env, 45_000, seed=1000 + seed))


def random(cls: Any, env: str, seed: int) -> dict[str, float]:
    return _offline(cls, env, seed, tfl.collect("random", env, 50_000, seed=seed))


def pricing(cls: Any, env: str, seed: int) -> dict[str, float]:
    """15,000 offers, against a linear regression of the takings for each price."""
    data = shop.offers(15_000, seed, False, False)
    agent = cls(tfl.External(data.observation_space, data.action_space), seed=seed)
    agent.fit_offline(data, verbose=0)
    logs, customers = data.to_arrays(), np.random.default_rng(0).normal(size=(100_000, 4))
    inputs = np.insert(logs["observations"], 0, 1, axis=1)
    tried = (logs["actions"] == index for index in range(len(shop.PRICES)))
    slopes = [np.linalg.lstsq(inputs[rows], logs["rewards"][rows])[0] for rows in tried]
    earned = np.array([price * shop.sales(customers, price) for price in shop.PRICES])
    chosen = {
        "regression": np.argmax(slopes @ np.insert(customers, 0, 1, axis=1).T, 0),
        "offline": agent.act_batch(customers),
        "optimum": earned.argmax(0),
    }
    means = {name: np.choose(index, earned).mean() for name, index in chosen.items()}
    return {"logs": logs["rewards"].mean(), **means, "value": agent.value_batch(customers).mean()}


def warm(cls: Any, env: str, seed: int) -> dict[str, float]:
    agent, steps = make(cls, env, seed), WARM_STEPS.get(cls.__name__, 15_000)
    agent.imitate(tfl.collect(RULES[env], env, 20_000, seed=seed), verbose=0)
    first, judge = score(agent, env, seed, 20), {"episodes": 20, "seed": 10_000 + seed}
    history = agent.fit(steps, callbacks=[tfl.callbacks.Evaluate(steps // 10, **judge)], verbose=0)
    means, rule = history.evaluations["mean"], score(RULES[env], env, seed, 20)
    return {"rule": rule, "clone": first, "lowest": means.min(), "final": means[-1]}


def size(cls: Any, env: str, seed: int) -> dict[str, float]:
    task, draws, rows = gymnasium.make(env), np.random.default_rng(seed), 1_000_000
    arrays = {
        "observations": draws.random((rows, *task.observation_space.shape), np.float32),
        "actions": draws.integers(task.action_space.n, size=rows),
        "rewards": draws.random(rows, np.float32),
        "terminations": draws.random(rows) < 0.005,
    }
    from_arrays, began = tfl.Dataset.from_arrays, time.process_time()
    tracemalloc.start()
    data = from_arrays(task.observation_space, task.action_space, **arrays)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    seconds = time.process_time() - began
    return {"rows": len(data), "seconds": seconds, "MB": held / 1e6, "peak MB": peak / 1e6}


def own_loop(cls: Any, env: str, seed: int) -> dict[str, float]:
    task, seconds = gymnasium.make(env), np.zeros((6, 2))
    steps = 1024 if cls in (tfl.SAC, tfl.TD3) else 4096
    fitted = make(cls, env, seed, n_envs=1)
    driven = make(cls, tfl.External(task.observation_space, task.action_space), seed, n_envs=1)
    action = None
    for pair in seconds:  # in turns, of which the first compiles
        began = time.process_time()
        fitted.fit(steps, verbose=0)
        between = time.process_time()
        with driven.interact(verbose=0) as loop:
            for _ in range(steps):
                if action is None:
                    action = loop.reset(*task.reset())
                action = loop.step(*task.step(action))
        pair[:] = between - began, time.process_time() - between
    fit, interact = steps / seconds[1:].mean(0)
    return {"fit": fit, "interact": interact}


STUDIES = {
    clone: [f"{name}:{env}" for env in (CARTPOLE, LANDER) for name in ("PPO", "DQN")],
    **{kind: [f"DQN:{CARTPOLE}", f"TD3:{PENDULUM}"] for kind in (narrow, mixed, random)},
    pricing: ["DQN:offers"],
    warm: [f"PPO:{CARTPOLE}", f"DQN:{CARTPOLE}", f"SAC:{PENDULUM}"],
    size: [f"PPO:{LANDER}"],
    own_loop: [f"PPO:{CARTPOLE}", f"DQN:{CARTPOLE}", f"A2C:{CARTPOLE}", f"SAC:{PENDULUM}"],
}


def runs(seeds: tuple[int, ...] = (201, 202, 203)) -> list[dict[str, Any]]:
    cases = [(study.__name__, *case.split(":")) for study in STUDIES for case in STUDIES[study]]
    return [
        {"study": study, "agent": agent, "env": env, "seed": seed}
        for study, agent, env in cases
        for seed in seeds
    ]


def measure(study: str, agent: str, env: str, seed: int) -> dict[str, float]:
    function = next(function for function in STUDIES if function.__name__ == study)
    return {name: float(value) for name, value in function(getattr(tfl, agent), env, seed).items()}


def tables(records: list[dict[str, Any]]) -> dict[str, str]:
    found = {study: table(own) for (study,), own in grouped(records, "study").items()}
    learnt = [x for x in records if x["study"] in ("narrow", "mixed", "random")]
    rows = [
        {
            "Data": study,
            "Agent": f"{agent}, {env}",
            "The logs": np.mean([x["logs"] for x in own]).item(),
            "`fit_offline`": [x["offline"] for x in own],
        }
        for (study, agent, env), own in grouped(learnt, "study", "agent", "env").items()
    ]
    names = {"logs": "The logs", "regression": "A regression for each price"}
    names |= {"offline": "`fit_offline`", "value": "Its own `value`", "optimum": "The optimum"}
    prices = [x for x in records if x["study"] == "pricing"]
    by_seed = {name: [x[key] for x in prices] for key, name in names.items()}
    return found | {"offline": table(rows), "pricing": table([by_seed] if prices else [])}
