"""DQN on Pong under Gymnasium's Atari wrappers: the size of replay, and speed.

Needs ale-py and OpenCV: pip install ale-py "gymnasium[other]"
"""

from __future__ import annotations

import math
import time
from collections.abc import Sequence

import gymnasium
import numpy as np
from absl import app, flags
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation

import tfagents_lite as tfl

STEPS = flags.DEFINE_integer("steps", 20_000, "environment steps in all", lower_bound=1)
LEARNING_STARTS = flags.DEFINE_integer("learning_starts", 1000, "steps before the first update")
BUFFER_SIZE = flags.DEFINE_integer("buffer_size", 20_000, "rows of replay")
SEED = flags.DEFINE_integer("seed", 0, "the agent's seed")
TRAIN_EVERY = flags.DEFINE_integer("train_every", 4, "steps per update", lower_bound=1)


def make_pong() -> gymnasium.Env:
    # The preprocessing skips frames itself.
    env = gymnasium.make("ale_py:ALE/Pong-v5", frameskip=1)
    return FrameStackObservation(AtariPreprocessing(env), 4)


def replay_bytes(agent: tfl.Agent) -> int:
    """What replay's variables hold, measured from the variables themselves."""
    stored = [s.variable for s in agent._runtime.state if s.kind.name == "REPLAY"]
    return sum(math.prod(variable.shape) * variable.dtype.size for variable in stored)


def timed_fit(agent: tfl.Agent, until: int) -> tuple[int, float]:
    before, start = agent.steps, time.perf_counter()
    agent.fit(until - before)
    return agent.steps - before, time.perf_counter() - start


def main(arguments: Sequence[str]) -> None:
    if arguments[1:]:
        raise app.UsageError(f"Unexpected arguments: {' '.join(arguments[1:])}")
    period = TRAIN_EVERY.value
    warm = LEARNING_STARTS.value + period
    if warm + period > STEPS.value:
        raise app.UsageError(f"--steps must exceed --learning_starts by {2 * period} or more.")
    try:
        with make_pong() as env:
            space = env.observation_space
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        raise SystemExit(f"{error}\n{__doc__.splitlines()[-1]}") from None
    with tfl.DQN(
        make_pong,
        seed=SEED.value,
        n_envs=1,
        buffer_size=BUFFER_SIZE.value,
        learning_starts=LEARNING_STARTS.value,
        train_every=period,
        updates_per_train=1,
        batch_size=32,
        learning_rate=1e-4,
    ) as agent:
        _, warm_seconds = timed_fit(agent, warm)
        steps, seconds = timed_fit(agent, STEPS.value)
    per_row, observation = replay_bytes(agent) / BUFFER_SIZE.value, math.prod(space.shape)
    finite = all(np.isfinite(weight).all() for weight in agent.network.get_weights())
    print(f"observation: {space.shape} {space.dtype}, {observation:,} bytes")
    print(f"replay: {per_row:,.0f} bytes a row, {per_row / observation:.4f} times one observation")
    print(f"compiling and the first {warm:,} steps: {warm_seconds:.1f} s")
    print(f"learning: {steps:,} steps in {seconds:.1f} s, {steps / seconds:,.1f} steps a second")
    print(f"weights: {agent.network.count_params():,}, {'finite' if finite else 'NOT finite'}")
    print(f"episode returns: {agent.history.episode_returns.tolist()}")


if __name__ == "__main__":
    app.run(main)
