import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose
from scipy import stats

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import descend, experience, gradient, softmax, table, train
from tests.agents.known_envs import Bandit, Scripted, random_steps, together

LENGTH = 9
FIRST, SECOND = slice(0, LENGTH), slice(LENGTH, 2 * LENGTH)
LEGAL = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1], [0, 0, 1]])


def make(legal=None, action_space=None, **settings):
    envs = [Scripted(random_steps(seed), legal, action_space) for seed in (0, 1)]
    agent = tfl.A2C(
        together(envs), **{**by_hand.ACTOR_CRITIC, "rollout_length": LENGTH, **settings}
    )
    by_hand.scramble(agent.network)
    return agent, envs


class Oracle:
    """The loss of one rollout as a function of a table of logits and a table of values."""

    def __init__(self, agent, legal=None):
        self._agent, self._legal = agent, np.ones((4, 3)) if legal is None else legal
        unmasked = {} if legal is None else {"action_mask": np.ones(3, bool)}
        floored = table(agent.action_probabilities, **unmasked)
        self.logits, self.values = np.log(floored - agent.epsilon / 3), table(agent.value)

    def policy(self, logits):
        uniform, floor = self._legal / self._legal.sum(-1, keepdims=True), self._agent.epsilon
        return (1 - floor) * softmax(np.where(self._legal, logits, -np.inf)) + floor * uniform

    def parts(self, envs, window, logits, values):
        agent = self._agent
        states, actions, returns = experience(
            envs, self.values, window, agent.n_step, agent.gae_lambda
        )
        errors = returns - self.values[states]
        advantages = stats.zscore(errors) if agent.normalize_advantages else errors
        policy = self.policy(logits)
        parts = {
            "policy_loss": -np.mean(advantages * np.log(policy[states, actions])),
            "value_loss": np.mean((returns - values[states]) ** 2),
            "entropy": np.mean(stats.entropy(policy[states], axis=-1)),
            "explained_variance": max(-1, 1 - errors.var() / returns.var()),
        }
        critic, bonus = agent.value_weight * parts["value_loss"], parts["entropy"]
        return {**parts, "loss": parts["policy_loss"] + critic - agent.entropy_weight * bonus}

    def slopes(self, envs, window=FIRST):
        return (
            gradient(lambda x: self.parts(envs, window, x, self.values)["loss"], self.logits),
            gradient(lambda x: self.parts(envs, window, self.logits, x)["loss"], self.values),
        )

    def check(self, logits, values):
        after = Oracle(self._agent, None if self._legal.all() else self._legal)
        assert_allclose(softmax(after.logits), softmax(logits), atol=1e-5)
        assert_allclose(after.values, values, atol=1e-5)


def weight_norms(slopes):
    """Of the policy's kernel and bias, then the value's."""
    return np.array([np.linalg.norm(part) for s in slopes for part in (s, s.sum(0))])


@pytest.mark.parametrize(
    ("legal", "settings"),
    [
        (None, {}),
        (None, {"n_step": 2, "value_weight": 0.2}),
        (None, {"gae_lambda": 0.7, "entropy_weight": 0.3}),
        (None, {"gae_lambda": 0.7, "n_step": 3, "normalize_advantages": True}),
        (LEGAL, {"entropy_weight": 0.3}),
        (LEGAL, {"entropy_weight": 0.3, "epsilon": 0.2}),
    ],
    ids=["plain", "n_step", "gae", "standardised", "masked", "floor"],
)
def test_an_update_descends_the_loss_and_reports_its_parts(legal, settings):
    agent, envs = make(legal, **settings)
    oracle = Oracle(agent, legal)
    metrics = train(agent)
    slopes = oracle.slopes(envs)
    oracle.check(descend(oracle.logits, slopes[0]), descend(oracle.values, slopes[1]))
    wanted = oracle.parts(envs, FIRST, oracle.logits, oracle.values)
    wanted["gradient_norm"] = np.linalg.norm(weight_norms(slopes))
    assert {name: metrics[name] for name in wanted} == pytest.approx(wanted, abs=1e-4)


def test_the_norm_is_reported_unclipped_and_the_step_is_clipped():
    agent, envs = make(max_grad_norm=0.05)
    oracle = Oracle(agent)
    metrics = train(agent)
    slopes = oracle.slopes(envs)
    norm = np.linalg.norm(weight_norms(slopes))
    assert metrics["gradient_norm"] == pytest.approx(norm, rel=1e-4)
    rate = by_hand.RATE * 0.05 / norm
    oracle.check(descend(oracle.logits, slopes[0], rate), descend(oracle.values, slopes[1], rate))


def test_per_variable_clipping_limits_each_weight_alone():
    agent, envs = make(max_grad_norm=0.2, grad_clipping="per_variable")
    oracle, before = Oracle(agent), agent.network.get_weights()
    train(agent)
    norms = weight_norms(oracle.slopes(envs))
    assert norms.min() < 0.2 < norms.max()
    moved = [
        np.linalg.norm(a - b) for a, b in zip(agent.network.get_weights(), before, strict=True)
    ]
    assert_allclose(sorted(moved), by_hand.RATE * np.sort(np.minimum(norms, 0.2)), rtol=1e-3)


def test_accumulating_applies_the_sum_of_gradients_and_then_starts_afresh():
    agent, envs = make(accumulate=2, rollout_length=5)
    for start in (0, 10):
        oracle = Oracle(agent)
        train(agent)
        oracle.check(oracle.logits, oracle.values)
        train(agent)
        one, two = (oracle.slopes(envs, slice(t, t + 5)) for t in (start, start + 5))
        oracle.check(
            descend(oracle.logits, one[0] + two[0]), descend(oracle.values, one[1] + two[1])
        )


def test_the_learning_rate_follows_its_schedule_in_environment_steps():
    agent, envs = make(learning_rate=tfl.schedules.Linear(0.2, 0.0, 8 * LENGTH))
    for window, rate in ((FIRST, 0.2), (SECOND, 0.15)):
        oracle = Oracle(agent)
        assert train(agent)["learning_rate"] == pytest.approx(rate)
        policy, value = oracle.slopes(envs, window)
        oracle.check(descend(oracle.logits, policy, rate), descend(oracle.values, value, rate))


def test_rmsprop_has_a_mean_square_that_starts_at_one():
    steps = []
    for optimizer in ("rmsprop", "sgd"):
        settings = {**by_hand.ACTOR_CRITIC, "optimizer": optimizer}
        agent = tfl.A2C(Scripted(random_steps(0)), rollout_length=LENGTH, **settings)
        before = by_hand.flat_weights(agent)
        train(agent)
        steps.append(by_hand.flat_weights(agent) - before)
    slope = steps[1] / by_hand.RATE
    assert_allclose(steps[0], steps[1] / np.sqrt(0.99 + 0.01 * slope**2 + 1e-5), atol=1e-6)


def test_continuous_actions_follow_the_gaussian_log_density():
    agent, envs = make(action_space=spaces.Box(-np.inf, np.inf, ()), entropy_weight=0.3)
    means, values = table(agent.act), table(agent.value)
    log_std = agent.network.log_std.numpy().astype(np.float64)
    train(agent)
    states, actions, returns = experience(envs, values, FIRST)

    def loss(means, log_std):
        policy = stats.norm(means[states], np.exp(log_std))
        return -np.mean(
            (returns - values[states]) * policy.logpdf(actions) + 0.3 * policy.entropy()
        )

    wanted = descend(means, gradient(lambda x: loss(x, log_std), means))
    assert_allclose(table(agent.act), wanted, atol=1e-4)
    wanted = log_std - by_hand.RATE * gradient(lambda x: loss(means, x), log_std)
    assert_allclose(agent.network.log_std.numpy(), wanted, atol=1e-4)


def test_on_a_bandit_the_sampled_gradient_is_the_exact_one():
    rewards = np.array([1.0, -1.0, 0.5], np.float32)
    env = Bandit(spaces.Discrete(3), lambda a, noise: tf.gather(rewards, tf.cast(a, tf.int32)))
    agent = tfl.A2C(env, n_envs=40_000, rollout_length=1, **by_hand.ACTOR_CRITIC)
    by_hand.scramble(agent.network)
    before = agent.action_probabilities(0)
    train(agent)
    change = np.log(agent.action_probabilities(0) / before) / (2 * by_hand.RATE)
    assert_allclose(change - change.mean(), before * (rewards - before @ rewards), atol=0.015)


def test_masked_functions_and_unused_arguments_get_no_gradient():
    functions = {"wait": [], "move": ["speed"], "fire": ["weapon"]}
    space = tfl.spaces.CompositeAction(functions, {"speed": 2, "weapon": 2})
    env = Scripted(random_steps(0), [[1, 1, 0]] * 4, space)
    agent = tfl.A2C(env, **{**by_hand.ACTOR_CRITIC, "rollout_length": 20, "entropy_weight": 0.1})
    before = agent.network(np.eye(4))["policy"].numpy()
    train(agent)
    assert {action["function"] for action in env.actions} == {0, 1}
    moved = (agent.network(np.eye(4))["policy"].numpy() != before).any(0)
    assert moved.tolist() == [True, True, False, True, True, False, False]


def test_the_policy_scale_changes_the_policys_step_even_under_rmsprop():
    """After one update that was far too small, κ is 1.5: the value's step must stay as it was."""
    steps = {}
    for target_kl in (None, 100.0):
        agent, _ = make(target_kl=target_kl, optimizer="rmsprop")
        train(agent)
        before = Oracle(agent)
        metrics = train(agent)
        after = Oracle(agent)
        change = after.logits - before.logits
        steps[target_kl] = change - change.mean(-1, keepdims=True), after.values - before.values
    assert metrics["policy_scale"] == pytest.approx(1.5**2)
    assert_allclose(steps[100.0][0], 1.5 * steps[None][0], atol=1e-5)
    assert_allclose(steps[100.0][1], steps[None][1], atol=1e-5)


def test_the_reported_kl_is_symmetric_and_measured_on_the_batch():
    agent, envs = make(target_kl=0.01, learning_rate=2.0)
    old = table(agent.action_probabilities)
    metrics = train(agent)
    new, (states, _, _) = table(agent.action_probabilities), experience(envs, np.zeros(4), FIRST)
    both_ways = stats.entropy(old, new, axis=-1) + stats.entropy(new, old, axis=-1)
    assert metrics["kl"] == pytest.approx(both_ways[states].mean(), rel=1e-3)


@pytest.mark.filterwarnings("ignore::tfagents_lite.errors.TrainingWarning")
@pytest.mark.parametrize(("optimizer", "rate"), [("sgd", 1e-3), ("rmsprop", 3e-2)])
@pytest.mark.long
def test_the_measured_kl_settles_in_its_band(optimizer, rate):
    """One rate is far too small for the target and one far too large."""
    env, target = Bandit(spaces.Discrete(3), lambda action, noise: 10 * noise), 1e-5
    settings = {"optimizer": optimizer, "learning_rate": rate, "target_kl": target}
    settings = {**by_hand.ACTOR_CRITIC, **settings, "run_eagerly": False}
    # With 1,000 steps a rollout, the history has a row for every update.
    metrics = (
        tfl.A2C(env, n_envs=1000, rollout_length=1, **settings).fit(400_000, verbose=0).metrics
    )
    assert not 1 / 3 < np.median(metrics["policy_scale"][200:]) < 3
    assert target / 2 < np.median(metrics["kl"][200:]) < 2 * target
