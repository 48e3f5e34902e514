import functools

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.utils.env_checker import check_env

import tfagents_lite as tfl
from tfagents_lite.envs import Beacon
from tfagents_lite.envs.tasks.beacon import BEACON, MOVE, NO_OP, SELECT, UNIT
from tfagents_lite.errors import SettingError
from tfagents_lite.spaces import CompositeAction, FeaturePlanes, Position


def find(observation, occupant, on="screen"):
    return tuple(np.argwhere(observation[on][..., 0] == occupant)[0])


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_gymnasiums_checker_and_ours_accept_it():
    check_env(gymnasium.make("tfl/Beacon-v0").unwrapped)
    assert tfl.check_env("tfl/Beacon-v0") == []


def test_the_map_is_not_square_and_has_both_kinds_of_plane():
    screen = Beacon().observation_space["screen"]
    assert screen.shape == (6, 10, 3)
    assert screen.categories == [3, 2, 0]
    observation, _ = Beacon().reset(seed=0)
    assert find(observation, BEACON, "minimap") == tuple(np.array(find(observation, BEACON)) // 2)
    with pytest.raises(SettingError, match="height"):
        Beacon(height=1, width=1)


def test_the_unit_moves_only_once_it_is_selected():
    env = Beacon()
    observation, info = env.reset(seed=0)
    start = find(observation, UNIT)
    run = {**Beacon.optimal_action(observation), "function": MOVE}
    assert info["action_mask"].tolist() == [1, 1, 0]
    for function, available in ((MOVE, 0), (NO_OP, 0), (SELECT, 1), (NO_OP, 1)):
        observation, *_, info = env.step({**run, "function": function})
        assert (find(observation, UNIT), info["action_mask"][MOVE]) == (start, available)
    assert find(env.step(run)[0], UNIT) != start


@functools.cache
def fewest_moves(start, goal):
    """By breadth-first search over every action of the environment itself."""
    env, frontier = Beacon(), {start}
    env.reset(seed=0)
    env._selected = True
    for moves in range(1, 9):
        cells, frontier = frontier, set()
        for cell in cells:
            for row, column, pace in np.ndindex(6, 10, 2):
                env._unit = np.array(cell)
                env.step({"function": MOVE, "target": np.array([row, column]), "pace": pace})
                if tuple(env._unit) == goal:
                    return moves
                frontier.add(tuple(env._unit))


def test_the_scripted_player_takes_the_shortest_way_to_every_beacon():
    env = Beacon()
    observation, _ = env.reset(seed=0)
    observation = env.step(Beacon.optimal_action(observation))[0]
    trip, moves, trips = (find(observation, UNIT), find(observation, BEACON)), 0, []
    for time in range(2, 33):
        action = Beacon.optimal_action(observation)
        assert env.action_space.contains(action)
        observation, reward, terminated, truncated, _ = env.step(action)
        assert (terminated, truncated) == (False, time == 32)
        moves += 1
        if reward:
            assert moves == fewest_moves(*trip)
            trips.append(moves)
            trip, moves = (find(observation, UNIT), find(observation, BEACON)), 0
    assert len(set(trips)) > 1
    assert observation["player"][1] == len(trips)


def test_an_agent_plays_it_with_legal_actions():
    class Strict(Beacon):
        def step(self, action):
            assert self.action_space.contains(action)
            assert self._selected or action["function"] != MOVE
            return super().step(action)

    inputs = {"last_action_input": True, "action_mask_input": True}
    settings = {"n_envs": 2, "rollout_length": 4, "epochs": 1, "batch_size": 8, "hidden": (4,)}
    agent = tfl.PPO(lambda: Strict(steps=2), seed=0, run_eagerly=True, **inputs, **settings)
    assert agent.fit(8, verbose=0).episode_lengths.tolist() == [2] * 4


class Pointing(tfl.TensorFlowEnv):
    """Arm, and then fire at the marked cell of a 2 by 3 map."""

    observation_space = FeaturePlanes({"mark": 2, "armed": "scalar"}, (2, 3))
    action_space = CompositeAction({"arm": [], "fire": ["at"]}, {"at": Position(2, 3)})
    max_episode_steps = 2

    def reset(self, n, random):
        return random.integers([n, 2], [2, 3]), tf.zeros([n])

    def step(self, state, action, random):
        (cell, armed), fired = state, action["function"] == 1
        hit = fired & tf.reduce_all(action["at"] == cell, 1)
        reward = tf.where(fired & (armed == 0), np.nan, tf.cast(hit, tf.float32))
        return (cell, tf.ones_like(armed)), reward, fired

    def observe(self, state):
        cell, armed = state
        mark = tf.one_hot(cell[:, 0], 2)[:, :, None] * tf.one_hot(cell[:, 1], 3)[:, None]
        return tf.stack([mark, armed[:, None, None] + 0 * mark], -1)

    def action_mask(self, state):
        return tf.stack([state[1] >= 0, state[1] > 0], 1)


@pytest.mark.long
def test_planes_and_composite_actions_are_learnt_on_a_tensorflow_environment():
    settings = {"n_envs": 16, "rollout_length": 2, "optimizer": "adam", "learning_rate": 0.003}
    agent = tfl.A2C(Pointing, seed=0, hidden=(16,), gamma=0.9, entropy_weight=0.01, **settings)
    agent.fit(20_000, verbose=0)
    for cell in np.ndindex(2, 3):
        observation = np.zeros((2, 3, 2)) + np.array([0, 1])
        observation[cell][0] = 1
        action = agent.act(observation, action_mask=[1, 1])
        assert (action["function"], tuple(action["at"])) == (1, cell)
