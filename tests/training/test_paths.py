"""Every way of running an agent learns the same, and compiles once."""

import contextlib
import functools

import keras
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents.by_hand import flat_weights
from tests.agents.known_envs import Drift

STEPS = 32
# Momentum shows that optimizer state carries over, and unlike Adam it does not magnify rounding.
SHARED = {"seed": 3, "n_envs": 2, "hidden": (8,), "learning_rate": 0.02}
SHARED |= {"normalize_observations": False, "normalize_rewards": False}
REPLAY = {"train_every": 4, "updates_per_train": 2, "learning_starts": 16, "batch_size": 8}
FALLING = tfl.schedules.Linear(0.9, 0.1, STEPS)
SETTINGS = {
    "A2C": {"rollout_length": 4, "normalize_observations": True, "epsilon": FALLING},
    "DQN": {**REPLAY, "buffer_size": 30, "n_step": 2, "epsilon": FALLING, "temperature": 0.1},
    "PPO": {"rollout_length": 4, "epochs": 2, "batch_size": 4, "shared_trunk": True}
    | {"recurrent": "lstm", "recurrent_units": (3,)},
    "SAC": {**REPLAY, "buffer_size": 30},
    # GaussianQ is an NStepQ that also draws normal noise.
    "GaussianQ": {"rollout_length": 4, "bootstrap": "sarsa", "accumulate": 2}
    | {"normalize_rewards": True},
}
# Whether the environment is behind Gymnasium's interface, and the settings that choose the path.
PATHS = {
    "eager": (False, {"run_eagerly": True}),
    "compiled": (False, {}),
    "gymnasium_eager": (True, {"run_eagerly": True}),
    "litert": (True, {"actor": "litert"}),
    "tensorflow": (True, {"actor": "tensorflow"}),
}


@functools.cache
def trained(name, path):
    env, (as_gymnasium, settings) = Drift(continuous=name == "SAC"), PATHS[path]
    optimizer = keras.optimizers.SGD(momentum=0.5)
    settings = {**SHARED, **SETTINGS[name], **settings, "optimizer": optimizer}
    agent = getattr(tfl, name)(env.as_gymnasium if as_gymnasium else env, **settings)
    start = flat_weights(agent)
    history = agent.fit(STEPS, verbose=0)
    return agent, flat_weights(agent) - start, history


@pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize(
    ("name", "path"),
    [
        *((name, "litert") for name in SETTINGS),
        ("A2C", "compiled"),
        ("DQN", "compiled"),
        ("A2C", "tensorflow"),
        ("DQN", "gymnasium_eager"),
    ],
)
@pytest.mark.long(but="A2C")
def test_a_path_plays_and_learns_as_the_eager_loop_does(name, path):
    _, wanted_change, wanted = trained(name, "eager")
    _, change, history = trained(name, path)
    assert np.abs(wanted_change).max() > 0.005
    assert len(set(wanted.episode_returns)) > 2
    assert_allclose(change, wanted_change, atol=2e-5)
    assert_allclose(history.episode_returns, wanted.episode_returns, atol=1e-4)
    assert history.episode_steps.tolist() == wanted.episode_steps.tolist()
    assert history.metrics.keys() == wanted.metrics.keys()
    for metric in wanted.metrics.keys() - {"steps_per_second"}:
        assert_allclose(history.metrics[metric], wanted.metrics[metric], 1e-3, 1e-4, err_msg=metric)


@contextlib.contextmanager
def watch_compilers(monkeypatch, folder):
    """Gives a set that afterwards names each kind of compiling that took place."""
    seen = set()

    def watch(cls, name):
        original = cls.__init__
        monkeypatch.setattr(cls, "__init__", lambda *a, **k: seen.add(name) or original(*a, **k))

    watch(tf.Graph, "tracing")
    watch(Interpreter, "LiteRT")
    with tf.profiler.experimental.Profile(str(folder)):
        yield seen
    if any(b"CpuCompiler" in file.read_bytes() for file in folder.rglob("*.pb")):
        seen.add("XLA")


def test_the_watch_notices_xla_compiling_without_a_new_trace(monkeypatch, tmp_path):
    total = tf.function(lambda n: tf.reduce_sum(tf.range(n)), jit_compile=True, autograph=False)
    with watch_compilers(monkeypatch, tmp_path / "first") as seen:
        total(tf.constant(3))
    assert seen == {"tracing", "XLA"}
    with watch_compilers(monkeypatch, tmp_path / "second") as seen:
        total(tf.constant(4))
    assert seen == {"XLA"}


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("A2C", "compiled"),
        ("DQN", "compiled"),
        ("A2C", "tensorflow"),
        *((name, "litert") for name in ("DQN", "PPO", "SAC")),
    ],
)
@pytest.mark.long(but="A2C")
def test_further_fits_of_any_length_compile_nothing(name, path, monkeypatch, tmp_path):
    agent, _, _ = trained(name, path)
    with watch_compilers(monkeypatch, tmp_path) as seen:
        for steps in (1, 20, 150):
            agent.fit(steps, verbose=0)
    assert agent.steps == STEPS + 8 + 24 + 152
    assert not seen
