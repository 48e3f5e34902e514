"""SHAC against closed forms, on a task's own gradient and on a learnt model."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import linalg, stats

import tfagents_lite as tfl
from tests.agents.plants import LINE, OneShot, Pipe, Regulator
from tests.training.storage.test_export_formats import assert_exports_act_alike
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError, TrainingWarning

UNIT, UNITS = spaces.Box(-1, 1, (1,)), spaces.Box(0, 20, (1,), int)
SMALL = {"hidden": (16,), "seed": 0, "rollout_length": 8}
LEARNT = {**SMALL, "model_hidden": (32,), "ensemble_size": 2, "gamma": 0.8, "buffer_size": 2000}
MORNINGS = [{"outflow": np.float32([x - 0.5]), "target": x} for x in range(2)]


def with_spaces(**own):
    return lambda: type("Other", (Pipe,), own)()


def blank(space):
    return tfl.External(space, UNIT)


def square(action, noise=None):
    return tf.square(action)


@pytest.mark.parametrize(
    ("env", "settings", "words"),
    [
        ("CartPole-v1", {}, "amounts.*PPO"),
        (with_spaces(action_space=spaces.Tuple([UNIT, spaces.Discrete(2)])), {}, "amounts.*SAC"),
        (with_spaces(action_space=LINE), {}, "finite bounds.*PPO"),
        (blank(spaces.Box(0, 255, (8, 8, 3), np.uint8)), {}, "pictures.*SAC"),
        (blank(spaces.Sequence(UNIT)), {}, "sets.*PPO"),
        (Pipe, {"model": "environment"}, "TensorFlowEnv.*'learnt'"),
        (Pipe, {"curiosity": 1.0}, "novelty.*SAC"),
        (Pipe, {"buffer_size": 20}, "at least"),
        (Regulator(), {"dead_time": 9}, "dead_time needs model='learnt'"),
        (
            OneShot(UNIT, lambda x, _: tf.cast(x > 0, tf.float32)),
            {},
            "reward from the actions.*'learnt'",
        ),
        (
            OneShot(spaces.Dict(a=UNIT, b=UNIT), lambda x, _: x["a"] + tf.round(x["b"])),
            {},
            "the action 'b'",
        ),
        (OneShot(UNIT, square, tf.floor), {"limits": {"cost": 1}}, r"info\['cost'\]"),
        (OneShot(UNITS, lambda x, _: tf.gather(tf.range(21.0), x)), {}, "float32.*'learnt'"),
    ],
)
def test_what_it_cannot_serve_is_refused_with_the_way_on(env, settings, words):
    with pytest.raises(SettingError, match=words):
        tfl.SHAC(env, hidden=(), **settings)


def test_the_task_chooses_the_model_and_the_model_its_defaults():
    exact, learnt = (tfl.SHAC(Regulator(), hidden=(), model=x) for x in (None, "learnt"))
    assert (exact.model, learnt.model, tfl.SHAC(Pipe).model) == ("environment", "learnt", "learnt")
    assert exact.n_envs > learnt.n_envs == 1
    with pytest.raises(SettingError, match="model='learnt'"):
        exact.fit_offline(None)


class Witness(tfl.SHAC):
    def learn(self, rollout):
        def compare(start):
            window = self.dynamics.unroll(self._act, start)
            pairs = [(window.rewards, rollout.rewards), (window.truncated, rollout.truncated)]
            return {"gap": tf.add_n([tf.reduce_max(tf.abs(a - b)) for a, b in pairs])}

        return self.dynamics.repeat(rollout, compare)


@pytest.mark.long
def test_a_window_is_the_steps_that_were_counted():
    assert Witness(Regulator(5), **SMALL).fit(1000, verbose=0).metrics["gap"].max() < 1e-4


@pytest.mark.long
def test_it_finds_the_riccati_gain_and_resumes_exactly(tmp_path):
    """Windows of two steps are far too short, unless the critic closes them."""
    gamma, path = 0.9, tmp_path / "saved.agent"
    agent = tfl.SHAC(Regulator(), n_envs=64, gamma=gamma, **SMALL | {"rollout_length": 2})
    agent.fit(256_000, verbose=0)
    (p,) = linalg.solve_discrete_are(gamma**0.5, 0.5 * gamma**0.5, 1, 1).ravel()
    gain = gamma * 0.5 * p / (1 + gamma * 0.25 * p)
    states = np.float32([[-1], [-0.5], [0.5], [1]])
    assert agent.act_batch(states) == pytest.approx(-gain * states, abs=0.05)
    assert agent.value([0.0]) - agent.value([1.0]) == pytest.approx(p, rel=0.2)

    agent.save(path)
    assert tfl.load(path).act([1.0]) == agent.act([1.0])  # without its environment
    twin = tfl.load(path, Regulator())
    for each in (agent, twin):
        each.fit(1024, verbose=0)
    assert all(map(np.array_equal, agent.network.get_weights(), twin.network.get_weights()))


@pytest.mark.long
def test_it_orders_the_newsvendors_quantile_in_every_export(tmp_path):
    def profit(order, noise):
        left = tf.cast(order, tf.float32) - tf.round(6 + 3 * noise)
        return -tf.nn.relu(left) - 9 * tf.nn.relu(-left)

    agent = tfl.SHAC(OneShot(UNITS, profit), budget=100_000, **SMALL)
    agent.fit(verbose=0)
    best = np.argmax(stats.norm.cdf(np.arange(21) + 0.5, 6, 3) >= 0.9)
    assert np.ravel(assert_exports_act_alike(agent, [np.zeros(1, np.float32)], tmp_path)) == best


@pytest.mark.long
def test_a_network_of_the_users_keeps_a_limit():
    """The most of x under x² ≤ 1/4 is 1/2."""
    layers = [keras.Input((1,)), keras.layers.Dense(8, bias_initializer="ones")]
    network = keras.Sequential([*layers, keras.layers.Dropout(0.01)])
    env = OneShot(UNIT, lambda x, _: x, square)
    agent = tfl.SHAC(env, limits={"cost": 0.25}, network=network, seed=0, rollout_length=2)
    agent.fit(60_000, verbose=0)
    assert agent.act([0.0]) == pytest.approx(0.5, abs=0.05)


@pytest.mark.long
def test_a_learnt_model_sees_through_dead_time_in_the_users_loop(tmp_path):
    env, agent = Pipe(), tfl.SHAC(tfl.External(Pipe.observation_space, UNIT), **LEARNT)
    with agent.interact(verbose=0) as loop:
        for episode in range(20):
            action = loop.reset(*env.reset(seed=episode))
            while action is not None:
                action = loop.step(*env.step(action))
    actions = assert_exports_act_alike(agent, MORNINGS, tmp_path, ["policy.tflite"])
    assert np.ravel(actions) == pytest.approx([-0.5, 0.5], abs=0.15)
    assert 0 < agent.history.metrics["model_error"][-1] < 0.3


@pytest.mark.long
def test_logs_alone_are_enough_and_training_goes_on_from_them():
    agent = tfl.SHAC(Pipe, **LEARNT)
    history = agent.fit_offline(tfl.collect("random", Pipe, 600), 600, verbose=0)
    assert agent.steps == 0
    assert 0 < history.metrics["model_error"][-1] < 0.1
    for steps in (0, 40):
        agent.fit(steps, verbose=0)
        assert [agent.act(x)[0] for x in MORNINGS] == pytest.approx([-0.5, 0.5], abs=0.15)


class Ledge(gymnasium.Env):
    """An action a earns 2 + a and costs 1 + a. If it is over 0, it may end the episode."""

    observation_space = action_space = UNIT

    def __init__(self, is_fatal=True):
        self.is_fatal = is_fatal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        amount, self.clock = float(action[0]), self.clock + 1
        ends = self.is_fatal and amount > 0, self.clock == 4
        return np.zeros(1, np.float32), 2 + amount, *ends, {"cost": 1 + amount}


@pytest.mark.long
def test_a_learnt_model_knows_what_ends_an_episode_and_workers_feed_it():
    with tfl.SHAC(Ledge, workers=1, dead_time=0, **LEARNT) as agent:
        agent.fit(400, verbose=0)
    assert -0.5 < agent.act([0.0])[0] < 0


@pytest.mark.long
def test_a_learnt_model_goes_on_from_a_clone_and_keeps_a_limit():
    """Four steps at a cost of 1 + a each, under a limit of 3: a is −1/4."""
    harmless = functools.partial(Ledge, False)
    agent = tfl.SHAC(harmless, limits={"cost": 3.0}, dead_time=0, **LEARNT)
    shown = tfl.collect(lambda _: np.float32([-0.6]), harmless, 200)
    with pytest.warns(TrainingWarning, match="cost"):
        agent.imitate(shown, epochs=100, fade_steps=0, verbose=0)
    assert agent.act([0.0]) == pytest.approx(-0.6, abs=0.05)
    agent.fit(1000, verbose=0)
    assert agent.evaluate(episodes=1).costs["cost"][0] <= 3.15
    assert agent.history.logged["multiplier/cost"].max() > 0


@pytest.mark.long
def test_an_order_for_more_than_can_be_had_is_led_back():
    """Only 3 can be had, and 2 is best. The first policy orders 10, where the slope is 0."""
    env = OneShot(spaces.Box(0, 20, (1,)), lambda x, _: -tf.square(tf.minimum(x, 3.0) - 2))
    agent = tfl.SHAC(env, action_noise=0.0, **SMALL)
    agent.fit(60_000, verbose=0)
    assert agent.act([0.0]) == pytest.approx(2, abs=0.1)


@pytest.mark.long
def test_a_learnt_model_of_a_tensorflow_task_resumes_exactly(tmp_path):
    agent = tfl.SHAC("tf/Pendulum-v1", model="learnt", learning_starts=16, **LEARNT)
    agent.fit(32, verbose=0)
    agent.save(tmp_path / "saved.agent")
    twin, before = tfl.load(tmp_path / "saved.agent"), agent.network.get_weights()
    for each in (agent, twin):
        each.fit(16, verbose=0)
    assert all(map(np.array_equal, agent.network.get_weights(), twin.network.get_weights()))
    assert not np.array_equal(before[0], agent.network.get_weights()[0])


@pytest.mark.long
def test_commands_and_experiments_take_it_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    env, quick = "tf/Pendulum-v1", {"steps": 512, "seeds": 1, "episodes": 2, "processes": 0}
    assert not main(["train", "--agent=SHAC", f"--env={env}", "--steps=512"])
    assert tfl.load(next(tmp_path.rglob("*.agent"))).model == "environment"
    assert "SHAC" in str(tfl.compare(["SHAC"], [env], verbose=False, **quick))
    tuning = tfl.tune("SHAC", env, trials=2, rollout_length=32, verbose=False, **quick)
    assert "learning_rate" in tuning.study.trials[1].params
