"""Evaluation plays the task that was trained on, and `agent.envs` changes that task."""

import functools
import os
import signal
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces, wrappers
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import tfagents_lite as tfl
from tests.envs.probes import Sampler, Walk
from tests.training.clockwork import RETURN, Clock, Tally, TensorClock
from tests.training.sources.worker_envs import Dial
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning
from tfagents_lite.spaces.description import describe_codec, rebuild_codec, reconcile
from tfagents_lite.spaces.observations import Codec

# Forking a process that runs TensorFlow's threads is harmless for environments that never call it.
Async = functools.partial(AsyncVectorEnv, context="fork")


@pytest.mark.parametrize("vector", [SyncVectorEnv, Async])
def test_a_changed_vector_environment_is_evaluated_as_it_is(vector):
    env = vector([Clock] * 2)
    agent = Tally(env)
    env.set_attr("scale", 2)
    assert agent.evaluate(episodes=2).mean == 2 * RETURN
    agent.envs.set_attr("scale", [3, 4])
    assert env.get_attr("scale") == agent.envs.get_attr("scale") == (3, 4)
    env.close()


@pytest.mark.parametrize(
    "make",
    [
        lambda: wrappers.NormalizeObservation(Clock()),
        lambda: wrappers.vector.NormalizeObservation(SyncVectorEnv([Clock] * 2)),
    ],
)
def test_evaluation_sees_trainings_statistics_frozen(make, tmp_path):
    seen = []

    class Looking(Tally):
        run_eagerly: bool = True

        def choose(self, observations, state, noise):
            if noise is None:
                seen.append(float(observations[0][0, 0]))
            return super().choose(observations, state, noise)

    agent = Looking(make)
    agent.fit(100, verbose=0)
    statistics = agent.envs.get_attr("obs_rms")[0]
    agent.evaluate(episodes=2)
    expected = (np.arange(7) - statistics.mean) / np.sqrt(statistics.var)
    np.testing.assert_allclose(seen[-7:], expected, atol=1e-5)
    agent.evaluate(make, episodes=2)
    np.testing.assert_allclose(seen[-7:], expected, atol=1e-5)
    agent.save(tmp_path / "a.agent")
    tfl.load(tmp_path / "a.agent").save(tmp_path / "b.agent")  # without its environment
    seen.clear()
    tfl.load(tmp_path / "b.agent", make).evaluate(episodes=1)
    np.testing.assert_allclose(seen[-7:], expected, atol=1e-5)
    with pytest.warns(TrainingWarning, match="exported policy needs"):
        Tally(make).export(tmp_path / "policy")


def test_the_spaces_are_those_after_the_first_reset():
    class Late(Clock):
        def reset(self, **options):
            self.action_space = spaces.Discrete(5)
            return super().reset(**options)

    agent = Tally(Late)
    agent.fit(10, verbose=0)
    assert (agent.policy_size, agent.evaluate(episodes=1).mean) == (5, RETURN)
    with pytest.raises(EnvError, match=r"reset changed action_space to Discrete\(5\)"):
        Tally(gymnasium.vector.VectorWrapper(SyncVectorEnv([Late] * 2)))


def test_a_row_of_floats_and_a_bool_is_numeric():
    codec = Codec(Walk.observation_space, Walk.action_space, None)
    assert codec.pack(np.array([0.5, True], object), None)[0].tolist() == [[0.5, 1]]


def test_bounds_matter_only_where_the_encoding_uses_them():
    def fits(*highs, shape=(2,)):
        return not reconcile(
            *(Codec(spaces.Box(0, h, shape), Walk.action_space, None) for h in highs)
        )

    assert fits(9, 20) and fits(1, np.inf)
    assert not fits(9, 20, shape=(16, 16, 3))


def test_wide_action_bounds_are_bounds_except_in_older_files():
    codec = Codec(Walk.observation_space, spaces.Box(0, 1e8, (1,)), None)
    description = describe_codec(codec)
    assert rebuild_codec(description).actions.decode(np.zeros((1, 1))) == [5e7]
    del description["max_action_bound"]
    assert reconcile(rebuild_codec(description), codec) is None
    assert codec.actions.decode(np.zeros((1, 1))) == [1]
    assert rebuild_codec(describe_codec(codec)).actions.decode(np.zeros((1, 1))) == [1]


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_an_async_vector_environment_is_rebuilt_after_an_error():
    agent = Tally(lambda: Async([Clock] * 2))
    agent.fit(10, verbose=0)
    agent._runtime.source.envs().envs[0].set_attr("scale", None)
    with pytest.raises(TypeError):
        agent.fit(10, verbose=0)
    assert agent.fit(20, verbose=0).episode_returns.tolist() == [RETURN] * 2
    agent.close()
    agent = Tally(Async([lambda: Clock(None)] * 2))
    for error in (TypeError, EnvError):
        with pytest.raises(error):
            agent.fit(10, verbose=0)


def test_changes_pass_through_wrappers_and_outlive_close():
    agent = Tally(Dial, wrappers=[wrappers.OrderEnforcing])
    agent.envs.set_attr("pay", [2, 3])
    assert agent.envs.call("raise_pay", by=10) == (12, 13)
    agent.close()
    assert agent.fit(10, verbose=0).episode_returns.tolist()[:2] == [12, 13]
    assert agent.evaluate(episodes=1).mean == 12
    with pytest.warns(TrainingWarning, match="no attribute 'pya'"):
        agent.envs.set_attr("pya", 1)
    with pytest.raises(AttributeError, match="lower_pay"):
        agent.envs.call("lower_pay")


def test_a_restarted_worker_keeps_what_was_set():
    with tfl.A2C(Dial, n_envs=2, workers=2, hidden=(2,), rollout_length=2) as agent:
        agent.envs.set_attr("pay", [2, 3])
        agent.envs.call("raise_pay", by=10)
        with pytest.raises(AttributeError, match="lower_pay"):
            agent.envs.call("lower_pay")
        os.kill(agent.envs.call("process")[1], signal.SIGKILL)
        with pytest.warns(TrainingWarning, match="Worker 1 died"):
            assert agent.fit(4, verbose=0).episode_returns.tolist() == [12, 13] * 2


def test_a_tensorflow_environment_is_steered_through_its_variables():
    class Paid(TensorClock):
        def __init__(self):
            self.pay, self.constant = tf.Variable(1.0), 1

        def step(self, state, action, random):
            state, reward, ended = super().step(state, action, random)
            return state, reward * self.pay, ended

    agent = Tally(Paid)
    for pay in (2, 3):
        agent.envs.set_attr("pay", pay)
        assert agent.evaluate(episodes=1).mean == pay * RETURN
    assert agent.fit(20, verbose=0).episode_returns[0] == 3 * RETURN
    with pytest.raises(SettingError, match=r"tf\.Variable"):
        agent.envs.set_attr("constant", 2)


def test_wrappers_apply_to_evaluation_and_video(tmp_path):
    agent = Tally(Clock, wrappers=[lambda env: wrappers.TimeLimit(env, 3)])
    assert agent.evaluate(episodes=1).mean == agent.evaluate(Clock, episodes=1).mean == 6
    assert agent.evaluate(episodes=1, wrappers=[], env_kwargs={"scale": 2}).mean == 2 * RETURN
    film = agent.record(tmp_path / "a.gif", explore=True)
    assert pytest.importorskip("PIL.Image").open(film.path).n_frames == 4


def test_a_text_field_is_refused_with_a_cure_that_works():
    space = spaces.Dict(image=Walk.observation_space, mission=spaces.Text(5))
    make = functools.partial(Sampler, space, Walk.action_space)
    with pytest.raises(EnvError, match="FilterObservation") as caught:
        tfl.check_env(make)
    cure = eval(str(caught.value).partition("wrappers=")[2].rstrip("."))
    with pytest.warns(TrainingWarning, match="changed no observation"):  # as Sampler ignores them
        assert len(tfl.check_env(make, wrappers=cure, steps=50)) == 1


def test_a_file_and_a_class_name_make_an_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (tmp_path / "shop.py").write_text("from tests.envs.probes import Walk as Inventory")
    assert type(EnvMaker("shop.py:Inventory").first_product()) is Walk
    del sys.modules["shop"]
    with pytest.raises(EnvError, match="no such file"):
        EnvMaker("store.py:Inventory")
