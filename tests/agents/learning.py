"""Trains each case until it has learnt or its steps run out, and prints its scores as JSON."""

import json
import sys
from typing import NamedTuple


class Task(NamedTuple):
    env: str
    goal: float


# Random play scores 22 and -1,200.
CARTPOLE, PENDULUM = Task("CartPole-v1", 300), Task("Pendulum-v1", -400)
LOOKS = 25
RMSPROP = {"optimizer": "rmsprop", "activation": "tanh", "layer_norm": False}
SMALL = {"hidden": (32, 32), "batch_size": 64}
# The agent, its settings, the task, and the steps between looks.
CASES = {
    "A2C": ("A2C", {}, CARTPOLE, 10_000),
    "A2C-rmsprop": ("A2C", RMSPROP, CARTPOLE, 10_000),
    "PPO": ("PPO", {}, CARTPOLE, 5000),
    "DQN": ("DQN", {}, CARTPOLE, 2000),
    "DQN-rmsprop": ("DQN", RMSPROP, CARTPOLE, 2000),
    "NStepQ": ("NStepQ", {}, CARTPOLE, 20_000),
    "GaussianQ": ("GaussianQ", {}, CARTPOLE, 20_000),
    "SAC": ("SAC", SMALL, PENDULUM, 1000),
    "TD3": ("TD3", SMALL, PENDULUM, 1000),
    "SHAC": ("SHAC", {}, PENDULUM._replace(env="tf/Pendulum-v1"), 100_000),
}


def scores(case, seed):
    import tfagents_lite as tfl

    name, settings, task, steps = CASES[case]
    found = []
    with getattr(tfl, name)(task.env, seed=seed, **settings) as agent:
        while len(found) < LOOKS and max(found, default=-1e9) < task.goal:
            agent.fit(steps, verbose=0)
            found.append(float(agent.evaluate(episodes=5).mean))
    return found


if __name__ == "__main__":
    for case in CASES:
        print(json.dumps([case, scores(case, int(sys.argv[1]))]), flush=True)
