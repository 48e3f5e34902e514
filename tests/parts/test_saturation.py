import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from numpy.testing import assert_allclose

import tfagents_lite as tfl
from tests.agents import by_hand
from tests.agents.known_envs import Scripted, random_steps, together
from tests.parts.rollouts import owner, rollout
from tfagents_lite.ops.distributions import ActionDistribution
from tfagents_lite.parts.policy_gradient.saturation import Saturation
from tfagents_lite.spaces.observations import Codec

# Of two signs, with 0 at the code −0.5; of one sign; and unbounded.
AMOUNTS = spaces.Box(np.float32([-1, 0, -np.inf]), np.float32([3, 10, np.inf]))
OFF = {"bound_weight": 0.0, "action_decay": 0.0, "std_speed": 1.0}


def penalty(means, is_skilled=False, **settings):
    agent = owner(Codec(spaces.Discrete(2), AMOUNTS, None))
    agent.part_context.is_skilled = is_skilled
    policy = ActionDistribution(tf.constant([[[*means, 0.0, 0.0, 0.0]]]), [], 3)
    return float(Saturation(agent, **settings).penalty(policy, rollout([[0.0]])))


def test_only_a_mean_beyond_a_real_bound_pays_for_it():
    assert penalty([1.0, -1.0, 50.0], bound_weight=3.0) == 0
    assert penalty([1.5, -3.0, 50.0], bound_weight=3.0) == pytest.approx(0.5**2 + 2**2)


def test_only_a_bounded_action_with_two_signs_decays_and_not_in_a_clone():
    assert penalty([-0.5, 0.7, 50.0], action_decay=3.0) == 0
    assert penalty([0.25, 0.7, 50.0], action_decay=3.0) == pytest.approx(0.75**2)
    assert penalty([0.25, 0.7, 50.0], is_skilled=True, action_decay=3.0) == 0


def changes(**settings):
    """What one step of SGD does to the mean's bias, which starts at 1.5, and to the spread."""
    env = together([Scripted(random_steps(0), None, spaces.Box(-1, 1, ()))])
    agent = tfl.PPO(env, **by_hand.ACTOR_CRITIC, **OFF | settings, rollout_length=9, epochs=1)
    head, log_std = agent.network.policy_head, agent.network.log_std
    head.set_weights([np.zeros(head.kernel.shape), np.array([1.5])])
    before = log_std.numpy()[0]
    by_hand.train(agent)
    return head.bias.numpy()[0] - 1.5, log_std.numpy()[0] - before


def test_ppo_descends_the_penalties_and_quickens_the_spread():
    bias, spread = changes()
    assert abs(spread) > 1e-3
    slope = 2 * 0.7 * 0.5 + 2 * 0.2 * 1.5
    found = changes(bound_weight=0.7, action_decay=0.2, std_speed=4.0)
    assert_allclose(found, [bias - by_hand.RATE * slope, 4 * spread], atol=1e-5)
