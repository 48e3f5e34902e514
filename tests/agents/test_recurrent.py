import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import forward_returns, softmax, train
from tests.agents.known_envs import Scripted, random_steps, together

LENGTH = 5


def make(kind, **settings):
    envs = [Scripted(random_steps(seed)) for seed in (0, 1)]
    agent = kind(together(envs), **{**by_hand.ACTOR_CRITIC, "rollout_length": LENGTH, **settings})
    by_hand.scramble(agent.network)
    return agent, envs


def look(agent, observation, memory, last_action):
    """One step of the network: the policy, the value and the next memory."""
    inputs = np.eye(4, dtype=np.float32)[[observation]]
    if agent.last_action_input:
        taken = np.float32([np.arange(3) == last_action])
        inputs = {"observation": inputs, "last_action": taken}
    outputs = agent.network(inputs, state=memory)
    policy = softmax(outputs["policy"].numpy()[0].astype(np.float64))
    return policy, float(outputs["value"][0]), outputs["state"]


def replay_stepwise(agent, env):
    """Policies, values and bootstrap values of all that the agent has played, one step a call."""
    memory, last_action, rows = None, None, []
    for step, action in zip(env.steps, env.actions, strict=False):
        policy, value, memory = look(agent, step.state, memory, last_action)
        rows.append((policy, value, look(agent, step.following, memory, action)[1]))
        ended = step.terminated or step.truncated
        memory, last_action = (None, None) if ended else (memory, action)
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (tfl.A2C, {"recurrent": "gru", "recurrent_units": (3,), "last_action_input": True}),
        (tfl.A2C, {"recurrent": "lstm", "recurrent_units": (3, 2), "shared_trunk": True}),
        (tfl.PPO, {"recurrent": "gru", "recurrent_units": (3,), "epochs": 1, "batch_size": LENGTH}),
    ],
    ids=["A2C-gru", "A2C-lstm", "PPO"],
)
def test_learning_sees_the_memory_that_acting_had(kind, settings):
    """Across rollouts, from the learned state after each end, and before the reset at a cut."""
    agent, envs = make(kind, learning_rate=0.0, **settings)
    before = by_hand.flat_weights(agent)
    reported = [train(agent) for _ in range(2)]
    assert (by_hand.flat_weights(agent) == before).all()
    played = [replay_stepwise(agent, env) for env in envs]
    for start, metrics in zip((0, LENGTH), reported, strict=True):
        window, errors, entropies = slice(start, start + LENGTH), [], []
        for env, (policies, values, following) in zip(envs, played, strict=True):
            errors.append(forward_returns(env.steps[window], following[window]) - values[window])
            entropies.append(stats.entropy(policies[window], axis=-1))
        assert metrics["value_loss"] == pytest.approx(np.mean(np.square(errors)), rel=1e-4)
        assert metrics["entropy"] == pytest.approx(np.mean(entropies), rel=1e-4)


def test_policy_carries_memory_until_it_is_reset():
    agent, _ = make(tfl.A2C, recurrent="lstm", recurrent_units=(8,))
    by_hand.scramble(agent.network, spread=2.0)
    observations, memory, wanted = [0, 1, 0, 0, 2, 0, 3, 0, 1, 1, 0, 2], None, []
    for observation in observations:
        probabilities, _, memory = look(agent, observation, memory, None)
        wanted.append(probabilities.argmax())
    assert len(set(zip(observations, wanted, strict=True))) > 4, "memory must matter"
    policy = agent.policy()
    for _ in range(2):
        assert [policy(observation) for observation in observations] == wanted
        policy.reset()


def test_the_initial_state_is_learned():
    agent, _ = make(tfl.A2C, recurrent="gru", recurrent_units=(3,))
    initial = [weight for weight in agent.network.weights if weight.name == "initial"]
    before = np.array([weight.numpy() for weight in initial])
    train(agent)
    assert initial
    assert (np.array([weight.numpy() for weight in initial]) != before).all()


def test_the_natural_gradient_compiles_with_memory_and_keeps_its_distance():
    optimizer = tfl.optimizers.NaturalGradient(target_distance=1e-4, kl_scale=3.0)
    settings = {"recurrent": "gru", "recurrent_units": (3,), "shared_trunk": True}
    settings |= {"optimizer": optimizer, "learning_rate": None, "rollout_length": 2}
    agent, envs = make(tfl.A2C, run_eagerly=False, **settings)
    old_weights = agent.network.get_weights()
    train(agent)
    after = [replay_stepwise(agent, env) for env in envs]
    agent.network.set_weights(old_weights)
    distances = []
    for env, (policies, values, _) in zip(envs, after, strict=True):
        old_policies, old_values, _ = replay_stepwise(agent, env)
        kl = stats.entropy(old_policies, policies, axis=-1)
        distances.append((values - old_values) ** 2 + 3.0 * kl)
    assert np.mean(distances) == pytest.approx(1e-4, rel=0.1)


class Recall(tfl.TensorFlowEnv):
    """A cue of ±1, then three blank steps, on the last of which the action must name it."""

    observation_space, action_space = spaces.Box(-1.0, 1.0, (2,)), spaces.Discrete(2)

    def reset(self, n, random):
        return random.integers([n], 2), tf.zeros([n], tf.int32)

    def observe(self, state):
        cue, time = state
        shown = tf.where(time == 0, 2 * cue - 1, 0), tf.cast(time == 3, tf.int32)
        return tf.cast(tf.stack(shown, 1), tf.float32)

    def step(self, state, action, random):
        cue, time = state
        return (cue, time + 1), tf.cast((time == 3) & (action == cue), tf.float32), time == 3


@pytest.mark.parametrize(
    ("settings", "wanted"), [({"recurrent": "gru", "recurrent_units": (8,)}, 1.0), ({}, 0.5)]
)
@pytest.mark.long
def test_only_an_agent_with_memory_recalls_a_cue(settings, wanted):
    # Rollouts of 6 cut every third episode of 4 in two.
    fixed = {"n_envs": 32, "rollout_length": 6, "optimizer": "adam", "learning_rate": 0.01}
    fixed |= {"shared_trunk": True, "run_eagerly": False}
    agent = tfl.A2C(Recall(), **{**by_hand.ACTOR_CRITIC, **fixed, **settings})
    returns = agent.fit(100_000, verbose=0).episode_returns
    assert returns[-3000:].mean() == pytest.approx(wanted, abs=0.04)
