"""Making the most of few steps."""

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import Clock
from tfagents_lite.errors import SettingError

SMALL = {"seed": 0, "hidden": (4,), "batch_size": 8}


def test_the_first_steps_get_more_updates_unless_the_user_sets_the_pace():
    boost = tfl.schedules.Piecewise([(640, 8), (640, 1)])
    agent = tfl.DQN(Clock, learning_starts=0, update_boost=boost, **SMALL)
    assert [agent.fit(640, verbose=0).metrics["updates"].sum() for _ in range(2)] == [1280, 160]
    paced = tfl.DQN(Clock, train_every=4, **SMALL)
    assert paced.update_boost is None and paced.steps_per_call is None


@pytest.mark.parametrize(("boost", "longest"), [(8.0, 1), (2.0, 3), (1.0, 5)])
def test_more_updates_mean_shorter_windows(boost, longest):
    agent = tfl.DQN(Clock, update_boost=boost, hidden=(4,), learning_starts=99, run_eagerly=True)
    with pytest.warns(tfl.errors.TrainingWarning, match="before learning starts"):
        agent.fit(64, verbose=0)
    assert np.max(agent._replay.sample().lengths) == longest


def test_a_budget_sizes_the_defaults_and_leaves_what_was_given():
    usual, short = tfl.DQN(Clock, **SMALL), tfl.DQN(Clock, budget=1000, **SMALL)
    assert short.epsilon(500) == pytest.approx(usual.epsilon(50_000))
    assert short.learning_rate(1000) == pytest.approx(usual.learning_rate(1000) / 10)
    assert short.learning_starts == 200 and tfl.DQN(Clock, budget=1000, epsilon=0.3).epsilon == 0.3
    assert tfl.PPO(Clock, budget=5000).n_envs == 1 and tfl.PPO(Clock, budget=10**6).n_envs == 8


def test_fit_takes_what_is_left_of_the_budget_across_saving(tmp_path):
    agent = tfl.A2C(Clock, budget=160, hidden=(4,))
    agent.fit(48, verbose=0)
    agent.save(tmp_path / "a.agent")
    agent = tfl.load(tmp_path / "a.agent", Clock)
    agent.fit(verbose=0)
    assert agent.steps == 160
    with pytest.raises(SettingError, match="budget left"):
        agent.fit()
