"""What counts as a step's cost: absent keys, NaN, and arrays of several."""

import functools
import math

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tests.envs.probes import Scribe, TensorWalk, Walk
from tfagents_lite.data.layout import check_limits
from tfagents_lite.errors import EnvError, SettingError


class Costly(Walk):
    """Its info at each time is `report(time)`."""

    def __init__(self, report):
        self.report = report

    def info(self):
        return self.report(self.time)


class TensorCostly(TensorWalk):
    def __init__(self, report):
        self.report = report

    def info(self, state):
        return self.report(state[:, 0])


def stay(observation):
    """So that every episode has the times 1 to 4."""
    return 0


def vector(report):
    envs = gymnasium.vector.SyncVectorEnv([functools.partial(Costly, report)] * 2)
    return gymnasium.wrappers.vector.RecordEpisodeStatistics(envs)


@pytest.mark.parametrize("make", [Costly, vector])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_cost_that_is_not_finite_is_an_error(make, bad):
    env = make(lambda time: {"kpi": {"wear": bad if time == 1 else 1.0}})
    message = r"info\['kpi/wear'\] is (NaN|inf)"
    with pytest.raises(EnvError, match=message):
        tfl.evaluate(stay, env, limits={"kpi/wear": 9})
    with pytest.raises(EnvError, match=message):
        Scribe(env, limits={"kpi/wear": 9}).fit(1, verbose=0)


def test_compiled_code_refuses_a_cost_of_nan_too():
    env = TensorCostly(lambda time: {"wear": tf.where(time == 1, math.nan, 1.0)})
    agent = Scribe(env, limits={"wear": 9})
    for call in (
        agent.evaluate,
        lambda: agent.fit(1, verbose=0),
        lambda: tfl.evaluate(stay, env, limits={"wear": 9}),
    ):
        with pytest.raises(EnvError, match=r"step \d+: info\['wear'\] is NaN"):
            call()
    with pytest.raises(EnvError, match="'waer', which never appeared"):
        agent.evaluate(limits={"waer": 9})


def test_a_step_without_the_key_costs_nothing_and_other_keys_may_be_nan():
    env = Costly(lambda time: {"cost": 2.0, "fill": 3.0} if time == 2 else {"fill": math.nan})
    result = tfl.evaluate(stay, env, episodes=2, limits={"cost": 9}, info_keys={"fill": "mean"})
    assert result.costs["cost"].tolist() == [2, 2] and result.info["fill"].tolist() == [3, 3]


ARRAYS = {
    "array": lambda: Costly(lambda time: {"cost": np.array([time, math.nan, 2])}),
    "list": lambda: Costly(lambda time: {"cost": [time, None, 2]}),
    "vector": lambda: vector(lambda time: {"cost": np.array([time, math.nan, 2])}),
    "tensor": lambda: TensorCostly(lambda t: {"cost": tf.stack([t, t * math.nan, 0 * t + 2], 1)}),
}


@pytest.mark.parametrize("kind", ARRAYS)
def test_each_cost_of_an_array_has_its_own_limit(kind):
    result = tfl.evaluate(stay, ARRAYS[kind](), episodes=2, limits={"cost": [20, None, 1]})
    assert result.limits == {"cost/0": 20, "cost/2": 1}
    assert {key: x.tolist() for key, x in result.costs.items()} == {
        "cost/0": [10, 10],
        "cost/2": [8, 8],
    }
    with pytest.raises(EnvError, match=r"give limits one for each part"):
        tfl.evaluate(stay, ARRAYS[kind](), limits={"cost": 1})
    with pytest.raises(EnvError, match="'cost/3', which never appeared"):
        tfl.evaluate(stay, ARRAYS[kind](), limits={"cost/3": 1})


@pytest.mark.filterwarnings("ignore:.*limit")
@pytest.mark.parametrize("kind", ["array", "tensor"])
def test_training_gets_a_column_for_each_cost(kind):
    steps = Scribe(ARRAYS[kind], limits={"cost": np.array([20, None, 9])}).collect()
    times = steps["next_observations"][..., 0]
    assert times.max() > 1
    np.testing.assert_array_equal(steps["costs"], np.stack([times, 0 * times + 2], -1))


def test_limits_may_be_nested_as_info_is():
    flat = check_limits({"kpi": {"heat": 1, "wear": (2, 3)}, "dust": 0})
    assert (
        flat == check_limits(flat) == {"kpi/heat": 1, "kpi/wear/0": 2, "kpi/wear/1": 3, "dust": 0}
    )


@pytest.mark.parametrize("limit", [[], [None], [1, "2"], [math.nan], None])
def test_a_list_without_usable_limits_is_refused(limit):
    with pytest.raises(SettingError, match="for an array of costs"):
        tfl.evaluate(stay, Walk(), limits={"cost": limit})
