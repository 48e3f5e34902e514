import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import RATE, experience, softmax, table, train
from tests.agents.known_envs import Scripted, Step, random_steps

LENGTH, DAMPING, KL_SCALE, DISTANCE = 12, 0.05, 3.0, 1e-4
SETTINGS = {
    tfl.A2C: {**by_hand.ACTOR_CRITIC, "rollout_length": LENGTH},
    tfl.NStepQ: {**by_hand.NSTEP, "rollout_length": LENGTH, "target_update_every": None},
}
FEATURES = np.column_stack([np.eye(4), np.ones(4)])  # each state's one-hot code, and the bias


def make(kind, steps, distance, **settings):
    optimizer = tfl.optimizers.NaturalGradient(RATE, distance, DAMPING, 20, KL_SCALE)
    env = Scripted(steps)
    agent = kind(
        env, **{**SETTINGS[kind], "optimizer": optimizer, "learning_rate": None, **settings}
    )
    by_hand.scramble(agent.network)
    return agent, env


def dense_step(states, output_slopes, output_curvatures):
    """The change of a table of outputs, from each sample's gradient and Hessian in its outputs."""
    x = FEATURES[states]
    slope = np.mean([np.kron(*pair) for pair in zip(x, output_slopes, strict=True)], 0)
    pairs = zip(x, output_curvatures, strict=True)
    curvature = np.mean([np.kron(np.outer(row, row), block) for row, block in pairs], 0)
    direction = np.linalg.solve(curvature + DAMPING * np.eye(len(slope)), slope)
    return -RATE * FEATURES @ direction.reshape(5, -1)


def test_a2c_steps_along_the_dense_solution():
    agent, env = make(tfl.A2C, random_steps(0), None)
    policy, values = table(agent.action_probabilities), table(agent.value)
    train(agent)
    states, actions, returns = experience([env], values, slice(LENGTH))
    errors = (values[states] - returns)[:, None]
    moved = dense_step(states, errors, [[[2.0]]] * LENGTH)
    assert_allclose(table(agent.value), values + moved[:, 0], atol=1e-4)
    fishers = [KL_SCALE * (np.diag(p) - np.outer(p, p)) for p in policy[states]]
    moved = dense_step(states, errors * (np.eye(3)[actions] - policy[states]), fishers)
    assert_allclose(table(agent.action_probabilities), softmax(np.log(policy) + moved), atol=1e-4)


def test_nstep_q_steps_along_the_dense_solution():
    agent, env = make(tfl.NStepQ, random_steps(0), None)
    q = table(agent.q_values)
    train(agent)
    states, actions, returns = experience([env], q.max(-1), slice(LENGTH))
    slopes = 2 * (q[states, actions] - returns)[:, None] * np.eye(3)[actions]
    wanted = q + dense_step(states, slopes, [2 * np.eye(3)] * LENGTH)
    assert_allclose(table(agent.q_values), wanted, atol=1e-4)


@pytest.mark.parametrize("reward_scale", [1.0, 1e4])
def test_a2c_moves_its_outputs_by_the_target_distance(reward_scale):
    steps = [step._replace(reward=reward_scale * step.reward) for step in random_steps(0)]
    agent, _ = make(tfl.A2C, steps, DISTANCE, hidden=(8,), activation="tanh")
    policy, values = table(agent.action_probabilities), table(agent.value)
    train(agent)
    kl = stats.entropy(policy, table(agent.action_probabilities), axis=-1)
    distances = (table(agent.value) - values) ** 2 + KL_SCALE * kl
    states = [step.state for step in steps[:LENGTH]]
    assert distances[states].mean() == pytest.approx(DISTANCE, rel=0.05)


def test_nstep_q_moves_its_outputs_by_the_target_distance():
    steps = random_steps(0)
    agent, _ = make(tfl.NStepQ, steps, DISTANCE, hidden=(8,), activation="tanh")
    q = table(agent.q_values)
    train(agent)
    changes = (table(agent.q_values) - q)[[step.state for step in steps[:LENGTH]]]
    assert 3 * np.mean(changes**2) == pytest.approx(DISTANCE, rel=0.05)


@pytest.mark.parametrize("kind", SETTINGS)
def test_a_zero_gradient_gives_a_zero_step(kind):
    agent, _ = make(kind, [Step(0, 0.0, 0)], DISTANCE)
    by_hand.scramble(agent.network, spread=0)
    assert train(agent)["gradient_norm"] == 0
    assert not by_hand.flat_weights(agent).any()
