"""A policy is a value, and no call that only reads assigns a variable."""

import concurrent.futures
import sys
import threading

import gymnasium
import keras
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tfagents_lite.programs import compiling

SEEN = np.random.default_rng(0).uniform(-1, 1, (40, 3)).astype(np.float32)
SMALL = {"seed": 0, "hidden": (8,), "n_envs": 2, "rollout_length": 16, "curiosity": 0}


def trained(**settings):
    agent = tfl.A2C("Pendulum-v1", **SMALL, **settings)
    agent.fit(2048, verbose=0)
    return agent


def actions(policy):
    return np.concatenate([[*map(policy, SEEN[:2])], policy.act_batch(SEEN)])


@pytest.mark.parametrize("actor", ["auto", "tensorflow"])
def test_it_stays_as_it_was_made_while_act_follows_training(actor):
    agent = trained(actor=actor)
    unused, expected = agent.policy(), actions(agent.policy())
    agent.fit(512, verbose=0)
    agent.network.set_weights([weight + 0.1 for weight in agent.network.get_weights()])
    np.testing.assert_array_equal(actions(unused), expected)
    assert agent.act(SEEN[0]) != expected[0]
    np.testing.assert_allclose(expected[2:4], expected[:2], rtol=1e-4)


def test_a_small_one_makes_no_call_into_tensorflow(monkeypatch):
    agent = trained()
    expected, policy = actions(agent.policy()), agent.policy()
    monkeypatch.setattr(tf, "constant", None)
    monkeypatch.setattr(compiling, "trace", None)
    monkeypatch.setattr(sys.modules["tensorflow.python.pywrap_tfe"], "TFE_Py_Execute", None)
    np.testing.assert_array_equal(actions(policy), expected)


def test_it_serves_in_one_thread_while_its_agent_trains_in_another():
    agent, alone, is_done = trained(), trained(), threading.Event()
    policy, expected = agent.policy(), actions(alone.policy())

    def serve():
        answers = [actions(policy)]
        while not is_done.is_set():
            answers.append(actions(policy))
        return np.array(answers)

    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        servers = [pool.submit(serve) for _ in range(2)]
        agent.fit(256, verbose=0)
        is_done.set()
    assert all((server.result() == expected).all() for server in servers)
    alone.fit(256, verbose=0)
    assert agent.act(SEEN[0]) == alone.act(SEEN[0])


def test_no_call_that_only_reads_assigns_a_variable(tmp_path, monkeypatch):
    class Reads(tfl.callbacks.Callback):
        def on_period(self, logs):
            held = {id(state.variable) for state in self.agent._runtime.state}
            assign, self.count = type(tf.Variable(0)).assign, 1

            def refuse(variable, *arguments, **options):
                assert id(variable) not in held
                return assign(variable, *arguments, **options)

            with monkeypatch.context() as patch:
                patch.setattr(type(tf.Variable(0)), "assign", refuse)
                before = self.agent.network.get_weights()
                self.agent.act(SEEN[0]), self.agent.value(SEEN[0]), self.agent.trunk()
                self.agent.evaluate(episodes=1), tfl.collect(self.agent, "Pendulum-v1", 5)
                self.agent.save(tmp_path / "a.agent"), self.agent.export(tmp_path / "a.tflite")
            assert all(map(np.array_equal, before, self.agent.network.get_weights()))

    agent = trained()
    agent.fit(512, callbacks=[reads := Reads(every=512)], verbose=0)
    assert reads.count
    exported = tfl.load_policy(tmp_path / "a.tflite")
    assert exported(SEEN[0]) == pytest.approx(agent.act(SEEN[0]), 1e-4)


def test_the_trunk_has_the_shipped_weights():
    agent = trained()
    first = next(layer for layer in agent.trunk().layers[-1].layers if layer.weights)
    shipped = next(value for w, value in agent._runtime.emitter.values() if w.shape == (3, 8))
    assert isinstance(first, keras.Layer) and np.array_equal(first.get_weights()[0], shipped)
    assert not any(np.array_equal(weight, shipped) for weight in agent.network.get_weights())


@pytest.mark.parametrize("env", ["Pendulum-v1", "tf/Pendulum-v1"])
def test_one_player_gives_an_agent_and_its_policy_the_same_episodes(env):
    agent = trained()
    scores = agent.evaluate(env, episodes=2, seed=3, explore=True)
    again = tfl.evaluate(agent.policy(explore=True), env, episodes=2, seed=3)
    assert scores.returns.tolist() == again.returns.tolist() and not scores.cut.any()
    if env in gymnasium.registry and not env.startswith("tf/"):
        logged = tfl.collect(agent, env, 400, seed=3, explore=True)
        assert logged.episode_returns == pytest.approx(scores.returns, rel=1e-5)
