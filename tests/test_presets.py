import pytest

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import presets

CELLS = [(agent, env) for agent, envs in presets.table().items() for env in envs]


@pytest.mark.parametrize(("name", "env"), CELLS)
def test_a_preset_builds_and_its_learning_rate_spans_its_budget(name, env):
    kind, (budget, settings) = getattr(tfl, name), presets.require(name, env, {})
    # LunarLander needs Box2D, so another task with discrete actions stands in.
    with kind("Acrobot-v1" if env.startswith("Lunar") else env, **settings) as agent:
        assert getattr(agent.learning_rate, "steps", budget) == pytest.approx(budget, rel=0.01)


def test_a_tensorflow_environment_shares_its_twins_preset_and_overrides_win():
    with tfl.A2C.from_preset("tf/MountainCar-v0", gamma=0.5) as agent:
        assert agent.gamma == 0.5
        assert list(agent.hidden) == presets.table()["A2C"]["MountainCar-v0"]["hidden"]


def test_a_missing_preset_names_those_that_exist():
    with pytest.raises(SettingError, match="it has presets for Pendulum-v1"):
        tfl.SAC.from_preset("MountainCarContinuous-v0")
