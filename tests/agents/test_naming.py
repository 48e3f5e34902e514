"""A `Discrete` action that names a row, and sets in Gymnasium's vector environments."""

import functools
import json

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, GraphInstance
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import tfagents_lite as tfl
from tests.agents.test_picking import Jobs
from tests.fixtures.make_fixtures import FOLDER
from tests.training.storage.sampled_env import shake
from tests.training.storage.test_export_formats import assert_exports_act_alike
from tfagents_lite.errors import TrainingWarning
from tfagents_lite.networks.sets import OptionDense


class Offers(gymnasium.Env):
    """Pays 1 for the row with the highest first feature, or for waiting if all are below 0.5.

    `wait` is the option that waits: "first", "last" or None.
    """

    def __init__(self, count=6, wait=None):
        self._count, self._wait = count, wait
        self.observation_space = Dict(offers=Box(0, 1, (count, 2)))
        self.action_space = Discrete(count + bool(wait))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._rows = self.np_random.random((self._count, 2), np.float32)
        if self._wait and self.np_random.random() < 0.25:
            self._rows[:, 0] *= 0.3
        return self._observe(), {}

    def step(self, action):
        worth = self._rows[:, 0].tolist()
        worth = {"first": [0.5, *worth], "last": [*worth, 0.5], None: worth}[self._wait]
        return self._observe(), float(action == np.argmax(worth)), True, False, {}

    def _observe(self):
        return {"offers": self._rows}


class Ring(Offers):
    """The same rows as the nodes of a graph."""

    def __init__(self, count=6, wait=None):
        super().__init__(count, wait)
        self.observation_space = Graph(Box(0, 1, (2,)), None)
        self._links = np.column_stack([range(count), np.roll(range(count), 1)])

    def _observe(self):
        return GraphInstance(self._rows, None, self._links)


@pytest.mark.parametrize("capacity", [2, 3, 6])
def test_an_option_is_scored_by_its_own_row_and_by_the_one_before(capacity):
    random, layer = np.random.default_rng(0), OptionDense(4, 8, 1.0)
    features, rows = random.normal(size=(1, 5)), random.normal(size=(1, capacity, 3))
    layer(features, [rows])
    layer.set_weights([random.normal(size=weight.shape) for weight in layer.weights])
    kernel, bias, row_kernel = layer.get_weights()
    expected = (features @ kernel + bias).reshape(4, 2)
    for option in range(4):
        for row, part in ((option, row_kernel[:3]), (option - 1, row_kernel[3:])):
            expected[option] += rows[0, row] @ part if 0 <= row < capacity else 0
    np.testing.assert_allclose(layer(features, [rows])[0], expected.ravel(), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(("name", "wait"), [("PPO", "first"), ("NStepQ", "last")])
def test_items_serve_an_action_that_may_wait(name, wait):
    env = functools.partial(Offers, 12, wait)
    agent = getattr(tfl, name)(env, items="offers", hidden=(16,), seed=0)
    agent.fit(15_000, verbose=0)
    assert agent.evaluate(episodes=200).mean > 0.7  # always to wait earns 0.25


@pytest.mark.long
def test_a_discrete_action_learns_to_name_a_node():
    agent = tfl.PPO(Ring, hidden=(16,), seed=0)
    agent.fit(15_000, verbose=0)
    assert agent.evaluate(episodes=200).mean > 0.7  # chance is 1 in 6


def test_an_agent_of_format_3_goes_on_seeing_only_the_pooled_graph():
    agent = tfl.load(FOLDER.parent / "version_3/graph/a2c.agent", Ring)
    expected = json.loads((FOLDER.parent / "version_3/graph/a2c.json").read_text())
    found = agent.action_probabilities(Ring().reset(seed=0)[0])
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("PPO", {"recurrent": "gru"}),
        ("NStepQ", {"recurrent": "gru"}),
        ("DQN", {"dueling": True, "quantiles": 2, "buffer_size": 64}),
    ],
)
def test_such_an_agent_is_saved_and_exported(name, settings, tmp_path):
    env = functools.partial(Offers, 4, "last")
    agent = shake(getattr(tfl, name)(env, items="offers", hidden=(8,), seed=0, **settings), 1.0)
    assert sum(weight.name == "row_kernel" for weight in agent.network.weights) == 1
    agent.save(tmp_path / "a.agent")
    observations = [env().reset(seed=seed)[0] for seed in range(12)]
    actions = assert_exports_act_alike(tfl.load(tmp_path / "a.agent", env), observations, tmp_path)
    assert np.ravel(actions).tolist() == [*map(agent.policy(), observations)]


@pytest.mark.parametrize(
    ("env", "advice"),
    [
        (Offers(wait="last"), "of the action but one.*items='offers'"),
        (Ring(), r"observation\.nodes has up to 6 rows.*Pick"),
    ],
)
def test_check_env_says_that_an_action_may_name_rows(env, advice):
    with pytest.warns(TrainingWarning, match=advice):
        assert len(tfl.check_env(env, steps=50)) == 1


@pytest.mark.filterwarnings("ignore:.*different episodes")  # the copies' sizes go on in turn
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize(
    "kind", [SyncVectorEnv, pytest.param(AsyncVectorEnv, marks=pytest.mark.long)]
)
def test_the_masks_of_picks_differ_in_length_in_a_wrapped_vector_environment(kind, mode):
    """`Jobs` fails on a forbidden job, and a mask of one flag could pass for a longer one."""
    members = [functools.partial(Jobs, sizes) for sizes in ((3, 0, 11), (1,), (11, 20))]
    options = {"shared_memory": False} if kind is AsyncVectorEnv else {}
    core = kind(members, autoreset_mode=mode, **options)
    envs = gymnasium.wrappers.vector.TransformReward(core, lambda rewards: 2 * rewards)
    assert tfl.check_env(envs, steps=30) == []
    assert tfl.evaluate("random", envs, episodes=3).mean > 0
    assert "_add_info" not in vars(core)
    envs.close()
