"""Exported policies choose the agent's actions."""

import copy
import functools
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from gymnasium import spaces
from gymnasium.vector import utils

import tfagents_lite as tfl
from tests.fixtures.make_fixtures import FOLDER
from tests.training.storage.sampled_env import Sampled, shake
from tfagents_lite.errors import EnvError, LoadError, SettingError
from tfagents_lite.policies import exported

VECTOR = spaces.Box(-3, 3, (4,))
BOUNDED = spaces.Box(np.array([0.0, -5.0]), np.array([0.1, 20.0]), dtype=np.float64)
NESTED = spaces.Dict({
    "Arm": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]),
    "arm": spaces.Tuple([spaces.Box(-1, 1, (), np.float16)]),
    "left eye": spaces.Box(0, 9, (2, 2), np.uint8),
})  # fmt: skip
MIXED = spaces.Dict(gear=spaces.MultiDiscrete([2, 3], start=[1, -1]), steer=BOUNDED)


def own_network():
    layers = keras.layers
    return keras.Sequential([layers.Dense(8), layers.BatchNormalization(), layers.Dropout(0.5)])


def sampled(*arguments):
    return functools.partial(Sampled, *arguments)


SMALL = {"hidden": (8,)}
MEMORY = {**SMALL, "recurrent_units": (6, 4), "last_action_input": True}
CASES = {
    "feed-forward": ("SAC", sampled(VECTOR, BOUNDED), {**SMALL, "buffer_size": 64}),
    "image": (
        "DQN",
        sampled(spaces.Box(0, 255, (3, 9, 12), np.uint8), spaces.Discrete(5)),
        {**SMALL, "buffer_size": 64, "train_every": 1, "dueling": True},
    ),
    "masked": ("NStepQ", sampled(VECTOR, spaces.Discrete(6, start=2), 6), {"network": own_network}),
    "recurrent": ("PPO", sampled(NESTED, MIXED), {**MEMORY, "recurrent": "lstm"}),
    "grid": ("GaussianQ", sampled(VECTOR, BOUNDED), SMALL),
    "planes": ("A2C", "tfl/Beacon-v0", {**MEMORY, "recurrent": "gru"}),
}


@functools.cache
def agent_for(case):
    name, env, options = CASES[case]
    agent = getattr(tfl, name)(env, seed=0, n_envs=2, normalize_observations=True, **options)
    # Statistics as training would leave them, without the cost of compiling it.
    generator = np.random.default_rng(0)
    for state in agent._runtime.state:
        if state.name.startswith("encoder/") or "moving" in state.variable.name:
            state.variable.assign(generator.uniform(0.5, 2, state.variable.shape))
    return shake(agent)


def play(policy, case, count):
    """The policy's actions, flattened, along the same observations whatever it chooses."""
    source = CASES[case][1]
    env = gymnasium.make(source) if isinstance(source, str) else source()
    env.action_space.seed(0)
    observation, info = env.reset(seed=0)
    actions = []
    for _ in range(count):
        mask = info.get("action_mask")
        action = policy(observation, action_mask=mask)
        assert env.action_space.contains(action)
        assert case != "masked" or mask[action - 2]
        parts = [action[key] for key in sorted(action)] if isinstance(action, dict) else [action]
        actions.append(np.concatenate([np.ravel(part) for part in parts]))
        observation, _, terminated, truncated, info = env.step(env.action_space.sample())
        if terminated or truncated:
            observation, info = env.reset()
            policy.reset()
    return np.array(actions, float)


@functools.cache
def own_actions(case, count):
    actions = play(agent_for(case).policy(), case, count)
    assert len(np.unique(actions, axis=0)) > 1, "a constant policy would prove little"
    return actions


def assert_batches_match_single_calls(make_policy, env, rows=3):
    """Three steps of `rows` episodes, against one policy an episode."""
    batched, singles = make_policy(), [make_policy() for _ in range(rows)]
    envs = gymnasium.vector.SyncVectorEnv([env] * rows)
    observations, info = envs.reset(seed=0)
    for _ in range(3):
        masks = info.get("action_mask")
        actions = batched.act_batch(observations, action_masks=masks)
        assert envs.action_space.contains(actions)
        each = utils.iterate(envs.observation_space, observations)
        for row, action in enumerate(utils.iterate(envs.action_space, actions)):
            alone = singles[row](next(each), action_mask=None if masks is None else masks[row])
            flat = [spaces.flatten(envs.single_action_space, x) for x in (action, alone)]
            np.testing.assert_allclose(*flat, rtol=1e-4, atol=1e-4)
        observations, *_, info = envs.step(actions)
        batched.reset([1])
        singles[1].reset()


@pytest.mark.parametrize("target", ["policy.tflite", "saved_model"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.long(but="masked")
def test_exported_policies_choose_the_agents_actions(case, target, tmp_path):
    agent_for(case).export(tmp_path / target)
    policy = tfl.load_policy(tmp_path / target)
    np.testing.assert_allclose(
        play(policy, case, 100), own_actions(case, 100), rtol=1e-4, atol=1e-4
    )
    policy.reset()
    env = CASES[case][1]
    env = functools.partial(gymnasium.make, env) if isinstance(env, str) else env
    assert_batches_match_single_calls(lambda: copy.copy(policy), env)
    if target.endswith(".tflite"):
        inputs = Interpreter(str(tmp_path / target)).get_input_details()
        assert {detail["shape_signature"][0] for detail in inputs} == {-1}
        assert_batches_match_single_calls(agent_for(case).policy, env)


def test_a_file_of_a_fixed_batch_size_serves_batches():
    policy = tfl.load_policy(FOLDER.parent / "version_1/ppo.tflite")
    codec = policy._codec
    env = sampled(codec.observation_space, codec.actions.space)
    assert_batches_match_single_calls(lambda: copy.copy(policy), env)


class KnowsItsBatch(tfl.SAC):
    def choose(self, observations, state, noise):
        codes, state = super().choose(observations, state, noise)
        return codes + np.zeros((observations[0].shape[0], 1), np.float32), state


def test_a_choose_that_needs_its_batch_size_serves_batches(tmp_path):
    env = sampled(VECTOR, BOUNDED)
    agent = shake(KnowsItsBatch(env, seed=0, buffer_size=64, **SMALL))
    agent.export(tmp_path / "policy.tflite")
    assert_batches_match_single_calls(agent.policy, env)
    assert_batches_match_single_calls(lambda: tfl.load_policy(tmp_path / "policy.tflite"), env)


@pytest.mark.parametrize("target", ["policy.tflite", "saved_model"])
def test_an_exploring_export_draws_as_the_agent_does(target, tmp_path):
    agent, seen, mask = agent_for("masked"), [1, 0, -1, 2], [0, 1, 1, 1, 0, 1]
    agent.export(tmp_path / target, explore=True)
    policy, again = (tfl.load_policy(tmp_path / target, seed=0) for _ in range(2))
    batch = {"observations": [seen] * 4000, "action_masks": [mask] * 4000}
    actions = policy.act_batch(**batch)
    expected = agent.action_probabilities(seen, action_mask=mask)
    assert np.count_nonzero(expected) == 4
    for drawn in (actions, agent.policy().act_batch(**batch, explore=True)):
        assert np.bincount(drawn - 2, minlength=6) / 4000 == pytest.approx(expected, abs=0.03)
    assert [again(seen, action_mask=mask) for _ in range(20)] == actions[:20].tolist()
    assert set(policy.act_batch(**batch, explore=False)) == {agent.act(seen, action_mask=mask)}


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "masked.tflite"
    agent_for("masked").export(path)
    return path


def test_load_policy_imports_no_tensorflow(masked):
    code = (
        "import sys, tfagents_lite as tfl\n"
        "print(tfl.load_policy(sys.argv[1])([1, 0, -1, 2], action_mask=[0, 1, 1, 1, 0, 1]))\n"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    python = [sys.executable, "-Wignore::FutureWarning"]  # LiteRT's, of its end on Python 3.10
    done = subprocess.run([*python, "-c", code, masked], capture_output=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, b"")
    expected = agent_for("masked").act([1, 0, -1, 2], action_mask=[0, 1, 1, 1, 0, 1])
    assert int(done.stdout) == expected


def test_weights_are_aligned_as_runtimes_that_map_the_file_need(masked):
    content = np.frombuffer(masked.read_bytes(), np.uint8)
    model = schema.Model.GetRootAs(content.data, 0)
    buffers = map(model.Buffers, range(model.BuffersLength()))
    starts = [b.DataAsNumpy().ctypes.data - content.ctypes.data for b in buffers if b.DataLength()]
    assert {start % 16 for start in starts} == {0}


def test_a_loaded_policy_checks_its_input(masked):
    policy = tfl.load_policy(masked)
    with pytest.raises(EnvError, match="action_mask is missing"):
        policy(np.zeros(4))
    with pytest.raises(EnvError, match="shape"):
        policy(np.zeros(5), action_mask=np.ones(6))
    with pytest.raises(SettingError, match=r"greedy.*explore=True"):
        policy.act_batch(np.zeros((2, 4)), action_masks=np.ones((2, 6)), explore=True)


def test_threads_share_a_policy_without_memory(masked):
    policy, generator = tfl.load_policy(masked), np.random.default_rng(0)
    batches = [generator.normal(size=(rows, 4)) for rows in generator.integers(1, 2000, 100)]

    def serve(batch):
        return policy.act_batch(batch, action_masks=np.ones((len(batch), 6))).tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(serve, batches)) == list(map(serve, batches))


def test_a_url_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for call in (agent_for("grid").export, tfl.load_policy):
        for url in ("ram://folder/policy", "ram://folder/policy.tflite"):
            with pytest.raises(SettingError, match="is a URL"):
                call(url)
    assert not list(tmp_path.iterdir())


def test_a_saved_model_serves_batches_and_spares_other_files(tmp_path):
    agent, folder = agent_for("masked"), tmp_path / "served"
    agent_for("grid").export(folder)
    (folder / "notes.txt").write_text("mine")
    agent.export(folder)
    assert (folder / "notes.txt").read_text() == "mine"
    observations = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)
    masks = 1 - np.eye(7, 6, dtype=np.float32)
    model = tf.saved_model.load(str(folder))
    outputs = model.signatures["serving_default"](observation=observations, action_mask=masks)
    expected = [agent.act(x, action_mask=mask) for x, mask in zip(observations, masks, strict=True)]
    assert outputs["action"].numpy().tolist() == expected


def test_export_overwrites_nothing_foreign_and_names_its_formats(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for target in (tmp_path, tmp_path / "thesis.txt"):
        with pytest.raises(SettingError, match="not an exported policy"):
            agent_for("grid").export(target)
    with pytest.raises(SettingError, match=r"\.onnx file or a SavedModel"):
        agent_for("grid").export(tmp_path / "policy.h5")
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_the_wrong_kind_of_file_is_explained(masked, tmp_path):
    agent_for("grid").save(tmp_path / "saved.agent")
    with pytest.raises(LoadError, match=r"saved\.agent.*opens with tfl\.load\b"):
        tfl.load_policy(tmp_path / "saved.agent")
    with pytest.raises(LoadError, match=r"masked\.tflite.*tfl\.load_policy"):
        tfl.load(masked)
    with pytest.raises(LoadError, match="not a usable exported policy"):
        tfl.load_policy(tmp_path)
    whole = masked.read_bytes()
    for length in range(0, len(whole), len(whole) // 20):
        (tmp_path / "cut.tflite").write_bytes(whole[:length])
        with pytest.raises(LoadError, match=r"cut\.tflite"):
            tfl.load_policy(tmp_path / "cut.tflite")


def test_a_newer_export_is_refused(tmp_path):
    agent_for("grid").export(tmp_path / "served")
    description = tmp_path / "served" / exported.DESCRIPTION_FILE
    description.write_text(json.dumps({**json.loads(description.read_text()), "version": 99}))
    with pytest.raises(LoadError, match="newer release"):
        tfl.load_policy(tmp_path / "served")
