"""Whole compiled training runs, against values from linear algebra."""

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Tabular

GAMMA, STEPS, TOLERANCE = 0.8, 1_600_000, 0.06
# State 0 pays 1 for ever, and only the time limit ends it. States 1 to 3 wander until they reach 4.
CHAIN = np.array([
    [1.0, 0.0, 0.0, 0.0, 0.0],
    [0.0, 0.2, 0.8, 0.0, 0.0],
    [0.0, 0.3, 0.0, 0.6, 0.1],
    [0.0, 0.5, 0.0, 0.2, 0.3],
    [0.0, 0.0, 0.0, 0.0, 1.0],
])  # fmt: skip
REWARDS = np.array([1.0, -1.0, 0.5, 2.0, 0.0])
COMPILED = {
    "gamma": GAMMA,
    "n_envs": 32,
    "optimizer": "adam",
    "learning_rate": tfl.schedules.Linear(0.02, 0.0, STEPS),
    "run_eagerly": False,
}
ROLLOUTS = {**COMPILED, "rollout_length": 4}
TARGET = {"target_update_every": 1, "tau": 0.1}
REPLAY = {**COMPILED, **TARGET, "train_every": 4, "buffer_size": STEPS, "batch_size": 128}
AGENTS = {
    "A2C": {**by_hand.ACTOR_CRITIC, **ROLLOUTS, "n_envs": 128, "normalize_rewards": True},
    "PPO": {**by_hand.ACTOR_CRITIC, **ROLLOUTS, "gae_lambda": 0.8, "epochs": 2, "batch_size": 64},
    "DQN": {**by_hand.DQN, **REPLAY, "n_step": 3, "normalize_rewards": True},
    "NStepQ": {**by_hand.NSTEP, **ROLLOUTS, **TARGET, "bootstrap": "sarsa", "n_step": 2},
    "GaussianQ": {**by_hand.NSTEP, **ROLLOUTS, **TARGET},
    # With next to no entropy bonus, SAC's soft values are plain ones.
    "SAC": {**by_hand.REPLAY, **REPLAY, "initial_alpha": 1e-6, "target_entropy": -100.0}
    | {"normalize_rewards": True},
}


class Chain(Tabular):
    """Actions change nothing, so every agent must learn the same values."""

    def __init__(self, action_space):
        super().__init__(CHAIN[:, None], REWARDS[:, None], starts=[0, 1, 2], terminal=[4], limit=3)
        self.action_space = action_space

    def step(self, state, action, random):
        return super().step(state, tf.zeros_like(state), random)


@pytest.fixture(scope="module", params=AGENTS)
def values(request):
    space = spaces.Box(-1.0, 1.0, (1,)) if request.param == "SAC" else spaces.Discrete(2)
    agent = getattr(tfl, request.param)(Chain(space), **AGENTS[request.param])
    agent.fit(STEPS, verbose=0)
    return by_hand.table(agent.value)


@pytest.mark.long(but="A2C")
def test_reward_1_under_a_time_limit_is_worth_its_endless_sum(values):
    assert values[0] == pytest.approx(1 / (1 - GAMMA), abs=TOLERANCE)


@pytest.mark.long(but="A2C")
def test_values_solve_the_bellman_equation(values):
    wanted = np.linalg.solve(np.eye(5) - GAMMA * CHAIN, REWARDS)
    assert_allclose(values[1:], wanted[1:4], atol=TOLERANCE)


@pytest.mark.parametrize(
    ("kind", "scale", "settings"),
    [
        (
            tfl.DQN,
            1000,
            {**by_hand.DQN, **REPLAY, "double_q": True, "dueling": True, "target_norm": "running"}
            | {"prioritized": True, "priority_beta": 1.0},
        ),
        (
            tfl.NStepQ,
            1,
            {**by_hand.NSTEP, **ROLLOUTS, **TARGET, "n_step": 1, "advantage_learning": 0.5},
        ),
    ],
    ids=["DQN", "NStepQ"],
)
@pytest.mark.long
def test_q_values_match_value_iteration_over_legal_actions(kind, scale, settings):
    generator = np.random.default_rng(0)
    transitions = generator.dirichlet(np.ones(5), (5, 3))
    rewards = generator.normal(size=(5, 3))
    legal = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1], [1, 0, 1], [0, 0, 0]], bool)
    env = Tabular(transitions, scale * rewards, starts=[0, 1], terminal=[4], legal=legal, limit=6)
    agent = kind(env, **settings)
    # Illegal actions are never trained, so they keep a value that would show in any target.
    head = agent.network.get_layer("q_head")
    head.set_weights([np.where(legal, 0.0, 5.0), np.zeros(3)])
    agent.fit(STEPS, verbose=0)
    wanted = np.zeros((5, 3))
    for _ in range(200):
        best = np.append(np.where(legal, wanted, -np.inf).max(-1)[:4], 0.0)
        wanted = rewards + GAMMA * transitions @ best
    found = np.array([agent.q_values(state, action_mask=legal[state]) for state in range(4)])
    assert_allclose(found[legal[:4]] / scale, wanted[legal], atol=TOLERANCE)
