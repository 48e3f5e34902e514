"""The `tf/` environments against Gymnasium's own."""

import math

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tfagents_lite as tfl
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.ops import Random

# Each state's range, reaching past the walls, goals and angles at which the rules change.
RANGES = {
    "CartPole-v1": [(-2.6, 2.6), (-3, 3), (-0.25, 0.25), (-3, 3)],
    "MountainCar-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "MountainCarContinuous-v0": [(-1.2, 0.6), (-0.07, 0.07)],
    "Pendulum-v1": [(-10, 10), (-8, 8)],
    "Acrobot-v1": [(-math.pi, math.pi)] * 2 + [(-12, 12), (-20, 20)],
}
COUNT = 1000
each_task = pytest.mark.parametrize("task", RANGES)


@each_task
def test_a_step_matches_gymnasiums_from_the_same_state_and_action(task):
    ours, theirs = EnvMaker(f"tf/{task}").tensor_env, gymnasium.make(task).unwrapped
    generator = np.random.default_rng(0)
    low, high = np.transpose(RANGES[task])
    states = generator.uniform(low, high, (COUNT, len(low))).astype("f4")
    if isinstance(theirs.action_space, gymnasium.spaces.Box):
        actions = generator.uniform(-3, 3, (COUNT, 1)).astype("f4")
    else:
        actions = generator.integers(theirs.action_space.n, size=COUNT).astype("i4")
    expected = []
    for state, action in zip(states, actions, strict=True):
        theirs.reset()
        theirs.state = state.astype(np.float64)
        expected.append(theirs.step(action)[:3])
    observations, rewards, endings = map(np.array, zip(*expected, strict=True))

    @tf.function(jit_compile=True, autograph=False)
    def step(state, action):
        state, reward, terminated = ours.step(state, action, Random(0, 0))
        return ours.observe(state), reward, terminated

    found = step(states, actions)
    # At full spin, Acrobot's one long step magnifies rounding a hundredfold and more.
    tolerance = 1e-3 if task == "Acrobot-v1" else 2e-6
    np.testing.assert_allclose(found[0], observations, rtol=tolerance, atol=tolerance)
    assert np.median(np.abs(found[0] - observations)) < 2e-6
    np.testing.assert_allclose(found[1], rewards, rtol=1e-5, atol=1e-6)
    np.testing.assert_array_equal(found[2], endings)
    assert endings.any() == (task != "Pendulum-v1")


@each_task
def test_starting_states_and_time_limits_match_gymnasiums(task):
    ours, theirs = EnvMaker(f"tf/{task}").tensor_env, gymnasium.make(task)
    theirs.reset(seed=0)
    expected = np.array([theirs.reset()[0] for _ in range(4 * COUNT)])
    found = ours.observe(ours.reset(4 * COUNT, Random(0, 0))).numpy()
    levels, spread = [0, 0.1, 0.3, 0.7, 0.9, 1], np.ptp(expected, axis=0)
    gaps = np.quantile(found, levels, axis=0) - np.quantile(expected, levels, axis=0)
    assert (np.abs(gaps) <= 0.06 * spread).all()
    assert ours.max_episode_steps == theirs.spec.max_episode_steps


@each_task
def test_each_one_draws_a_picture(task):
    pytest.importorskip("pygame")
    env = gymnasium.make(f"tf/{task}", render_mode="rgb_array")
    env.reset(seed=0)
    picture = env.render()
    assert picture.shape[2:] == (3,)
    assert np.ptp(picture) > 100


CART_POLE_SETTINGS = {
    "n_envs": 32,
    "rollout_length": 16,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "optimizer": "rmsprop",
    "learning_rate": 1e-3,
    "entropy_weight": 0.0,
    "max_grad_norm": 0.5,
    "hidden": (32, 32),
    "activation": "tanh",
    "layer_norm": False,
    "normalize_advantages": False,
    "normalize_observations": True,
    "normalize_rewards": True,
}


@pytest.mark.long
def test_a_policy_trained_on_the_tensor_cart_pole_solves_gymnasiums():
    agent = tfl.A2C("tf/CartPole-v1", seed=0, **CART_POLE_SETTINGS)
    while agent.fit(50_000, verbose=0).episode_returns.mean() < 498:
        assert agent.steps < 3_000_000
    assert agent.evaluate("CartPole-v1", episodes=10, seed=0).mean >= 475
