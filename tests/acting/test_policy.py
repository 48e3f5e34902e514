import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.envs.probes import Sampler
from tfagents_lite.errors import EnvError

SEEN = [0.5, -0.5]


@pytest.fixture(scope="module")
def agent():
    env = Sampler(spaces.Box(-1, 1, (2,)), spaces.Box(-1, 1, (1,)))
    return tfl.A2C(env, seed=0, hidden=(4,), recurrent="gru", recurrent_units=(4,))


def play(policy, steps=3):
    return [policy(SEEN).item() for _ in range(steps)]


def test_each_policy_carries_its_own_state_until_reset(agent):
    policy, other = agent.policy(), agent.policy()
    actions = play(policy)
    assert len(set(actions)) == 3
    assert play(other) == actions != play(policy)
    policy.reset()
    assert play(policy) == actions


def test_a_refused_observation_leaves_the_state_as_it_was(agent):
    policy = agent.policy()
    first = play(policy, 1)
    with pytest.raises(EnvError, match="observation contains NaN"):
        policy([np.nan, 0])
    with pytest.raises(EnvError, match=r"shape \(3, 2\), but its space has \(2,\)"):
        policy([SEEN] * 3)
    assert first + play(policy, 2) == play(agent.policy())


def test_an_exploring_policy_varies(agent):
    assert play(agent.policy(explore=True)) != play(agent.policy(explore=True))
