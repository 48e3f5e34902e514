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
    with kind(stand_in(env, settings), **settings) as agent:
        assert getattr(agent.learning_rate, "steps", budget) == pytest.approx(budget, rel=0.01)


def test_a_tensorflow_environment_shares_its_twins_preset_and_overrides_win():
    with tfl.A2C.from_preset("tf/MountainCar-v0", gamma=0.5) as agent:
        assert agent.gamma == 0.5
        assert list(agent.hidden) == presets.table()["A2C"]["MountainCar-v0"]["hidden"]


def test_a_missing_preset_names_those_that_exist():
    with pytest.raises(SettingError, match="it has presets for FetchReach-v4, Pendulum-v1"):
        tfl.SAC.from_preset("MountainCarContinuous-v0")


def test_an_id_that_names_its_module_finds_the_preset():
    with tfl.A2C.from_preset("tfagents_lite.envs:tfl/CueRecall-v0") as agent:
        assert agent.recurrent == "gru"
