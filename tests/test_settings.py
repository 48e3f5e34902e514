import inspect
import json
import pydoc

import numpy as np
import pytest

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError
from tfagents_lite.schedules import Linear
from tfagents_lite.settings import declaring
from tfagents_lite.settings.declaring import resolve

AGENTS = [tfl.A2C, tfl.PPO, tfl.DQN, tfl.NStepQ, tfl.GaussianQ, tfl.SAC, tfl.TD3, tfl.SHAC]


@pytest.mark.parametrize(
    ("agent", "given", "advice"),
    [
        (tfl.A2C, "learning_rte", "'learning_rate'"),
        (tfl.A2C, "gama", "'gamma'"),
        (tfl.A2C, "ent_coef", "'entropy_weight'"),
        (tfl.A2C, "vf_coef", "'value_weight'"),
        (tfl.A2C, "n_steps", "'rollout_length'"),
        (tfl.DQN, "n_steps", "'n_step'"),
        (tfl.DQN, "train_freq", "'train_every'"),
        (tfl.DQN, "target_update_tau", "'tau'"),
        (tfl.DQN, "nb_steps_warmup", "'learning_starts'"),
        (tfl.PPO, "clip_range", "'clip_ratio'"),
        (tfl.SAC, "ent_coef", "'initial_alpha'"),
        (tfl.PPO, "verbose", r"agent.fit\(verbose="),
        (tfl.PPO, "tensorboard_log", r"agent.fit\(log_dir="),
        (tfl.DQN, "xyzzy", "Its settings are: .*buffer_size"),
    ],
)
def test_an_unknown_keyword_gets_the_right_name(agent, given, advice):
    with pytest.raises(SettingError, match=f"{agent.__name__} has no setting '{given}'.*{advice}"):
        agent("CartPole-v1", **{given: 1})


def test_a_policy_name_before_the_environment_is_explained():
    with pytest.raises(SettingError, match=r"PPO\(env, .*no policy to name"):
        tfl.PPO("MlpPolicy", "CartPole-v1")


def test_every_suggested_name_exists():
    declared = {name for agent in AGENTS for name in agent.declared}
    assert set(" ".join(declaring.FOREIGN_NAMES.values()).split()) <= declared
    assert set(declaring.FIT_NAMES.values()) <= set(inspect.signature(tfl.Agent.fit).parameters)


@pytest.mark.parametrize("agent", AGENTS)
def test_each_setting_reaches_help_and_the_signature(agent):
    env, *keywords = inspect.signature(agent).parameters.values()
    text = " ".join(pydoc.plaintext.document(agent).replace("|", " ").split())
    assert env.name == "env"
    assert [keyword.name for keyword in keywords] == list(resolve(agent, {}))
    for keyword in keywords:
        assert keyword.kind is keyword.KEYWORD_ONLY
        assert f"{keyword.name}={keyword.default!r}: {agent.declared[keyword.name].help}" in text


@pytest.mark.parametrize("agent", AGENTS)
def test_no_setting_takes_just_anything(agent):
    for name in agent.declared:
        with pytest.raises(SettingError, match=f"{name} must be"):
            resolve(agent, {name: object()})


@pytest.mark.parametrize(
    ("name", "value", "wanted"),
    [
        ("gamma", 1.01, "at least 0 and at most 1; got 1.01"),
        ("gamma", float("nan"), "a number"),
        ("gamma", True, "a number"),
        ("n_envs", 2.5, "a whole number of at least 1"),
        ("max_grad_norm", 0, "above 0, or None"),
        ("epsilon", Linear(2, 0, 10), "schedule in that range"),
        ("learning_rate", lambda progress: progress, "tfl.schedules"),
        ("learning_rate", "fast", "not a schedule"),
        ("hidden", (64, 0), r"such as \(64, 64\)"),
        ("loss", "mse", "one of 'huber', 'squared'"),
        ("double_q", "False", "True or False"),
        ("optimizer", "adamm", "'adam'"),
    ],
)
def test_a_wrong_value_is_told_what_is_wanted(name, value, wanted):
    with pytest.raises(SettingError, match=f"{name}.*{wanted}"):
        resolve(tfl.DQN, {name: value})


def test_values_become_plain():
    given = {"buffer_size": 1e5, "seed": np.int64(3), "gamma": np.float32(0.5), "hidden": 32}
    values = resolve(tfl.DQN, {**given, "epsilon": "linear:1,0,10", "dueling": np.True_})
    assert json.dumps([values[name] for name in (*given, "dueling")]) == (
        "[100000, 3, 0.5, [32], true]"
    )
    assert values["epsilon"] == Linear(1, 0, 10)


def even(value):
    if value % 2:
        raise ValueError("it must be even")
    return value


class Tunable(tfl.A2C):
    n_envs: int = 3
    pairs: int = tfl.setting(default=2, help="an even number", check=even)
    bonus: float = tfl.setting(default=0.0, help="a number or a schedule")
    sizes: tuple = tfl.setting(default=(1,), help="a tuple")


def test_a_subclass_adds_settings_and_changes_defaults_for_itself_alone():
    assert resolve(Tunable, {})["n_envs"] == 3 != resolve(tfl.A2C, {})["n_envs"]
    assert "pairs=2: an even number" in Tunable.__doc__
    assert "pairs" not in tfl.A2C.__doc__
    with pytest.raises(SettingError, match="n_envs must be"):
        resolve(Tunable, {"n_envs": 0})
    with pytest.raises(SettingError, match="pairs: it must be even"):
        resolve(Tunable, {"pairs": 3})


def test_settings_without_a_check_survive_saving(tmp_path):
    Tunable("CartPole-v1", hidden=(4,), bonus=Linear(1, 0, 9), sizes=(2, 3)).save(tmp_path / "a")
    loaded = tfl.load(tmp_path / "a")
    assert (loaded.bonus, loaded.sizes) == (Linear(1, 0, 9), (2, 3))


@pytest.mark.parametrize("name", ["steps", "policy", "trunk", "from_preset"])
def test_a_setting_cannot_hide_part_of_the_agent(name):
    with pytest.raises(SettingError, match=f"inherits a '{name}'; rename"):
        type("Clashing", (tfl.Agent,), {name: tfl.setting(default=1, help="")})


def test_a_plain_attribute_of_a_base_may_become_a_setting():
    class Tuned(tfl.NStepQ):
        soft_tau: float = tfl.setting(default=0.5, help="the small step")

    assert resolve(Tuned, {"soft_tau": 0.1})["soft_tau"] == 0.1


def test_a_method_is_no_default_of_an_included_setting_but_a_function_may_be_one():
    class Own(tfl.DQN):
        def quantiles(self, observation):
            return "mine"

        def network(self):
            raise NotImplementedError

    assert Own.declared["quantiles"].default is None and Own.quantiles(None, 0) == "mine"
    assert Own.declared["network"].default.__name__ == "network"
