"""The rules that decide a setting that was not given."""

import keras
import pytest

import tfagents_lite as tfl
from tfagents_lite.errors import SettingError
from tfagents_lite.training.learner.defaults import TaskFacts, defaults


class Worded(tfl.Agent):
    bonus: float | None = tfl.setting(default=0.5, help="", yields_to=("limits",))
    hurry: bool = tfl.setting(default=True, help="", replaced_by=("gamma",))
    deep: bool = tfl.setting(default=False, help="", implies={"activation": "relu"})


class Namesake(tfl.Agent):
    """Its settings have the names of others', but not their rules."""

    target_kl: float = tfl.setting(default=0.5, help="")
    n_step: int = tfl.setting(default=3, help="")
    hindsight: bool = tfl.setting(default=True, help="")


class Stubborn(tfl.DQN):
    @classmethod
    def suited_to(cls, settings):
        return {**super().suited_to(settings), "update_boost": 2, "hidden": [3]}


@pytest.mark.parametrize(
    ("cls", "given", "changed"),
    [
        (tfl.DQN, {"updates_per_train": 2}, {"update_boost": None, "steps_per_call": None}),
        (tfl.DQN, {"n_step": 2}, {"update_boost": None}),
        (
            tfl.SAC,
            {"hindsight": True},
            {"n_step": 1, "info_keys": ("is_success",), "curiosity": None},
        ),
        (tfl.A2C, {"limits": {"cost": 1}}, {"curiosity": None}),
        (tfl.A2C, {"workers": 12}, {"n_envs": 12}),
        (tfl.A2C, {"optimizer": "natural"}, {"learning_rate": None}),
        (tfl.A2C, {"overlap": True}, {}),
        (tfl.PPO, {"overlap": True}, {}),
        (tfl.DQN, {"target_norm": "running"}, {"normalize_rewards": False}),
        (tfl.SAC, {"batch_norm": True}, {"unit_norm": True}),
        (Worded, {"limits": {"cost": 1}}, {"bonus": None, "curiosity": None}),
        (Worded, {"gamma": 0.99}, {"hurry": False}),
        (Worded, {"deep": True}, {"activation": "relu"}),
        (Namesake, {"overlap": True}, {"curiosity": None}),
        (Stubborn, {"n_step": 2}, {"update_boost": 2.0, "hidden": (3,)}),
    ],
)
def test_a_rule_changes_these_defaults_alone_and_nothing_that_was_given(cls, given, changed):
    usual = {name: setting.default for name, setting in cls.declared.items()} | {"seed": 0}
    assert defaults(cls, {"seed": 0, **given}, TaskFacts()) == usual | given | changed
    assert defaults(cls, usual | given, TaskFacts()) == usual | given


def test_an_optimizer_keeps_its_rate_and_its_clipping():
    values = defaults(tfl.PPO, {"optimizer": keras.optimizers.SGD(clipnorm=1.0)}, TaskFacts())
    assert values["learning_rate"] is values["max_grad_norm"] is None


def test_later_rules_see_and_overrule_the_budget():
    values = defaults(tfl.SAC, {"budget": 1000, "n_step": 2}, TaskFacts(is_game=True, n_envs=6))
    assert (values["unit_norm"], values["update_boost"]) == (True, None)
    assert (values["curiosity"], values["n_envs"]) == (None, 6)


def test_an_algorithms_rule_is_checked():
    class Careless(tfl.A2C):
        @classmethod
        def suited_to(cls, settings):
            return {"gama": 0.9}

    with pytest.raises(SettingError, match="Did you mean 'gamma'"):
        defaults(Careless, {}, TaskFacts())


def test_ppo_trusts_its_critic_more_where_that_is_a_table():
    def gae_lambda(env, **settings):
        return tfl.PPO(env, hidden=(), **settings).gae_lambda

    assert (gae_lambda("FrozenLake-v1"), gae_lambda("CartPole-v1")) == (0.8, 0.95)
    assert gae_lambda("FrozenLake-v1", gae_lambda=1) == 1
    assert defaults(tfl.PPO, {"recurrent": "gru"}, TaskFacts(is_tabular=True))["gae_lambda"] == 0.95
