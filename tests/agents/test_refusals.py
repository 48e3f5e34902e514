"""What cannot work is refused at construction, in words that say what can."""

import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.agents.known_envs import Scripted, Step

BOX, UNBOUNDED = spaces.Box(-1.0, 1.0, (2,)), spaces.Box(-np.inf, np.inf, (1,))
COMPOSITE = tfl.spaces.CompositeAction({"wait": [], "move": ["speed"]}, {"speed": 2})
AGENTS = [tfl.A2C, tfl.PPO, tfl.DQN, tfl.NStepQ, tfl.GaussianQ, tfl.SAC, tfl.TD3, tfl.SHAC]


def refusal(kind, action_space=None, **settings):
    if action_space is None and kind in (tfl.SAC, tfl.TD3, tfl.SHAC):
        action_space = BOX
    with pytest.raises(tfl.errors.SettingError) as caught:
        kind(lambda: Scripted([Step(0, 0.0, 0)], None, action_space), hidden=(), **settings)
    return str(caught.value)


def names_of(value):
    return getattr(value, "__name__", None) or (",".join(value) if isinstance(value, dict) else "")


@pytest.mark.parametrize(
    ("kind", "name", "choices"),
    [
        (tfl.NStepQ, "bootstrap", ["max", "sarsa"]),
        (tfl.GaussianQ, "bootstrap", ["max", "sarsa"]),
        (tfl.DQN, "loss", ["huber", "squared"]),
        (tfl.DQN, "target_norm", ["batch", "running"]),
        (tfl.DQN, "grad_clipping", ["global", "per_variable"]),
        (tfl.A2C, "recurrent", ["gru", "lstm"]),
        (tfl.PPO, "optimizer", ["adam", "rmsprop", "sgd"]),
        (tfl.SAC, "actor", ["auto", "litert", "tensorflow"]),
    ],
)
def test_a_mistyped_option_lists_the_valid_ones(kind, name, choices):
    message = refusal(kind, **{name: "sarsaa"})
    assert all(word in message for word in (name, "sarsaa", *map(repr, choices)))


@pytest.mark.parametrize("kind", AGENTS)
def test_no_numeric_setting_takes_nan_or_a_word(kind):
    numeric = [n for n, s in kind.declared.items() if type(s.default) in (int, float)]
    assert len(numeric) > 5
    for name in numeric:
        assert name in refusal(kind, **{name: float("nan")})
        assert name in refusal(kind, **{name: "many"})


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        (tfl.A2C, "gamma", 1.01),
        (tfl.A2C, "gae_lambda", -0.1),
        (tfl.A2C, "learning_rate", -0.001),
        (tfl.A2C, "rollout_length", 0),
        (tfl.A2C, "target_kl", 0),
        (tfl.A2C, "max_grad_norm", 0),
        (tfl.PPO, "epochs", 2.5),
        (tfl.NStepQ, "n_step", 0),
        (tfl.NStepQ, "accumulate", 0),
        (tfl.DQN, "epsilon", tfl.schedules.Linear(2.0, 0.1, 100)),
        (tfl.DQN, "tau", 0),
        (tfl.DQN, "grid_points", 1),
        (tfl.SAC, "tau", 1.5),
        (tfl.SAC, "initial_alpha", 0),
    ],
)
def test_a_value_out_of_range_is_refused_with_the_figure(kind, name, value):
    message = refusal(kind, **{name: value})
    assert name in message
    assert repr(value) in message


@pytest.mark.parametrize(
    ("kind", "settings", "words"),
    [
        (tfl.DQN, {"optimizer": "natural"}, ["A2C", "NStepQ"]),
        (tfl.PPO, {"optimizer": "natural"}, ["A2C", "NStepQ"]),
        (tfl.SAC, {"optimizer": "natural"}, ["A2C", "NStepQ"]),
        (tfl.GaussianQ, {"optimizer": "natural"}, ["A2C", "NStepQ"]),
        (tfl.A2C, {"optimizer": "natural", "learning_rate": 0.1}, ["target_distance"]),
        (tfl.A2C, {"recurrent_units": (8,)}, ["gru", "lstm"]),
        (tfl.A2C, {"action_mask_input": True}, ["masks"]),
        (tfl.A2C, {"run_eagerly": True, "actor": "litert"}, ["run_eagerly"]),
        (tfl.PPO, {"n_envs": 1, "rollout_length": 1, "normalize_advantages": True}, ["one step"]),
        (tfl.NStepQ, {"target_update_every": None, "tau": 0.5}, ["target_update_every"]),
        (tfl.DQN, {"target_norm": "batch", "batch_size": 1}, ["batch_size"]),
        (tfl.DQN, {"prioritized": False, "priority_alpha": 0.123}, ["prioritized"]),
        (tfl.DQN, {"buffer_size": 10, "n_step": 20}, ["buffer_size", "at least"]),
        (tfl.SAC, {"recurrent": "gru"}, ["recurrent"]),
        (tfl.DQN, {"burn_in": 3}, ["recurrent"]),
        (tfl.SAC, {"drop_quantiles": 2}, ["quantiles"]),
        (tfl.SAC, {"quantiles": 2, "drop_quantiles": 2}, ["less than"]),
        (tfl.DQN, {"hindsight": True}, ["achieved_goal"]),
        (tfl.DQN, {"stacked_frames": True}, ["uint8"]),
    ],
    ids=names_of,
)
def test_a_combination_that_cannot_work_is_refused(kind, settings, words):
    message = refusal(kind, **settings)
    assert all(word in message for word in words)


@pytest.mark.parametrize(
    ("kind", "space", "settings", "words"),
    [
        (tfl.TD3, spaces.Discrete(2), {}, ["SAC", "PPO", "DQN"]),
        (tfl.SAC, UNBOUNDED, {}, ["finite bounds", "PPO"]),
        (tfl.DQN, UNBOUNDED, {}, ["finite bounds", "PPO"]),
        (tfl.NStepQ, COMPOSITE, {}, ["A2C", "PPO"]),
        (tfl.A2C, BOX, {"epsilon": 0.1}, ["entropy_weight"]),
        (tfl.DQN, spaces.Box(-1.0, 1.0, (12,)), {"grid_points": 10}, ["1,000,000,000,000", "SAC"]),
        (tfl.GaussianQ, spaces.MultiDiscrete([100] * 3), {}, ["1,000,000", "PPO"]),
    ],
    ids=names_of,
)
def test_an_action_space_that_an_agent_cannot_serve_says_what_can(kind, space, settings, words):
    message = refusal(kind, space, **settings)
    assert all(word in message for word in words)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        (tfl.DQN, "buffer_size"),
        (tfl.SAC, "buffer_size"),
        (tfl.DQN, "batch_size"),
        (tfl.A2C, "rollout_length"),
    ],
)
def test_what_does_not_fit_in_memory_is_refused_with_its_size(kind, name):
    message = refusal(kind, **{name: 10**13})
    assert "GiB" in message
    assert ",000,000,000,000" in message
