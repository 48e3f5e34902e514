"""Parts hold no agent, and what `build` fixed stays fixed."""

import gc
import types

import pytest

import tfagents_lite as tfl
from tests.parts.rollouts import owner


def reaches(start, goal):
    """Through attributes, containers and closures, but not through classes or modules."""
    seen, waiting = set(), [start]
    while waiting:
        value = waiting.pop()
        if value is goal:
            return True
        if id(value) in seen or isinstance(value, type | types.ModuleType):
            continue
        seen.add(id(value))
        is_function = isinstance(value, types.FunctionType)
        waiting += (value.__closure__ or ()) if is_function else gc.get_referents(value)
    return False


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        (tfl.PPO, {"recurrent": "gru"}),
        (tfl.DQN, {"recurrent": "gru"}),
        (tfl.NStepQ, {"bootstrap": "sarsa"}),
        (tfl.SAC, {"noise_correlation": 0.5}),
    ],
)
def test_no_part_leads_to_its_agent(cls, settings):
    agent = cls("Pendulum-v1", hidden=(), n_envs=1, **settings)
    assert not reaches(agent.part_context.parts, agent)
    assert reaches([lambda: agent], agent)


def test_the_state_size_is_fixed_after_build():
    agent = owner()
    with pytest.raises(tfl.errors.SettingError, match="state_size is fixed"):
        agent.state_size = 3
    assert agent.state_size == 0


def test_a_replay_for_a_data_set_leaves_the_length_of_rollouts():
    agent = tfl.DQN("CartPole-v1", hidden=(), buffer_size=1000)
    assert agent._replay.spare(agent, 500).rollout_length == 4
    assert agent.part_context.blueprint.rollout_length == 32
