import json
import math
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from benchmarks.decisions.sourcing import Sourcing
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.solving import legs, probing, racing
from tfagents_lite.experiments.solving.task import Task

KEY = "<b>cost"


class Match(gymnasium.Env):
    """Naming what is shown pays 1. Every step costs 1, and is counted."""

    observation_space = action_space = spaces.Discrete(3)
    calls, stop_at = [0], None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.shown = 0, (options or {}).get("first", self.np_random.integers(3))
        return self.shown, {}

    def step(self, action):
        self.calls[0] += 1
        if self.calls[0] == self.stop_at:
            raise KeyboardInterrupt
        reward, self.shown = float(action == self.shown), self.np_random.integers(3)
        self.time += 1
        return self.shown, reward, self.time == 5, False, {KEY: 1.0}


@pytest.fixture(autouse=True)
def uncounted():
    Match.calls[0] = 0


def test_it_finds_the_best_policy_counts_every_step_and_goes_on_from_a_folder(tmp_path):
    result = tfl.solve(Match, steps=1000, directory=tmp_path, verbose=0)
    assert 900 < result.steps == Match.calls[0] <= 1000
    assert result.is_success and str(result).startswith("The policy beats random play.")
    assert [result.agent.act(shown) for shown in range(3)] == [0, 1, 2]
    assert result.scores["policy"].seeds == result.scores["random"].seeds
    namespace = {"tfl": tfl, "Match": Match}
    exec(result.code, namespace)
    assert namespace["agent"].settings == result.agent.settings

    again = tfl.solve(Match, steps=1000, directory=tmp_path, baseline=lambda x: x, verbose=0)
    assert again.agent.steps > 1.9 * result.agent.steps
    assert not again.is_success and str(again).startswith("The policy does not beat the baseline")


@pytest.mark.long
def test_a_broken_limit_comes_first_and_names_stay_text(tmp_path):
    cases = [{"first": shown} for shown in range(3)]
    result = tfl.solve(Match, steps=1500, limits={KEY: 1}, cases=cases, verbose=0)
    assert str(result).startswith("The policy does not keep its limits.")
    assert Match.calls[0] <= 1500 and result.scores["policy"].cases == tuple(cases)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;cost" in page and KEY not in page and "http" not in page and "<svg" in page


@pytest.mark.long
def test_ctrl_c_returns_the_best_so_far(monkeypatch):
    monkeypatch.setattr(Match, "stop_at", 800)
    result = tfl.solve(Match, steps=1000, verbose=0)
    assert "stopped" in str(result) and result.agent.steps < 800 and result.is_success


@pytest.mark.long
def test_candidates_race_in_processes_and_laggards_drop_out(tmp_path):
    result = tfl.solve(Match, steps=60_000, processes=2, directory=tmp_path, verbose=0)
    kept = json.loads((tmp_path / "candidates.json").read_text())["candidates"]
    assert [own["is_out"] for own in kept].count(False) == 1 < len(kept)
    assert result.winner.steps == max(own["steps"] for own in kept) and result.steps <= 60_000
    assert result.scores["policy"].mean == 5


@pytest.mark.long
def test_the_command_writes_an_agent_and_a_report(tmp_path, capsys):
    assert main(["solve", "--env=tf/CartPole-v1", "--minutes=0.3", f"--directory={tmp_path}"]) == 0
    assert "tfl.PPO('tf/CartPole-v1'" in capsys.readouterr().out
    assert tfl.load(tmp_path / "best.agent").steps
    assert "data:image/gif" in (tmp_path / "report.html").read_text("utf-8")


class Padded(Match):
    observation_space, action_space = spaces.Box(0, 9, (3, 2)), spaces.Discrete(3)

    def reset(self, **options):
        return np.full((3, 2), super().reset(**options)[0], np.float32), {}

    def step(self, action):
        shown, *rest = super().step(action)
        return np.full((3, 2), shown, np.float32), *rest


def kinds(env, steps):
    task = Task(env, {}, None, 0)
    return probing.candidates(task, probing.probe(task, 400), steps, 9)


def test_candidates_follow_the_spaces_the_rewards_and_the_steps():
    assert [own.agent for own in kinds("Pendulum-v1", 5000)] == ["SAC"]
    assert kinds("MountainCar-v0", 10**6)[0].agent == "DQN"
    assert [own.agent for own in kinds(Sourcing, 5000)] == ["DQN"]
    listed = kinds(Padded, 10**6)
    assert (listed[0].agent, listed[0].settings) == ("PPO", {"items": "observation"})
    assert {} in [own.settings for own in listed]
    assert [own.settings["gamma"] for own in listed if "gamma" in own.settings] == [1.0]


@pytest.mark.parametrize(("steps", "counts"), [(math.inf, [6, 4, 2]), (10**6, [6, 3, 2, 1])])
def test_rounds_leave_no_core_idle_unless_steps_are_counted(steps, counts, monkeypatch):
    task, seen = Task(Match, {}, None, 0), []
    entrants = [probing.Candidate(str(index), "PPO", {}) for index in range(6)]
    race = racing.Race(task, probing.probe(task, 50), entrants, None)
    monkeypatch.setattr(race, "_round", lambda *_: seen.append(len(race.ranked())))
    race.run(types.SimpleNamespace(size=2), math.inf, steps, print)
    assert seen == counts


@pytest.mark.parametrize(("owed", "end"), [(0, 12), (5, 17)])
def test_a_leg_that_compiled_past_its_time_trains_for_what_it_is_owed(owed, end, monkeypatch):
    clock = legs._Clock(10, owed)
    for now in range(12, 20):
        monkeypatch.setattr(legs, "time", types.SimpleNamespace(monotonic=lambda now=now: now))
        assert clock._is_due(0, 0) == (now >= end)


@pytest.mark.parametrize(
    ("env", "arguments", "message"),
    [
        (Match, {}, "needs a budget"),
        (Match, {"minutes": 1, "gamma": 0.9}, "takes no 'gamma'"),
        (Match, {"minutes": 1, "baseline": 3}, "baseline must be"),
        ("tf/CartPole-v1", {"steps": 9000}, "minutes alone"),
        ("CartPole-v1", {"steps": 1000}, "Allow more steps"),
    ],
)
def test_refusals(env, arguments, message):
    with pytest.raises(SettingError, match=message):
        tfl.solve(env, **arguments)
