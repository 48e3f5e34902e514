"""`evaluate` on any policy, the user's own measures, and the callbacks that record them."""

import warnings

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium.wrappers import TimeLimit, TransformReward

import tfagents_lite as tfl
from tests.envs.probes import TensorWalk, Walk
from tests.training.clockwork import RETURN, Clock, Tally, TensorClock
from tests.training.reporting.test_logs import column, read_events
from tfagents_lite.callbacks import Callback, Evaluate
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.evidence import interval
from tfagents_lite.policies.evaluating import Evaluation, evaluate
from tfagents_lite.training.health import Health
from tfagents_lite.training.reporting.history import History


@pytest.fixture(scope="module")
def agent():
    return Tally(Walk, seed=0)


@pytest.mark.parametrize(
    "env", [Walk, TensorWalk, lambda: gymnasium.vector.SyncVectorEnv([Walk] * 3)]
)
def test_one_seed_gives_an_agent_and_a_function_the_same_episodes(agent, env):
    ours = agent.evaluate(env, episodes=12, seed=3)
    assert len(set(ours.returns)) == 3
    assert evaluate(lambda _: 0, env, episodes=12, seed=3).returns.tolist() == [*ours.returns]
    assert evaluate(agent, env, episodes=12, seed=3).returns.tolist() == [*ours.returns]
    assert evaluate(lambda _: 0, env, episodes=12, seed=4).returns.tolist() != [*ours.returns]


def test_an_exported_policy_is_scored_from_its_path(agent, tmp_path):
    agent.export(tmp_path / "a.tflite")
    assert agent.act_batch(np.zeros((3, 2))).tolist() == [0, 0, 0]
    assert evaluate(tmp_path / "a.tflite", Walk).returns.tolist() == [*evaluate(agent).returns]


def test_an_episode_can_be_replayed_by_hand():
    result, env = evaluate(lambda _: 0, "CartPole-v1", episodes=6), gymnasium.make("CartPole-v1")
    for seed, length in zip(result.seeds, result.lengths, strict=True):
        env.reset(seed=seed)
        assert [env.step(0)[2] for _ in range(length)] == [False] * (length - 1) + [True]


def test_masks_reach_random_play_and_a_function_that_asks():
    for policy in ("random", lambda observation, mask: np.flatnonzero(mask)[-1]):
        result = evaluate(policy, "Taxi-v4", episodes=2)
        assert (result.returns >= -result.lengths).all(), "an illegal move costs 10"
    assert evaluate(lambda observation, action=4: action, "Taxi-v4", episodes=1).mean < -1000


def test_a_policy_with_memory_is_reset_for_each_episode():
    class Patient:
        def reset(self):
            self.calls = 0

        def __call__(self, observation):
            self.calls += 1
            assert self.calls == observation[0] + 1
            return 0

    assert evaluate(Patient(), Clock, episodes=2, env_kwargs={"scale": 2}).mean == 2 * RETURN


def test_versus_judges_the_gaps_of_paired_episodes():
    first, second = np.random.default_rng(0).normal(size=(2, 7))
    found = Evaluation(first, first).versus(Evaluation(second, second))
    assert found == interval(first - second)
    with pytest.raises(SettingError, match="different episodes"):
        evaluate("random", Walk).versus(evaluate("random", Walk, seed=1))
    assert "mean=0.001234," in repr(Evaluation(np.array([0.001234]), np.ones(1)))


class Shop(Clock):
    def step(self, action):
        kpi = {"kpi": dict.fromkeys(("last", "sum", "mean", "min", "max"), (self.t + 3) % 7 + 1)}
        return *super().step(action)[:4], kpi


class TensorShop(TensorClock):
    def info(self, state):
        value = tf.cast(state[:, 0] + 2, tf.int32) % 7 + 1
        return {"kpi": dict.fromkeys(("last", "sum", "mean", "min", "max"), value)}


KPIS = {"last": 3, "sum": 28, "mean": 4, "min": 1, "max": 7}  # of 4, 5, 6, 7, 1, 2, 3


@pytest.mark.parametrize("env", [Shop, TensorShop])
def test_measures_agree_in_training_and_evaluation_and_reach_every_report(env, tmp_path):
    keys = {"kpi/typo": "sum", **{f"kpi/{how}": how for how in KPIS}}
    agent, absent = Tally(env, info_keys=keys), "'kpi/typo', which never.*'kpi/last'"
    with pytest.warns(TrainingWarning, match=absent):
        agent.fit(40, verbose=0)
    with pytest.warns(TrainingWarning, match=absent):
        results = [agent.evaluate(episodes=2), evaluate("random", env, episodes=2, info_keys=keys)]
    for info in (agent.history.episode_info, *(result.info for result in results)):
        assert np.isnan(info.pop("kpi/typo")).all()
        assert {k: {*v} for k, v in info.items()} == {f"kpi/{k}": {v} for k, v in KPIS.items()}
    callback = Evaluate(10, episodes=2, info_keys={"kpi/max": "sum"})
    agent.fit(10, callbacks=[callback], log_dir=tmp_path, verbose=0)
    assert column(tmp_path / "evaluations.csv", "info/kpi/max") == [28]
    assert read_events(tmp_path).Scalars("evaluation/info/kpi/max")[0].value == 28
    figure = History.read(tmp_path).plot("kpi/max", tmp_path / "plot.png")
    assert [{*line.get_ydata()} for line in figure.axes[1].lines] == [{7}, {28}]
    agent.save(tmp_path / "a.agent")
    assert tfl.load(tmp_path / "a.agent").info_keys == keys


def test_a_callback_logs_its_own_number(tmp_path):
    class Level(Callback):
        def on_period(self, logs):
            logs.update({"=level": np.int64(logs["steps"] // 10), "note": "text"})

    agent = Tally(Clock)
    agent.fit(30, callbacks=[Level(10)], log_dir=tmp_path, verbose=0)
    assert (tmp_path / "logged.csv").read_text() == "steps,'=level\n10,1\n20,2\n30,3\n"
    assert [event.value for event in read_events(tmp_path).Scalars("logged/=level")] == [1, 2, 3]
    figure = History.read(tmp_path).plot("=level", tmp_path / "plot.png")
    assert figure.axes[1].lines[0].get_ydata().tolist() == [1, 2, 3]


def test_evaluations_keep_apart_and_repeat_their_episodes(agent, tmp_path):
    paying_one = TransformReward(TimeLimit(Walk(), 1), lambda _: 1)
    callbacks = [
        Evaluate(10),
        Evaluate(20, env=paying_one, episodes=1, best_path=tmp_path / "best.agent"),
        Evaluate(10, name="fixed", seed=5, explore=True),
    ]
    history = agent.fit(40, callbacks=callbacks, verbose=0)
    table = history.evaluations
    assert table["steps"].tolist() == [10, 20, 30, 40]
    assert len({*table["mean"]}) == len({*table["std"]}) == 1
    np.testing.assert_array_equal(table["evaluation_2/mean"], [np.nan, 1] * 2)
    assert {*table["fixed/mean"]} == {agent.evaluate(seed=5).mean}
    labels = history.plot(path=tmp_path / "a.png").axes[0].get_legend_handles_labels()[1]
    assert labels[2:] == ["evaluation", "fixed", "evaluation_2"]
    agent.fit(20, callbacks=callbacks, verbose=0)
    assert tfl.load(tmp_path / "best.agent").steps == 20


@pytest.mark.parametrize(("greedy", "warns"), [(0.0, True), (0.8, False), (1.0, False)])
def test_a_greedy_policy_far_below_training_is_named(greedy, warns):
    returns = np.linspace(0, 0.9, 200) + np.random.default_rng(0).normal(0, 0.05, 200)
    history = History({"episodes": {"steps": np.arange(200) * 100, "return": returns}})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        Health(lambda: 0.99).check_greedy(history, np.full(10, greedy))
    assert ["explore=True" in str(warning.message) for warning in caught] == [True] * warns
