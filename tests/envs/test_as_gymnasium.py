import copy

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env

import tfagents_lite as tfl
from tests.envs.probes import Scribe, TensorWalk, Walk


class Nested(tfl.TensorFlowEnv):
    observation_space = spaces.Dict(
        cell=spaces.Discrete(3, start=-1),
        pair=spaces.Tuple([spaces.Box(-9, 9, (), np.float64), spaces.MultiBinary(2)]),
    )
    action_space = spaces.Dict(go=spaces.Discrete(3, start=-1), push=spaces.Box(-1, 1, ()))

    def reset(self, n, random):
        return {"cell": tf.zeros([n], tf.int32), "level": random.uniform([n])}

    def step(self, state, action, random):
        return {"cell": action["go"], "level": action["push"]}, action["push"], action["go"] > 0

    def observe(self, state):
        signs = tf.stack([state["level"] > 0, state["cell"] > 0], 1)
        return {"cell": state["cell"], "pair": (state["level"], signs)}

    def action_mask(self, state):
        return state["cell"][:, None] != [-1, 0, 1]

    def info(self, state):
        return {"level": state["level"]}


def test_it_steps_like_the_same_task_written_for_gymnasium():
    view, twin = TensorWalk().as_gymnasium(), Walk()
    with pytest.raises(gymnasium.error.ResetNeeded):
        view.step(0)
    starts = set()
    for seed in range(12):
        twin.time, twin.position = view.reset(seed=seed)[0]
        starts.add(twin.position)
        ended = False
        while not ended:
            result, expected = (env.step(seed % 2) for env in (view, twin))
            assert (result[0].tolist(), *result[1:]) == (expected[0].tolist(), *expected[1:])
            ended = result[2] or result[3]
    assert starts == {0, 1, 2}


def test_nested_spaces_masks_and_info_come_through():
    env = copy.deepcopy(Nested().as_gymnasium())
    observation, info = env.reset(seed=0)
    assert env.observation_space.contains(observation)
    assert info["action_mask"].tolist() == [1, 0, 1]
    observation, reward, terminated, _, info = env.step({"go": -1, "push": 0.5})
    assert (observation["cell"], observation["pair"][0], info["level"]) == (-1, 0.5, 0.5)
    assert (reward, terminated, info["action_mask"].tolist()) == (0.5, False, [0, 1, 1])


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric|Not able to test)")
@pytest.mark.parametrize("make", [Nested().as_gymnasium, lambda: gymnasium.make("tf/Pendulum-v1")])
def test_gymnasiums_checker_accepts_it(make):
    check_env(make().unwrapped, skip_render_check=True)


@pytest.mark.parametrize(("arguments", "length"), [({}, 200), ({"max_episode_steps": 203}, 203)])
def test_gymnasium_make_sets_the_time_limit(arguments, length):
    env = gymnasium.make("tf/MountainCar-v0", **arguments)
    env.reset(seed=0)
    assert [env.step(1)[3] for _ in range(length)] == [False] * (length - 1) + [True]


def test_an_agent_trains_on_it():
    steps = Scribe(TensorWalk().as_gymnasium(), n_envs=1).collect()
    np.testing.assert_array_equal(steps["rewards"], steps["next_observations"] @ [1, 0.5])
