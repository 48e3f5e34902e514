import warnings

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.training.clockwork import Clock, Tally
from tfagents_lite.data.layout import INFO, REWARD, TERMINATED, VALID
from tfagents_lite.errors import TrainingWarning
from tfagents_lite.training.health import Health


class Faulty(Clock):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        observation, reward, done, truncated, info = super().step(action)
        return (
            observation * (self.fault != "frozen"),
            1.0 if self.fault == "flat" else reward,
            done and self.fault != "endless",
            truncated,
            info,
        )


def warned(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        action()
    return [w for w in caught if issubclass(w.category, TrainingWarning)]


def verdict(metrics=None, returns=(1, 2), *, rewards=(0, 1), steps=2000, ends=True, gamma=0.99):
    """The warnings after one environment's made-up run."""
    outcomes = np.zeros((steps, 1, INFO), np.float32)
    outcomes[:, 0, REWARD], outcomes[..., VALID] = np.resize(rewards, steps), 1
    outcomes[9::10, 0, TERMINATED] = ends
    health = Health(lambda: gamma)
    health.observe(outcomes, np.arange(2.0))
    episodes = {"return": returns, "length": np.full(len(returns), 10)}
    history = tfl.History({"episodes": episodes, "metrics": metrics or {}})
    return " ".join(str(w.message) for w in warned(lambda: health.check(history, True, True)))


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [("frozen", "Observations never"), ("flat", "Every reward"), ("endless", "No episode")],
)
def test_a_faulty_environment_gets_one_warning_at_the_callers_line(fault, symptom):
    agent = Tally(lambda: Faulty(fault), rollout_length=50)
    (warning,) = warned(lambda: [agent.fit(2000, verbose=0) for _ in range(2)])
    assert str(warning.message).startswith(symptom) and warning.filename == __file__


@pytest.mark.parametrize("env", ["Acrobot-v1", "MountainCar-v0", "CartPole-v1"])
def test_tasks_with_a_constant_reward_per_step_stay_quiet(env):
    agent = Tally(env, seed=0, n_envs=1, rollout_length=100)
    assert not warned(lambda: agent.fit(1100, verbose=0))


def test_a_bandit_may_have_one_observation():
    def bandit():
        env = gymnasium.wrappers.TransformReward(Faulty("frozen"), lambda _: next(rewards))
        return gymnasium.wrappers.TimeLimit(env, 1)

    rewards = iter(np.random.default_rng(0).normal(size=2000))
    assert not warned(lambda: Tally(bandit, rollout_length=50).fit(2000, verbose=0))


def test_a_budget_that_ends_before_learning_starts():
    agent = tfl.DQN(Clock, hidden=(2,), learning_starts=500, buffer_size=500, run_eagerly=True)
    assert not warned(lambda: agent.fit(0))
    (warning,) = warned(lambda: [agent.fit(4, verbose=0) for _ in range(2)])
    assert "learning_starts" in str(warning.message) and warning.filename == __file__


def test_a_goal_that_a_long_run_never_finds():
    lost = {"returns": [-200] * 50, "rewards": [-1], "ends": False}
    assert not verdict(**lost, steps=50_000)
    assert "no episode has reached a goal" in verdict(**lost, steps=100_000)


def test_a_long_run_that_ends_no_better_than_it_began():
    noise = np.random.default_rng(0).normal(size=1000)
    assert "no better than the random play" in verdict(returns=noise, steps=50_000)
    assert not verdict(returns=noise + np.linspace(0, 2, 1000), steps=50_000)
    assert not verdict(returns=noise, steps=20_000), "too early to say"


def test_a_loaded_agent_that_never_fails_any_more_stays_quiet():
    assert not verdict(returns=[20, 500, 500], rewards=[1], ends=False)
    assert "Every reward" in verdict(returns=[500, 500], rewards=[1], ends=False)


def test_q_values_are_judged_against_what_the_rewards_allow():
    assert not verdict({"max_q": [150], "mean_q": [90]})
    assert "exploding" in verdict({"max_q": [5000], "mean_q": [90]})
    assert "exploding" in verdict({"max_q": [0], "mean_q": [-5000]})
    assert "exploding" in verdict({"max_q": [500], "mean_q": [0]}, gamma=1)
    assert not verdict({"max_q": [np.nan], "mean_q": [np.nan]}), "before learning starts"
    assert not verdict({"max_q": [900]}, [0, 1000], rewards=[0]), "a rare reward, before loading"
    assert not verdict({"max_q": [90], "reward_bonus": [1]}, rewards=[0, 0.001])


def test_low_entropy_is_a_fault_only_without_progress():
    certain, rising = {"relative_entropy": [0.001] * 5}, np.arange(100)
    assert "entropy has collapsed" in verdict(certain, rising[::-1])
    assert not verdict(certain, rising)
    assert not verdict({"relative_entropy": [0.5] * 5}, rising[::-1])


@pytest.mark.long
def test_a_learning_rate_far_too_high_is_noticed_in_a_real_run():
    # Blind, so that whichever action it settles on is worse than chance.
    blind = keras.Sequential([keras.layers.Rescaling(0.0, 1.0)])
    reckless = {"optimizer": "adam", "learning_rate": 30.0, "n_envs": 8, "rollout_length": 25}
    agent = tfl.A2C("tf/CartPole-v1", network=blind, seed=0, **reckless)
    (warning,) = warned(lambda: agent.fit(10_000, verbose=0))
    assert "entropy has collapsed" in str(warning.message)


class Sensors(Clock):
    """Beside the time, a constant Unix time. One step's reading and reward are wild."""

    observation_space = gymnasium.spaces.Dict(
        time=gymnasium.spaces.Box(0, np.inf, (1,)), date=gymnasium.spaces.Box(0, np.inf, (1,))
    )
    total = 0

    def reset(self, **options):
        return {"time": super().reset(**options)[0], "date": [1.7e9]}, {}

    def step(self, action):
        (time, reward, *rest), self.total = super().step(action), self.total + 1
        wild = 1e6 * (self.total == 500)
        return {"time": time + wild, "date": [1.7e9]}, reward + wild, *rest


def test_a_wild_reading_is_named_once_and_a_large_constant_is_no_fault():
    scaled = {"normalize_observations": True, "normalize_rewards": True}
    agent = Tally(Sensors, rollout_length=50, **scaled)
    messages = [str(w.message) for w in warned(lambda: agent.fit(3000, verbose=0))]
    assert sorted(message.split()[:2] for message in messages) == [
        ["A", "reward"],
        ["observation['time']", "held"],
    ]
    (block,) = agent._runtime.codec.pack({"date": [1.7e9], "time": [5.0]}, None, False)
    seen = agent.part_context.encoder((tf.constant(block),), {})
    assert (float(seen["date"][0, 0]), float(seen["time"][0, 0])) == pytest.approx((0, 1), abs=0.05)


def test_no_metrics_name_switches_off_the_check_of_the_weights():
    class Poisoned(Tally):
        def build(self):
            super().build()
            self.best = tf.Variable(-np.inf)

        def learn(self, rollout):
            self.count.assign(tf.where(self.count > 0, np.nan, 1.0))
            return {"gradient_norm": tf.constant(1.0)}

    agent = Poisoned(Clock, run_eagerly=True)
    with pytest.raises(tfl.errors.DivergenceError, match="step 10: the weights"):
        agent.fit(100, verbose=0)
