"""What a folder of results notices, with a formula in place of training."""

import importlib
import linecache
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import Clock, Tally
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.experiments.running.runs import Run

QUICK = {"steps": 10, "episodes": 1, "seeds": 1, "processes": 0, "verbose": False}
CODE = """
import os, random
import tfagents_lite as tfl
from tests.training.clockwork import Clock, Tally

PRICE, OPENED, LOG, RATE = 1.0, 0, [], 0.5

def jackpot():
    return 1000

class Shop(Clock):
    def __init__(self, prices=None):
        global OPENED
        OPENED += 1
        super().__init__()

    def step(self, action):
        "Sells."
        LOG.append(action)
        observation, reward, *rest = super().step(action)
        reward += jackpot() if self.t > 99 else 0
        return observation, PRICE * reward + NOISE, *rest

class Mine(Tally):
    patience = 3

    def learn(self, rollout):
        LOG.append(1)
        return {"loss": RATE * 2}

def make(): return lambda **more: Shop(**more), "seeds=1"
"""
HARMLESS = [
    ('"Sells."', '"Trades."  # at last'),
    ("\nclass Mine", "\n\n\nclass Mine"),
    ("s=1", "s=2"),
]
EDITS = {
    "PRICE * reward": "PRICE * -reward",
    "PRICE, OPENED, LOG, RATE = 1.0": "PRICE, OPENED, LOG, RATE = 2.0",
    "return 1000": "return 10",  # which no short run reaches
    "RATE * 2": "RATE / 2",
    "[], 0.5": "[], 0.6",
    "patience = 3": "patience = 4",
    "patience = 3\n": "patience = 3\n    def build(self): super().build()\n",
}


@pytest.fixture
def runs(monkeypatch):
    made = []

    def make(run):
        made.append(run.cell)
        notes = {"reward_threshold": None, "curve": [], "warnings": []}
        return {"seed": run.seed, "score": -1.0, **notes}

    monkeypatch.setattr(Run, "make", make)
    return made


@pytest.fixture(params=["compare", "tune"])
def call(request, tmp_path, runs):
    """Returns how many runs it made."""

    def call(agent, env, **options):
        runs.clear()
        options |= {"trials": 1} if request.param == "tune" else {}
        getattr(tfl, request.param)(agent, {"e": env}, directory=tmp_path / "d", **QUICK, **options)
        return len(runs)

    return call


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*.*") if path.name != ".lock"}


@pytest.mark.parametrize("noise", ["0", "random.random()"])
@pytest.mark.parametrize("home", ["file", "notebook"])
def test_an_edit_is_noticed_and_a_comment_is_not(call, home, noise, tmp_path, monkeypatch):
    def run(*edits):
        text = CODE.replace("NOISE", noise)
        for old, new in edits:
            assert old in text
            text = text.replace(old, new)
        name = str(tmp_path / f"{home}-{abs(hash(text))}")
        if home == "file":
            Path(name).write_text(text)
        else:  # as IPython keeps a cell
            monkeypatch.setitem(linecache.cache, name, (0, None, text.splitlines(True), name))
        exec(compile(text, name, "exec"), names := {"__name__": "shop"})
        names["LOG"] += [0] * len(edits)  # as training would
        return call(names["Mine"], names["make"]()[0])

    assert run() and not run() and not run(*HARMLESS)
    before = contents(tmp_path / "d")
    for edit in EDITS.items():
        with pytest.raises(SettingError, match="this has changed"):
            run(edit)
    assert all(path.read_bytes().startswith(was) for path, was in before.items()) and not run()
    next((tmp_path / "d").rglob("fingerprint.json")).unlink()
    with pytest.warns(TrainingWarning, match="today's code"):
        assert not run(("return 1000", "return 10"))


def test_a_module_of_the_users_counts_whole(call, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("tariffs", "depot"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    (tmp_path / "tariffs.py").write_text("LATE = 1\n")
    code = "from tariffs import LATE\nfrom tests.training.clockwork import Clock\n"
    (tmp_path / "depot.py").write_text(code + "def make(): return Clock(LATE and 1)\n")
    assert call(Tally, "depot:make") and not call(Tally, "depot:make")
    (tmp_path / "tariffs.py").write_text("LATE = 20\n")
    with pytest.raises(SettingError, match="changed: the source of make"):
        call(Tally, "depot:make")


def test_behaviour_counts_where_no_source_or_argument_tells(call, monkeypatch):
    def make():
        return Clock(float(importlib.import_module("os").environ["SHOP_PRICE"]))

    monkeypatch.setenv("SHOP_PRICE", "1")
    assert call(Tally, make)
    monkeypatch.setenv("SHOP_PRICE", "2")
    with pytest.raises(SettingError, match="changed: what e pays"):
        call(Tally, make)


@pytest.mark.parametrize("kind", [str, Path])
def test_a_file_counts_by_its_name_and_content(call, kind, tmp_path):
    def run(name):
        return call(Tally, Clock, env_kwargs={"render_mode": kind(tmp_path / name)})

    for name in ("a.csv", "b.csv"):
        (tmp_path / name).write_text(name)
    assert run("a.csv") and not run("a.csv")
    with pytest.raises(SettingError, match="was run with env_kwargs="):
        run("b.csv")
    (tmp_path / "a.csv").write_text("other prices")
    with pytest.raises(SettingError, match=r"changed: the file .*a\.csv"):
        run("a.csv")


def test_wrappers_count_wherever_they_are_put_on(call):
    wrappers = gymnasium.wrappers
    chosen = [lambda env: wrappers.TimeLimit(env, 500)]
    assert call(Tally, "CartPole-v1", wrappers=chosen)
    assert not call(Tally, "CartPole-v1", wrappers=[lambda env: wrappers.TimeLimit(env, 500)])
    for other in (lambda env: wrappers.TimeLimit(env, 499), wrappers.NormalizeReward):
        with pytest.raises(SettingError, match="never mixed"):
            call(Tally, "CartPole-v1", wrappers=[other])


@pytest.mark.parametrize("env", ["tf/Pendulum-v1", lambda: gymnasium.make_vec("Taxi-v4", 2)])
def test_other_kinds_of_environment_go_on(call, env):
    assert call("PPO", env) and not call("PPO", env)


def test_a_folder_in_use_is_refused_until_its_process_dies(call, tmp_path):
    (tmp_path / "d").mkdir()
    hold = "import filelock, sys; a = filelock.FileLock(sys.argv[1]); a.acquire(); input('!')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold, tmp_path / "d/.lock"], **pipes) as other:
        other.stdout.read(1)
        with pytest.raises(SettingError, match="Another call"):
            call(Tally, Clock)
        other.kill()
    assert call(Tally, Clock)


def test_a_call_holds_its_folder_while_it_runs(call, monkeypatch):
    monkeypatch.setattr(Run, "make", lambda _: call(Tally, Clock))
    with pytest.raises(SettingError, match="Another call"):
        call(Tally, Clock)


def test_folders_of_format_1_go_on(runs, tmp_path):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)
    before, options = contents(tmp_path), {**QUICK, "run_eagerly": True}
    space = {"gamma": [0.5, 0.6, 0.7], "hidden": [(2,), (3,)]}

    def go_on(count):
        env, more = {"clock": lambda: Clock(2)}, {**options, "seeds": count - 1}
        (cell,) = tfl.compare(Tally, env, directory=tmp_path / "comparison", **more).values()
        more = {**options, "trials": count, "space": space}
        return cell, tfl.tune(Tally, Clock, directory=tmp_path / "search", **more)

    with pytest.warns(TrainingWarning, match="today's code"):
        cell, result = go_on(2)
    assert (cell.median, result.score, runs) == (56, 28, [])
    assert result.study.trials[1].params == {"gamma": 0.7, "hidden": "(3,)"}
    cell, result = go_on(3)
    assert cell.scores.tolist() == [56, -1]
    assert [trial.value for trial in result.study.trials] == [28, 28, -1]
    assert contents(tmp_path).items() >= before.items()
    with pytest.raises(SettingError, match="was run with steps=10"):
        tfl.tune(Tally, Clock, directory=tmp_path / "search", **{**options, "steps": 20})


@pytest.mark.filterwarnings("error::tfagents_lite.errors.TrainingWarning")
def test_folders_of_format_2_go_on(runs, tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)
    options = {**QUICK, "run_eagerly": True}
    small = {"presets": False, "hidden": (2,), "rollout_length": 5, "n_envs": 2, "epochs": 1}
    space = {"gamma": [0.5, 0.6, 0.7], "hidden": [(2,), (3,)]}

    def go_on(count):
        more = {**options, **small, "seeds": count - 1, "directory": tmp_path / "comparison"}
        comparison = tfl.compare([Tally, "PPO"], "CartPole-v1", **more)
        more = {**options, "trials": count, "space": space, "directory": tmp_path / "search"}
        return comparison, tfl.tune(Tally, Clock, **more)

    comparison, result = go_on(2)
    assert min(cell.median for cell in comparison.values()) > 0 and (result.score, runs) == (28, [])
    comparison, result = go_on(3)
    assert [cell.scores[1] for cell in comparison.values()] == [-1, -1]
    assert [trial.value for trial in result.study.trials] == [28, 28, -1]

    more = {**options, "episodes": None, "limits": {"late": 2}, "directory": tmp_path / "limits"}
    (cell,) = tfl.compare(Tally, Clock, **more).values()
    assert (cell.median, cell.costs["late"].tolist(), cell.keeps_limits) == (28, [1], False)


def test_an_older_fingerprint_that_differs_only_warns(runs, tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)
    (tmp_path / "limits/Clock/Tally/fingerprint.json").write_text('{"what Clock pays": "0"}')
    more = {"episodes": None, "limits": {"late": 2}, "directory": tmp_path / "limits"}
    with pytest.warns(TrainingWarning, match="today's code"):
        tfl.compare(Tally, Clock, run_eagerly=True, **QUICK | more)
    assert not runs
