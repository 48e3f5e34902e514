"""Save and load, for every agent."""

import functools
import json
import subprocess
import sys

import keras
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given, settings

import tfagents_lite as tfl
from tests.spaces.strategies import nested_spaces, samples
from tests.training.storage.sampled_env import Sampled, shake
from tfagents_lite.training.storage import archive

COMMON = {
    "seed": 3,
    "hidden": (8,),
    "n_envs": 2,
    "learning_rate": tfl.schedules.Linear(1e-2, 1e-3, 200),
    "normalize_observations": True,
}
REPLAY = {"buffer_size": 24, "learning_starts": 12, "batch_size": 4, "train_every": 4, "n_step": 3}
EAGER = {"run_eagerly": True, "normalize_rewards": True}
ROLLOUT = {"rollout_length": 4}
# Every rollout has 8 steps. One agent is compiled: that costs more than these few steps do.
CASES = {
    "A2C": {**ROLLOUT, **EAGER, "recurrent": "gru", "recurrent_units": (4,), "target_kl": 1e-4},
    "PPO": {**ROLLOUT, **EAGER, "epochs": 1, "batch_size": 4},
    "DQN": {**REPLAY, "prioritized": True, "target_norm": "running", "updates_per_train": 2},
    "NStepQ": {**ROLLOUT, **EAGER, "bootstrap": "sarsa", "accumulate": 2},
    "GaussianQ": {**ROLLOUT, **EAGER, "target_update_every": 2},
    "SAC": {**REPLAY, **EAGER, "updates_per_train": 1},
}
OBSERVATIONS = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def behaviour(agent):
    observations = OBSERVATIONS[:, : agent._runtime.codec.observation_space.shape[0]]
    greedy, exploring = agent.policy(), agent.policy(explore=True)
    return [
        [np.asarray(greedy(x)).tolist(), np.asarray(exploring(x)).tolist(), agent.value(x)]
        for x in observations
    ]


def state(agent):
    """Read from the agent itself, not from a file, so that what `save` leaves out shows."""
    return {item.name: item.variable.numpy() for item in agent._runtime.state}


@functools.cache
def trained(name, folder):
    """A saved agent's path, its behaviour then, and the agent after training on unbroken."""
    env = "tf/Pendulum-v1" if name == "SAC" else "tf/CartPole-v1"
    agent, path = getattr(tfl, name)(env, **COMMON, **CASES[name]), folder / f"{name}.agent"
    agent.fit(24, verbose=0)
    behaviour(agent)  # so that exploration's generator is no longer at its start
    agent.save(path, replay=True)
    then = behaviour(agent)
    agent.fit(400 if name == "DQN" else 16, verbose=0)
    return path, then, agent


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_resuming_is_bit_identical_to_an_unbroken_run(name, folder):
    path, _, unbroken = trained(name, folder)
    resumed = tfl.load(path)
    assert type(resumed) is type(unbroken)
    assert resumed.settings == unbroken.settings
    assert resumed.steps == 24
    resumed.fit(unbroken.steps - 24, verbose=0)
    np.testing.assert_equal(state(resumed), state(unbroken))
    np.testing.assert_equal(resumed.history.episode_returns, unbroken.history.episode_returns)
    metrics = [{**agent.history.metrics, "steps_per_second": 0} for agent in (resumed, unbroken)]
    np.testing.assert_equal(*metrics)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_three_round_trips_change_no_byte(name, folder, tmp_path):
    first = path = trained(name, folder)[0]
    for trip in range(3):
        tfl.load(path).save(path := tmp_path / f"{trip}.agent", replay=True)
    assert path.read_bytes() == first.read_bytes()


NEW_PROCESS = """
import json, sys
import tfagents_lite as tfl
from tests.training.storage.test_saving import behaviour

clashing = behaviour(tfl.load(sys.argv[1]))
print(json.dumps([clashing, *(behaviour(tfl.load(path)) for path in sys.argv[2:])]))
"""


@pytest.mark.long
def test_a_new_process_acts_explores_and_values_identically(folder, request):
    # The layer's name is one that the new process gives to a layer of its own.
    for _ in range(4):
        keras.layers.Dense(1)
    layer = keras.layers.Dense(8, "relu", name="dense_3")
    clashing = tfl.SAC("Pendulum-v1", network=layer, seed=0, buffer_size=64)
    clashing.save(folder / "clashing.agent")
    paths, expected, _ = zip(*(trained(name, folder) for name in CASES), strict=True)
    command = [sys.executable, "-c", NEW_PROCESS, folder / "clashing.agent", *paths]
    output = subprocess.check_output(command, cwd=request.config.rootpath, timeout=600)
    assert json.loads(output.splitlines()[-1]) == [behaviour(clashing), *expected]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_every_setting_is_stored_and_no_array_has_a_keras_name(name, folder):
    path, _, agent = trained(name, folder)
    header, arrays = archive.read(path)
    assert header["settings"].keys() == type(agent).declared.keys()
    assert "state/network/0" in arrays
    assert not [key for key in arrays if "dense" in key or "functional" in key]


@pytest.mark.long
@pytest.mark.parametrize("name", ["DQN", "SAC"])
def test_without_replay_learning_waits_for_new_experience(name, folder, tmp_path):
    tfl.load(trained(name, folder)[0]).save(tmp_path / "light.agent", replay=False)
    assert not [key for key in archive.read(tmp_path / "light.agent")[1] if "replay" in key]
    agent = tfl.load(tmp_path / "light.agent", run_eagerly=True)
    updates = int(agent.optimizer.iterations)
    with pytest.warns(tfl.errors.TrainingWarning, match="before learning starts"):
        agent.fit(8, verbose=0)
    assert int(agent.optimizer.iterations) == updates > 0
    agent.fit(16, verbose=0)
    assert int(agent.optimizer.iterations) > updates


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_load_on_an_instance_is_refused(name, folder):
    path, _, agent = trained(name, folder)
    with pytest.raises(tfl.errors.SettingError, match=r"agent = tfl\.load\(path\)"):
        agent.load(path)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long(but="NStepQ")
def test_a_full_disk_leaves_the_earlier_file_whole(name, folder, tmp_path):
    resource = pytest.importorskip("resource")
    earlier, _, agent = trained(name, folder)
    path = tmp_path / "kept.agent"
    path.write_bytes(earlier.read_bytes())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match="too large"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
        try:
            agent.save(path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == earlier.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


@settings(max_examples=8)
@given(observation_space=nested_spaces(), action_space=nested_spaces(max_leaves=3))
@pytest.mark.long
def test_nested_spaces_survive_without_the_environment(observation_space, action_space, folder):
    env = functools.partial(Sampled, observation_space, action_space)
    agent = shake(tfl.A2C(env, hidden=(4,), n_envs=1, seed=0, run_eagerly=True))
    agent.save(folder / "nested.agent")
    loaded = tfl.load(folder / "nested.agent")
    for observation in samples(observation_space, 3):
        action = loaded.act(observation)
        assert action_space.contains(action)
        assert data_equivalence(by_key(action), by_key(agent.act(observation)), exact=True)
        assert loaded.value(observation) == agent.value(observation)


def by_key(action):
    if isinstance(action, dict):
        return {key: by_key(action[key]) for key in sorted(action)}
    return tuple(map(by_key, action)) if isinstance(action, tuple) else action


def test_masks_and_images_survive_and_train_on(tmp_path):
    space = spaces.Dict(view=spaces.Box(0, 255, (6, 7, 3), np.uint8), fuel=spaces.Discrete(3))
    env = functools.partial(Sampled, space, spaces.Discrete(4), options=4)
    agent = tfl.DQN(env, **COMMON, **REPLAY, run_eagerly=True)
    agent.fit(16, verbose=0)
    agent.save(tmp_path / "masked.agent", replay=True)
    loaded = tfl.load(tmp_path / "masked.agent", env)
    np.testing.assert_equal(state(loaded), state(agent))
    with pytest.raises(tfl.errors.EnvError, match="action_mask"):
        loaded.act(space.sample())
    loaded.fit(8, verbose=0)
    assert loaded.steps == 24
