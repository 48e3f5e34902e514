"""With every agent's defaults, rewards of any size give right values and the right policy."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents.known_envs import Bandit

# The rewards of the worst action and of the best.
PAYS = [(1.0, 1.0), (999.0, 1001.0), (0.0, 1e-4), (0.0, 1e6)]
STEPS = {"A2C": 30_000, "PPO": 20_000, "DQN": 6000, "NStepQ": 40_000, "GaussianQ": 40_000}
STEPS |= {"SAC": 2500, "TD3": 2500}


@pytest.mark.filterwarnings("ignore::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize("name", STEPS)
@pytest.mark.long
def test_one_step_episodes(name):
    is_continuous, pay = name in ("SAC", "TD3"), tf.Variable([0.0, 0.0])

    def reward(action, noise):
        merit = 1 - tf.square(action[:, 0] - 0.5) / 2.25 if is_continuous else action
        return pay[0] + (pay[1] - pay[0]) * merit

    space = spaces.Box(-1.0, 1.0, (1,)) if is_continuous else spaces.Discrete(2)
    agent = getattr(tfl, name)(Bandit(space, reward), seed=0)
    start = [(state.variable, state.variable.numpy()) for state in agent._runtime.state]
    for worst, best in PAYS:
        for variable, value in start:  # a new agent, without compiling again
            variable.assign(value)
        pay.assign([worst, best])
        agent.fit(STEPS[name], verbose=0)
        assert agent.value(0) == pytest.approx(best, abs=0.1 * (best - worst) or 0.02)
        if best > worst:
            assert np.ravel(agent.act(0)) == pytest.approx(0.5 if is_continuous else 1, abs=0.2)
