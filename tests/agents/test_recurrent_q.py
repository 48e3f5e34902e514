"""With unchanged weights, Q as it is unrolled for learning is the Q that was acted on."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Scripted, random_steps

FROZEN = {"recurrent": "gru", "recurrent_units": (3,), "learning_rate": 0.0}


def played(kind, settings):
    """The agent, and for each step of its environment the Q values before and after it."""
    steps = [step._replace(reward=t + 1.0) for t, step in enumerate(random_steps(0))]
    agent = kind(Scripted(steps), **settings | FROZEN)
    by_hand.scramble(agent.network)
    state, now, then = None, [], []
    for step in steps:
        outputs = agent.network(np.eye(4, dtype="f4")[[step.state]], state=state)
        following = agent.network(np.eye(4, dtype="f4")[[step.following]], state=outputs["state"])
        now.append(outputs["q"][0]), then.append(following["q"][0])
        state = None if step.terminated or step.truncated else outputs["state"]
    return agent, steps, np.array(now), np.array(then)


@pytest.mark.filterwarnings("ignore:This fit ends before")
@pytest.mark.parametrize("burn_in", [0, 3])
def test_replayed_runs(burn_in):
    settings = {"sequence_length": 4, "burn_in": burn_in, "n_step": 2, "batch_size": 400}
    settings |= {"learning_starts": 1000, "train_every": 7}
    agent, steps, now, then = played(tfl.DQN, by_hand.DQN | settings)
    agent.fit(len(steps), verbose=0)
    batch = agent._replay.sample()
    real = batch.weights.numpy() > 0
    times = batch.rewards.numpy()[0, real].astype(int) - 1
    assert set(times) == set(range(len(steps)))
    assert_allclose(
        agent.forward(agent.network, batch.observations)["q"][real], now[times], atol=1e-5
    )
    going = batch.terminated.numpy()[real] == 0
    next_q = agent.forward(agent.network, batch.next_observations)["q"].numpy()[real]
    assert_allclose(next_q[going], then[times + batch.lengths.numpy()[real] - 1][going], atol=1e-5)


@pytest.mark.parametrize("bootstrap", ["max", "sarsa"])
def test_rollouts(bootstrap):
    class Watching(tfl.NStepQ):
        def q_losses(self, taken, targets):
            seen.append(tf.stack([taken["q"], targets], -1)[:, 0])
            return super().q_losses(taken, targets)

    seen, settings = [], {"rollout_length": 7, "n_step": 1, "target_update_every": None}
    agent, steps, now, then = played(Watching, by_hand.NSTEP | settings | {"bootstrap": bootstrap})
    agent.fit(14, verbose=0)
    actions = agent._runtime.maker.instance.actions
    for t, (taken, target) in enumerate(np.concatenate(seen)[bootstrap == "sarsa" :]):
        assert taken == pytest.approx(now[t, actions[t]], abs=1e-5)
        if not steps[t].truncated or bootstrap == "max":
            value = then[t].max() if bootstrap == "max" else then[t, actions[t + 1]]
            assert target == pytest.approx(
                t + 1 + by_hand.GAMMA * value * (not steps[t].terminated), abs=1e-4
            )
