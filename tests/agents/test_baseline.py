"""`baseline=`, on tasks where the rule is known to be wrong by so much, or to be right."""

import copy
import json

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tests.fixtures import make_fixtures
from tfagents_lite.cli.main import main
from tfagents_lite.errors import LoadError, SettingError, TrainingWarning

AMOUNT, CHOICE = spaces.Box(0, 10, (1,)), spaces.Discrete(3)
SMALL = {"hidden": (32,), "seed": 0, "gamma": 0.5}
QUICK = {"rollout_length": 16, "batch_size": 128}
SIGNS = np.float32([[0.1], [0.9]])


class Kitchen(gymnasium.Env):
    """The best amount is 3 + 4·sign, and the best choice 2 for a high sign, or else 0."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Dict(a=AMOUNT, c=CHOICE)

    def __init__(self, part=None):
        self.part = part
        if part:
            self.action_space = self.action_space[part]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.look(), {}

    def look(self):
        self.sign = self.np_random.choice(SIGNS.ravel())
        return np.float32([self.sign])

    def step(self, action):
        action, self.clock = {self.part: action} if self.part else action, self.clock + 1
        cost = abs(action["a"][0] - 3 - 4 * self.sign) if "a" in action else 0
        cost += action["c"] != 2 * (self.sign > 0.5) if "c" in action else 0
        return self.look(), -float(cost), self.clock == 4, False, {}


def habit(part=None, shortfall=1.0):
    """It takes too little, and always the first choice."""

    def rule(observation):
        whole = {"a": 3 - shortfall + 4 * np.float64(observation), "c": 0}
        return whole[part] if part else whole

    return rule


HABIT = habit()


def kitchen(agent, part=None, **settings):
    settings = {"baseline": habit(part), **SMALL, **settings}
    return agent(Kitchen, env_kwargs={"part": part}, **settings)


def gain(agent, rule):
    env = {"env": Kitchen, "env_kwargs": agent.env_kwargs, "episodes": 30}
    return agent.evaluate(episodes=30, seed=0).mean - tfl.evaluate(rule, **env).mean


@pytest.fixture(scope="module")
def trained():
    agent = kitchen(tfl.PPO, **QUICK)
    untrained = agent.policy()
    agent.fit(8192, verbose=0)
    return agent, untrained


def test_it_starts_as_the_rule_and_learns_where_and_how_far_to_depart(trained):
    agent, untrained = trained
    for sign, choice in zip(SIGNS, (0, 2), strict=True):
        assert untrained(sign) == HABIT(sign)
        assert agent.act(sign) == {"a": pytest.approx(3 + 4 * sign, abs=0.3), "c": choice}
    assert agent.act_batch(SIGNS)["c"].tolist() == [0, 2]
    assert agent.action_probabilities(SIGNS[1]).argmax() == 2
    assert agent.value(SIGNS[0]) == pytest.approx(agent.value_batch(SIGNS)[0], abs=1e-4)


def test_the_history_shows_departures_and_training_keeps_near_the_rule(trained):
    history = trained[0].history
    departures, radii = (
        history.episode_info[f"baseline/{x}"] for x in ("departures", "trust_region")
    )
    assert not departures[radii == 0].any() and not radii[:4].any()
    assert departures[-100:].mean() > 0.7
    assert np.mean(radii[100:] == 0) == pytest.approx(1 / 8, abs=0.03)
    assert history.episode_returns[radii == 0].mean() == pytest.approx(-6, abs=0.3)
    assert history.episode_returns.reshape(-1, 64).mean(1).min() > -7  # random play: -14


def test_a_saved_agent_needs_its_own_rule(trained, tmp_path):
    agent, path = trained[0], tmp_path / "saved.agent"
    agent.save(path)
    with pytest.raises(LoadError, match="Pass baseline="):
        tfl.load(path)
    with pytest.raises(LoadError, match="not the rule"):
        tfl.load(path, baseline=habit(shortfall=0.99))
    assert tfl.load(path, baseline=habit()).act(SIGNS[1]) == agent.act(SIGNS[1])
    twin = tfl.load(path, Kitchen, baseline=habit())
    twin.fit(128, verbose=0)
    assert twin.history.episode_info["baseline/departures"][-16:].mean() > 0.5


@pytest.mark.long(but="tflite")
@pytest.mark.parametrize("name", ["policy.tflite", "policy.onnx", "folder"])
def test_an_export_needs_its_own_rule(trained, tmp_path, name):
    agent, path = trained[0], tmp_path / name
    agent.export(path)
    for opening in (tfl.load_policy, lambda x: tfl.evaluate(x, Kitchen)):
        with pytest.raises(LoadError, match="baseline=rule"):
            opening(path)
    with pytest.raises(LoadError, match="not the rule"):
        tfl.load_policy(path, baseline=habit(shortfall=2))
    policy = tfl.load_policy(path, baseline=habit())
    for sign in SIGNS:
        assert policy(sign) == {**agent.act(sign), "a": pytest.approx(agent.act(sign)["a"], 1e-4)}


def test_files_of_format_4_open_with_their_rule():
    folder = make_fixtures.FOLDER.parent / "version_4/baseline"
    expected, rule = json.loads((folder / "a2c.json").read_text()), make_fixtures.lean
    found = make_fixtures.behaviour(tfl.load(folder / "a2c.agent", baseline=rule))
    for name in ("actions", "values"):
        assert np.ravel(found[name]) == pytest.approx(np.ravel(expected[name]), rel=1e-4, abs=1e-4)
    first = np.float32(np.sin(2.3 * np.arange(3)))
    action = tfl.load_policy(folder / "a2c.tflite", baseline=rule)(first)
    assert action == pytest.approx(expected["actions"][0], abs=1e-4) != rule(first)


def test_its_policy_is_played_like_any_other(trained):
    agent = trained[0]
    dataset = tfl.collect(agent, Kitchen, steps=40)
    assert np.mean(dataset.episode_returns) > -1.6
    planner = tfl.Planner(agent, simulations=4, fully_observed=True)
    assert tfl.evaluate(planner, Kitchen, episodes=1).mean > -2
    with pytest.raises(SettingError, match="baseline"):
        agent.imitate(dataset)


def test_what_does_not_combine_is_refused(tmp_path):
    with pytest.raises(SettingError, match="hindsight"):
        kitchen(tfl.SAC, hindsight=True)
    tfl.A2C(Kitchen, hidden=()).save(tmp_path / "plain.agent")
    with pytest.raises(LoadError, match="without a baseline"):
        tfl.load(tmp_path / "plain.agent", baseline=HABIT)


@pytest.mark.long
@pytest.mark.parametrize(
    ("agent", "part", "steps", "settings"),
    [
        (tfl.A2C, None, 20_000, {}),
        (tfl.DQN, "c", 2000, {}),
        (tfl.NStepQ, "c", 20_000, {}),
        (tfl.GaussianQ, "c", 20_000, {}),
        (tfl.SAC, None, 1500, {"learning_starts": 100}),
        (tfl.TD3, "a", 1500, {}),
        (tfl.SHAC, "a", 900, {"rollout_length": 4, "model_hidden": (32,), "dead_time": 0}),
    ],
)
def test_every_agent_improves_on_a_poor_rule(agent, part, steps, settings):
    learner = kitchen(agent, part, **settings)
    learner.fit(steps, verbose=0)
    assert gain(learner, habit(part)) > 1.5


@pytest.mark.long
def test_a_perfect_rule_ships_at_every_checkpoint_however_badly_learning_goes():
    rule, watch = habit("a", shortfall=0), tfl.callbacks.Evaluate(every=512, episodes=4)
    agent = kitchen(tfl.A2C, "a", baseline=rule, learning_rate=0.3)
    history = agent.fit(8192, callbacks=[watch], verbose=0)
    assert history.episode_info["baseline/departures"].mean() > 0.3
    assert history.evaluations["mean"].min() > -1e-5 and gain(agent, rule) == 0
    assert history.episode_returns[-500:].mean() > -0.2  # random play: -11


class Integrator:
    """Right only if it is reset with each episode, and sees each of its steps once."""

    def __init__(self):
        self.count = None

    def reset(self):
        self.count = 0

    def __call__(self, observation):
        self.count += 1
        assert self.count <= 4
        return np.float32([self.count])


class Stairs(Kitchen):
    action_space = AMOUNT

    def step(self, action):
        self.clock += 1
        return self.look(), -abs(float(action[0]) - self.clock), False, self.clock == 4, {}


def two_stairs(mode):
    return lambda: gymnasium.vector.AsyncVectorEnv([Stairs] * 2, autoreset_mode=mode, copy=False)


def wrapped_stairs():
    envs = gymnasium.vector.SyncVectorEnv([Stairs] * 2)
    return gymnasium.wrappers.vector.ClipReward(envs, -99, 99)  # so a reset takes a step


@pytest.mark.long
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Stairs, {}),
        (Stairs, {"workers": 2}),
        (Stairs, {"overlap": True}),
        (wrapped_stairs, {}),
        (two_stairs("SameStep"), {}),
    ],
)
def test_each_environment_has_its_own_copy_of_a_rule_with_memory(env, settings):
    rule, size = Integrator(), {"n_envs": 2} if env is Stairs else {}
    with tfl.A2C(env, baseline=rule, **SMALL, **size, **settings) as agent:
        history = agent.fit(640, verbose=0)
        is_rule = history.episode_info["baseline/trust_region"] == 0
        assert not history.episode_returns[is_rule].any() and history.episode_returns.min() < 0
        assert agent.evaluate(episodes=3).mean == 0 and rule.count is None
        policy = agent.policy()
        policy.act_batch(SIGNS)
        policy.reset([True, False])
        assert copy.deepcopy(policy).act_batch(SIGNS).ravel() == pytest.approx([1, 2])


@pytest.mark.long
def test_two_fits_are_one():
    one, two = (kitchen(tfl.A2C) for _ in range(2))
    one.fit(2048, verbose=0)
    for steps in (640, 1408):
        two.fit(steps, verbose=0)
    assert all(map(np.array_equal, one.network.get_weights(), two.network.get_weights()))
    assert one.act(SIGNS[0]) == two.act(SIGNS[0]) != HABIT(SIGNS[0])


@pytest.mark.long
def test_on_a_plant_training_itself_is_the_evidence():
    env, rule = Kitchen("a"), habit("a")
    trunk = keras.Sequential([keras.layers.Dense(16, "relu")])
    plant = tfl.External(env.observation_space, AMOUNT)
    agent = tfl.PPO(plant, baseline=rule, network=trunk, gamma=0.5, seed=0, batch_size=64)
    with pytest.warns(TrainingWarning, match="no episode has ended"), agent.interact() as loop:
        assert loop.reset(SIGNS[0]) == rule(SIGNS[0])
    with agent.interact(verbose=0) as loop:
        for episode in range(800):
            action = loop.reset(*env.reset(seed=episode))
            while action is not None:
                action = loop.step(*env.step(action))
    assert agent.act(SIGNS[0]) == pytest.approx(3.4, abs=0.4)


class Uneven(Stairs):
    """Each episode has its own length."""

    def step(self, action):
        assert action[0] == self.clock + 1
        *rest, _, truncated, info = super().step(action)
        return *rest, self.clock == 4 or self.sign > 0.5, truncated, info


def test_evaluate_resets_a_rule_in_a_copy_that_waits_for_the_others():
    envs = gymnasium.vector.SyncVectorEnv([Uneven] * 8)
    envs = gymnasium.wrappers.vector.ClipReward(envs, -99, 99)  # so that all step together
    watch = Integrator()
    assert tfl.evaluate(watch, envs, episodes=64).mean == 0 and watch.count is not None


class Market(gymnasium.Env):
    """Pick the dearest of the offers that are allowed. Their number varies."""

    observation_space = spaces.Sequence(spaces.Box(0, 1, (1,)), stack=True)
    action_space = tfl.spaces.Pick()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.offers = self.np_random.random((self.np_random.integers(3, 11), 1), np.float32)
        self.mask = np.int8(np.arange(len(self.offers)) > 0)
        return self.offers, {"action_mask": self.mask}

    def step(self, action):
        assert self.mask[action]
        return self.offers[:0], float(self.offers[action, 0]), True, False, {}


@pytest.mark.long
def test_it_departs_among_the_rows_of_a_growing_set(tmp_path):
    def first_allowed(offers, action_mask):
        return int(np.argmax(action_mask))

    agent = tfl.PPO(Market, baseline=first_allowed, **QUICK, **SMALL)
    agent.fit(6000, verbose=0)
    agent.export(tmp_path / "policy.tflite")
    exported = tfl.load_policy(tmp_path / "policy.tflite", baseline=first_allowed)
    for policy in (agent, exported):
        assert tfl.evaluate(policy, Market, episodes=100).mean > 0.75  # the rule: 0.5


class Slope(tfl.TensorFlowEnv):
    observation_space, action_space, max_episode_steps = Kitchen.observation_space, AMOUNT, 4

    def reset(self, n, random):
        return tf.fill([n, 1], 0.5)

    def step(self, state, action, random):
        return state, -tf.abs(action[:, 0] - 5), tf.zeros_like(action[:, 0], tf.bool)


@pytest.mark.long
def test_a_tensorflow_task_is_stepped_from_python_and_an_agent_can_be_the_rule():
    first = tfl.A2C(Slope(), baseline=habit("a"), **SMALL)
    first.fit(4096, verbose=0)
    assert first.evaluate().mean > -3  # the rule: -4
    second = tfl.A2C(Slope(), baseline=first, **SMALL)
    assert second.evaluate().mean == pytest.approx(first.evaluate().mean)


@pytest.mark.long
def test_in_a_game_it_learns_to_beat_its_rule():
    def first_free(observation, action_mask):
        return int(np.argmax(action_mask))

    agent = tfl.PPO("pettingzoo.classic.tictactoe_v3:env", baseline=first_free, seed=0, **QUICK)
    agent.fit(6000, verbose=0)
    assert agent.evaluate(opponent=first_free, episodes=10).wins > 5  # the rule wins only as first


@pytest.mark.long
def test_commands_take_a_baseline(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    here = "tests.agents.test_baseline"
    named = [f"--env={here}:Kitchen", f"--baseline={here}:HABIT"]
    assert not main(["train", "--agent=A2C", "--steps=512", "--hidden=32", *named])
    (path,) = map(str, tmp_path.rglob("last.agent"))
    assert not main(["evaluate", path, *named])
    assert not main(["export", path, "policy.tflite", named[1]])
    assert main(["evaluate", path, named[0]]) and "baseline" in capsys.readouterr().err
