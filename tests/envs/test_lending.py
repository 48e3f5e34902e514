"""Evaluation plays a copy of a live training environment, or else borrows it."""

import os
import signal
import threading

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium import wrappers
from gymnasium.utils import EzPickle
from gymnasium.vector import SyncVectorEnv

import tfagents_lite as tfl
from tests.envs.probes import Scribe
from tests.training.clockwork import RETURN, Clock, Tally
from tests.training.sources.worker_envs import Market, RunningMean, Sealed
from tfagents_lite.envs.lending import lend
from tfagents_lite.errors import EnvError, TrainingWarning

SIMULATOR = {"time": 0}


class Forgetful(Clock, EzPickle):
    def __init__(self):
        Clock.__init__(self)
        EzPickle.__init__(self)


class Rebuilt(Clock):
    def __reduce__(self):
        return Rebuilt, ()


class Reconnecting(Clock):
    def __getstate__(self):
        return {}


class Handle(Clock):
    def close(self):
        self.disconnect()


class Global(Clock):
    def step(self, action):
        SIMULATOR["time"] += 1
        return super().step(action)


class Viewing(Clock):
    def reset(self, **options):
        self.state = getattr(self, "state", np.zeros(4))
        self.state[:] = 0
        self.time = getattr(self, "time", self.state[2:3])
        return super().reset(**options)

    def step(self, action):
        self.state += 1
        observation, _, *rest = super().step(action)
        return observation, self.scale * self.time[0], *rest


def holding(env, part):
    env.part = part
    return env


def paying_by_closure(core):
    return wrappers.TransformReward(core, lambda reward: core.scale * core.t)


NAMED = Clock()


def named_pay(reward):
    return NAMED.scale * NAMED.t


@pytest.mark.parametrize(
    ("env", "goes_on"),
    [
        (Forgetful(), True),
        (Rebuilt(), True),
        (Reconnecting(), True),
        (Viewing(), True),
        (paying_by_closure(Clock()), True),
        (holding(Clock(), pd.DataFrame({"a": [1.0, 2.0], "b": ["x", "y"]}).iloc[1:]), True),
        (holding(Reconnecting(), threading.Lock()), False),
        (wrappers.TransformReward(NAMED, named_pay), False),
        (Handle(), False),
        (Global(), False),
    ],
)
def test_what_is_lent_has_every_change_and_a_disturbed_episode_is_reported(env, goes_on):
    env.reset(seed=0), env.step(0)
    env.unwrapped.scale, disturbed = 3, []
    with lend(env, False, lambda: disturbed.append(True)) as played:
        assert tfl.evaluate("random", played, episodes=1).mean == 3 * RETURN
    assert bool(disturbed) != goes_on
    assert not goes_on or env.step(0)[1] == 3 * 2


@pytest.mark.parametrize(
    ("name", "is_copied"), [("CartPole-v1", True), ("Taxi-v4", True), ("LunarLander-v3", False)]
)
def test_gymnasiums_own_are_copied_where_they_can_be_and_draw(name, is_copied):
    env = gymnasium.make(name)
    env.reset(seed=0)
    with lend(env, True, lambda: None) as played:
        assert (played is not env) == is_copied
        played.reset(seed=0)
        assert played.render().ndim == 3
    assert env.render_mode is None


def test_box2d_keeps_a_changed_gravity():
    agent = Tally("LunarLander-v3", n_envs=1)
    agent.envs.set_attr("gravity", -1)
    light = agent.evaluate("LunarLander-v3", episodes=1, seed=0, env_kwargs={"gravity": -1})
    assert agent.evaluate(episodes=1, seed=0).mean == light.mean


@pytest.mark.parametrize("kind", [Market, Sealed])
@pytest.mark.parametrize("vector", [False, True])
def test_edits_in_place_are_evaluated_and_calls_outlive_close(kind, vector):
    made = []

    def make():
        made.append(kind())
        return made[-1]

    agent = Tally((lambda: SyncVectorEnv([make] * 2)) if vector else make)
    agent.envs.call("add", 10)
    assert agent.evaluate(episodes=1).mean == 11
    agent.envs.get_attr("prices")[0].append(100)
    assert agent.evaluate(episodes=1).mean == 111
    made[0].prices[0] = 1001
    assert agent.evaluate(episodes=1).mean == 1111
    agent.close()
    expected = 1111 if kind is Market else 11
    assert agent.evaluate(episodes=1).mean == agent.envs.call("add", 0)[0] == expected


def test_a_curriculum_and_a_users_statistics_are_as_training_has_them():
    agent = Scribe(lambda: RunningMean(Market(rise=1)))
    agent.collect()
    # Step k earns k, less the mean of 1 to k.
    assert [agent.evaluate(episodes=1).mean for _ in range(2)] == [33 - 17] * 2
    agent.close()
    assert agent.collect()["rewards"][32].tolist() == [33 - 17] * 2


def test_only_the_borrowed_environment_starts_anew():
    agent = Scribe(lambda: holding(Clock(), threading.Lock()))
    agent.collect()
    assert agent.evaluate(episodes=1).mean == RETURN
    steps = agent.collect()
    assert steps["first"][32].tolist() == [1, 0] and steps["rewards"][32].tolist() == [1, 5]
    assert set(agent.history.episode_returns) == {RETURN}


def test_a_simulator_that_allows_one_instance_is_evaluated_and_filmed(tmp_path):
    licence = threading.Lock()

    class Licensed(Clock):
        def __init__(self, **options):
            assert licence.acquire(blocking=False), "the licence is in use"
            super().__init__(**options)

        def close(self):
            licence.release()

    with pytest.raises(EnvError, match=r"licence is in use.*n_envs=1"):
        Tally(Licensed, n_envs=2)
    for make in (Licensed, lambda: Licensed()):
        with Tally(make, n_envs=1) as agent:
            assert agent.evaluate(episodes=1).mean == agent.evaluate(make).mean == RETURN
            assert agent.record(tmp_path / "a.gif").path.stat().st_size
        assert agent.evaluate(episodes=1).mean == RETURN and not licence.locked()


def test_an_environment_that_the_users_loop_is_stepping_is_not_borrowed():
    env = holding(Clock(), threading.Lock())
    agent = Tally(env, n_envs=1)
    with agent.interact(verbose=0) as loop:
        loop.reset(*env.reset())
        with pytest.raises(EnvError, match="your own loop"):
            agent.evaluate()


@pytest.mark.parametrize("kind", [Market, Sealed])
@pytest.mark.long(but="Market")
def test_a_worker_lends_its_environment(kind, tmp_path):
    settings = {"workers": 1, "actor": "litert", "env_kwargs": {"rise": 1}, "n_envs": 1}
    with tfl.A2C(kind, hidden=(), rollout_length=2, **settings) as agent:
        agent.envs.call("add", 10)
        assert agent.fit(2, verbose=0).episode_returns.tolist() == [11, 12]
        result = agent.evaluate(episodes=1, info_keys=["pid"])
        assert result.mean == 13 and result.info["pid"][0] != os.getpid()
        assert agent.fit(2, verbose=0).episode_returns[0] == (13 if kind is Market else 14)
        assert agent.record(tmp_path / "a.gif").path.stat().st_size
    assert agent.evaluate(episodes=1).mean == (15 if kind is Market else 11)
    with agent:
        os.kill(agent.envs.call("process")[0], signal.SIGKILL)
        with pytest.warns(TrainingWarning, match="Worker 0 died"):
            assert agent.evaluate(episodes=1).mean == 11
