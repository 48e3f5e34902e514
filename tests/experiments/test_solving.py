"""`solve` with its real agents. test_solving_safely.py has verdicts, budgets and faults."""

import multiprocessing
import os
import shutil
import signal
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks.decisions.sourcing import Sourcing
from tests.training.clockwork import Clock
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.experiments.running.spending import Account, Budget
from tfagents_lite.experiments.solving import candidates, probing
from tfagents_lite.experiments.solving.task import Task
from tfagents_lite.training.learner import defaults

KEY = "<b>cost"


class Match(gymnasium.Env):
    """Naming what is shown pays 1. Every step costs 1, and is counted."""

    observation_space = action_space = spaces.Discrete(3)
    calls, length = [0], 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.shown = 0, (options or {}).get("first", self.np_random.integers(3))
        return self.shown, {}

    def step(self, action):
        self.calls[0] += 1
        reward, self.shown = float(action == self.shown), self.np_random.integers(3)
        self.time += 1
        return self.shown, reward, self.time == self.length, False, {KEY: 1.0}


@pytest.fixture(autouse=True)
def uncounted():
    Match.calls[0] = 0


class ShortMatch(Match):
    length = 2


def test_it_finds_the_best_policy_and_counts_every_step():
    result = tfl.solve(ShortMatch, steps=1000, verbose=0)
    assert 900 < result.steps == Match.calls[0] <= 1000
    assert result.is_success and str(result).startswith("The policy beats random play.")
    assert [result.agent.act(shown) for shown in range(3)] == [0, 1, 2]
    assert result.scores["policy"].seeds == result.scores["random"].seeds
    namespace = {"tfl": tfl, "ShortMatch": ShortMatch}
    exec(result.code.rpartition("\n")[0], namespace)
    assert namespace["agent"].settings == result.agent.settings


class Day(Match):
    length = 24


class Stubborn:
    """Names what it was shown first."""

    def reset(self):
        self.first = None

    def __call__(self, shown):
        self.first = shown if self.first is None else self.first
        return self.first


@pytest.mark.long
@pytest.mark.parametrize("rule", [lambda shown: 0, Stubborn()], ids=["poor", "with memory"])
def test_a_poor_baseline_does_not_hold_the_winner_back(rule):
    result = tfl.solve(Day, steps=8000, baseline=rule, verbose=0)
    assert result.scores["policy"].mean == 24 and Match.calls[0] <= 8000
    assert [own.on_baseline for own in result.candidates if own.steps] == [False, True]


class Manoeuvres(gymnasium.Env):
    """The first of five rows shows which of five actions pays. The rows are no items."""

    observation_space, action_space = spaces.Box(0, 1, (5, 5)), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.right, self.table = self.np_random.integers(5), np.zeros((5, 5), np.float32)
        self.table[0, self.right], self.table[1:, 0] = 1, 0.5
        return self.table, {}

    def step(self, action):
        return self.table, float(action == self.right), True, False, {}


@pytest.mark.long
def test_a_table_that_only_looks_like_items_is_not_taken_for_them():
    result = tfl.solve(Manoeuvres, steps=3000, verbose=0)
    assert result.scores["policy"].mean == 1 and "items" not in str(result)


@pytest.mark.long
def test_candidates_race_in_processes_and_the_winner_gets_the_most_steps():
    result = tfl.solve(Match, steps=60_000, processes=2, verbose=0)
    assert sum(own.steps > 0 for own in result.candidates) > 1
    assert result.winner.steps == max(own.steps for own in result.candidates)
    assert result.steps <= 60_000 and result.scores["policy"].mean == 5


class Impatient(Match):
    """In a worker, it presses the user's Ctrl-C and hangs."""

    def step(self, action):
        if (parent := multiprocessing.parent_process()) and self.calls[0] == 3000:
            os.kill(parent.pid, signal.SIGINT)
            threading.Event().wait()
        return super().step(action)


@pytest.mark.long
def test_ctrl_c_keeps_what_other_processes_were_training():
    result = tfl.solve(Impatient, steps=60_000, processes=1, verbose=0)
    assert 0 < result.agent.steps <= 3000 and "stopped before" in str(result)
    assert not multiprocessing.active_children()


@pytest.mark.long
def test_a_folder_of_format_2_goes_on_but_not_with_other_spaces(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2/solution", tmp_path, dirs_exist_ok=True)
    older = tfl.load(tmp_path / "candidate-1.agent")
    with pytest.raises(SettingError, match="another task"):
        tfl.solve(Match, steps=500, directory=tmp_path, verbose=0)
    with pytest.warns(TrainingWarning, match="today's code"):
        result = tfl.solve(Clock, steps=6000, directory=tmp_path, verbose=0)
    assert older.steps < result.agent.steps < older.steps + 6000


@pytest.mark.long
def test_the_command_writes_an_agent_and_a_report(tmp_path, capsys):
    assert main(["solve", "--env=tf/CartPole-v1", "--minutes=0.3", f"--directory={tmp_path}"]) == 0
    assert "tfl.PPO('tf/CartPole-v1'" in capsys.readouterr().out
    assert tfl.load(tmp_path / "best.agent").steps
    assert "data:image/gif" in (tmp_path / "report.html").read_text("utf-8")


def guess(shown, always=2):
    return always


@pytest.mark.long
def test_the_command_takes_a_space_and_variations(tmp_path, capsys):
    task = ["--env=FrozenLake-v1", f"--baseline={__name__}:guess", f"--directory={tmp_path}"]
    flags = ["--steps=3000", "--space=always=[0,1,2,3]", "--variations=is_slippery=[False]"]
    assert main(["solve", *task, *flags]) == 0
    assert "is_slippery=False" in capsys.readouterr().out


class Dial(tfl.TensorFlowEnv):
    """The action should match what is shown. If it `jumps`, only a near match pays."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))
    max_episode_steps = 2

    def __init__(self, jumps):
        self.jumps = jumps

    def reset(self, n, random):
        return random.uniform([n, 1], -1.0, 1.0)

    def step(self, shown, action, random):
        error = tf.abs(action - shown)[:, 0]
        reward = tf.cast(error < 0.2, tf.float32) if self.jumps else -error
        return self.reset(shown.shape[0], random), reward, error < 0


@pytest.mark.long
@pytest.mark.parametrize("jumps", [False, True])
def test_a_gradient_is_used_where_there_is_one(jumps):
    result = tfl.solve(Dial(jumps), minutes=0.6, processes=0, fully_observed=not jumps, verbose=0)
    trained = {own.label for own in result.candidates if own.steps}
    assert ("SHAC" in trained) != jumps and result.agent.steps
    assert any("No gradient reaches" in text for text in result.warnings) == jumps


class Padded(Match):
    observation_space, action_space = spaces.Box(0, 9, (3, 2)), spaces.Discrete(3)

    def reset(self, **options):
        return np.full((3, 2), super().reset(**options)[0], np.float32), {}

    def step(self, action):
        shown, *rest = super().step(action)
        return np.full((3, 2), shown, np.float32), *rest


class Screen(Match):
    observation_space = spaces.Box(0, 255, (210, 160, 3), np.uint8)

    def reset(self, **options):
        return np.full((210, 160, 3), 1 + super().reset(**options)[0], np.uint8), {}

    def step(self, action):
        shown, *rest = super().step(action)
        return np.full((210, 160, 3), 1 + shown, np.uint8), *rest


def kinds(env, steps, has_rule=False):
    task = Task(env, {}, None, 0)
    found = probing.probe(task, Account(Budget(min(steps, 20_000))))
    ahead = candidates.Prospects(steps, np.inf, steps, 1, 5)
    listed = candidates.candidates(task, found, ahead, has_rule)
    return listed[: ahead.room(listed)]


def labels(*arguments):
    return [own.label for own in kinds(*arguments)]


def test_candidates_follow_the_spaces_the_rewards_and_the_steps():
    assert labels("Pendulum-v1", 5000, True) == ["SHAC on a learnt model"]
    assert labels("tf/Pendulum-v1", 10**6)[:2] == ["SHAC", "PPO"]
    assert labels("tf/CartPole-v1", 10**6)[0] == "PPO"
    assert labels("MountainCar-v0", 10**6)[:2] == ["DQN", "DQN with curiosity"]
    assert labels(Sourcing, 5000, True) == ["DQN", "DQN on the baseline"]
    listed = kinds(Padded, 10**6)
    assert [own.settings for own in listed[:2]] == [{}, {"items": "observation"}]
    assert [own.settings["gamma"] for own in listed if "gamma" in own.settings] == [1.0]
    assert not any("curiosity" in own.settings for own in listed)
    assert ["items" in own.settings for own in kinds(Padded, 1000)] == [False, True]


def test_dqn_takes_one_step_returns_only_where_steps_are_many_and_rewards_dense():
    def of_dqn(*arguments):
        return next(own.settings for own in kinds(*arguments) if own.label == "DQN")

    assert of_dqn(Sourcing, 10**6)["n_step"] == 1
    assert "n_step" not in of_dqn(Sourcing, 5000) | of_dqn("MountainCar-v0", 10**6)


def test_ppo_explores_amounts_for_longer_only_where_steps_are_many():
    def noise(*arguments):
        listed = kinds(*arguments)
        return {
            own.label: own.settings["std_speed"] for own in listed if "std_speed" in own.settings
        }

    slowed = noise("Pendulum-v1", 10**6, True)
    assert [*slowed] == ["PPO"]  # so the others start as fast as ever
    assert slowed["PPO"] < tfl.PPO.declared["std_speed"].default
    assert not noise("Pendulum-v1", 300_000) | noise("CartPole-v1", 10**6)


def test_the_rate_falls_late_in_the_race_and_the_agent_gets_its_own_back(monkeypatch):
    monkeypatch.setattr(defaults, "USUAL_STEPS", 0)  # so that a short race gives no `budget`
    agent = tfl.solve(Match, steps=25_000, seed=0).agent
    usual, metrics = tfl.DQN.declared["learning_rate"].default, agent.history.metrics
    shares = metrics["learning_rate"] / usual(metrics["steps"])
    assert shares[len(shares) // 4] == pytest.approx(1, abs=0.05)
    assert 0.1 < shares[-1] < 0.7
    assert agent.learning_rate == usual


def test_no_schedule_or_replay_outlasts_the_steps():
    assert all(own.settings["budget"] < 60_000 for own in kinds(Match, 60_000))
    assert 1000 <= kinds(Screen, 1000)[0].settings["buffer_size"] <= 2000


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Match, {}, "needs a budget"),
        (Match, {"minutes": 1, "gamma": 0.9}, "takes no 'gamma'"),
        (Match, {"minutes": 1, "baseline": 3}, "baseline must be"),
        (Match, {"minutes": 1, "space": {"level": (0, 1)}}, "pass that rule as baseline"),
        (Match, {"minutes": 1, "variations": {"demand": 3}}, "variations must be"),
        ("tf/CartPole-v1", {"steps": 9000}, "minutes alone"),
        (Day, {"steps": 1000, "cases": [{"first": 0}] * 30}, "Allow more steps"),
    ],
)
def test_refusals(env, arguments, message):
    with pytest.raises(SettingError, match=message):
        tfl.solve(env, **arguments)
