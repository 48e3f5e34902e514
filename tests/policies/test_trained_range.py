"""Inputs in the wrong units, and drift."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.ranges import TrainedRange

EPOCH = 1.7e9  # which is stored less a centre


def seen(price=0.2, load=3.0, clock=EPOCH + 1, jobs=(1.5,)):
    return {
        "price": np.float32([price]),
        "load": np.float32([load, 3.0]),
        "clock": np.float64([clock]),
        "jobs": np.float32(jobs).reshape(-1, 1),
    }


class Meter(gymnasium.Env):
    """Its loads pass their sloppy bound. `scale` changes the prices' units."""

    observation_space = spaces.Dict(
        price=spaces.Box(0, 1, (1,)),
        load=spaces.Box(0, 1, (2,)),
        clock=spaces.Box(0, np.inf, (1,), np.float64),
        jobs=spaces.Sequence(spaces.Box(1, 2, (1,)), stack=True),
    )
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, scale=1):
        self.scale = scale

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return self.look(), {}

    def look(self):
        time = self.time % 3
        return seen(self.scale * (0.1, 0.2, 0.4)[time], 2.0 + time, EPOCH + time, [1, 2][:time])

    def step(self, action):
        self.time += 1
        return self.look(), 0.0, self.time == 6, False, {}


def nothing(observation):
    return np.zeros(1, np.float32)


@pytest.fixture(scope="module")
def agent():
    agent = tfl.A2C(Meter, seed=0, n_envs=1, hidden=(4,), curiosity=0)
    assert agent.policy().trained_range == {}
    agent.act(seen(price=200))
    agent.fit(30, verbose=0)
    return agent


@pytest.fixture(
    scope="module", params=["agent", "export", pytest.param("loaded", marks=pytest.mark.long)]
)
def make(request, agent, tmp_path_factory):
    path = tmp_path_factory.mktemp("ranges") / "policy.tflite"
    if request.param == "export":
        agent.export(path)
        return lambda: tfl.load_policy(path)
    if request.param == "loaded":
        agent.save(path)
        return tfl.load(path, Meter).policy
    return agent.policy


def test_it_keeps_the_range_in_the_users_units_without_a_sets_padding(make):
    wanted = {"price": (0.1, 0.4), "load": (2, 4), "clock": (EPOCH, EPOCH + 2), "jobs": (1, 2)}
    assert make().trained_range == {k: pytest.approx(x, abs=1e-6) for k, x in wanted.items()}


def test_wrong_units_are_refused_by_name(make):
    for wrong, name in ((seen(price=200), r"\['price'\] is 200"), (seen(jobs=[1, 900]), "jobs")):
        with pytest.raises(EnvError, match=name):
            make()(wrong)
    with pytest.raises(EnvError, match=r"\['load'\]\[0\] is -3000"):
        make().act_batch([seen(), seen(load=-3000)])


def test_overshoots_and_declared_values_pass_and_are_counted(make):
    policy = make()
    for observation in seen(), seen(jobs=()), seen(price=1.5), seen(price=0.9, load=12):
        policy(observation)
    policy.act_batch([seen(clock=1e3 * EPOCH), seen(jobs=[0.5, 2.5])])
    assert policy.drift == {"price": 2, "load": 1, "clock": 1, "jobs": 1}
    assert policy.observations_seen == 6 and not any(make().drift.values())


def test_a_simulator_is_scored_in_its_own_units(agent, make):
    assert tfl.evaluate(make(), Meter, env_kwargs={"scale": 1000}, episodes=1).lengths == [6]


@pytest.mark.long
def test_a_policy_on_a_baseline_is_guarded_too():
    agent = tfl.A2C(Meter, seed=0, n_envs=1, hidden=(4,), baseline=nothing)
    agent.fit(30, verbose=0)
    with pytest.raises(EnvError, match="price"):
        agent.act(seen(price=200))
    assert agent.evaluate(env_kwargs={"scale": 1000}, episodes=1).lengths == [6]


def test_a_lone_box_is_counted_by_element():
    codec = Codec(spaces.Box(-1, 1, (2,)), spaces.Discrete(2), None)
    trained = TrainedRange(codec, {"observation": [[0, 0], [0.5, 0]]})
    drift = dict.fromkeys(trained.by_name, 0)
    trained.watch(codec, np.float32([[0.2, 3]]), drift)
    assert drift == {"observation[0]": 0, "observation[1]": 1}
    with pytest.raises(EnvError, match=r"observation\[1\] is 11"):
        trained.watch(codec, np.float32([[0.2, 11]]), drift)
