import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.envs.probes import Sampler
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies.policy import Policy
from tfagents_lite.spaces.observations import Codec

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


def test_rows_are_reset_singly_and_their_number_is_kept(agent):
    policy, steps = agent.policy(), play(agent.policy())
    policy.act_batch([SEEN] * 3)
    policy.reset(np.array([False, True, False]))
    policy.reset([])
    policy.act_batch([SEEN] * 3)
    policy.reset(2)
    for rows in ([0, 2, 0], [3], [True], [0.0]):
        with pytest.raises(SettingError, match="3 bools, or distinct indices"):
            policy.reset(rows)
    with pytest.raises(SettingError, match=r"remembers 3 episodes.*reset\(\)"):
        policy.act_batch([SEEN] * 2)
    assert policy.act_batch([SEEN] * 3)[:, 0] == pytest.approx(steps[::-1], rel=1e-4)
    policy.reset()
    assert policy.act_batch([]).shape == (0, 1)
    assert policy.act_batch([SEEN] * 2)[:, 0] == pytest.approx([steps[0]] * 2, rel=1e-4)


@pytest.mark.parametrize(
    ("count", "rows", "fresh"),
    [
        (3, [0, 1, 0], [1]),
        (3, [0, 1], [0, 1]),
        (2, [0, 0], []),
        (2, [0.0, 1.0], [1]),
        (1, [1], [0]),
        (1, 0, [0]),
        (2, [0, 1], None),
        (1, [0], None),
    ],
)
def test_flags_of_0_and_1_are_taken_unless_they_could_be_indices(count, rows, fresh):
    class CountsSteps:
        state_size, noise_size = 1, 0

        def actor(self, *_):
            return lambda blocks, state, noise: (state, state + 1)

    codec = Codec(spaces.Discrete(2), spaces.Discrete(2), None)
    policy = Policy(codec, CountsSteps(), np.zeros(0), False, np.random.default_rng(0))
    policy.act_batch([0] * count)
    if fresh is None:
        with pytest.raises(SettingError, match="could be flags or indices"):
            policy.reset(rows)
    else:
        policy.reset(rows)
        assert np.flatnonzero(policy.act_batch([0] * count) == 0).tolist() == fresh


def test_a_large_batch_goes_in_pieces(agent, monkeypatch):
    seen = np.random.default_rng(0).normal(size=(7, 2))
    whole = agent.policy().act_batch(seen)
    monkeypatch.setattr("tfagents_lite.policies.policy.MOST_BATCH_VALUES", 6)
    np.testing.assert_allclose(agent.policy().act_batch(seen), whole, rtol=1e-4)
