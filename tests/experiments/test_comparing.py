import functools
import json
import multiprocessing
import os
import threading
import time
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import RETURN, Clock, Tally
from tfagents_lite.errors import LoadError, SettingError, TrainingWarning, WorkerError
from tfagents_lite.experiments.running import executors
from tfagents_lite.experiments.running.cells import make_cells
from tfagents_lite.experiments.running.runs import Run
from tfagents_lite.settings import presets

QUICK = {"steps": 10, "episodes": 2, "processes": 0, "verbose": False, "run_eagerly": True}


@pytest.fixture
def runs(monkeypatch):
    """Notes each run that is really made."""
    made, make = [], Run.make

    def noting(run):
        made.append((run.cell.label, run.seed))
        return make(run)

    monkeypatch.setattr(Run, "make", noting)
    return made


@pytest.fixture
def registered():
    gymnasium.register("Clock-v0", Clock, reward_threshold=RETURN)
    yield "Clock-v0"
    del gymnasium.registry["Clock-v0"]


def test_a_score_is_that_of_the_same_agent_trained_by_hand(tmp_path):
    class Lottery(Clock):
        def step(self, action):
            self.scale = self.np_random.normal()
            return super().step(action)

    comparison = tfl.compare(Tally, Lottery, seeds=[5, 2, 9], solved_at=0, **QUICK)
    by_hand = []
    for seed in (5, 2, 9):
        agent = Tally(Lottery, seed=seed, run_eagerly=True)
        agent.fit(10, verbose=0)
        by_hand.append(agent.evaluate(episodes=2).mean)
    cell = comparison["Tally", "Lottery"]
    assert (cell.seeds, cell.scores.tolist()) == ((5, 2, 9), by_hand) and len(set(by_hand)) > 1
    assert (cell.median, cell.solved) == (sorted(by_hand)[1], sum(s >= 0 for s in by_hand) / 3)
    assert "Scores of seeds 5, 2, 9" in str(comparison)
    _, finals = comparison.plot(tmp_path / "a.png").axes
    assert finals.lines[0].get_ydata().tolist() == by_hand


def test_the_table_has_a_row_per_cell(registered):
    agents = {"plain": Tally, "doubled": (Tally, {"env_kwargs": {"scale": 2}})}
    comparison = tfl.compare(agents, {"known": registered, "own": Clock}, seeds=2, **QUICK)
    rows = [
        [text.strip() for text in line.split("|")[1:-1]] for line in str(comparison).split("\n")
    ]
    assert rows[2:] == [
        ["known", "plain", "10", "no", "28.0", "28.0 (identical)", "2/2 at 28", "28.0, 28.0"],
        ["known", "doubled", "10", "no", "56.0", "56.0 (identical)", "2/2 at 28", "56.0, 56.0"],
        ["own", "plain", "10", "no", "28.0", "28.0 (identical)", "-", "28.0, 28.0"],
        ["own", "doubled", "10", "no", "56.0", "56.0 (identical)", "-", "56.0, 56.0"],
    ]


def test_a_folder_resumes_and_refuses_other_conditions(tmp_path, runs, monkeypatch):
    def compare(env=Clock, **changes):
        return tfl.compare(Tally, {"a/b": env}, directory=tmp_path, **{**QUICK, **changes})

    compare(seeds=1)
    assert compare(seeds=2, gamma=Tally.declared["gamma"].default)["Tally", "a/b"].seeds == (0, 1)
    assert runs == [("Tally", 0), ("Tally", 1)]
    path = tmp_path / "a_b" / "Tally" / "seed-1.json"
    assert json.loads(path.read_text())["returns"] == [RETURN, RETURN]
    for name, value in {"gamma": 0.5, "steps": 20, "episodes": 1, "env": "CartPole-v1"}.items():
        with pytest.raises(SettingError, match=f"was run with {name}="):
            compare(seeds=[7], **{name: value})
    path.write_text('{"seed": 1')
    with pytest.raises(LoadError, match=r"seed-1\.json"):
        compare(seeds=2)
    path.unlink()
    monkeypatch.setitem(Tally.declared, "gamma", tfl.setting(default=0.1, help="a new default"))
    with pytest.raises(SettingError, match="was run with gamma="):
        compare(seeds=1)
    assert len(runs) == 2


def dense(units):
    return keras.Sequential([keras.layers.Dense(units, "relu")])


def test_factories_optimizers_and_networks_count_by_what_they_hold(tmp_path, runs):
    def compare(scale=1, momentum=0.0, units=3):
        tfl.compare(
            Tally,
            lambda: Clock(scale),
            seeds=1,
            directory=tmp_path,
            optimizer=keras.optimizers.SGD(momentum=momentum),
            network=functools.partial(dense, units),
            **{**QUICK, "hidden": None},
        )

    compare()
    compare()
    for change in ({"scale": 2}, {"momentum": 0.5}, {"units": 4}):
        with pytest.raises(SettingError, match="never mixed"):
            compare(**change)
    assert len(runs) == 1


def test_presets_give_way_to_settings_and_settings_go_to_agents_that_have_them(monkeypatch):
    table = {"PPO": {"CartPole-v1": {"steps": 70, "gamma": 0.7, "epochs": 7}}}
    monkeypatch.setattr(presets, "table", lambda: json.loads(json.dumps(table)))

    def cells(agents, steps, use_presets):
        made = make_cells(agents, "tf/CartPole-v1", {"epochs": 2}, steps, 1, use_presets)
        return [(cell.steps, cell.preset, cell.settings) for cell in made]

    assert cells("ppo", None, True) == [(70, True, {"gamma": 0.7, "epochs": 2})]
    assert cells(["ppo", "nstep-q"], 5, False) == [(5, False, {"epochs": 2}), (5, False, {})]


class Market(Clock):
    """Each episode draws a price, which action 1 earns twice."""

    def step(self, action):
        self.price = self.price if self.t else self.np_random.uniform(1, 2)
        observation, reward, *flags, _ = super().step(action)
        return observation, reward * self.price * (1 + action), *flags, {"sold": action}


def test_fixed_policies_play_the_same_episodes_as_the_agents(tmp_path):
    rows = {"agent": Tally, "idle": lambda _: 0, "a|b": lambda _: 1, "random": "random"}
    options = {**QUICK, "info_keys": {"sold": "sum"}, "env_kwargs": {"scale": 10}}
    comparison = tfl.compare(rows, Market, seeds=2, directory=tmp_path, **options)
    agent, idle, busy, random = comparison.values()
    assert agent.scores[0] != agent.scores[1] and min(agent.scores) > 10 * RETURN
    np.testing.assert_allclose([idle.scores, busy.scores / 2], [agent.scores] * 2, rtol=1e-6)
    assert [row.info["sold"].tolist() for row in (agent, busy)] == [[0, 0], [7, 7]]
    assert all(idle.scores < random.scores) and all(random.scores < busy.scores)
    assert r"| a\|b " in str(comparison) and "| sold |" in str(comparison)
    comparison.plot(tmp_path / "a.png")


@pytest.mark.long
def test_agents_are_kept_and_scored_on_another_environment_exploring(tmp_path, runs):
    class Eager(Tally):
        def evaluate(self, *arguments, explore, **options):
            assert explore
            return super().evaluate(*arguments, **options)

    options = {**QUICK, "seeds": 1, "directory": tmp_path, "explore": True}
    options["evaluate_on"] = {"Clock": lambda: Clock(3)}
    for keep in (False, True, True):
        (scores,) = tfl.compare(Eager, Clock, keep_agents=keep, **options).values()
    assert len(runs) == 2 and scores.median == 3 * RETURN
    assert tfl.load(scores.agents[0]).steps == 10
    with pytest.raises(SettingError, match="was run with evaluate_on="):
        tfl.compare(Eager, Clock, **{**options, "evaluate_on": None})


def test_a_folder_from_before_a_setting_existed_goes_on(tmp_path, runs):
    tfl.compare(Tally, Clock, seeds=1, directory=tmp_path, **QUICK)
    (path,) = tmp_path.rglob("seed-*.json")
    old = json.loads(path.read_text())
    del old["info"], old["conditions"]["explore"], old["conditions"]["wrappers"]
    old["conditions"]["since_removed"] = 1
    path.write_text(json.dumps(old))
    assert "Tally" in str(tfl.compare(Tally, Clock, seeds=1, directory=tmp_path, **QUICK))
    with pytest.raises(SettingError, match="was run with explore=False"):
        tfl.compare(Tally, Clock, seeds=1, directory=tmp_path, explore=True, **QUICK)
    assert len(runs) == 1


def test_no_agent_is_built_more_often_than_a_refusal_needs(monkeypatch, tmp_path):
    built, build = [], Tally.build
    monkeypatch.setattr(Tally, "build", lambda agent: built.append(agent.gamma) or build(agent))
    monkeypatch.setattr(presets, "table", lambda: {"Tally": {"CartPole-v1": {"steps": 10}}})
    tfl.compare(Tally, [Clock, "CartPole-v1"], seeds=1, **QUICK)
    assert len(built) == 2 + 1  # the runs, and whether the settings fit the preset
    tfl.tune(Tally, Clock, trials=1, seeds=1, **QUICK)
    assert len(built) == 3 + 2


class Licensed(Clock):
    """A simulator that allows one instance on the machine."""

    def __init__(self, folder):
        super().__init__()
        self._licence = Path(folder, "licence")
        self._licence.mkdir()

    def reset(self, **options):
        time.sleep(0.3 * bool(multiprocessing.parent_process()))  # so that runs overlap
        return super().reset(**options)

    def close(self):
        self._licence.rmdir()


@pytest.mark.long(but="True")
@pytest.mark.parametrize("is_built", [False, True])
def test_a_simulator_that_allows_one_instance(is_built, tmp_path):
    env = Licensed(tmp_path) if is_built else functools.partial(Licensed, tmp_path)
    options = {**QUICK, "seeds": 2, "n_envs": 1, "processes": 2 * is_built}
    rows = {"a": Tally, "b": Tally, "c": "random"}
    comparison = tfl.compare(rows, env, evaluate_on=env, directory=tmp_path / "c", **options)
    assert [cell.median for cell in comparison.values()] == [RETURN] * 3
    assert tfl.tune(Tally, env, trials=2, directory=tmp_path / "t", **options).score == RETURN
    assert (tmp_path / "licence").exists() == is_built


def test_one_environment_of_ones_own_means_one_run_at_a_time(monkeypatch):
    monkeypatch.setattr(executors.limits, "cores", lambda: 8)

    def size(env, processes, **settings):
        cells = make_cells(Tally, env, settings, 1, 1, False)
        return executors.Executor(processes, "process", cells).size

    assert (size(Clock, None, n_envs=1), size(Clock, 3, n_envs=1)) == (1, 3)
    assert size(Clock, None) == size("CartPole-v1", None, n_envs=1) == 8


def test_only_other_shapes_count_towards_replacing_a_process():
    rows = [{"gamma": 0.9, "epochs": 1}, {"epochs": 1, "gamma": 0.5}, {"gamma": 0.5, "epochs": 2}]
    first, second, third = (make_cells("PPO", Clock, row, 1, 1, False)[0].shape for row in rows)
    assert first == second != third


@pytest.mark.long
def test_a_run_that_cannot_start_beside_another_is_made_alone(tmp_path):
    options = {**QUICK, "seeds": 3, "n_envs": 1, "processes": 2}
    with pytest.warns(TrainingWarning, match="one at a time"):
        (cell,) = tfl.compare(Tally, functools.partial(Licensed, tmp_path), **options).values()
    assert cell.scores.tolist() == [RETURN] * 3


def test_a_diverged_seed_is_scored_and_reported():
    class Diverging(Tally):
        def learn(self, rollout):
            return {"loss": rollout.rewards[0, 0] * np.inf}

    comparison = tfl.compare(Diverging, Clock, seeds=2, **QUICK)
    assert comparison["Diverging", "Clock"].scores.tolist() == [RETURN, RETURN]
    assert "- Diverging on Clock, seeds 0, 1: Training diverged" in str(comparison)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"agents": "A3C"}, "one of A2C"),
        ({"agents": []}, "at least one agent"),
        ({"agents": [Tally, Tally]}, "same name"),
        ({"agents": {"a": (Tally, 3)}}, "pair"),
        ({"agents": [Tally, "TD3"]}, "TD3"),
        ({"envs": [Clock, 3]}, "env must be"),
        ({"steps": None}, "needs steps"),
        ({"seeds": [1, 1]}, "different seeds"),
        ({"seed": 1}, "choose them with seeds"),
        ({"gama": 1}, "Did you mean 'gamma'"),
        ({"keep_agents": True}, "needs a directory"),
        ({"evaluate_on": "Clok-v0"}, "No environment has"),
        ({"evaluate_on": {"Clok": Clock}}, "Clok"),
        ({"solved_at": {"Clok": 1}}, "Clok"),
        ({"processes": 1, "env_kwargs": {"scale": threading.Lock()}}, "processes=0"),
    ],
)
def test_mistakes_are_refused_before_any_run(arguments, message, runs):
    with pytest.raises(tfl.errors.Error, match=message):
        tfl.compare(**{"agents": Tally, "envs": Clock, **QUICK, **arguments})
    assert not runs


@pytest.mark.long
def test_a_process_takes_several_runs_and_its_death_loses_no_finished_one(
    tmp_path, registered, monkeypatch
):
    class Fatal(Clock):
        def step(self, action):
            return os._exit(1) if multiprocessing.parent_process() else super().step(action)

    def telling():
        return Clock(os.getpid() * (os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") == "true"))

    monkeypatch.setattr(executors, "SHAPES_PER_PROCESS", 2)
    envs = {"id": registered, "pid": telling, "fatal": Fatal}
    options = {**QUICK, "seeds": 3, "processes": 1, "directory": tmp_path}
    with pytest.raises(WorkerError, match=r"process died \(exit code 1"):
        tfl.compare(Tally, envs, **options)
    assert not multiprocessing.active_children()
    del envs["fatal"]
    comparison = tfl.compare(Tally, envs, **options)
    assert comparison["Tally", "id"].solved == 1
    recycled, first, second = np.round(comparison["Tally", "pid"].scores / RETURN)
    assert os.getpid() != first == second != recycled
