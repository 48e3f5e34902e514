"""One large set makes no later update wide, and changes nothing that is learnt."""

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.parts import narrowing

AGENTS = {
    "DQN": {"learning_starts": 8, "batch_size": 4, "train_every": 16},
    "A2C": {"n_envs": 1, "rollout_length": 16},
}


class Jobs(gymnasium.Env):
    """Sets of five rows, but for one of a hundred in the episodes that `large` names."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (2,)), stack=True)
    action_space = tfl.spaces.Pick()

    def __init__(self, large):
        self.large, self.episode = large, -1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode += 1
        size = 9 if self.episode == 60 else 5  # one more than the usual capacity holds
        size = 100 if self.episode in self.large else size
        self.rows = self.np_random.random((size, 2), np.float32)
        return self.rows, {}

    def step(self, row):
        return self.rows, float(self.rows[row, 0]), True, False, {}


def trained(name, large, **settings):
    kind, settings = getattr(tfl, name), AGENTS[name] | settings
    agent = kind(Jobs, env_kwargs={"large": large}, hidden=(4,), seed=0, **settings)
    agent.fit(160, verbose=0)
    return agent


def weights(agent):
    return np.concatenate([weight.ravel() for weight in agent.network.get_weights()])


@pytest.mark.parametrize("name", AGENTS)
@pytest.mark.long
def test_it_learns_what_it_would_in_the_wide_layout(name, monkeypatch, tmp_path):
    agent = trained(name, [20])
    agent.save(tmp_path / "agent")
    assert tfl.load(tmp_path / "agent", env=Jobs).part_context.blueprint.facts[narrowing.FACT]
    monkeypatch.setattr(narrowing, "LEAST_JUMP", 1000)
    # Adam blows up the rounding errors of a bias that all rows share, whose gradient is 0.
    assert weights(agent) == pytest.approx(weights(trained(name, [20])), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "large", "capacities"),
    [("DQN", [20], {8, 128}), ("A2C", [5], {8, 128}), ("A2C", range(999), {128})],
    ids=["later", "in the first rollout", "always"],
)
@pytest.mark.long(but="first")
def test_updates_take_the_usual_capacity_where_it_will_do(name, large, capacities, monkeypatch):
    def minimize(self, *arguments, **options):
        seen.extend(self.part_context.codec.capacities.values())
        assert tf.executing_eagerly()
        return plain(self, *arguments, **options)

    seen, plain = [], tfl.parts.Updater.minimize
    monkeypatch.setattr(tfl.parts.Updater, "minimize", minimize)
    trained(name, large, run_eagerly=True)
    assert {*seen} <= capacities and np.median(seen[2:]) == min(capacities)
