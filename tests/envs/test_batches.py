"""Vector environments of every kind give what single environments give."""

import gc
import multiprocessing

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers.vector import DictInfoToList, RecordEpisodeStatistics

from tests.envs.probes import Scribe, Walk, assert_same
from tfagents_lite.errors import EnvError

NEXT_STEP, SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


class Masked(Walk):
    def info(self):
        return {"action_mask": np.array([1, self.time != 1], np.int8), "position": self.position}


class MaskedByMethod(Walk):
    def action_masks(self):
        return [True, self.time != 1]


class Overwriting(Masked):
    def __init__(self):
        self.buffer = np.zeros(2, np.float32)

    def observe(self):
        self.buffer[:] = self.time, self.position
        return self.buffer


@pytest.fixture(scope="module")
def singles():
    agent = Scribe(Masked, info_keys=["position"])
    return agent.collect(), agent.history


def assert_matches(singles, env):
    agent = Scribe(env, info_keys=["position"])
    assert_same(agent.collect(), singles[0])
    assert_same(agent.history.episode_returns, singles[1].episode_returns)
    assert_same(agent.history.episode_info, singles[1].episode_info)


def test_single_environments_give_true_final_observations_and_flags(singles):
    steps, history = singles
    (time, position), (next_time, next_position) = (
        np.moveaxis(steps[name], -1, 0) for name in ("observations", "next_observations")
    )
    assert_same(next_time, time + 1)
    assert_same(next_position, position + steps["actions"][..., 0])
    assert_same(steps["rewards"], next_time + 0.5 * next_position)
    assert_same(steps["terminated"], next_position == 3)
    assert_same(steps["truncated"], (next_time == 4) & (next_position < 3))
    assert_same(steps["first"], time == 0)
    assert_same(steps["next_mask"][..., 1], next_time != 1)
    assert steps["truncated"].any()
    assert_same(history.episode_lengths, next_time[steps["terminated"] + steps["truncated"] > 0])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("kind", [SyncVectorEnv, AsyncVectorEnv])
def test_every_autoreset_mode_matches_single_environments(singles, kind, mode):
    env = kind([Masked] * 2, autoreset_mode=mode)
    assert_matches(singles, env)
    env.close()


@pytest.mark.parametrize("mode", [SAME_STEP, AutoresetMode.DISABLED])
@pytest.mark.parametrize("wrapper", [RecordEpisodeStatistics, DictInfoToList])
def test_wrapped_vector_environments_match_too(singles, wrapper, mode):
    assert_matches(singles, wrapper(SyncVectorEnv([Masked] * 2, autoreset_mode=mode)))


def test_a_final_observation_survives_the_reset_that_overwrites_it(singles):
    assert_matches(singles, Overwriting)
    assert_matches(singles, SyncVectorEnv([Overwriting] * 2, autoreset_mode=SAME_STEP))


@pytest.mark.parametrize(
    "make",
    [
        lambda: VectorWrapper(SyncVectorEnv([Walk] * 2)),
        lambda: AsyncVectorEnv([Walk] * 2, shared_memory=False),
    ],
)
def test_a_step_spent_on_a_reset_is_marked_and_left_out_of_episodes(make):
    with Scribe(make) as agent:
        steps = agent.collect()
    time, next_time = steps["observations"][..., 0], steps["next_observations"][..., 0]
    assert (next_time == 0).any()
    assert_same(steps["valid"], next_time == time + 1)
    ends = (steps["terminated"] + steps["truncated"]) * steps["valid"] > 0
    assert_same(agent.history.episode_lengths, next_time[ends])


def test_an_environments_own_vector_class_gives_whole_episodes():
    env = gymnasium.make_vec("CartPole-v1", 2, max_episode_steps=5)
    agent = Scribe(env)
    assert agent.collect()["valid"][:, 0].tolist() == ([1] * 5 + [0]) * 5 + [1, 1]
    assert agent.history.episode_returns.tolist() == [5] * 10
    assert agent.evaluate(episodes=3).returns.tolist() == [5] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: SyncVectorEnv([MaskedByMethod] * 2, autoreset_mode=SAME_STEP),
        lambda: AsyncVectorEnv([lambda: gymnasium.Wrapper(MaskedByMethod())] * 2),
    ],
)
def test_mask_methods_are_reached_inside_vector_environments(singles, make):
    with Scribe(make) as agent:
        assert_same(agent.collect(), singles[0])


def test_a_mask_method_that_cannot_give_the_last_mask_is_refused():
    env = VectorWrapper(SyncVectorEnv([MaskedByMethod] * 2, autoreset_mode=SAME_STEP))
    with pytest.raises(EnvError, match=r"SAME_STEP.*info"):
        Scribe(env)


def test_one_environment_twice_in_a_vector_is_refused():
    env = Walk()
    with pytest.raises(EnvError, match="same environment twice"):
        Scribe(SyncVectorEnv([lambda: env] * 2))


class Breaking(Walk):
    def step(self, action):
        raise KeyError("the simulator fell over")


@pytest.mark.filterwarnings("ignore:.*ERROR")
def test_an_error_in_a_subprocess_reaches_the_caller_and_nothing_is_left_running():
    before = set(multiprocessing.active_children())
    agent = Scribe(lambda: AsyncVectorEnv([Breaking, Walk]))
    with agent, pytest.raises(KeyError, match="fell over"):
        agent.fit(1, verbose=0)
    assert set(multiprocessing.active_children()) <= before


def test_a_borrowed_vector_environment_keeps_its_pipes_open():
    env = VectorWrapper(AsyncVectorEnv([Walk] * 2))
    agent = Scribe(env)
    assert len(agent.evaluate(episodes=3).returns) == 3
    gc.collect()
    assert agent.collect()["rewards"].any()
    env.close()
