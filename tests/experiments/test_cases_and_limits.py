"""Back-tests and limits in `compare`, `tune` and their commands."""

import json
import shlex

import pytest

import tfagents_lite as tfl
from tests.training.clockwork import LENGTH, RETURN, Clock, Tally
from tfagents_lite.cli import hyperparameters, parsing, values
from tfagents_lite.cli.main import main
from tfagents_lite.errors import SettingError
from tfagents_lite.experiments.running import runs
from tfagents_lite.settings import checks

QUICK = {"steps": 10, "seeds": 2, "processes": 0, "verbose": False}
DAYS = [{"day": 2}, {"day": 10}]


class Heater(Clock):
    """Action 1 doubles the reward and costs 1. The day scales the reward."""

    def reset(self, *, seed=None, options=None):
        self.scale = (options or {}).get("day", 1)
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *flags, _ = super().step(action)
        return observation, reward * (1 + action), *flags, {"cost": float(action)}


def busy(observation):
    return 1


def first_steps(count):
    return lambda observation: int(observation[0] < count)


def test_a_row_that_keeps_its_limits_ranks_above_any_that_does_not(tmp_path):
    rows = {str(count): first_steps(count) for count in (7, 0, 3, 2)}
    comparison = tfl.compare(
        rows, Heater, limits={"cost": 2}, cases=DAYS * 30, solved_at=170, **QUICK
    )
    assert [row.costs["cost"].tolist() for row in comparison.values()] == [
        [n, n] for n in (7, 0, 3, 2)
    ]
    assert [row.median for row in comparison.values()] == [6 * (RETURN + n) for n in (28, 0, 6, 3)]
    assert [row.solved for row in comparison.values()] == [0, 0, 0, 1]
    assert [label for label, _ in comparison.ranked()] == ["2", "0", "3", "7"]
    table = [[x.strip() for x in line.split("|")[1:-1]] for line in str(comparison).split("\n")]
    assert [(row[1], *row[7:9]) for row in table[:1] + table[2:]] == [
        ("Agent", "Limits kept", "cost"),
        ("2", "2/2", "2 (limit 2)"),
        ("0", "2/2", "0 (limit 2)"),
        ("3", "0/2", "3 (limit 2)"),
        ("7", "0/2", "7 (limit 2)"),
    ]
    comparison.plot(tmp_path / "a.svg")
    assert "7 (over its limits)" in (tmp_path / "a.svg").read_text()
    assert tfl.compare(rows, Heater, **QUICK).ranked()[0][0] == "7"


def test_limits_are_kept_only_on_evidence_which_the_default_episodes_can_give():
    options = {**QUICK, "limits": {"cost": 3}, "solved_at": 0}
    few = tfl.compare({"a": first_steps(2)}, Heater, episodes=3, **options)
    assert not few["a", "Heater"].keeps_limits and few["a", "Heater"].solved == 0
    assert "cannot tell, but about" in str(few)
    assert tfl.compare({"a": first_steps(2)}, Heater, **options)["a", "Heater"].keeps_limits
    tuning = tfl.tune(
        Tally, Heater, trials=1, episodes=3, limits={"cost": 3}, run_eagerly=True, **QUICK
    )
    assert not tuning.keeps_limits and "cannot tell" in str(tuning)


@pytest.mark.parametrize("call", [tfl.compare, tfl.tune])
def test_agents_are_scored_on_the_cases_and_a_folder_knows_them(call, tmp_path):
    options = {**QUICK, "directory": tmp_path, "run_eagerly": True, "limits": {"cost": 1}}
    options |= {"trials": 1} if call is tfl.tune else {}
    for _ in range(2):
        result = call(Tally, Heater, cases=DAYS, **options)
        (row,) = getattr(result, "finals", result).values()
        assert (row.median, row.costs["cost"].tolist()) == (6 * RETURN, [0, 0])
    with pytest.raises(SettingError, match="was run with cases="):
        call(Tally, Heater, cases=[{"day": 2}, {"day": 11}], **options)


@pytest.mark.parametrize("call", [tfl.compare, tfl.tune])
@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Heater, {"cases": {"day": 3}}, "a list with a dict"),
        (Heater, {"cases": DAYS, "episodes": 5}, "drop episodes"),
        ("tf/CartPole-v1", {"cases": DAYS}, "takes no options"),
    ],
)
def test_wrong_cases_are_refused_before_any_run(call, env, options, message, monkeypatch):
    monkeypatch.setattr(runs.Run, "make", lambda _: pytest.fail("a run was made"))
    with pytest.raises(SettingError, match=message):
        call(Tally, env, **QUICK, **options)


@pytest.mark.parametrize("limit", [0.4, 0.05])
def test_a_search_finds_the_best_settings_within_the_limit(limit, monkeypatch, tmp_path):
    def run(cell, seed, callbacks):
        score = cell.settings.get("gamma", 0.99)  # which is its cost too
        for reporter in callbacks:
            reporter.on_period({"steps": 5, "recent_return": score})
        notes = {"reward_threshold": None, "curve": [], "warnings": []}
        return {"seed": seed, "score": score, "excess": max(score - limit, 0), **notes}

    monkeypatch.setattr(runs.Run, "make", lambda own: run(own.cell, own.seed, own.callbacks))
    result = tfl.tune(Tally, Heater, trials=30, space={"gamma": (0.1, 1)}, **QUICK)
    tried = [trial.params["gamma"] for trial in result.study.trials]
    allowed = [gamma for gamma in tried if gamma <= limit]
    assert result.best == {"gamma": max(allowed, default=min(tried))}
    assert result.keeps_limits == bool(allowed) != ("No settings kept" in str(result))
    assert sum(gamma < 0.55 for gamma in tried[15:]) > 10  # the sampler has learnt of the limit
    result.plot(tmp_path / "a.png")


class Flagged(Tally):
    weights: dict = tfl.setting(default=None, help="", check=checks.optional(checks.keywords))
    field: str = tfl.setting(default=None, help="", check=checks.optional(checks.one_of("7", "a")))


@pytest.mark.parametrize(
    "flags",
    [
        ["--limits=cost:1.0,heat/lost:-2"],
        ["--limits=cost: 1; heat/lost: -2"],
        ["--limits=cost=1", "--limits", "heat/lost:-2e0"],
        ['--limits={"cost": 1, "heat/lost": -2}'],
    ],
)
def test_any_dict_is_a_flag(flags):
    flags = [*flags, "--weights=a:2", "--field=7"]
    given = hyperparameters.parse_with_settings(parsing.CommandLine("", flags), [Flagged])
    assert given == {"limits": {"cost": 1, "heat/lost": -2}, "weights": {"a": 2}, "field": "7"}


def test_cases_come_from_flags_or_a_file(tmp_path):
    (path := tmp_path / "days.json").write_text(json.dumps(DAYS), "utf-8-sig")
    for texts in ([str(path)], [json.dumps(DAYS)], ["day=2", '{"day": 10}']):
        assert values.cases(texts) == DAYS
    path.write_text("day\n2\n")
    with pytest.raises(SettingError, match="is not JSON"):
        values.cases([str(path)])


def test_the_commands(tmp_path, monkeypatch, capsys):
    def run(command):
        assert main(shlex.split(command)) == 0
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    env, cases = f"{__name__}:Heater", "--cases=day=2 --cases=day=10"
    out = run(f"compare --policies={__name__}:busy --envs={env} --limits=cost:1 {cases} --seeds=1")
    assert f"| 0/1         | {LENGTH} (limit 1) | {12 * RETURN}.0" in out
    flags = f"--agent={Tally.__module__}:Tally --env={env} --steps=10 --run_eagerly --limits=cost:1"
    assert "168" in run(f"tune {flags} {cases} --trials=1 --seeds=1 --processes=0")
    out = run("train --flagfile=best.flags --log_dir=r --episodes=100")
    assert "cost 0 (limit 1: kept)" in out
    out = run(f"evaluate r --env={env} {cases} --limits=cost:-1")
    assert "(limit -1: cannot tell, but about" in out and "280  {'day': 10}" in out
