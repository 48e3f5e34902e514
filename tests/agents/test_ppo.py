import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import descend, experience, gradient, softmax, table, train
from tests.agents.known_envs import Scripted, random_steps, together

LENGTH, RATE, CLIP = 9, 0.4, 0.1


def make(**settings):
    envs = [Scripted(random_steps(seed)) for seed in (0, 1)]
    fixed = {"rollout_length": LENGTH, "batch_size": 2 * LENGTH, "clip_ratio": CLIP, "epochs": 6}
    fixed = {**by_hand.ACTOR_CRITIC, **fixed, "learning_rate": RATE, "gae_lambda": 0.8}
    agent = tfl.PPO(together(envs), **{**fixed, **settings})
    by_hand.scramble(agent.network)
    return agent, envs


def epochs_by_hand(agent, envs, old_policy, old_values):
    """Yields the policy, the values and their ratios to the old policy, before each epoch."""
    states, actions, returns = experience(envs, old_values, slice(LENGTH), None, agent.gae_lambda)
    advantages = returns - old_values[states]
    advantages = stats.zscore(advantages) if agent.normalize_advantages else advantages

    def ratios(logits):
        return softmax(logits)[states, actions] / old_policy[states, actions]

    def policy_loss(logits):
        # A ratio earns nothing beyond the clip in the direction that its advantage favours.
        r = ratios(logits)
        counted = np.where(advantages > 0, np.minimum(r, 1 + CLIP), np.maximum(r, 1 - CLIP))
        entropy = stats.entropy(softmax(logits)[states], axis=-1)
        return -np.mean(counted * advantages + agent.entropy_weight * entropy)

    def value_loss(values):
        return agent.value_weight * np.mean((values[states] - returns) ** 2)

    logits, values = np.log(old_policy), old_values
    while True:
        yield softmax(logits), values, ratios(logits)
        logits = descend(logits, gradient(policy_loss, logits), agent.learning_rate)
        values = descend(values, gradient(value_loss, values), agent.learning_rate)


def run(**settings):
    agent, envs = make(**settings)
    before = table(agent.action_probabilities), table(agent.value)
    metrics = train(agent)
    epochs = epochs_by_hand(agent, envs, *before)
    return agent, metrics, [next(epochs) for _ in range(agent.epochs + 1)]


def kl_estimate(ratios):
    return np.mean(ratios - 1 - np.log(ratios))


@pytest.mark.parametrize("settings", [{}, {"normalize_advantages": True, "entropy_weight": 0.2}])
def test_epochs_descend_the_clipped_objective_against_the_old_policy(settings):
    agent, metrics, epochs = run(**settings)
    policy, values, _ = epochs.pop()
    assert_allclose(table(agent.action_probabilities), policy, atol=1e-4)
    assert_allclose(table(agent.value), values, atol=1e-4)
    clipped = np.mean([np.abs(ratios - 1) > CLIP for _, _, ratios in epochs])
    assert clipped > 0.1
    assert metrics["clip_fraction"] == pytest.approx(clipped, abs=1e-5)
    assert metrics["kl"] == pytest.approx(np.mean([kl_estimate(e[2]) for e in epochs]), abs=1e-5)


def test_no_step_is_taken_once_the_kl_passes_its_limit():
    agent, metrics, epochs = run(target_kl=0.001, learning_rate=0.1, epochs=12)
    taken = next(i for i, (_, _, ratios) in enumerate(epochs) if kl_estimate(ratios) > 0.0015)
    assert 1 < taken < 12
    assert_allclose(table(agent.action_probabilities), epochs[taken][0], atol=1e-5)
    assert_allclose(table(agent.value), epochs[taken][1], atol=1e-5)
    assert metrics["updates"] == taken


def test_the_lateness_of_an_overlapped_policy_does_not_count_towards_the_kl():
    settings = {"n_envs": 2, "rollout_length": 8, "hidden": (4,), "epochs": 1, "seed": 0}
    agent = tfl.PPO("CartPole-v1", overlap=True, learning_rate=0.3, **settings)
    assert agent.target_kl == tfl.PPO.declared["target_kl"].default
    metrics = agent.fit(64, verbose=0).metrics
    assert metrics["kl"].max() > 1.5 * agent.target_kl  # so the policy that acted was far behind
    assert metrics["updates"].sum() == 4


def test_the_policy_stays_as_it_is_until_there_is_a_reward():
    steps = [step._replace(reward=0.0) for step in random_steps(0, LENGTH)] + random_steps(1)
    settings = {"normalize_advantages": True, "normalize_rewards": True, "rollout_length": LENGTH}
    settings["entropy_weight"] = 0.1
    agent = tfl.PPO(Scripted(steps), **by_hand.ACTOR_CRITIC | settings)
    by_hand.scramble(agent.network)
    first = table(agent.action_probabilities)
    train(agent)
    assert_allclose(table(agent.action_probabilities), first)
    train(agent)
    assert np.abs(table(agent.action_probabilities) - first).max() > 0.01


def test_an_epochs_minibatches_hold_every_step_once():
    """At a small rate, three minibatches add up to three times the whole batch's step."""
    agent, metrics, epochs = run(batch_size=6, epochs=1, learning_rate=1e-3)
    assert metrics["updates"] == 3
    (policy, values, _), (next_policy, next_values, _) = epochs
    assert_allclose(table(agent.value) - values, 3 * (next_values - values), rtol=0.03, atol=2e-5)
    moved = table(agent.action_probabilities) - policy
    assert_allclose(moved, 3 * (next_policy - policy), rtol=0.03, atol=5e-6)
