"""A seed fixes a run, whatever else goes on around it."""

import os
import random
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tfagents_lite as tfl
from tests.agents.by_hand import flat_weights
from tests.agents.known_envs import Bandit, Scripted, random_steps

STEPS = 2400


def dropout_network():
    return keras.Sequential([keras.layers.Dense(8, "tanh"), keras.layers.Dropout(0.2)])


def make_agents():
    """One agent per runner, between them using every source of randomness."""
    falling = tfl.schedules.Linear(1e-2, 1e-3, STEPS)
    shared = {"seed": 5, "n_envs": 2, "learning_rate": falling, "normalize_observations": True}
    replay = {"train_every": 4, "learning_starts": 100, "buffer_size": 500, "batch_size": 8}
    return {
        "gymnasium": tfl.A2C("CartPole-v1", rollout_length=4, network=dropout_network, **shared),
        "compiled": tfl.DQN("tf/CartPole-v1", hidden=(8,), **replay, **shared),
    }


def outcome(agent):
    return np.concatenate([flat_weights(agent), agent.history.episode_returns])


def save_plain_runs(path):
    agents = make_agents()
    for agent in agents.values():
        agent.fit(STEPS, verbose=0)
    np.savez(path, **{name: outcome(agent) for name, agent in agents.items()})


class Meddler(tfl.callbacks.Callback):
    def on_period(self, logs):
        self.agent.act(np.zeros(4), explore=True)
        self.agent.value(np.ones(4))
        random.random(), np.random.random(), keras.random.normal([2])


@pytest.mark.filterwarnings("ignore:This fit ends before learning starts")
@pytest.mark.long
def test_a_disturbed_run_in_pieces_equals_a_plain_one_in_another_process(tmp_path):
    code = f"import sys, {__name__} as runs; runs.save_plain_runs(sys.argv[1])"
    subprocess.run(
        [sys.executable, "-c", code, tmp_path / "plain.npz"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "123"},
        check=True,
        timeout=600,
    )
    keras.layers.Dense(3).build((None, 3))
    agents = make_agents()
    # The agents take turns, so each also has another one training in its pauses.
    for steps in (1, 792, 1600):
        for name, agent in agents.items():
            callbacks = [Meddler(every=300), tfl.callbacks.Evaluate(every=1000, episodes=2)]
            agent.fit(steps, callbacks=callbacks, log_dir=tmp_path / name, verbose=0)
            agent.evaluate(episodes=1)
    with np.load(tmp_path / "plain.npz") as plain:
        for name, agent in agents.items():
            assert agent.steps == STEPS
            assert_array_equal(outcome(agent), plain[name], err_msg=name)


@pytest.mark.parametrize("name", ["A2C", "PPO", "DQN", "NStepQ", "GaussianQ", "SAC"])
def test_two_fits_equal_one(name):
    settings = {"seed": 0, "n_envs": 2, "hidden": (4,), "run_eagerly": True}
    settings |= {"learning_rate": tfl.schedules.Linear(0.1, 0.0, 12), "normalize_rewards": True}
    if name in ("DQN", "SAC"):
        settings |= {"train_every": 2, "updates_per_train": 1, "learning_starts": 4}
    else:
        settings |= {
            "rollout_length": 2,
            **({"epochs": 1, "batch_size": 2} if name == "PPO" else {}),
        }
    env = "Pendulum-v1" if name == "SAC" else "CartPole-v1"
    whole, pieces = (getattr(tfl, name)(env, **settings) for _ in range(2))
    start = flat_weights(whole)
    whole.fit(8, verbose=0)
    pieces.fit(1, verbose=0)
    keras.utils.set_random_seed(1)
    pieces.fit(4, verbose=0)
    assert (flat_weights(whole) != start).any()
    assert_array_equal(flat_weights(pieces), flat_weights(whole))


def test_neighbouring_seeds_share_no_weights_and_no_environment_seeds():
    used, weights = [], []
    for seed in (0, 1):
        envs = []

        def make_env(envs=envs):
            envs.append(Scripted(random_steps(0)))
            return envs[-1]

        agent = tfl.NStepQ(make_env, seed=seed, n_envs=8, rollout_length=1, run_eagerly=True)
        weights.append(agent.network.get_weights()[0])
        agent.fit(1, verbose=0)
        used += [[s for s in env.seeds if s is not None][-1] for env in envs if env.actions]
    assert len(set(used)) == 16
    assert (weights[0] != weights[1]).all()


def test_neighbouring_seeds_share_no_random_numbers_in_tensorflow_environments():
    env, returns = Bandit(Scripted([]).action_space, lambda action, noise: noise), []
    for seed in (0, 1):
        agent = tfl.NStepQ(env, seed=seed, hidden=(), n_envs=8, rollout_length=2, run_eagerly=True)
        returns += agent.fit(32, verbose=0).episode_returns.tolist()
    assert len(set(returns)) == 64


def test_an_agent_without_a_seed_records_one_that_repeats_it():
    first, second = (tfl.A2C("CartPole-v1", hidden=(4,)) for _ in range(2))
    assert first.seed != second.seed
    again = tfl.A2C("CartPole-v1", hidden=(4,), seed=first.seed)
    assert_array_equal(flat_weights(again), flat_weights(first))


def test_global_generators_are_left_alone():
    python_state, numpy_state = random.getstate(), np.random.get_state()
    settings = {"n_envs": 2, "rollout_length": 2, "network": dropout_network, "run_eagerly": True}
    tfl.A2C("CartPole-v1", seed=0, **settings).fit(1, verbose=0)
    assert random.getstate() == python_state
    np.testing.assert_equal(np.random.get_state(), numpy_state)
