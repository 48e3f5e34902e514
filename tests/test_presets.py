import pytest

import tfagents_lite as tfl
from tests.agents.goal_envs import Line
from tfagents_lite.errors import SettingError
from tfagents_lite.settings import presets

TABLE = presets.table()
CELLS = [(agent, env) for agent, envs in TABLE.items() for env in envs]
TUNED = [(agent, env) for agent, env in CELLS if len(TABLE[agent][env]) > 1]
SCHEDULED = [
    cell for cell in CELLS if isinstance(TABLE[cell[0]][cell[1]].get("learning_rate"), str)
]


def stand_in(env, settings):
    """For a task whose package the tests do not install, one with the same kind of actions."""
    if settings.get("hindsight"):
        return Line
    if env.startswith(("MinAtar", "popgym")):
        return "Acrobot-v1"
    return "Pendulum-v1" if env.startswith(("Hopper", "HalfCheetah")) else env


@pytest.mark.parametrize(("name", "env"), TUNED)
def test_an_agent_takes_its_presets_numbers(name, env):
    _, settings, env = presets.require(name, env, {})
    numbers = {key: value for key, value in settings.items() if isinstance(value, int | float)}
    numbers.pop("quantiles", None)  # which is also a method
    with getattr(tfl, name)(stand_in(env, settings), **settings) as agent:
        assert numbers
        assert {key: getattr(agent, key) for key in numbers} == pytest.approx(numbers)


@pytest.mark.parametrize(("name", "env"), SCHEDULED)
def test_a_learning_rate_falls_until_the_budget_ends(name, env):
    budget, settings, _ = presets.require(name, env, {})
    rate = tfl.schedules.parse(settings["learning_rate"])
    span = rate.points[-1][0] if hasattr(rate, "points") else rate.steps
    assert span == pytest.approx(budget, rel=0.01)


def test_fit_runs_the_budget_of_a_preset_that_is_the_defaults(monkeypatch):
    monkeypatch.setattr(presets, "table", lambda: {"A2C": {"CartPole-v1": {"steps": 12}}})
    small = {"n_envs": 1, "rollout_length": 4, "hidden": (), "run_eagerly": True}
    with tfl.A2C.from_preset("CartPole-v1", **small) as agent:
        agent.fit(verbose=0)
        assert agent.steps == 12


def test_the_founding_recipe_has_tensorflows_rmsprop():
    with tfl.A2C.from_preset("CartPole-v1") as agent:
        assert isinstance(agent.optimizer, tfl.optimizers.RMSProp)
        assert agent.entropy_weight == 0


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
