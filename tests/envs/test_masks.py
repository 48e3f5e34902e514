"""Action masks from each of their three places."""

import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

import tfagents_lite as tfl
from tests.envs.probes import Sampler, Scribe, Walk, assert_same
from tfagents_lite.errors import EnvError


class Gated(Walk):
    """Only moving is legal on the second step, and nothing is once the walk has terminated."""

    def legal(self):
        return np.array([self.time != 1, True]) & (self.position < 3)

    def step(self, action):
        assert self.legal()[action]
        return super().step(action)


class InInfo(Gated):
    def info(self):
        return {"action_mask": self.legal().astype(np.int8)}


class InObservation(Gated):
    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(2), at=Walk.observation_space)

    def observe(self):
        return {"at": super().observe(), "action_mask": self.legal()}


class InMethod(Gated):
    def action_masks(self):
        return self.legal().tolist()


@pytest.mark.parametrize("env", [InInfo, InObservation, lambda: TimeLimit(InMethod(), 9)])
def test_masks_reach_exploration_and_evaluation_and_may_be_empty_at_the_end(env):
    agent = Scribe(env)
    steps = agent.collect()
    seen = steps["observations"]["at"] if env is InObservation else steps["observations"]
    assert_same(steps["mask"][..., 0], seen[..., 0] != 1)
    assert steps["terminated"].any()
    assert steps["next_mask"].any(-1).all()
    # Greedily the agent stays put, but for the one move that the mask forces.
    assert set(agent.evaluate(episodes=6, seed=0).returns) <= {11.5, 13.5, 5.5}


def test_act_needs_the_mask_and_obeys_it():
    agent = Scribe(InInfo)
    assert [agent.act([0, 0], action_mask=mask) for mask in ([1, 0], [False, True])] == [0, 1]
    with pytest.raises(EnvError, match=r"action_mask is missing.*Pass action_mask="):
        agent.act([0, 0])
    with pytest.raises(EnvError, match="no legal action"):
        agent.act([0, 0], action_mask=[0, 0])
    with pytest.raises(EnvError, match="has no masks"):
        Scribe(Walk).act([0, 0], action_mask=[1, 0])
    inside = Scribe(InObservation)
    assert inside.act({"at": [0, 0], "action_mask": [0, 1]}) == 1
    with pytest.raises(EnvError, match="action_mask is missing"):
        inside.act({"at": [0, 0]})


class Late(Walk):
    def info(self):
        return {"action_mask": [1, 0]} if self.time else {}


@pytest.mark.parametrize("env", [Late, lambda: VectorWrapper(SyncVectorEnv([Late] * 2))])
def test_a_mask_that_reset_leaves_out_is_not_ignored(env):
    with pytest.raises(EnvError, match=r"step 1: .*but reset does not"):
        Scribe(env).collect()


def test_masks_that_cannot_work_are_refused():
    env = Walk()
    env.action_masks = np.ones(2)
    with pytest.raises(EnvError, match="action_masks must be a method"):
        tfl.A2C(env)
    env = Sampler(Walk.observation_space, spaces.Box(-1, 1, (2,)))
    env.action_masks = lambda: [1, 1]
    with pytest.raises(EnvError, match="mask needs discrete actions"):
        tfl.A2C(env)


@pytest.mark.parametrize("agent", ["PPO", "GaussianQ"])
def test_each_choice_of_a_multi_discrete_action_has_its_own_mask(agent):
    env = Sampler(Walk.observation_space, spaces.MultiDiscrete([2, 3], start=[4, -1]))
    env.action_masks = lambda: (np.array([0, 1]), np.array([1, 0, 1]))
    settings = {"epochs": 1, "batch_size": 24} if agent == "PPO" else {"epsilon": 0.9}
    agent = getattr(tfl, agent)(
        env, seed=0, hidden=(4,), rollout_length=24, run_eagerly=True, **settings
    )
    agent.fit(24, verbose=0)
    assert {tuple(action) for action in env.actions} == {(5, -1), (5, 1)}
