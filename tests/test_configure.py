"""Changing a live agent, and handing its trunk to another."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Scripted, random_steps
from tests.training.clockwork import Tally, TensorClock
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.schedules import Linear, Schedule

SMALL = {"seed": 0, "hidden": (4,), "buffer_size": 64, "learning_starts": 0, "batch_size": 4}
SMALL |= {"train_every": 4}
OBSERVATION = np.array([0.1, -0.2, 0.05, 0.3], np.float32)


@pytest.fixture(scope="module")
def agent():
    agent = tfl.DQN("CartPole-v1", run_eagerly=True, **SMALL)
    agent.fit(8, verbose=0)
    return agent


@pytest.mark.long
def test_it_equals_saving_and_loading_with_the_same_changes(tmp_path):
    changes = {"learning_rate": 0.01, "gamma": 0.5, "n_step": 2, "temperature": 1.0}
    changes |= {"batch_size": 3, "target_update_every": 2, "epsilon": 0.0}
    agent = tfl.DQN("tf/CartPole-v1", **SMALL)
    agent.fit(16, verbose=0)
    agent.save(tmp_path / "before", replay=True)
    twin = tfl.load(tmp_path / "before", run_eagerly=True, **changes)
    agent.configure(**changes)
    for one in (agent, twin):
        one.fit(16, verbose=0)
    assert_allclose(by_hand.flat_weights(agent), by_hand.flat_weights(twin), atol=1e-4)
    agent.save(tmp_path / "after")
    loaded = tfl.load(tmp_path / "after")
    assert {name: loaded.settings[name] for name in changes} == changes
    assert loaded._target.step_size() == 1.0


def test_from_a_callback_it_changes_acting_and_the_episode_goes_on():
    class Greedy(tfl.callbacks.Callback):
        every = 20

        def on_period(self, logs):
            self.agent.configure(epsilon=0.0, temperature=1e-9)

    env = Scripted(random_steps(0))
    agent = tfl.DQN(env, **SMALL, epsilon=1.0, learning_rate=0.0)
    before = by_hand.flat_weights(agent)
    agent.fit(40, callbacks=[Greedy()], verbose=0)
    best = [agent.act(step.state) for step in (env.steps * 2)[:40]]
    assert env.actions[20:] == best[20:]
    assert env.actions[:20] != best[:20]
    assert sum(seed is not None for seed in env.seeds) == 2  # a look at construction, and the start
    assert_array_equal(by_hand.flat_weights(agent), before)


@pytest.mark.parametrize(
    "change",
    [
        {"hidden": (8,)},
        {"n_envs": 2},
        {"dueling": True},
        {"buffer_size": 128},
        {"target_update_every": None},
        {"quantiles": 4},
        {"batch_size": 10**13},
        {"priority_alpha": 0.1},
        {"gamma": 2},
        {"gama": 0.5},
    ],
    ids=str,
)
def test_what_cannot_change_is_refused_by_name_and_changes_nothing(agent, change):
    before = dict(agent.settings)
    with pytest.raises(SettingError, match=next(iter(change))):
        agent.configure(max_grad_norm=3.0, **change)
    assert agent.settings == before


def test_a_clip_on_rewards_can_be_added_when_loading(agent, tmp_path):
    agent.save(tmp_path / "a")
    assert tfl.load(tmp_path / "a", reward_clip=1.0).fit(4, verbose=0).metrics["updates"] == 1


def test_a_default_yields_and_a_given_setting_does_not(agent):
    assert not tfl.DQN("CartPole-v1", **SMALL, reward_clip=1).normalize_rewards
    assert tfl.DQN("CartPole-v1", **{**agent.settings, "reward_clip": 1}).normalize_rewards


def test_a_setting_that_a_users_build_reads_is_refused():
    class Baked(tfl.A2C):
        def build(self):
            super().build()
            self.horizon = 1 / (1 - self.gamma)

    with pytest.raises(SettingError, match="cannot change gamma"):
        Baked("CartPole-v1", hidden=()).configure(gamma=0.5)


@pytest.mark.long
def test_a_rate_that_is_assigned_to_the_optimizer_is_kept(agent, tmp_path):
    agent.configure(learning_rate=Linear(0.1, 0.0, 1000))
    agent.optimizer.learning_rate = 0.125
    assert by_hand.train(agent, 8)["learning_rate"] == agent.learning_rate == 0.125
    agent.optimizer.learning_rate = keras.optimizers.schedules.CosineDecay(0.25, 10**9)
    assert by_hand.train(agent, 8)["learning_rate"] == 0.25
    agent.save(tmp_path / "a")
    assert float(tfl.load(tmp_path / "a").optimizer.learning_rate) == 0.25


class Stairs(Schedule):
    def __init__(self, width):
        self.width = width

    def __call__(self, steps):
        return 0.5 ** tf.floor(steps / self.width)


class Branching(Schedule):
    def __call__(self, steps):
        return 1.0 if steps < 10 else 0.0


def test_a_users_schedule_is_followed_and_asked_for_when_loading(tmp_path):
    agent = tfl.DQN("CartPole-v1", run_eagerly=True, **SMALL, epsilon=Stairs(4))
    assert [by_hand.train(agent)["epsilon"] for _ in range(3)] == [1, 0.5, 0.25]
    with pytest.warns(TrainingWarning, match="epsilon="):
        agent.save(tmp_path / "a")
    with pytest.raises(SettingError, match=r"epsilon: Branching .*tf\.where"):
        agent.configure(epsilon=Branching())


def test_an_annotated_rollout_length_is_a_setting():
    class Mine(tfl.Agent):
        rollout_length: int = 3
        alpha: float = 0.1

        def build(self):
            self.network = self.make_network(policy=self.policy_size)

        def choose(self, observations, state, noise):
            policy = self.forward(self.network, observations)["policy"]
            return self.distribution(policy, observations).sample(noise), state

        def learn(self, rollout):
            return {"length": tf.constant(rollout.rewards.shape[0])}

    agent = Mine("CartPole-v1", rollout_length=5, hidden=(), run_eagerly=True)
    assert by_hand.train(agent)["length"] == 5
    with pytest.raises(SettingError, match=r"alpha = tfl\.setting"):
        Mine("CartPole-v1", alpha=0.2)


def test_a_trunk_gives_another_agent_the_same_features(agent, tmp_path):
    trunk = agent.trunk()
    other = tfl.NStepQ("CartPole-v1", network=trunk, run_eagerly=True, learning_rate=0.0)
    other.fit(1, verbose=0)
    other.network.get_layer("q_head").set_weights(agent.network.get_layer("q_head").get_weights())
    other.save(tmp_path / "a")
    other = tfl.load(tmp_path / "a")
    outputs = [
        one.forward(one.network, (tf.constant(OBSERVATION[None]),))["q"] for one in (agent, other)
    ]
    assert_allclose(*outputs, rtol=1e-4)


def test_a_schedule_is_not_mistaken_for_a_rate_that_was_assigned():
    rate = Linear(0.02, 0.0, 4000)
    agent = Tally(TensorClock(), learning_rate=rate)
    for _ in range(40):
        agent.fit(70, verbose=0)
    assert agent.learning_rate == rate
    assert float(agent.optimizer.learning_rate) == pytest.approx(rate(2800), rel=1e-4)
