import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.by_hand import descend, forward_returns, gradient, table, train
from tests.agents.known_envs import Scripted, Step, Tabular, random_steps, together

LENGTH = 9
LEGAL = np.array([[1, 1, 0], [0, 1, 1], [1, 0, 1], [0, 0, 1]])


def make(legal=None, truncations=True, **settings):
    """Also returns the target network's table, which stays as the agent was born."""
    envs = [Scripted(random_steps(seed, 40, truncations), legal) for seed in (0, 1)]
    agent = tfl.NStepQ(together(envs), **{**by_hand.NSTEP, "rollout_length": LENGTH, **settings})
    born = table(agent.q_values)
    by_hand.scramble(agent.network)
    return agent, envs, born


def slope_by_hand(agent, envs, online, times, next_value):
    """`next_value(env, t)` is the bootstrap value after step t."""
    states, actions, targets = [], [], []
    for env in envs:
        steps, values = [env.steps[t] for t in times], [next_value(env, t) for t in times]
        states += [step.state for step in steps]
        actions += [env.actions[t] for t in times]
        targets += [*forward_returns(steps, values, agent.n_step, agent.gae_lambda)]
    return gradient(lambda q: np.mean((q[states, actions] - targets) ** 2), online)


@pytest.mark.parametrize(
    ("legal", "settings"),
    [
        (None, {}),
        (None, {"n_step": 1}),
        (None, {"n_step": 3}),
        (None, {"gae_lambda": 0.6}),
        (None, {"n_step": 1, "target_update_every": None}),
        (LEGAL, {"n_step": 1}),
    ],
    ids=["to_the_end", "one_step", "sliding", "lambda", "no_target", "masked"],
)
def test_an_update_descends_the_squared_error_of_the_taken_actions(legal, settings):
    agent, envs, born = make(legal, **settings)
    online = table(agent.q_values)
    metrics = train(agent)
    valued = born if agent.target_update_every else online
    best = np.where(True if legal is None else legal, valued, -np.inf).max(-1)
    slope = slope_by_hand(
        agent, envs, online, range(LENGTH), lambda e, t: best[e.steps[t].following]
    )
    assert_allclose(table(agent.q_values), descend(online, slope), atol=1e-5)
    norm = np.linalg.norm([*slope.ravel(), *slope.sum(0)])
    assert metrics["gradient_norm"] == pytest.approx(norm, rel=1e-4)


@pytest.mark.parametrize("legal", [None, LEGAL], ids=["all", "masked"])
def test_advantage_learning_takes_a_share_of_the_gap_off_each_target(legal):
    agent, envs, _ = make(legal, n_step=1, target_update_every=None, advantage_learning=0.6)
    allowed = np.ones((4, 3), bool) if legal is None else legal > 0
    outputs = sum(agent.network.get_weights()).astype(float)
    best = np.where(allowed, outputs, -np.inf).max(-1)
    train(agent)
    steps = [step for env in envs for step in env.steps[:LENGTH]]
    actions = [action for env in envs for action in env.actions[:LENGTH]]
    states = [step.state for step in steps]
    plain = [s.reward + by_hand.GAMMA * (not s.terminated) * best[s.following] for s in steps]
    targets = plain - 0.6 * (best[states] - outputs[states, actions])
    slope = gradient(lambda z: np.mean((z[states, actions] - targets) ** 2), outputs)
    assert_allclose(sum(agent.network.get_weights()), descend(outputs, slope), atol=1e-5)


def test_untaken_actions_get_no_gradient():
    env = Scripted([Step(0, 1.0, 0)], [[0, 1, 0]])
    agent = tfl.NStepQ(env, rollout_length=3, **by_hand.NSTEP)
    before = agent.q_values(0)
    train(agent)
    assert (agent.q_values(0) != before).tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("truncations", "epsilon", "n_step"), [(False, 1.0, 1), (False, 1.0, None), (True, 0.0, 1)]
)
def test_sarsa_values_the_action_really_taken_next(truncations, epsilon, n_step):
    """A rollout's last step waits for the next rollout, which shows what came after it."""
    agent, envs, born = make(None, truncations, bootstrap="sarsa", epsilon=epsilon, n_step=n_step)
    # The next episode's first state must have another greedy action than the state at the cut.
    agent.network.set_weights([5 * np.eye(3)[[0, 1, 2, 1]], np.zeros(3)])
    for times in (range(LENGTH - 1), range(LENGTH - 1, 2 * LENGTH - 1)):
        online = table(agent.q_values)
        train(agent)

        def next_value(env, t, online=online):
            # After a truncation the action is drawn afresh, which at ε = 0 is the greedy one.
            step = env.steps[t]
            action = online[step.following].argmax() if step.truncated else env.actions[t + 1]
            return born[step.following, action]

        slope = slope_by_hand(agent, envs, online, times, next_value)
        assert_allclose(table(agent.q_values), descend(online, slope), atol=1e-5)


def test_accumulating_applies_the_sum_of_gradients():
    agent, envs, born = make(accumulate=3, rollout_length=4)
    online = table(agent.q_values)
    train(agent, 2 * 8)
    assert (table(agent.q_values) == online).all()
    train(agent)
    slopes = [
        slope_by_hand(agent, envs, online, times, lambda e, t: born[e.steps[t].following].max())
        for times in (range(4), range(4, 8), range(8, 12))
    ]
    assert_allclose(table(agent.q_values), descend(online, sum(slopes)), atol=1e-5)


def greedy_rows_on_the_cliff(bootstrap):
    """The rows of the map that the greedy path visits between its two ends; row 2 is the edge."""
    model = gymnasium.make("CliffWalking-v1").unwrapped.P
    moves = np.array([[model[state][action][0][1:3] for action in range(4)] for state in range(48)])
    starts = range(37)  # anywhere, or values off the first path that was found stay stale
    env = Tabular(np.eye(48)[moves[..., 0]], moves[..., 1], starts=starts, terminal=[47], limit=100)
    settings = {"n_envs": 16, "rollout_length": 1, "epsilon": 0.2, "target_update_every": None}
    settings |= {"gamma": 0.99, "optimizer": "adam", "run_eagerly": False}
    settings |= {"learning_rate": tfl.schedules.Linear(0.1, 0.0, 300_000), "bootstrap": bootstrap}
    agent = tfl.NStepQ(env, **{**by_hand.NSTEP, **settings})
    agent.fit(300_000, verbose=0)
    path = [36]
    while path[-1] != 47 and len(path) < 30:
        path.append(moves[path[-1], agent.act(path[-1]), 0])
    assert path[-1] == 47
    return {state // 12 for state in path if 3 <= state % 12 <= 8}


@pytest.mark.long
def test_q_learning_walks_along_the_cliffs_edge():
    assert greedy_rows_on_the_cliff("max") == {2}


@pytest.mark.long
def test_sarsa_keeps_away_from_the_cliff():
    assert greedy_rows_on_the_cliff("sarsa") <= {0, 1}
