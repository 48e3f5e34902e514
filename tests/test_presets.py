import pytest

import tfagents_lite as tfl
from tests.agents.goal_envs import Line
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import presets

CELLS = [(agent, env) for agent, envs in presets.table().items() for env in envs]


def stand_in(env, settings):
    """For a task whose package the tests do not install, one with the same kind of actions."""
    if settings.get("hindsight"):
        return Line
    if env.startswith(("Lunar", "MinAtar", "popgym")):
        return "Acrobot-v1"
    return "Pendulum-v1" if env.startswith(("Hopper", "HalfCheetah", "Bipedal")) else env


@pytest.mark.parametrize(("name", "env"), CELLS)
def test_a_preset_builds_and_its_learning_rate_spans_its_budget(name, env):
    kind, (budget, settings, env) = getattr(tfl, name), presets.require(name, env, {})
    if env.startswith("atari/"):
        pytest.importorskip("ale_py")
    with kind(stand_in(env, settings), **settings) as agent:
        rate = agent.learning_rate
        span = rate.points[-1][0] if hasattr(rate, "points") else getattr(rate, "steps", budget)
        if "learning_rate" in settings:  # the default suits any budget
            assert span == pytest.approx(budget, rel=0.01)


def test_a_tensorflow_environment_shares_its_twins_preset_and_overrides_win():
    with tfl.A2C.from_preset("tf/MountainCar-v0", gamma=0.5) as agent:
        assert agent.gamma == 0.5
        assert list(agent.hidden) == presets.table()["A2C"]["MountainCar-v0"]["hidden"]


def test_a_missing_preset_names_those_that_exist():
    with pytest.raises(SettingError, match=r"it has presets for .*FetchReach-v4, .*Pendulum-v1"):
        tfl.SAC.from_preset("MountainCarContinuous-v0")


def test_an_id_that_names_its_module_finds_the_preset():
    with tfl.A2C.from_preset("tfagents_lite.envs:tfl/CueRecall-v0") as agent:
        assert agent.recurrent == "gru"


def test_the_pong_preset_sees_preprocessed_pixels_and_merges_keywords():
    pytest.importorskip("ale_py")
    small = {"n_envs": 2, "buffer_size": 2000, "env_kwargs": {"max_frames": 40}}
    with tfl.DQN.from_preset("ALE/Pong-v5", **small) as agent:
        assert agent.trunk().input_shape == (None, 42, 42, 4)
        assert agent.env_kwargs == {"frame_size": 42, "max_frames": 40}
