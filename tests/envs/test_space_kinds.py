"""Agents train on every kind of space."""

import keras
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.envs.probes import Sampler, assert_same

DISCRETE = [
    ("cell", spaces.Discrete(3, start=-4)),
    ("bits", spaces.MultiBinary(2)),
    ("dials", spaces.MultiDiscrete([[2], [3]], start=[[1], [-1]])),
]
BOUNDED = [
    ("scalar", spaces.Box(-0.1, 0.3, (), np.float64)),
    ("pair", spaces.Tuple([spaces.Box(0, 1, (2, 1), np.float16), spaces.Box(0, 999, (1,), int)])),
]
OTHERS = [
    ("free", spaces.Box(-np.inf, np.inf, (2, 2))),
    ("flags", spaces.Box(0, 1, (2,), np.bool_)),
    ("bytes", spaces.Box(0, 255, (2,), np.uint8)),
    ("either", spaces.OneOf([spaces.Discrete(2), spaces.Box(0, 1, (2,))])),
]
EVERYTHING = spaces.Dict([*DISCRETE, ("inner", spaces.Dict(BOUNDED)), *OTHERS])
EAGER = {"run_eagerly": True}
REPLAY = {"learning_starts": 0, "batch_size": 4, "buffer_size": 64, "train_every": 4}


def build(name, env, **settings):
    return getattr(tfl, name)(env, seed=0, hidden=(4,), **settings)


@pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize(
    ("name", "actions", "settings"),
    [
        ("A2C", EVERYTHING, {"normalize_observations": True, "rollout_length": 4, **EAGER}),
        ("NStepQ", spaces.Dict([*DISCRETE, BOUNDED[0]]), {"rollout_length": 4}),
        ("SAC", spaces.Dict(BOUNDED), {**REPLAY, **EAGER}),
    ],
)
def test_nested_spaces_of_every_type_train(name, actions, settings):
    env = Sampler(EVERYTHING, actions)
    agent = build(name, env, **settings)
    before = agent.network.get_weights()
    agent.fit(4, verbose=0)
    after = agent.network.get_weights()
    assert all(np.isfinite(weight).all() for weight in after)
    assert not all(map(np.array_equal, before, after))
    assert len(env.actions) == agent.steps
    assert actions.contains(agent.act(EVERYTHING.sample(), explore=True))


def test_the_order_of_dict_keys_changes_no_action():
    parts, taken = [*DISCRETE[:2], BOUNDED[0]], []
    for order in (parts, parts[::-1]):
        agent = build("PPO", Sampler(spaces.Dict(order), spaces.Dict(order)), run_eagerly=True)
        observation = {"cell": -3, "bits": [1, 0], "scalar": 0.2}
        taken.append(agent.act({key: observation[key] for key, _ in order}))
    assert_same(*taken)


@pytest.mark.parametrize(
    ("name", "shape", "kernels"),
    [
        ("A2C", (5, 5, 3), [(3, 3, 3, 16), (3, 3, 16, 32)]),
        ("NStepQ", (16, 20), [(3, 3, 1, 16), (3, 3, 16, 32)]),
        ("GaussianQ", (2, 3, 8, 8), [(3, 3, 6, 16), (3, 3, 16, 32)]),
        ("DQN", (4, 36, 40), [(8, 8, 4, 32), (4, 4, 32, 64), (3, 3, 64, 64)]),
    ],
)
def test_images_get_a_fitting_network(name, shape, kernels):
    env = Sampler(spaces.Box(0, 255, shape, np.uint8), spaces.Discrete(2))
    settings = REPLAY if name == "DQN" else {"rollout_length": 2}
    agent = build(name, env, run_eagerly=True, **settings)
    agent.fit(1, verbose=0)
    weights = [keras.ops.convert_to_numpy(weight) for weight in agent.network.weights]
    assert [weight.shape for weight in weights if weight.ndim == 4] == kernels
    assert all(np.isfinite(weight).all() for weight in weights)


def test_replay_keeps_images_as_bytes():
    env = Sampler(spaces.Box(0, 255, (4, 84, 84), np.uint8), spaces.Discrete(2))
    agent = build("DQN", env, buffer_size=100, stacked_frames=False)
    stored = sum(s.variable.numpy().nbytes for s in agent._runtime.state if s.kind.name == "REPLAY")
    assert 1 <= stored / (100 * 4 * 84 * 84) < 1.01
