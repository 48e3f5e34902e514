"""Agents share programs, and sharing never changes a result."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.parts import normalizers
from tfagents_lite.programs import compiling, disk_cache, sharing, versions
from tfagents_lite.programs.internals import layers_of
from tfagents_lite.schedules import Cosine, Exponential, InverseTime, Linear, Piecewise

SMALL = {"hidden": (4,), "n_envs": 2, "rollout_length": 4}
PAY = 1.0


@pytest.fixture
def traces(monkeypatch):
    """The functions that were traced for a call."""
    made, make = [], compiling.Compiler._trace
    monkeypatch.setattr(compiling.Compiler, "_trace", lambda *given: made.append(1) or make(*given))
    return made


def trained(agent, steps=16):
    agent.fit(steps, verbose=0)
    return np.concatenate([weight.ravel() for weight in agent.network.get_weights()])


@pytest.mark.long(but="[CartPole")
@pytest.mark.parametrize("env", ["CartPole-v1", "tf/CartPole-v1"])
def test_other_numbers_and_seeds_need_no_tracing_and_give_what_they_would_alone(
    env, traces, monkeypatch
):
    other = {"seed": 1, "gamma": 0.5, "learning_rate": 0.01, "entropy_weight": 0.0, **SMALL}
    first = trained(tfl.A2C(env, seed=0, **SMALL))
    traces.clear()
    second = trained(tfl.A2C(env, **other))
    assert not traces
    assert not np.allclose(first, second)
    sharing._remembered.clear()
    monkeypatch.setenv(disk_cache.VARIABLE, "off")
    assert np.array_equal(trained(tfl.A2C(env, **other)), second)
    assert traces
    assert trained(tfl.A2C(env, run_eagerly=True, **other)) == pytest.approx(second, abs=1e-4)


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Starts with an empty cache. Calling it leaves only what is on disk."""
    monkeypatch.setenv(disk_cache.VARIABLE, str(tmp_path))
    monkeypatch.setattr(disk_cache, "SPARE_BYTES", 0)
    monkeypatch.setattr(sharing, "_remembered", type(sharing._remembered)())
    return sharing._remembered.clear


def test_a_later_process_traces_nothing_unless_the_code_has_changed(new_process, monkeypatch):
    def train():
        new_process()
        traced.clear()
        return trained(tfl.A2C("CartPole-v1", seed=0, **SMALL))

    traced, function = [], tf.function
    monkeypatch.setattr(tf, "function", lambda *x, **y: traced.append(x) or function(*x, **y))
    first = train()
    assert traced
    assert np.array_equal(train(), first) and not traced
    monkeypatch.setattr(versions, "INSTALLED", "another release")
    assert np.array_equal(train(), first) and traced


@pytest.mark.parametrize(
    ("owner", "name", "patch"),
    [
        (tfl.ops, "squared", lambda values, targets: tf.abs(values - targets)),
        (tfl.parts.Returns, "__call__", lambda self, rollout, values: -rollout.rewards),
        (normalizers, "TRUSTED", 0.0),
    ],
    ids=["function", "method", "constant"],
)
@pytest.mark.long(but="method")
def test_a_patch_on_the_package_takes_effect_and_reaches_no_later_process(
    owner, name, patch, new_process, monkeypatch
):
    def train():
        new_process()
        return trained(tfl.A2C("CartPole-v1", seed=0, normalize_observations=True, **SMALL))

    with monkeypatch.context() as patched:
        patched.setattr(owner, name, patch)
        other = train()
    assert not np.array_equal(train(), other)
    monkeypatch.setattr(owner, name, patch)
    assert np.array_equal(train(), other)


def test_configure_traces_nothing_and_takes_effect(traces):
    changes = {"gamma": 0.5, "entropy_weight": 0.0, "learning_rate": Linear(0.01, 0, 100)}
    agent = tfl.A2C("CartPole-v1", seed=0, **SMALL)
    agent.fit(0, verbose=0)
    agent._runtime.acting.choosing.read()
    traces.clear()
    agent.configure(**changes)
    assert np.array_equal(
        trained(agent), trained(tfl.A2C("CartPole-v1", seed=0, **changes, **SMALL))
    )
    agent.configure(gamma=0.9, max_grad_norm=1.0)
    agent.fit(8, verbose=0)
    assert not traces


class Reports(tfl.Agent):
    """Learns nothing, and reports what its program sees."""

    rollout_length = 1
    n_envs: int = 1
    level: float = tfl.setting(default=1.0, help="", check=tfl.checks.rate())

    def build(self):
        self.network = self.make_network(action=1)

    def choose(self, observations, state, noise):
        return 0 * self.forward(self.network, observations)["action"], state

    def learn(self, rollout):
        return {"seen": self.seen(rollout)}

    def seen(self, rollout):
        return self.current(self.level) * rollout.mean(rollout.rewards)


class Pays(tfl.TensorFlowEnv):
    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)
    factor = 1.0

    def reset(self, n, random):
        return random.uniform([n, 1])

    def step(self, state, action, random):
        return state, self.factor * PAY + 0 * state[:, 0], state[:, 0] < 0


def seen(agent):
    return agent.fit(1, verbose=0).metrics["seen"][-1]


def test_an_edit_to_a_class_a_global_or_an_environment_is_never_missed(monkeypatch):
    assert seen(Reports(Pays(), hidden=())) == 1
    assert seen(Reports(Pays(), hidden=(), level=2.0)) == 2
    monkeypatch.setitem(globals(), "PAY", 3.0)
    assert seen(Reports(Pays(), hidden=())) == 3
    agent = Reports(env := Pays(), hidden=())
    env.factor = 2.0
    assert seen(agent) == 6
    env.factor = 4.0
    assert seen(agent) == 12
    monkeypatch.setattr(Reports, "seen", lambda self, rollout: tf.constant(7.0))
    assert seen(Reports(Pays(), hidden=())) == 7


def test_python_control_flow_on_a_number_works_and_follows_configure():
    class Branches(Reports):
        def seen(self, rollout):
            return tf.constant(np.sqrt(self.level) if self.level > 2 else -1.0)

    agent = Branches(Pays(), hidden=(), level=9.0)
    assert seen(agent) == 3
    agent.configure(level=1.0)
    assert seen(agent) == -1
    assert seen(Branches(Pays(), hidden=(), level=16.0)) == 4


@pytest.mark.parametrize(
    ("schedule", "at_two"),
    [
        (Linear(4, 0, 8), 3),
        (Exponential(16, 1, 4), 4),
        (InverseTime(6, 1), 2),
        (Cosine(4, 2, 4), 3),
        (Piecewise([(0, 9), (1, 1), (5, 5)]), 2),
        (Piecewise([(step, step**2) for step in range(9)]), 4),
    ],
)
def test_a_program_follows_any_schedule(schedule, at_two):
    agent = Reports(Pays(), hidden=(), level=schedule)
    agent.fit(2, verbose=0)
    assert seen(agent) == pytest.approx(at_two)


def test_a_file_that_traced_code_reads_is_read_again_for_a_new_agent(tmp_path):
    class Reads(Pays):
        def step(self, state, action, random):
            return state, np.loadtxt(tmp_path / "pay").item() + 0 * state[:, 0], state[:, 0] < 0

    for pay in (5, 35):
        (tmp_path / "pay").write_text(str(pay))
        agent = Reports(Reads(), hidden=())
        assert seen(agent) == pay
    with pytest.warns(tfl.errors.TrainingWarning, match="were cut"):
        assert agent.evaluate(episodes=1, max_steps=2).mean == 70


def test_a_users_agent_shares_machine_code_by_its_graph():
    seen(Reports(Pays(), hidden=(), seed=0))
    compiled = {*compiling._has_run}
    assert seen(Reports(Pays(), hidden=(), seed=1, level=3.0)) == 3
    assert compiling._has_run == compiled


def change_activation(agent):
    next(x for x in layers_of(agent.network) if hasattr(x, "units")).activation = tf.nn.relu


@pytest.mark.parametrize(
    "edit",
    [
        change_activation,
        lambda agent: setattr(agent.network.weights[0], "regularizer", keras.regularizers.L2(9.0)),
        lambda agent: setattr(agent.optimizer, "clipvalue", 1e-6),
        lambda agent: setattr(agent, "learn", lambda rollout: {}),
    ],
    ids=["activation", "regularizer", "optimizer", "method"],
)
@pytest.mark.long(but="optimizer")
def test_a_built_in_agent_that_was_edited_by_hand_takes_no_others_program(edit):
    plain = trained(tfl.A2C("CartPole-v1", seed=0, **SMALL))
    edit(agent := tfl.A2C("CartPole-v1", seed=0, **SMALL))
    assert not np.array_equal(trained(agent), plain)


@pytest.mark.long
def test_acting_uses_averaged_weights_while_fit_runs():
    class Look(tfl.callbacks.Callback):
        def on_period(self, logs):
            self.seen = self.agent.action_probabilities(np.ones(4))

    optimizer = keras.optimizers.Adam(0.1, use_ema=True, ema_momentum=0.9)
    agent, look = tfl.A2C("CartPole-v1", optimizer=optimizer, seed=0, **SMALL), Look(every=64)
    agent.fit(64, callbacks=[look], verbose=0)
    assert agent.action_probabilities(np.ones(4)) == pytest.approx(look.seen)
