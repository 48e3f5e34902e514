import functools

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.agents.by_hand import flat_weights
from tfagents_lite.errors import SettingError

SMALL = {"n_envs": 2, "rollout_length": 16, "hidden": (8,), "seed": 0, "overlap": True}


class Echo(tfl.Agent):
    """Acts with the number of updates so far, and reports how old the actions are."""

    rollout_length = 4

    def build(self):
        self.network = self.make_network(value=1)
        self.updates = self.network.layers[-1].bias

    def choose(self, observations, state, noise):
        return 0 * observations[0][:, :1] + self.updates, state

    def learn(self, rollout):
        age = self.updates[0] - rollout.mean(rollout.actions[..., 0])
        self.updates.assign_add([1.0])
        return {"age": age}


class Failing(gymnasium.Wrapper):
    steps, fails_at = 0, None

    def step(self, action):
        self.steps += 1
        if self.steps == self.fails_at:
            raise self.error
        return super().step(action)


def test_actions_are_one_update_old_and_a_fault_loses_no_update():
    env = Failing(gymnasium.make("Pendulum-v1"))
    agent = Echo(env, overlap=True)
    assert [agent.fit(4, verbose=0).metrics["age"][0] for _ in range(3)] == [0, 1, 1]
    for env.error in (KeyboardInterrupt, ZeroDivisionError):
        before, env.fails_at = agent.steps, env.steps + 6
        with pytest.raises(env.error):
            agent.fit(400, verbose=0)
        assert before < agent.steps == 4 * float(agent.updates[0])
    assert [agent.fit(4, verbose=0).metrics["age"][0] for _ in range(2)] == [0, 1]


@pytest.mark.long
def test_ppo_takes_the_acted_probabilities_and_pieces_equal_the_whole():
    make = functools.partial(tfl.PPO, "CartPole-v1", epochs=1, learning_rate=0.05, **SMALL)
    whole, pieces = make(), make()
    whole.fit(96, verbose=0)
    before = pieces.fit(32, verbose=0).metrics["kl"]
    after = pieces.fit(64, verbose=0).metrics["kl"]
    assert_array_equal(flat_weights(pieces), flat_weights(whole))
    # With one step per rollout, today's policy would always be at a distance of 0 from itself.
    assert_allclose(before, 0, atol=1e-6)
    assert np.all(after > 1e-4)


@pytest.mark.parametrize(
    ("env", "settings"),
    [("tf/CartPole-v1", {}), ("CartPole-v1", {"actor": "tensorflow"})],
)
def test_what_cannot_overlap_is_refused(env, settings):
    with pytest.raises(SettingError, match="overlap"):
        tfl.A2C(env, overlap=True, **settings)
