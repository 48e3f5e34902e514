import gymnasium
import numpy as np
import pytest
import scipy.special
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import DivergenceError, EnvError, SettingError
from tfagents_lite.training.storage.restoring import is_own_past

BOX, PUSH, THREE = spaces.Box(-1.0, 1.0, (2,)), spaces.Box(0.0, 4.0, (2,)), spaces.Discrete(3)
SMALL = {"seed": 0, "hidden": (32,)}


def signs(space, count=1200, length=10, **more):
    """The action follows the observation's signs, which lie far from 0. Every reward is 1."""
    seen = np.random.default_rng(0).choice([-1.0, 1.0], (count, 2))
    actions = (seen > 0).sum(1) if space is THREE else np.where(seen > 0, 4.0, 1.33)
    given = {
        "rewards": np.ones(count),
        "truncations": np.arange(1, count + 1) % length == 0,
        **more,
    }
    data = tfl.Dataset.from_arrays(BOX, space, observations=seen + 50, actions=actions, **given)
    return data, seen + 50, actions


@pytest.mark.long
@pytest.mark.parametrize(
    ("cls", "space", "settings"),
    [
        pytest.param(tfl.PPO, PUSH, {"rollout_length": 32}, id="PPO-0"),
        (tfl.A2C, THREE, {"optimizer": "natural", "last_action_input": True}),
        (tfl.DQN, PUSH, {"dueling": True, "quantiles": 3, "prioritized": True}),
        (tfl.NStepQ, THREE, {"bootstrap": "sarsa"}),
        (tfl.GaussianQ, THREE, {}),
        (tfl.SAC, PUSH, {"noise_correlation": 0.5, "learning_starts": 2000}),
        (tfl.TD3, PUSH, {"learning_starts": 2000}),
    ],
)
def test_a_clone_acts_and_values_like_the_data_and_goes_on_after_loading(
    cls, space, settings, tmp_path
):
    data, seen, actions = signs(space)
    agent = cls(tfl.External(BOX, space), gamma=0.8, **SMALL, **settings)
    history = agent.imitate(data, 30, fade_steps=96, verbose=0, log_dir=tmp_path / "run")
    assert history.metrics["agreement"][-1] == 1 and agent.steps == 0
    assert tfl.History.read(tmp_path / "run").metrics["epoch"].tolist() == [*range(1, 31)]
    assert agent.value(seen[0]) == pytest.approx(1 / (1 - 0.8), rel=0.1)  # past the time limit

    agent.save(tmp_path / "clone")
    agent, taken = tfl.load(tmp_path / "clone"), []
    with agent.interact(verbose=0) as loop:
        taken += [loop.reset(seen[0]), *(loop.step(row, 1.0) for row in seen[1:64])]
    errors = np.abs(np.array(taken) - actions[:64])
    assert np.mean(errors < 0.9) > 0.8, "it explores around the skill"
    assert space is THREE or errors.any(), "but does explore"
    np.testing.assert_allclose(agent.policy().act_batch(seen[:20]), actions[:20], atol=0.6)


class Linear(tfl.Agent):
    """Learns nothing online, and notes what it is shown."""

    rollout_length: int = 2

    def build(self):
        self.network, self.shown = self.make_network(policy=3), []

    def choose(self, observations, state, noise):
        return self.policy_at(observations).sample(noise), state

    def policy_at(self, observations):
        return self.distribution(self.forward(self.network, observations)["policy"], observations)

    def learn(self, rollout):
        with tf.GradientTape() as tape:
            loss = 0.0 * rollout.mean(self.policy_at(rollout.observations).entropy())
        return {"norm": self.minimize(tape, loss)}


class Student(Linear):
    def imitation_loss(self, rollout, returns):
        self.shown.append((rollout, returns))
        return -rollout.mean(self.policy_at(rollout.observations).log_prob(rollout.actions))


def student(cls=Student, **settings):
    return cls(tfl.External(BOX, THREE), run_eagerly=True, seed=0, hidden=(), **settings)


def numbered(**more):
    """Four episodes of three steps, whose observations hold the episode and the row."""
    rows = np.arange(12)
    given = {"rewards": rows, "terminations": rows % 3 == 2, "actions": rows % 3, **more}
    return tfl.Dataset.from_arrays(BOX, THREE, observations=np.c_[rows // 3, rows], **given)


def test_whole_episodes_are_held_out_and_returns_are_discounted():
    agent = student(gamma=0.5)
    history = agent.imitate(numbered(), 2, validation_split=0.25, verbose=0)
    rows = [r.observations[0].numpy()[0, :, 1].astype(int) for r, _ in agent.shown]
    (held,) = {0, 1, 2, 3} - {*(np.concatenate(rows) // 3)}
    assert [len({*x}) for x in rows] == [9, 9]
    wanted = [sum((row + k) / 2**k for k in range(3 - row % 3)) for row in rows[1]]
    np.testing.assert_allclose(agent.shown[1][1][0], wanted)
    agrees = [agent.act([held, 3 * held + k]) == k for k in range(3)]
    assert history.metrics["agreement"][-1] == pytest.approx(np.mean(agrees))


def test_rehearsal_fades_and_then_leaves_the_saved_file(tmp_path):
    agent = student(learning_rate=0.0)
    agent.imitate(numbered(rewards=None, action_masks=np.ones((12, 3))), 1, fade_steps=4, verbose=0)
    agent.save(tmp_path / "a")
    agent, mask = tfl.load(tmp_path / "a"), {"action_mask": [1, 1, 1]}
    for _ in range(3):
        with agent.interact(verbose=0) as loop:
            loop.reset([0, 0], mask)
            loop.step([0, 1], 0.0, info=mask), loop.step([0, 2], 1.0, True)
    first, second, third = agent.history.metrics["norm"][-3:]
    assert 0 < second < first / 3 and third == 0
    assert [returns for _, returns in agent.shown] == [None, None]
    agent.save(tmp_path / "a")
    assert not [state for state in tfl.load(tmp_path / "a")._runtime.state if "rehea" in state.name]


def test_callbacks_count_updates_and_may_save_or_stop(tmp_path):
    class Stop(tfl.callbacks.Callback):
        def on_period(self, logs):
            self.agent.stop_training = logs["offline_updates"] == 4

    agent = student()
    callbacks = [Stop(2), tfl.callbacks.Checkpoint(tmp_path / "a", 3)]
    history = agent.imitate(numbered(), 5, batch_size=3, callbacks=callbacks, verbose=0)
    assert history.metrics["offline_updates"].tolist() == [3, 4]
    np.testing.assert_equal(*(a.network.get_weights() for a in (agent, tfl.load(tmp_path / "a"))))


def test_a_file_saved_after_more_study_is_no_past_of_the_agent(tmp_path):
    student().save(tmp_path / "a")
    earlier, later = (tfl.load(tmp_path / "a") for _ in range(2))
    later.imitate(numbered(), 1, verbose=0)
    assert is_own_past(later._runtime, tmp_path / "a")
    later.save(tmp_path / "a")
    assert not is_own_past(earlier._runtime, tmp_path / "a")


@pytest.mark.long(but="imitate")
@pytest.mark.parametrize(("method", "length"), [("imitate", 60), ("fit_offline", 1000)])
def test_unix_times_ten_seconds_apart_stay_distinct(method, length):
    clock, order = spaces.Box(0, 2 * 10**9, (1,), np.int64), np.arange(600) % 3
    times = 1_700_000_000 + 10 * order[:, None]
    given = {"actions": order, "rewards": np.ones(600), "terminations": np.ones(600)}
    data = tfl.Dataset.from_arrays(clock, THREE, observations=times, **given)
    agent = tfl.DQN(tfl.External(clock, THREE), **SMALL)
    getattr(agent, method)(data, length, verbose=0)
    assert [agent.act(time) for time in times[:3]] == [0, 1, 2]


def test_a_step_that_is_not_finite_is_undone():
    class Broken(Student):
        def imitation_loss(self, rollout, returns):
            return super().imitation_loss(rollout, returns) * np.nan

    agent = student(Broken)
    before = agent.network.get_weights()
    with pytest.raises(DivergenceError):
        agent.imitate(numbered(), verbose=0)
    np.testing.assert_equal(agent.network.get_weights(), before)


def test_what_cannot_work_names_the_remedy():
    dqn = tfl.DQN(tfl.External(BOX, THREE, action_masks=True), hidden=())
    masks = np.ones((12, 3))
    for call, error, message in [
        (lambda: student(Linear).imitate(numbered()), SettingError, "imitation_loss"),
        (lambda: student().fit_offline(numbered(), 1), SettingError, "Use DQN"),
        (lambda: student().imitate({}), SettingError, "from_arrays"),
        (lambda: student().imitate(signs(PUSH)[0]), EnvError, "the data set's is Box"),
        (lambda: dqn.imitate(numbered()), EnvError, "only the agent uses action masks"),
        (
            lambda: dqn.fit_offline(numbered(rewards=None, action_masks=masks), 1),
            SettingError,
            "rewards",
        ),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_the_softmax_gap_is_a_cross_entropy_over_legal_actions():
    values, mask = np.float32([[1, 9, 2], [0, 3, -1]]), np.float32([[1, 0, 1], [1, 1, 1]])
    wanted = [-scipy.special.log_softmax(x)[i] for x, i in [([1, 2], 1), ([0, 3, -1], 0)]]
    np.testing.assert_allclose(
        tfl.ops.softmax_gap(tf.constant(values), [2, 0], mask), wanted, rtol=1e-5
    )


@pytest.mark.long
@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({}, id="plain"),
        {"prioritized": True, "quantiles": 3, "n_envs": 3},
        {"recurrent": "gru", "recurrent_units": (16,), "sequence_length": 2, "burn_in": 1},
    ],
)
def test_q_learning_joins_two_poor_routes_and_shuns_what_was_never_tried(settings):
    class Places(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(4), THREE

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 3, -1.0, True, False, {}

    # (place, action, reward). Only those who start at 1 go on well from 2. Rewards are negative,
    # so that an untried action would look best.
    routes = [[(0, 0, -1), (2, 0, -9)]] * 2 + [[(0, 1, -6)]] * 3 + [[(1, 0, -1), (2, 1, -1)]]
    # This one was cut short. Bootstrapping from the next start would be wrong.
    routes.insert(0, [(3, 0, -1), (2, 1, -50)])
    places, actions, rewards = np.array([step for route in routes * 20 for step in route]).T
    ends = np.isin(np.arange(len(places)), np.cumsum([*map(len, routes * 20)]) - 1)
    flags = {"terminations": ends & (rewards > -50), "truncations": ends}
    data = tfl.Dataset.from_arrays(
        Places.observation_space,
        THREE,
        observations=places,
        actions=actions,
        rewards=rewards,
        **flags,
    )
    fixed = {"gamma": 1.0, "learning_rate": 2e-3, "n_step": 5, "learning_starts": 100}
    agent = tfl.DQN(Places, **fixed, **SMALL, **settings)
    history = agent.fit_offline(data, 2500, verbose=0)
    assert history.metrics["updates"].tolist() == [1000, 1000, 500] and agent.steps == 0
    if agent.recurrent:  # to a memory, 2 is another place on each route, so none can be joined
        assert [agent.value(0), agent.value(1)] == pytest.approx([-6, -2], abs=1.5)
    else:
        # At 2, the best action pays -1, the logs' choice -19/3, and that has a share of 0.3.
        assert [agent.value(place) for place in (0, 1, 3)] == pytest.approx([-3.6] * 3, abs=1)
        assert [agent.act(place) for place in range(4)] == [0, 0, 1, 0]
    assert float(agent.optimizer.learning_rate) == pytest.approx(2e-3) and agent.n_step == 5
    if settings:
        assert agent.fit(48, verbose=0).metrics["updates"].sum() > 0


@pytest.mark.long
def test_td3_goes_to_the_best_action_that_the_data_supports():
    """More is always better, but nobody tried more than 0.2."""
    actions = np.linspace(-0.4, 0.2, 2000)
    given = {"actions": actions, "rewards": actions, "terminations": [1] * 2000}
    both = spaces.Discrete(1), spaces.Box(-1.0, 1.0)
    data = tfl.Dataset.from_arrays(*both, observations=[0] * 2000, **given)
    for conservatism, least, most in ((1.0, 0.15, 0.4), (0.0, 0.6, 1.0)):
        agent = tfl.TD3(tfl.External(*both), batch_size=64, **SMALL)
        agent.fit_offline(data, 3000, conservatism=conservatism, verbose=0)
        assert least <= agent.act(0) <= most


def test_a_rare_action_is_taken_where_it_is_better_and_held_out_episodes_are_reported():
    random, line = np.random.default_rng(0), spaces.Box(-1.0, 1.0, ())
    x, actions = random.uniform(-1, 1, 20_000), random.random(20_000) < 0.1
    given = {"actions": actions, "rewards": actions * np.sign(x) - 3, "terminations": [1] * 20_000}
    data = tfl.Dataset.from_arrays(line, THREE, observations=x, **given)
    agent = tfl.DQN(tfl.External(line, THREE), **SMALL)
    errors = agent.fit_offline(data, 3000, verbose=0).metrics["held_out_error"]
    seen = np.array([-0.8, -0.3, 0.3, 0.8])
    assert agent.act_batch(seen).tolist() == [0, 0, 1, 1] and errors.min() < 0.2
    q = agent.q_values_batch(seen)
    np.testing.assert_allclose(q[:, :2], [[-3, -4], [-3, -4], [-3, -2], [-3, -2]], atol=0.2)
    np.testing.assert_allclose(q, [*map(agent.q_values, seen)], atol=1e-5)
    np.testing.assert_allclose(agent.value_batch(seen), q.max(1), atol=1e-5)
    assert agent.action_probabilities_batch(seen).argmax(1).tolist() == [0, 0, 1, 1]


@pytest.mark.long
@pytest.mark.parametrize("cls", [tfl.PPO, tfl.DQN, tfl.NStepQ])
def test_memory_clones_what_needs_it_and_carries_it_across_runs(cls):
    cues = np.random.default_rng(0).integers(1, 3, 60)
    seen = np.zeros((60, 40), int)
    seen[:, 0] = cues
    given = {"actions": np.repeat(cues, 40), "terminations": np.arange(2400) % 40 == 39}
    data = tfl.Dataset.from_arrays(THREE, THREE, observations=seen.ravel(), **given)
    length = {"sequence_length" if cls is tfl.DQN else "rollout_length": 8}
    agent = cls(
        tfl.External(THREE, THREE), recurrent="gru", recurrent_units=(8,), **SMALL, **length
    )
    assert agent.imitate(data, 60, verbose=0).metrics["agreement"][-1] == 1
    with agent.interact(verbose=0) as loop:
        loop.reset(2)
        for _ in range(8):
            loop.step(0, 0.0)
    policy = agent.policy()
    assert [policy(x) for x in [2] + [0] * 39] == [2] * 40


@pytest.mark.long
def test_pictures_and_composite_actions_are_cloned():
    picture = spaces.Box(0, 255, (8, 8, 1), np.uint8)
    space = tfl.spaces.CompositeAction({"wait": [], "go": ["speed"]}, {"speed": 3})
    random = np.random.default_rng(0)
    going = random.integers(2, size=300)
    actions = {"function": going, "speed": np.where(going, 2, random.integers(3, size=300))}
    seen = np.broadcast_to(200 * going[:, None, None, None], (300, 8, 8, 1))
    data = tfl.Dataset.from_arrays(picture, space, observations=seen, actions=actions)
    history = tfl.A2C(tfl.External(picture, space), **SMALL).imitate(data, verbose=0)
    assert history.metrics["agreement"][-1] == 1


@pytest.mark.long
@pytest.mark.parametrize("overlap", [False, True])
def test_an_agent_is_recorded_on_its_own_environment_and_trains_on(overlap):
    env = gymnasium.make("CartPole-v1")
    agent = tfl.DQN(env, learning_starts=8, train_every=4, overlap=overlap, **SMALL)
    agent.fit(12, verbose=0)
    data = tfl.collect(agent, env, 40)
    found = data.to_arrays()
    assert found["actions"].tolist() == agent.act_batch(found["observations"]).tolist()
    agent.imitate(data, 1, verbose=0)
    agent.fit_offline(data, 2, verbose=0)
    assert agent.fit(12, verbose=0).metrics["updates"].sum() == 3


@pytest.mark.long
def test_values_are_learnt_from_steps_in_no_order():
    """Each step along a line of four costs 1, and the last ends the episode."""
    places, line = np.random.default_rng(0).integers(4, size=600), spaces.Discrete(5)
    given = {"observations": places, "next_observations": places + 1, "terminations": places == 3}
    data = tfl.Dataset.from_arrays(line, THREE, **given, actions=0 * places, rewards=[-1] * 600)
    agent = tfl.DQN(tfl.External(line, THREE), gamma=1.0, **SMALL)
    agent.fit_offline(data, 3000, verbose=0)
    assert agent.value_batch(np.arange(4)) == pytest.approx([-4, -3, -2, -1], abs=0.2)
    with pytest.raises(SettingError, match="in no order"):
        tfl.DQN(tfl.External(line, THREE), recurrent="gru", **SMALL).imitate(data)
