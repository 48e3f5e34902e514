"""The search, mostly with a formula in place of training, which then takes no time."""

import json
import math
import shlex
import time
from types import SimpleNamespace

import numpy as np
import optuna
import pytest
import scipy.stats
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

import tfagents_lite as tfl
from tests.training.clockwork import RETURN, Clock, Tally
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.experiments import search, tuning
from tfagents_lite.experiments.running import cells, runs
from tfagents_lite.experiments.search_space import Space
from tfagents_lite.settings import checks

QUICK = {"steps": 100, "episodes": 1, "processes": 0, "verbose": False}


class Dial(Tally):
    knob: float = tfl.setting(default=1.0, help="best at 0.01", search=(1e-4, 1.0))
    shape: tuple = tfl.setting(
        default=(1,), help="idle", check=checks.widths, search=[(1,), (2, 3)]
    )
    notches: int = tfl.setting(default=0, help="idle", search=(1, 5))
    run_eagerly: bool = True

    def learn(self, rollout):
        return {"loss": rollout.rewards[0, 0] * (np.inf if self.notches == 4 else 0)}


SPACE = {name: Dial.declared[name].search for name in ("knob", "shape", "notches")}


def merit(settings):
    return -abs(math.log10(settings.get("knob", 1.0)) + 2)


@pytest.fixture
def world(monkeypatch):
    """Scores runs by `world.score(cell, seed)`, and notes them in `world.runs`."""
    world = SimpleNamespace(runs=[], score=lambda cell, seed: merit(cell.settings))

    def run(cell, seed, callbacks=()):
        score = world.score(cell, seed)
        world.runs.append(SimpleNamespace(seed=seed, is_trial=bool(callbacks), **vars(cell)))
        for judge in callbacks:
            for steps in range(10, 101, 10):
                judge.on_period({"steps": steps, "recent_return": score})
        return {"seed": seed, "score": score, "reward_threshold": None, "curve": [], "warnings": []}

    monkeypatch.setattr(runs.Run, "make", lambda own: run(own.cell, own.seed, own.callbacks))
    monkeypatch.setattr(tuning, "fingerprint", lambda *_, **more: {})
    return world


def tune(env=Clock, **options):
    return tfl.tune(Dial, env, **{**QUICK, "space": SPACE, **options})


def test_declared_ranges_become_distributions_and_fixed_settings_are_left_out():
    found = Space(Dial, None, {"shape": 4}).distributions
    assert found["knob"] == FloatDistribution(1e-4, 1, log=True)
    assert found["notches"] == IntDistribution(1, 5)
    assert not {"shape", "seed"} & set(found)
    given = {"knob": (0.07, 0.7), "gamma": (0, 0.9), "n_envs": (2, 20), "activation": ["elu"]}
    found = Space(Dial, given, {}).distributions
    assert [getattr(one, "log", None) for one in found.values()] == [True, False, True, None]
    assert found["activation"] == CategoricalDistribution(["elu"])


def test_a_range_takes_its_type_from_the_setting():
    class Loose(Dial):
        weight: float = tfl.setting(default=1, help="typed as a whole number")
        count = tfl.setting(default=2, help="with no annotation")
        share = tfl.setting(default=None, help="", check=checks.optional(checks.number()))

    real = {"gamma": (0, 1), "knob": (1, 3), "weight": (1, 3), "share": (0, 1)}
    real["max_grad_norm"] = np.int64(1), np.float32(2)
    whole = {"n_envs": (2.0, 8.0), "notches": (1e1, 1e2), "count": (1.5, 4.0), "hidden": (8, 1e2)}
    for given, kind in ((real, FloatDistribution), (whole, IntDistribution)):
        assert {type(one) for one in Space(Loose, given, {}).distributions.values()} == {kind}
    given = {"entropy_weight": (0, 1), "epochs": (1.0, 4.0)}
    assert Space(tfl.PPO, given, {}).distributions == {
        "entropy_weight": FloatDistribution(0, 1),
        "epochs": IntDistribution(1, 4),
    }


def test_the_default_search_comes_to_shapes_late(world):
    tfl.tune("PPO", Clock, trials=18, seeds=1, **QUICK)
    has_shapes = [{"rollout_length", "epochs"} <= run.settings.keys() for run in world.runs[:18]]
    assert has_shapes == [False] * 16 + [True] * 2 and "gamma" in world.runs[1].settings
    assert (
        "epochs"
        in tfl.tune("PPO", Clock, trials=2, space={"epochs": [1]}, **QUICK).study.trials[1].params
    )


def test_optuna_opens_a_search_and_half_a_line_loses_nothing(world, tmp_path):
    result = tune(trials=3, seeds=1, directory=tmp_path)
    with (tmp_path / "trials.log").open("a") as file:
        file.write('{"op_code":4,"wor')
    world.runs.clear()
    tune(trials=4, seeds=1, directory=tmp_path)
    assert sum(run.is_trial for run in world.runs) == 1
    backend = optuna.storages.journal.JournalFileBackend(str(tmp_path / "trials.log"))
    kept = optuna.load_study(study_name=None, storage=optuna.storages.JournalStorage(backend))
    assert [(t.params, t.value) for t in kept.trials[:3]] == [
        (t.params, t.value) for t in result.study.trials
    ]


def test_a_damaged_journal_is_named(world, tmp_path):
    (tmp_path / "trials.log").write_text("a\nb\n")
    with pytest.raises(tfl.errors.LoadError, match=r"trials\.log is damaged"):
        tune(directory=tmp_path)


def test_the_search_starts_at_the_defaults_prunes_and_finds_the_peak(world, tmp_path):
    result = tune(trials=40, gamma=0.5)
    assert world.runs[0].settings == {"gamma": 0.5}
    assert result.study.trials[0].params == {"knob": 1.0, "shape": "(1,)"}
    assert result.score == pytest.approx(merit(result.best)) and result.score > -0.1
    assert result.default_score == -2 and result.best["gamma"] == 0.5
    assert result.best["shape"] in SPACE["shape"]
    finished = []
    for trial in result.study.trials:
        is_behind = len(finished) >= 5 and merit(trial.params) < np.median(finished)
        assert (trial.state.name, trial.last_step) == (
            ("PRUNED", 4) if is_behind else ("COMPLETE", 9)
        )
        finished += [merit(trial.params)] * (not is_behind)
    assert 5 < len(finished) < 35
    _, bars = result.plot(tmp_path / "a.png").axes
    assert bars.get_yticklabels()[-1].get_text() == "knob" and (tmp_path / "a.png").exists()
    assert all(trial.value is not None for trial in tune(trials=10, prune=False).study.trials)


def test_a_lucky_winner_loses_on_fresh_seeds(world):
    def score(cell, seed):
        is_lucky = len(world.runs) == 1
        return (
            100.0
            if is_lucky
            else (cell.label == "trial 2") + seed % 5 / 10 - 9 * ("1" in cell.label)
        )

    world.score = score
    result = tune(trials=4)
    assert result.study.best_trial.number == 1 and result.best == world.runs[2].settings
    seeds = [{run.seed for run in world.runs if run.is_trial == kind} for kind in (True, False)]
    assert list(map(len, seeds)) == [4, 5] and not set.intersection(*seeds)
    scores = 1 + np.arange(5) / 10
    expected = scipy.stats.t.interval(0.95, 4, scores.mean(), scipy.stats.sem(scores))
    assert (result.score, *result.score.interval) == pytest.approx((1.2, *expected), rel=1e-4)
    world.score = lambda cell, seed: float(cell.label == "defaults")
    assert tune(trials=3).best == {}


def test_tasks_count_alike_whatever_their_scale(world):
    def score(cell, seed):
        scale, scores = (1e6, [0, 10, 8, 0]) if cell.env() == 0 else (1e-3, [0, 0, 8, 10])
        return scale * scores[cell.settings.get("notches", 0)]

    world.score, space = score, lambda trial: {"notches": trial.number % 3 + 1}
    result = tune([lambda: 0, lambda: 1], trials=8, space=space, prune=False)
    assert result.best == {"notches": 2} and 0.7 < result.score <= 0.8
    assert len(result.finals) == 2 * 4 and len({str(r.settings) for r in world.runs[16:]}) == 4


def conditional(trial):
    if trial.suggest_categorical("turn", [True, False]):
        return {"knob": 10 ** trial.suggest_float("exponent", -4, 0)}
    return {}


@pytest.mark.parametrize("space", [SPACE, conditional])
@pytest.mark.parametrize("failing", [9, 14], ids=["in a trial", "in the reruns"])
def test_an_error_stops_the_search_and_a_second_call_goes_on(world, tmp_path, space, failing):
    options = {"trials": 12, "seeds": 2, "space": space}
    whole, expected, honest = tune(**options), world.runs, world.score
    world.runs, world.score = [], lambda *run: honest(*run) + 0 / (len(world.runs) - failing)
    with pytest.raises(ZeroDivisionError):
        tune(directory=tmp_path, **options)
    world.score = honest
    assert tune(directory=tmp_path, **options).best == whole.best
    assert [(r.seed, r.settings) for r in world.runs] == [(r.seed, r.settings) for r in expected]
    for name, value in {"space": {"knob": [1]}, "steps": 5, "gamma": 0.1, "seed": 1}.items():
        with pytest.raises(SettingError, match=f"was run with {name}="):
            tune(directory=tmp_path, **{**options, name: value})


def test_the_time_budget_includes_the_reruns(world, monkeypatch):
    for clock in ("monotonic", "perf_counter"):
        monkeypatch.setattr(time, clock, lambda: len(world.runs))  # a second a run
    assert len(tune(timeout=70, prune=False).study.trials) == 50 and len(world.runs) == 70
    result = tune(timeout=1)
    assert (len(result.study.trials), len(result.score.scores)) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"space": {"knbo": (0, 1)}}, "Did you mean 'knob'"),
        ({"space": {"gamma": (0.5, 2)}}, "gamma must be"),
        ({"space": {"knob": (2, 1)}}, "a range"),
        ({"space": {}}, "nothing to search"),
        ({"knob": 1}, "knob is fixed"),
        ({"directory": "gs://bucket/search"}, "is a URL"),
    ],
)
def test_mistakes_are_refused_before_any_run(arguments, message, world):
    with pytest.raises(SettingError, match=message):
        tune(**arguments)
    assert not world.runs


def test_real_trials_that_diverge_or_are_refused_are_poor_ones():
    def space(trial):
        return [{"notches": 4}, {"n_envs": 1, "workers": 2}][trial.number - 1]

    with pytest.warns(TrainingWarning, match="1 of 3 trials were refused: .*n_envs"):
        result = tune(trials=3, seeds=1, space=space, steps=30)
    assert [t.user_attrs["state"][:7] for t in result.study.trials] == [
        "complet",
        "diverge",
        "refused",
    ]
    assert (result.best, result.score) == ({}, RETURN)
    assert result.study.trials[0].intermediate_values == {6: RETURN}


def test_a_real_run_that_falls_behind_ends_early():
    (cell,) = cells.make_cells(Dial, Clock, {}, 100, 1, False)
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(RETURN + 1, n_warmup_steps=4))
    outcome = search.run_trial([cell], 0, [study.ask()])
    assert (outcome["state"], outcome["curves"][0][-1]) == ("pruned", (4, RETURN))


def test_the_command_writes_flags_that_train_reads(world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    world.score = lambda cell, seed: len(cell.settings.get("shape", ()))
    flags = f"""--agent={__name__}:Dial --env=tests.training.clockwork:Clock --steps=10 --trials=6
        --space="knob=(0.1,0.2) shape=[(2,3)]" --space=layer_norm=[True] --directory=s --processes=0
        --env_kwargs='render_mode=a  #b' --gamma=0.5"""
    assert main(["tune", *shlex.split(flags)]) == 0
    assert main(["train", "--flagfile=s/best.flags", "--log_dir=r", "--episodes=0"]) == 0
    used = json.loads((tmp_path / "r/settings.json").read_text())["settings"]
    assert (used["shape"], used["gamma"], used["layer_norm"]) == ([2, 3], 0.5, True)
    assert used["knob"] == world.runs[1].settings["knob"]
    assert used["env_kwargs"] == {"render_mode": "a  #b"}
