"""The verdicts, budgets and faults of `solve`, with an agent that always takes action 0."""

import ast
import itertools
import threading
import time
import types
import warnings

import gymnasium
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from gymnasium import spaces
from pettingzoo import ParallelEnv

import tfagents_lite as tfl
from tests.envs.games import Nim, perfect_nim
from tests.training.clockwork import Tally
from tfagents_lite import agents
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning, WorkerError
from tfagents_lite.experiments.solving.legs import GRACE
from tfagents_lite.experiments.solving.roster import Roster
from tfagents_lite.training.sources import hosts

KEY = "<b>cost"


class Idle(Tally):
    n_envs: int = 1
    actor: str = "litert"
    rollout_length: int = 50
    grid_points: int = tfl.setting(default=3, help="as DQN has")
    buffer_size: int = tfl.setting(default=10, help="as DQN has")


class World:
    """A clock that only the user's code moves, and a count of the steps."""

    seconds, steps, step_seconds = 0.0, 0, 0.0
    event = staticmethod(lambda env, action: None)


@pytest.fixture(autouse=True)
def world(monkeypatch):
    for name in ("DQN", "PPO"):
        monkeypatch.setattr(agents, name, Idle)
    for name, value in {"seconds": 0.0, "steps": 0}.items():
        monkeypatch.setattr(World, name, value)
    for clock in ("monotonic", "time"):
        monkeypatch.setattr(time, clock, lambda: World.seconds)
    real = time.perf_counter
    monkeypatch.setattr(time, "perf_counter", lambda: World.seconds + real())
    return lambda **values: [monkeypatch.setattr(World, *pair) for pair in values.items()]


class Road(gymnasium.Env):
    """Action 0 pays 1. Action 1 pays nothing, and ends the trip if it is `fragile`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=2, fragile=False, accidents=0.0, cost=0.0, table=None):
        self.length, self.fragile, self.accidents, self.cost = length, fragile, accidents, cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.is_case = 0, bool(options)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        World.steps += 1
        World.seconds += World.step_seconds
        World.event(self, action)
        self.time += 1
        info = {KEY: self.cost + float(self.np_random.random() < self.accidents)}
        done = self.time == self.length or bool(self.fragile and action)
        return np.full(1, self.time % 2, np.float32), 1.0 - action, done, False, info


def solve(env=Road, limits=None, road=None, **options):
    stated = {"limits": limits and {KEY: limits}, "env_kwargs": road}
    stated = {name: value for name, value in stated.items() if value}
    return tfl.solve(env, **{"processes": 0, "verbose": 0, **stated, **options})


def hang(*_):
    World.seconds += 3600
    threading.Event().wait()


def fail(*_):
    raise ConnectionError("the licence server is away")


def interrupt(*_):
    raise KeyboardInterrupt


def at(steps, event):
    return lambda env, action: World.steps in steps and event()


def test_a_plain_win_is_found_and_three_episodes_cannot_tell():
    assert solve(steps=1000).verdict == "The policy beats random play."
    result = solve(steps=1000, cases=[{"day": day} for day in range(3)], baseline=lambda _: 1)
    assert not result.is_success and result.scores["policy"].mean == 2
    assert result.verdict.startswith("3 episodes cannot tell whether the policy beats the baseline")
    assert "about 59 would" in result.verdict and "too few episodes" in result.advice[0]


@pytest.mark.parametrize(("cost", "would_help"), [(0.1, True), (3.0, False)])
def test_more_episodes_are_advised_only_within_the_limits(cost, would_help):
    cases = [{"day": day} for day in range(3)]
    result = solve(steps=1000, cases=cases, limits=1, road={"cost": cost})
    assert not result.is_success and ("too few episodes" in result.advice[0]) == would_help


@pytest.mark.parametrize(("good_rollouts", "are_all_ruined"), [(120, True), (250, False)])
def test_training_that_ruins_a_policy_loses_nothing(good_rollouts, are_all_ruined, monkeypatch):
    class Ruined(Idle):
        recurrent: str | None = tfl.setting(default=None, help="as PPO has")
        n_step: int = tfl.setting(default=1, help="as DQN has")
        gae_lambda: float = tfl.setting(default=1.0, help="as PPO has")

        def choose(self, observations, state, noise):
            actions, state = super().choose(observations, state, noise)
            return actions + tf.cast(self.count > good_rollouts, actions.dtype), state

    for name in ("DQN", "PPO"):
        monkeypatch.setattr(agents, name, Ruined)
    result = solve(steps=36_000, seed=0)
    assert result.scores["policy"].mean == 2
    assert 0 < result.agent.steps <= 50 * good_rollouts
    assert (f"as it was at step {result.agent.steps:,}" in str(result.warnings)) == are_all_ruined


def test_an_equal_or_better_baseline_is_not_beaten():
    class Reversed(Road):
        def step(self, action):
            return super().step(1 - action)

    assert "does not beat the baseline" in solve(steps=1500, baseline=lambda _: 0).verdict
    assert (
        solve(Reversed, steps=1000).verdict == "The policy does not beat random play: it is worse."
    )


@pytest.mark.parametrize("seed", range(4))
def test_rare_accidents_never_pass_for_a_kept_limit(seed):
    result = solve(steps=1000, limits=0.1, road={"length": 10, "accidents": 0.03}, seed=seed)
    assert not result.is_success and "keeps its limits" not in result.verdict


def test_a_broken_limit_comes_first_and_names_stay_text(tmp_path):
    kept = solve(steps=1000, limits=1, road={"cost": 0.1})
    assert kept.is_success and not any("limits" in text for text in kept.warnings)
    result = solve(steps=1000, limits=1, road={"cost": 3.0})
    assert result.verdict == f"The policy does not keep its limits: {KEY} was 6.0 (limit 1)."
    assert not any("limits" in text for text in result.warnings)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "&lt;b&gt;cost" in page and KEY not in page and "http" not in page and "<svg" in page
    with pytest.raises(EnvError, match="NaN"):
        solve(steps=1000, limits=1, road={"cost": np.nan})


def test_a_long_episode_is_scored_whole():
    result = solve(steps=12_000, road={"length": 2100})
    assert {*result.scores["policy"].returns} == {2100} and World.steps <= 12_000
    assert not result.is_success and "TimeLimit" not in str(result)


def test_a_trip_that_outlasts_random_play_is_scored_whole():
    result = solve(steps=3000, road={"length": 100, "fragile": True})
    assert {*result.scores["policy"].returns} == {100} and World.steps <= 3000


@pytest.mark.parametrize("fragile", [False, True])
def test_an_episode_that_is_cut_allows_no_verdict(fragile, tmp_path):
    result = solve(steps=1000, limits=1, road={"length": 8760, "fragile": fragile})
    assert result.verdict.startswith("No verdict: an episode of") and not result.is_success
    assert "kept" not in str(result) and World.steps <= 1000
    result.report(tmp_path / "report.html")


def test_random_play_that_never_ends_does_not_spoil_a_verdict_on_the_baseline():
    class Maze(Road):
        def step(self, action):
            self.time -= 1000 * action
            return super().step(action)

    result = solve(Maze, steps=3000, road={"length": 6}, baseline=lambda _: 0)
    assert not result.doubt and result.scores.keys() == {"policy", "challenger", "baseline"}


@pytest.mark.parametrize("length", [24, 100])
def test_its_own_probes_refuse_nothing_and_warn_of_nothing(length):
    with warnings.catch_warnings():
        warnings.simplefilter("error", TrainingWarning)
        result = solve(steps=3000, road={"length": length})
    assert result.scores["policy"].mean == length
    assert [
        text for text in result.warnings if "has been the same" not in text
    ] == []  # as Idle's is


def test_in_a_game_the_policy_plays_the_baseline():
    class Slow(Nim):
        def step(self, action):
            World.seconds += 0.01
            super().step(action)

    result = solve(Slow, minutes=0.5, baseline=perfect_nim, road={"stones": 11})
    own, rule = result.scores["challenger"], result.scores["baseline"]
    assert own.losses == rule.wins == len(own.returns) > 20 and own.seats.mean() == 0.5
    assert not result.is_success and f"{own.losses} lost" in str(result)


@pytest.mark.parametrize("may_plan", [False, True])
def test_a_game_with_a_planner_has_no_agent_on_the_baseline(may_plan, monkeypatch):
    def enter(roster, candidates):
        roster.candidates = candidates
        if candidates:
            raise LookupError([own.on_baseline for own in candidates])

    monkeypatch.setattr(Roster, "enter", enter)
    with pytest.raises(LookupError) as entered:
        solve(Nim, minutes=3, baseline=perfect_nim, fully_observed=may_plan)
    assert any(entered.value.args[0]) != may_plan


class Duel(ParallelEnv):
    """Both move at once, and the higher number takes a point from the other."""

    possible_agents, metadata = ["a", "b"], {}

    def observation_space(self, agent):
        return Road.observation_space

    def action_space(self, agent):
        return Road.action_space

    def reset(self, seed=None, options=None):
        self.agents = ["a", "b"]
        return self._both(np.zeros(1, np.float32)), self._both({})

    def step(self, actions):
        World.seconds, self.agents = World.seconds + 0.01, []
        gain, both = float(actions["a"]) - float(actions["b"]), self._both
        seen = both(np.ones(1, np.float32))
        return seen, {"a": gain, "b": -gain}, both(True), both(False), both({})

    def _both(self, value):
        return {"a": value, "b": value}


def test_in_a_parallel_contest_too():
    result = solve(Duel, minutes=0.5, baseline=lambda _: 1)
    assert (result.scores["challenger"].mean, result.scores["baseline"].mean) == (-1, 1)
    assert "does not beat the baseline: it is worse." in result.verdict


@pytest.mark.parametrize(
    "step", [5, 30, 45, 400, 900], ids=["probe", "check", "rivals", "fit", "score"]
)
def test_a_simulator_that_raises_once_costs_nothing(step, world):
    world(event=at({step}, fail))
    result = solve(steps=1000)
    assert result.is_success and result.agent.steps > 500 and World.steps <= 1000
    assert step < 400 or "licence server" in str(result)


def test_a_simulator_that_dies_leaves_what_was_trained_or_else_its_error(world):
    world(event=at(range(400, 2000), fail))
    result = solve(steps=1000)
    assert result.agent.steps >= 250 and result.verdict.startswith("No verdict")
    world(steps=0, event=at(range(70, 2000), fail))
    with pytest.raises(ConnectionError):
        solve(steps=1000)


def test_ctrl_c_in_training_and_in_the_final_score_keeps_the_agent(world):
    world(event=at({400}, interrupt))
    result = solve(steps=1000)
    assert "stopped" in str(result) and 0 < result.agent.steps < 400 and result.is_success
    world(steps=0, event=at({900}, interrupt))
    result = solve(steps=1000)
    assert "stopped" in str(result) and result.agent.steps > 500 and not result.is_success


@pytest.mark.parametrize("rule_seconds", [0.1, 0.5, 20])
def test_a_slow_baseline_keeps_to_the_minutes(rule_seconds, world):
    def rule(_):
        for _ in range(10):
            World.seconds += rule_seconds / 10
            time.sleep(0.02 * (rule_seconds > 1))  # for the alarm to see the clock
        return 1

    world(step_seconds=0.05)
    result = solve(minutes=2, baseline=rule, road={"length": 10})
    assert result.seconds == World.seconds <= 120
    assert result.agent.steps > 500 and result.scores["policy"].mean == 10


@pytest.mark.parametrize("when", ["training", "scoring"])
def test_a_simulator_that_hangs_leaves_what_was_trained(when, world):
    seen = itertools.count()

    def event(env, action):
        if World.steps == 400 if when == "training" else env.is_case and next(seen) == 30:
            hang()

    world(step_seconds=0.05, event=event)
    result = solve(minutes=1, cases=[{"day": day} for day in range(20)])
    assert result.agent.steps >= 250 and not result.is_success
    assert ("may have hung" if when == "training" else "No verdict") in str(result)


def test_a_folder_goes_on_with_its_task_and_refuses_another(tmp_path, world):
    class Toll(Road):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward - 1, *rest

    first = solve(steps=1000, directory=tmp_path)
    assert first.steps == World.steps <= 1000
    before = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    Toll.__name__ = "Road"
    for other in ({"env": Toll}, {"road": {"length": 3}}, {"limits": 1}):
        with pytest.raises(SettingError, match="never mixed"):
            solve(steps=1000, directory=tmp_path, **other)
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    world(step_seconds=0.05)
    again = solve(minutes=1, directory=tmp_path, baseline=lambda _: 1, seed=3)
    assert again.agent.steps > first.agent.steps + 400


@pytest.mark.long
@pytest.mark.parametrize(("steps", "has_rivals"), [(45_000, True), (5_000, False)])
def test_legs_end_with_a_trial_only_if_there_are_agents_to_rank(steps, has_rivals, capsys):
    solve(steps=steps, verbose=1, road={"length": 10})
    lines = [line for line in capsys.readouterr().err.splitlines() if " steps" in line]
    assert {"score" in line for line in lines} == {has_rivals}


def test_a_full_ray_cluster_is_said_and_the_minutes_hold(monkeypatch):
    class Waiting:
        def __init__(self, *_, **options):
            self.submit = self.kill = lambda *_: None

        def result(self, timeout):
            World.seconds += 1
            raise TimeoutError

    ray = types.SimpleNamespace(cluster_resources=lambda: {"CPU": 2}, available_resources=dict)
    monkeypatch.setattr(hosts, "joined_ray", lambda: ray)
    monkeypatch.setattr(hosts, "RayHost", Waiting)
    with pytest.warns(TrainingWarning, match="No CPU"), pytest.raises(WorkerError, match="in time"):
        solve(minutes=5, backend="ray", processes=None)
    assert World.seconds <= 300 + 2 * GRACE  # which a worker gets for saving


def test_the_code_is_python_whatever_the_arguments_hold():
    table = {"prices": pd.DataFrame({"a": [1, 2]}), "for": np.ones(3), 3: (np.float32(1), np.inf)}
    result = solve(steps=500, road={"table": table}, wrappers=[lambda env: env])
    call = ast.unparse(ast.parse(result.code).body[0])
    assert "env_kwargs={'table': {'prices': prices, 'for': table, 3: (1.0, float('inf'))}}" in call
    assert "wrappers=wrappers" in call and "tfl.load(" not in str(result)
