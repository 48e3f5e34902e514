"""Agents on sets and graphs: symmetry, growth, and every way in and out."""

import functools

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance, Sequence

import tfagents_lite as tfl
from tests.training.storage.sampled_env import shake
from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning
from tfagents_lite.ops import Noise, distributions
from tfagents_lite.spaces import Pick

ROW = Box(0, 9, (2,))
SMALL = {"seed": 0, "hidden": (8, 8)}
EAGER = {**SMALL, "run_eagerly": True}
REPLAY = {"buffer_size": 64, "learning_starts": 8, "batch_size": 4, "train_every": 8}


class Jobs(gymnasium.Env):
    """Pays a job's first feature. Episodes have `sizes` jobs in turn, and bar every third job."""

    observation_space = Dict(jobs=Sequence(ROW, stack=True), clock=Box(0, 9, (1,)))

    def __init__(self, sizes=(3, 0, 11, 20), action_space=None):
        self.action_space, self._sizes, self._episode = action_space or Pick("jobs"), sizes, -1
        self._is_masked = action_space is None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._episode, self._time = self._episode + 1 if seed is None else seed, 0
        return self._look()

    def step(self, action):
        reward, self._time = 0.0, self._time + 1
        job = action["job"] if isinstance(action, dict) else action if self._is_masked else 0
        if len(self._jobs):
            assert not self._is_masked or job % 3 != 2
            reward = float(self._jobs[job, 0])
        else:
            assert job == 0
        observation, info = self._look()
        return observation, reward, self._time == 2, False, info

    def _look(self):
        count = self._sizes[self._episode % len(self._sizes)]
        self._jobs = self.np_random.uniform(0, 9, (count, 2)).astype(np.float32)
        info = {"action_mask": np.arange(count) % 3 != 2} if self._is_masked else {}
        return {"jobs": self._jobs, "clock": np.float32([self._time])}, info


class PaddedJobs(Jobs):
    def __init__(self, length=6):
        super().__init__((2, length - 1))
        self.observation_space = Dict(jobs=Box(0, 9, (length, 2)), clock=Box(0, 9, (1,)))
        self.action_space = Discrete(length)

    def _look(self):
        seen, info = super()._look()
        gap = (0, self.action_space.n - len(self._jobs))
        seen["jobs"] = np.pad(seen["jobs"], [gap, (0, 0)])
        return seen, {"action_mask": np.pad(info["action_mask"], gap)}


def look(count):
    observation, info = Jobs((count,)).reset(seed=count)
    return observation, info["action_mask"]


def play(env, policy, steps):
    observation, info = env.reset(seed=0)
    for _ in range(steps):
        observation, _, is_over, _, info = env.step(policy(observation, info))
        observation, info = env.reset() if is_over else (observation, info)


def weights(agent):
    return [weight.numpy() for weight in agent.network.weights]


def rows():
    return keras.Sequential([keras.layers.Dense(5, "relu")])


def rows_by_name(shapes):
    assert shapes == {"clock": (1,), "jobs": (None, 2), "jobs_present": (None,)}
    inputs = {key: keras.Input(shape, name=key) for key, shape in shapes.items()}
    context = tfl.networks.Pool()(inputs["jobs"], inputs["jobs_present"])
    context = keras.layers.Dense(5)(keras.ops.concatenate([context, inputs["clock"]], -1))
    return keras.Model(
        inputs, keras.ops.tanh(keras.layers.Dense(5)(inputs["jobs"]) + context[:, None])
    )


@pytest.mark.parametrize(
    ("name", "view", "settings"),
    [
        ("PPO", "action_probabilities", {"recurrent": "gru", "recurrent_units": (4,)}),
        ("A2C", "action_probabilities", {"network": rows}),
        ("DQN", "q_values", {**REPLAY, "dueling": True, "quantiles": 2}),
        ("NStepQ", "q_values", {"network": rows_by_name, "recurrent": "gru"}),
    ],
)
def test_order_and_room_change_nothing(name, view, settings):
    agent = shake(getattr(tfl, name)(Jobs, n_envs=1, **EAGER, **settings))
    (observation, mask), order = look(5), [3, 0, 4, 2, 1]
    scores = getattr(agent, view)(observation, action_mask=mask)
    value = agent.value(observation, action_mask=mask)
    assert len(set(scores[mask].tolist())) == 4
    runtime_of(agent).lay_out(runtime_of(agent).codec.resized({"jobs": 24}))
    moved, mask = {**observation, "jobs": observation["jobs"][order]}, mask[order]
    np.testing.assert_allclose(getattr(agent, view)(moved, action_mask=mask), scores[order], 1e-4)
    assert agent.value(moved, action_mask=mask) == pytest.approx(value, 1e-4)
    assert np.isfinite(agent.value(look(0)[0]))


def test_renaming_the_nodes_of_a_graph_renames_its_choices(tmp_path):
    agent = shake(tfl.PPO(tfl.External(Graph(ROW, Discrete(3)), Pick()), **EAGER))
    random = np.random.default_rng(0)
    nodes, edges = random.uniform(0, 2, (10, 2)), random.integers(3, size=14)
    links, order = random.integers(10, size=(14, 2)), random.permutation(10)
    chances = agent.action_probabilities(graph := GraphInstance(nodes, edges, links))
    renamed = GraphInstance(nodes[order], edges[::-1], np.argsort(order)[links][::-1])
    np.testing.assert_allclose(agent.action_probabilities(renamed), chances[order], 1e-3)
    for other in (graph._replace(edges=2 - edges), graph._replace(edge_links=links[:, ::-1])):
        assert not np.allclose(agent.action_probabilities(other), chances, 1e-3)
    agent.export(tmp_path / "a.tflite")
    graphs = [graph, renamed, GraphInstance(nodes, None, None)]
    found = tfl.load_policy(tmp_path / "a.tflite").act_batch(graphs)
    assert found.tolist() == [agent.action_probabilities(x).argmax() for x in graphs]


def test_one_uniform_number_draws_as_the_probabilities_say():
    chances, count = np.float32([0, 0.2, 0, 0.5, 0.3, 0]), 1000
    uniforms = np.linspace(1e-7, 1 - 1e-7, count, dtype="f4")[:, None]
    drawn = distributions.draw(tf.constant([chances] * count), Noise(uniforms))
    np.testing.assert_allclose(np.bincount(drawn, minlength=6) / count, chances, atol=2e-3)
    assert chances[drawn].all()
    noise = Noise(np.random.default_rng(0).random((20_000, 4), "f4"))
    np.testing.assert_allclose(
        np.cov(distributions.normals(5, noise).numpy().T), np.eye(5), atol=0.05
    )


@pytest.mark.long(but="A2C-env2")
@pytest.mark.parametrize(
    ("name", "env", "settings"),
    [
        ("DQN", Jobs, REPLAY),
        ("GaussianQ", Jobs, {"bootstrap": "sarsa", "rollout_length": 3}),
        ("A2C", functools.partial(Jobs, action_space=Dict(job=Pick("jobs"), dose=ROW)), {}),
        ("TD3", functools.partial(Jobs, action_space=ROW), REPLAY),
    ],
)
def test_growing_learns_what_having_room_from_the_start_does(name, env, settings, tmp_path):
    settings = {"rollout_length": 3, **settings} if name == "A2C" else settings
    grown, roomy = (getattr(tfl, name)(env, n_envs=1, **EAGER, **settings) for _ in range(2))
    runtime_of(roomy).lay_out(runtime_of(roomy).codec.resized({"jobs": 32}))
    before = weights(grown)
    for agent in (grown, roomy):
        agent.fit(16, verbose=0)
    assert runtime_of(grown).codec.capacities == {"jobs": 24}
    assert not all(map(np.array_equal, weights(grown), before))
    for one, other in zip(weights(grown), weights(roomy), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-4)
    grown.save(tmp_path / "a.agent")
    states = (runtime_of(x).state for x in (grown, tfl.load(tmp_path / "a.agent", env)))
    np.testing.assert_equal(*({s.name: s.variable.numpy() for s in state} for state in states))


@pytest.mark.long
@pytest.mark.parametrize("overlap", [False, True])
def test_workers_grow_as_one_process_does(overlap):
    found = []
    for workers in (0, 2):
        settings = {"n_envs": 2, "rollout_length": 3, "workers": workers, "overlap": overlap}
        with tfl.A2C(Jobs, **SMALL, **settings) as agent:
            assert len(agent.fit(24, verbose=0).episode_returns) == 12
            found.append(weights(agent))
    for one, other in zip(*found, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)


def test_interact_resumes_exactly_in_a_rollout_that_grew(tmp_path):
    def run(pause):
        env, settings = Jobs(), {"rollout_length": 8, **EAGER}
        agent = tfl.A2C(tfl.External(env.observation_space, env.action_space), **settings)
        for episode in range(4):
            with agent.interact(verbose=0) as loop:
                action = loop.reset(*env.reset(seed=episode))
                while action is not None:
                    action = loop.step(*env.step(action))
            if episode == pause:
                agent.save(tmp_path / "a.agent")
                agent = tfl.load(tmp_path / "a.agent")
        assert agent.steps == 8
        return weights(agent)

    np.testing.assert_equal(run(2), run(None))


def test_larger_sets_are_played_and_exported_without_widening_training(tmp_path):
    agent, large = shake(tfl.PPO(Jobs, n_envs=1, **SMALL)), functools.partial(Jobs, (3, 40))
    agent.export(tmp_path / "a.tflite", max_items=40, explore=True)
    exported = tfl.load_policy(tmp_path / "a.tflite")
    seen, masks = zip(*map(look, (40, 3, 0, 37)), strict=True)
    best = [agent.act(x, action_mask=mask) for x, mask in zip(seen, masks, strict=True)]
    assert best[0] == agent.action_probabilities(seen[0], action_mask=masks[0]).argmax() > 8
    for policy in (agent, exported):
        assert policy.act_batch([*seen], action_masks=masks, explore=False).tolist() == best
    returns = [tfl.evaluate(x, large, episodes=4, seed=0).returns for x in (agent, agent.policy())]
    np.testing.assert_equal(*returns)
    assert runtime_of(agent).codec.capacities == {"jobs": 8}
    play(large(), lambda observation, info: exported(observation, **info), 20)
    with pytest.raises(EnvError, match=r"41 rows, .* at most 40.*max_items"):
        exported(look(41)[0], action_mask=look(41)[1])


def test_random_play_picks_among_all_rows():
    logs = tfl.collect("random", functools.partial(Jobs, (10, 0)), 200).to_arrays()
    assert {*logs["actions"]} == {0, 1, 3, 4, 6, 7, 9}
    assert logs["propensities"] == pytest.approx([1 / (x.sum() or 1) for x in logs["action_masks"]])
    assert tfl.check_env(Jobs, steps=50) == []
    deaf = [lambda: Jobs(action_space=ROW)] * 2
    with pytest.warns(TrainingWarning, match="changed no observation"):
        assert len(tfl.check_env(lambda: gymnasium.vector.SyncVectorEnv(deaf), steps=50)) == 1


def test_a_padded_table_is_the_same_set_at_any_length(tmp_path):
    with pytest.warns(TrainingWarning, match="items='jobs'"):
        tfl.check_env(PaddedJobs, steps=50)
    padded = shake(tfl.PPO(PaddedJobs, items="jobs", n_envs=1, **EAGER))
    plain = tfl.PPO(Jobs, n_envs=1, **EAGER)
    plain.network.set_weights(weights(padded))
    padded.save(tmp_path / "a.agent")
    longer = tfl.load(tmp_path / "a.agent", functools.partial(PaddedJobs, 15))
    (observation, info), (rows, mask) = PaddedJobs(15).reset(seed=1), Jobs((14,)).reset(seed=1)
    expected = [*plain.action_probabilities(rows, **mask), 0]
    for agent in (padded, longer):
        np.testing.assert_allclose(agent.action_probabilities(observation, **info), expected, 1e-4)
        assert agent.evaluate(functools.partial(PaddedJobs, 9), episodes=2).mean > 0


@pytest.mark.long(but="Jobs-None")
@pytest.mark.parametrize(("env", "items"), [(Jobs, None), (PaddedJobs, "jobs")])
def test_a_rule_is_cloned_from_a_data_set(env, items):
    def rule(observation, mask):
        return np.argmax(observation["jobs"][:, 0] * mask) if len(mask) else 0

    data, agent = tfl.collect(rule, env, 400), tfl.PPO(env, items=items, n_envs=1, seed=0)
    history = agent.imitate(data, 15, batch_size=32, verbose=0)
    assert history.metrics["agreement"][-1] > 0.8


@pytest.mark.parametrize(
    ("name", "actions", "settings", "message"),
    [
        ("DQN", Dict(job=Pick("jobs"), machine=Discrete(2)), {}, "only as the whole action"),
        ("PPO", None, {"last_action_input": True}, "no fixed number"),
        ("PPO", None, {"items": "jobs"}, "must name a Box"),
        ("PPO", None, {"network": lambda: keras.layers.GlobalMaxPooling1D()}, "one row of"),
    ],
)
def test_what_makes_no_sense_is_refused(name, actions, settings, message):
    with pytest.raises(SettingError, match=message):
        getattr(tfl, name)(functools.partial(Jobs, action_space=actions), **settings)
