"""Training under limits, on bandits whose constrained optimum is known."""

import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.cli.test_parsing import read
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning
from tfagents_lite.training.controllers.shipping import Trial

SMALL = {"seed": 0, "hidden": (16,)}
SHORT = {"n_envs": 2, "rollout_length": 16}


class Dose(tfl.TensorFlowEnv):
    """A dose a pays a·(8 − a), which is best at 4, and costs 100·a."""

    observation_space, action_space = spaces.Discrete(1), spaces.Box(0.0, 4.0, ())

    def reset(self, n, random):
        return tf.zeros([n])

    def step(self, state, action, random):
        return action, action * (8 - action), tf.ones(state.shape, tf.bool)

    def observe(self, state):
        return tf.zeros(state.shape, tf.int32)

    def info(self, state):
        return {"cost": 100 * state}


class Levers(gymnasium.Env):
    """Each lever pays its number. The last one makes noise, and all make some dust."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, lever):
        return 0, float(lever), True, False, {"noise": 1e-3 * (lever == 2), "dust": 5.0 + lever}


def weights(agent):
    return np.concatenate([np.ravel(weight) for weight in agent.network.weights])


@pytest.mark.long(but="A2C")
@pytest.mark.parametrize(
    ("name", "steps"), [("A2C", 60_000), ("PPO", 100_000), ("SAC", 12_000), ("TD3", 12_000)]
)
def test_the_greedy_policy_keeps_the_limit_and_uses_its_room(name, steps):
    agent = getattr(tfl, name)(Dose, limits={"cost": 150}, **SMALL)
    history, dose = agent.fit(steps, verbose=0), float(agent.act(0))
    assert 1.3 < dose <= 1.5 * 1.05
    # It swings about the slope of the reward there, for each unit of cost.
    prices = history.logged["multiplier/cost"]
    assert prices[len(prices) // 2 :].min() < 0.05 * 1.3 and prices[len(prices) // 2 :].max() > 0.04
    result = agent.evaluate(episodes=60)
    assert result.keeps_limits and result.mean == pytest.approx(dose * (8 - dose), rel=1e-3)
    doses = history.episode_info["cost"] / 100
    np.testing.assert_allclose(history.episode_returns, doses * (8 - doses), atol=1e-3)


@pytest.mark.parametrize(
    ("cost", "error", "replaces"), [(100, 0, True), (103, 0, False), (99, 2, True), (99, 5, False)]
)
def test_a_higher_return_must_keep_the_limit_with_room_for_chance(cost, error, replaces):
    def trial(mean_return, cost, error):
        costs = cost + error * np.sqrt(399) * np.resize([-1, 1], 400)
        return Trial(0, np.full(400, mean_return), {"dust": costs})

    assert trial(2, cost, error).beats(trial(1, 90, 0), {"dust": 100}) == replaces


def test_a_trial_that_happened_to_have_no_accident_displaces_no_proven_policy():
    lucky = Trial(0, np.full(8, 2.0), {"cost": np.zeros(8)})
    proven = Trial(0, np.ones(400), {"cost": np.float64(np.arange(400) % 50 == 0)})
    assert proven.beats(lucky, {"cost": 0.1}) and not lucky.beats(proven, {"cost": 0.1})


class Accidents(gymnasium.Env):
    """Ten steps, each with an accident at this rate, whatever the action."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)
    rate, cost = 0.03, 1.0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return 0, {}

    def step(self, action):
        self.time += 1
        cost = self.cost * (self.np_random.random() < self.rate)
        return 0, float(action), self.time == 10, False, {"cost": cost}


@pytest.mark.parametrize("seed", range(6))
def test_a_short_fit_is_never_silent_on_a_limit_that_no_policy_keeps(seed):
    agent = tfl.A2C(Accidents, limits={"cost": 0.1}, **SMALL | SHORT | {"seed": seed})
    with pytest.warns(TrainingWarning, match="over its limits|Too few episodes"):
        agent.fit(64 * (seed + 1) ** 2, verbose=0)


def test_every_fit_says_so_once_costs_have_doubled_unannounced():
    envs = []

    def make():
        envs.append(env := Accidents())
        env.rate, env.cost = 1.0, 0.095
        return env

    agent = tfl.A2C(make, limits={"cost": 1.0}, **SMALL, **SHORT)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*limits")
        agent.fit(6400, verbose=0)
    for env in envs:
        env.cost *= 2
    for steps in (320, 64, 32, 320):
        with pytest.warns(TrainingWarning, match=r"over its limits.* \(limit 1: "):
            agent.fit(steps, verbose=0)


def test_a_loop_of_ones_own_and_cloning_are_not_silent_either():
    env = Levers()
    external = tfl.External(env.observation_space, env.action_space)
    agent = tfl.A2C(external, limits={"dust": 1}, rollout_length=4, run_eagerly=True, **SMALL)
    with pytest.warns(TrainingWarning, match="over its limits"), agent.interact(verbose=0) as loop:
        for _ in range(4):
            loop.step(*env.step(loop.reset(*env.reset())))
    with pytest.warns(TrainingWarning, match="holds no costs"):
        agent.imitate(tfl.collect("random", Levers, 8), 1, verbose=0)


@pytest.mark.long
@pytest.mark.parametrize("name", ["DQN", "NStepQ", "GaussianQ", "PPO"])
def test_a_limit_of_0_beside_a_slack_one(name):
    agent = getattr(tfl, name)(Levers, limits={"noise": 0, "dust": 100}, **SMALL)
    history = agent.fit(4000 if name == "DQN" else 30_000, verbose=0)
    assert agent.act(0) == 1 and not history.logged["multiplier/dust"].any()


@pytest.mark.long
def test_a_slack_limit_changes_nothing():
    free, held = (
        tfl.A2C(Levers, limits=limits, shipped="latest", **SMALL, **SHORT)
        for limits in (None, {"dust": 100})
    )
    for agent in (free, held):
        agent.fit(1500, verbose=0)
    np.testing.assert_allclose(weights(held), weights(free), atol=1e-5)


@pytest.mark.long
def test_fit_says_when_no_policy_kept_the_limit():
    with pytest.warns(TrainingWarning, match=r"The policy has dust=5.0 \(limit 1: broken\)"):
        tfl.A2C(Levers, limits={"dust": 1}, **SMALL, **SHORT).fit(8000, verbose=0)


@pytest.mark.filterwarnings("ignore:.*limit")
@pytest.mark.long(but="0")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_saved_run_goes_on_as_an_unbroken_one(workers, tmp_path):
    whole, cut = (
        tfl.A2C(Levers, limits={"dust": 6}, workers=workers, **SMALL, **SHORT) for _ in range(2)
    )
    whole.fit(3200, verbose=0)
    cut.fit(1696, verbose=0)
    cut.save(tmp_path / "cut.agent")
    with whole, cut, tfl.load(tmp_path / "cut.agent", Levers) as loaded:
        loaded.fit(1504, verbose=0)
        prices = [agent.history.logged["multiplier/dust"] for agent in (whole, loaded)]
        assert prices[0].any() and prices[0].tolist() == prices[1].tolist()
        assert weights(loaded).tolist() == weights(whole).tolist()


@pytest.mark.long
def test_a_loop_of_ones_own_is_held_to_the_limit():
    env = Levers()
    external = tfl.External(env.observation_space, env.action_space)
    agent = tfl.A2C(external, limits={"noise": 0}, rollout_length=32, **SMALL)
    with agent.interact(verbose=0) as loop:
        for _ in range(4000):
            loop.step(*env.step(loop.reset(*env.reset())))
    assert agent.act(0) == 1


def test_the_best_file_keeps_the_limit_and_goes_by_the_monitor(tmp_path):
    agent = tfl.A2C(
        Levers, limits={"noise": 0}, shipped="latest", learning_rate=0, **SMALL, **SHORT
    )

    class Pull(tfl.callbacks.Callback):
        def on_period(self, logs):
            bias = next(w for w in agent.network.weights if w.shape == (3,))
            bias.assign(9 * np.eye(3)[[0, 1, 2][agent.steps // 32 - 1]])

    paths = {"return": tmp_path / "return.agent", "dust": tmp_path / "dust.agent"}
    judges = [
        tfl.callbacks.Evaluate(32, episodes=1, best_path=paths["return"]),
        tfl.callbacks.Evaluate(32, episodes=1, best_path=paths["dust"], monitor="dust", mode="min"),
    ]
    history = agent.fit(96, callbacks=[Pull(32), *judges], verbose=0)
    assert history.evaluations["mean"].tolist() == [0, 1, 2]
    assert [tfl.load(path, Levers).act(0) for path in paths.values()] == [1, 0]


def test_limits_are_flags_and_their_values_may_change():
    assert read("--limits=cost:1.5,noise:0")["limits"] == {"cost": 1.5, "noise": 0}
    agent = tfl.A2C(Levers, limits={"dust": 6}, **SMALL, **SHORT)
    agent.configure(limits={"dust": 7})
    assert agent.evaluate(episodes=1).limits == {"dust": 7}
    with pytest.raises(SettingError, match="not their keys"):
        agent.configure(limits={"noise": 7})


def test_a_misspelt_key_is_an_error():
    with pytest.raises(EnvError, match="'dsut'"):
        tfl.A2C(Levers, limits={"dsut": 6}, **SMALL, **SHORT).fit(2000, verbose=0)
