import functools
import itertools
import json
import pickle
import subprocess
import sys
import time

import gymnasium
import numpy as np
import optuna
import pytest
from gymnasium import spaces
from scipy import stats

import tfagents_lite as tfl
from tfagents_lite.cli.main import main
from tfagents_lite.errors import EnvError, SettingError, TrainingWarning
from tfagents_lite.experiments.rules import rule_search
from tfagents_lite.experiments.rules.rule_space import RuleSpace

HERE = "tests.experiments.test_rule_tuning"


class Newsvendor(gymnasium.Env):
    """A paper costs 1 and sells for 4, so the best order is demand's upper quartile."""

    observation_space = spaces.Box(0, np.inf, (1,))
    action_space = spaces.Box(0, 100, (1,))

    def __init__(self, days=5, mean=50.0, spread=10.0):
        self.days, self.mean, self.spread = days, mean, spread
        self.steps, self.seeds, self.closed = 0, [], 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        self.seeds.append(seed)
        return np.zeros(1, np.float32), {"action_mask": "the mask"}

    def step(self, action):
        self.day, self.steps = self.day + 1, self.steps + 1
        papers = float(action[0])
        sold = min(self.np_random.normal(self.mean, self.spread), papers)
        info = {"waste": papers - sold, "action_mask": "the mask"}
        return np.float32([self.day]), 4 * sold - papers, self.day == self.days, False, info

    def close(self):
        self.closed += 1


BEST = stats.norm.ppf(0.75, 50, 10)
PAPERS = {"papers": (0, 100)}


def order(observation, papers=20.0):
    return [papers]


def exact(rule, space=PAPERS, steps=600, **options):
    """On one day whose demand is 50."""
    return tfl.tune_rule(rule, Newsvendor(1, spread=0), space=space, steps=steps, **options)


def test_it_finds_the_newsvendors_quantile_and_shows_the_gain_on_fresh_episodes():
    env = Newsvendor()
    result = tfl.tune_rule(order, env, space=PAPERS, steps=20_000)
    assert result.parameters["papers"] == pytest.approx(BEST, abs=2)
    assert result.policy(None) == [result.parameters["papers"]]
    assert result.untuned_parameters == {"papers": 20.0}
    assert result.untuned_score.mean == pytest.approx(300, abs=1)
    assert result.gain.verdict == "better" and "better" in str(result)
    assert 19_000 < env.steps == result.steps <= 20_000
    assert all(env.seeds.count(seed) == 2 for seed in result.score.seeds)
    assert (result.score.lengths == 5).all() and not result.score.cut.any()
    assert pickle.loads(pickle.dumps(result.policy))(None) == result.policy(None)


def test_a_generations_candidates_share_their_episodes():
    env = Newsvendor()
    tfl.tune_rule(order, env, space=PAPERS, steps=500)
    assert len(set(env.seeds[1:5])) == 1 and env.seeds[5] != env.seeds[4]


def test_the_seed_fixes_the_result():
    first, again, other = (exact(order, seed=seed).parameters for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize("steps", [80, 203, 1001])
def test_the_steps_hold_and_only_whole_episodes_count(steps):
    env = Newsvendor(days=7)
    result = tfl.tune_rule(order, env, space=PAPERS, steps=steps)
    assert env.steps <= steps and set(result.score.lengths) == {7}


def test_a_budget_that_allows_no_search_is_said():
    with pytest.warns(TrainingWarning, match="first generation"):
        assert exact(order, steps=7).parameters == {"papers": 20.0}


def test_a_limit_binds_where_theory_says():
    def waste(papers):
        return 5 * stats.norm.expect(lambda x: papers - x, loc=50, scale=10, ub=papers)

    result = tfl.tune_rule(order, Newsvendor, space=PAPERS, steps=30_000, limits={"waste": 15})
    assert waste(BEST) > 40 and 11 < waste(result.parameters["papers"]) < 15 * 1.05
    assert result.score.limits == {"waste": 15}


def test_keeping_a_limit_comes_before_the_untuned_rules_higher_return():
    rule = functools.partial(order, papers=60.0)
    result = exact(rule, {"papers": (0, 30)}, limits={"waste": 1})
    assert result.keeps_limits and result.gain.mean < 0


def test_a_limit_that_cannot_be_kept_is_said():
    with pytest.warns(TrainingWarning, match="keep the limits"):
        result = exact(lambda _, papers=90.0: [papers], {"papers": (70, 100)}, limits={"waste": 1})
    assert not result.keeps_limits and result.parameters["papers"] < 75


def test_defaults_outside_the_space_stay_if_they_are_best():
    result = exact(functools.partial(order, papers=50.0), {"papers": (0, 30)})
    assert result.parameters == {"papers": 50.0} and result.gain.mean == 0
    assert "untuned rule's parameters" in str(result)


def test_a_winner_that_loses_on_the_fresh_episodes_is_dropped(monkeypatch):
    monkeypatch.setattr(rule_search, "tuned", lambda *_: ({"papers": 5.0}, 1))
    result = exact(order)
    assert result.parameters == {"papers": 20.0} and result.score.mean == 60


class Counter:
    """Orders well only if it is reset for each episode, and gets the mask."""

    def __init__(self, papers: float = 20, price=4):
        self.papers = papers

    def reset(self):
        self.calls = 0

    def __call__(self, observation, action_mask, extra=0.0):
        assert self.calls == observation[0] and action_mask == "the mask"
        self.calls += 1
        return [self.papers + extra]


@pytest.mark.parametrize(
    ("rule", "name", "wanted"),
    [
        (Counter, "papers", 50),
        (functools.partial(Counter, price=3), "papers", 50),
        (Counter(), "extra", 30),
        (lambda observation, papers, mask: [papers * (mask == "the mask")], "papers", 50),
        (lambda observation, **more: [more["papers"]], "papers", 50),
    ],
)
def test_every_form_of_rule_is_tuned(rule, name, wanted):
    env = Newsvendor(2, spread=0)
    result = tfl.tune_rule(rule, env, space={name: (0, 90)}, steps=1000)
    assert result.parameters[name] == pytest.approx(wanted, abs=2) and not result.failures
    assert tfl.evaluate(result.policy, env).mean == pytest.approx(result.score.mean)


def test_whole_numbers_and_choices_are_searched():
    def rule(observation, whole=1, size=1, kind="a", pair=(0, 0)):
        assert type(whole) is int
        return [50 - abs(whole - 7) - abs(np.log2(size / 8)) - (kind != "c") - (pair != (1, 2))]

    space = {
        "whole": (0.0, 20.0),
        "size": [16, 1, 8, 2],
        "kind": [*"abc"],
        "pair": [(0, 0), (1, 2)],
    }
    result = exact(rule, space, steps=3000)
    assert result.parameters == {"whole": 7, "size": 8, "kind": "c", "pair": (1, 2)}


def test_ranges_read_as_in_tune():
    def rule(observation, rate=0.5, count=3, stepped=0.0, plain: float = 1): ...

    stepped = optuna.distributions.FloatDistribution(0, 1, step=0.25)
    space = {"rate": (1e-4, 1), "count": (1, 3), "stepped": stepped, "plain": (0, 3)}
    ranges = RuleSpace(rule, space)
    found = [[*ranges.parameters(np.full(4, place)).values()] for place in (0, 0.3, 0.5, 1)]
    wanted = [[1e-4, 1, 0, 0], [10**-2.8, 1, 0.25, 0.9], [1e-2, 2, 0.5, 1.5], [1, 3, 1, 3]]
    np.testing.assert_allclose(found, wanted)
    assert ranges.parameters(ranges.start) == pytest.approx(ranges.untuned)


def raising(papers):
    raise ZeroDivisionError("too few")


@pytest.mark.parametrize("fault", [raising, lambda papers: [np.nan], lambda papers: None])
@pytest.mark.parametrize("default", [20.0, 35.0])
def test_candidates_that_fail_do_not_lose_the_search(fault, default):
    def rule(observation, papers=default):
        return fault(papers) if not 30 < papers < 55 else [papers]

    with pytest.warns(TrainingWarning, match="trials failed, first with papers="):
        result = exact(rule)
    assert result.parameters["papers"] == pytest.approx(50, abs=2)
    assert not any(30 < parameters["papers"] < 55 for parameters, _ in result.failures)
    assert (result.gain is None) == (default == 20) == ("it failed" in str(result))


def test_a_rule_that_always_raises_gives_its_own_error():
    with pytest.raises(ZeroDivisionError, match="too few"):
        exact(lambda observation, papers=1.0: raising(papers))


@pytest.mark.parametrize("default", [14.0, 20.0])
def test_an_episode_that_never_ends_does_not_count_and_does_not_lose_the_search(default):
    class Endless(Newsvendor):
        def step(self, action):
            observation, reward, is_over, _, info = super().step(action)
            return observation, reward, is_over and not 12 < action[0] < 19, False, info

    with pytest.warns(TrainingWarning, match="had not finished its episodes"):
        result = tfl.tune_rule(
            lambda _, papers=default: [papers], Endless(1, spread=0), space=PAPERS, steps=3000
        )
    assert result.score.mean > 3 * 20 and result.steps <= 3000
    assert (result.score.lengths == 1).all()


def test_the_minutes_hold(monkeypatch):
    env = Newsvendor()
    monkeypatch.setattr(time, "monotonic", lambda: env.steps / 100)
    result = tfl.tune_rule(order, env, space=PAPERS, minutes=0.5, steps=10**6)
    assert 27 < result.seconds == env.steps / 100 <= 30 and result.gain.mean > 0


def test_a_candidate_that_hangs_is_stopped(monkeypatch):
    env, slept = Newsvendor(), []
    monkeypatch.setattr(time, "monotonic", lambda: env.steps / 100 + sum(slept))

    def rule(observation, papers=20.0):
        if papers != 20 and not slept:
            slept.append(4)
            time.sleep(1000)
        return [papers]

    with pytest.warns(TrainingWarning, match="1 of the trials failed"):
        result = tfl.tune_rule(rule, env, space=PAPERS, minutes=0.5)
    assert result.gain.mean > 0


def test_one_environment_is_made_and_closed():
    made = []

    def make(**options):
        made.append(Newsvendor(**options))
        return made[-1]

    result = tfl.tune_rule(order, make, space=PAPERS, steps=600, env_kwargs={"days": 2})
    assert [env.closed for env in made] == [1] and set(result.score.lengths) == {2}


def test_each_copy_of_a_vector_environment_has_its_own_memory_and_is_counted():
    envs = gymnasium.vector.SyncVectorEnv([functools.partial(Newsvendor, 2, spread=0)] * 3)

    class Unmasked(Counter):
        def __call__(self, observation):
            return super().__call__(observation, "the mask")

    result = tfl.tune_rule(Unmasked, envs, space=PAPERS, steps=3000)
    assert result.parameters["papers"] == pytest.approx(50, abs=3) and not result.failures
    assert sum(env.steps for env in envs.envs) <= result.steps <= 3000


def test_a_game_is_played_from_each_seat():
    game = pytest.importorskip("benchmarks.decisions.connect_four").ConnectFour

    def near(observation, action_mask, column=0):
        return int(np.argmax(action_mask * (9 - abs(np.arange(7) - column))))

    result = tfl.tune_rule(near, game, space={"column": (0, 6)}, steps=1000, opponent=near)
    assert result.score.seats.mean() == 0.5 and len(result.score.outcomes) > 2


@pytest.mark.long
def test_a_tensorflow_environment_is_served():
    def lean(observation, gain=-1.0):
        return int(observation[2] + gain * observation[3] > 0)

    short = {"max_episode_steps": 40}
    space = {"gain": (-2, 2)}
    result = tfl.tune_rule(lean, "tf/CartPole-v1", space=space, steps=3000, env_kwargs=short)
    assert result.score.mean == 40


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"steps": None}, SettingError, "needs a budget"),
        ({"steps": 0}, SettingError, "steps must be"),
        ({"steps": 4}, SettingError, "Raise"),
        ({"minutes": -1}, SettingError, "minutes must be"),
        ({"space": {}}, SettingError, "space must be a dict"),
        ({"space": {"paper": (0, 1)}}, SettingError, "parameters are papers"),
        ({"space": {"observation": (0, 1)}}, SettingError, "parameters are papers"),
        ({"space": {"papers": (9, 1)}}, SettingError, r"range \(low, high\)"),
        ({"space": {"papers": (0, np.inf)}}, SettingError, "must be finite"),
        ({"rule": "random"}, SettingError, "rule must be"),
        ({"rule": Counter()}, SettingError, "not an instance"),
        ({"rule": lambda _, a, b, papers=1: 0}, SettingError, "needs a default"),
        ({"rule": lambda _, papers=0: 0, "space": {"papers": (0, 0.5)}}, SettingError, "1.0"),
        ({"rule": Newsvendor, "space": {"mean": (0, 1)}}, SettingError, "__call__"),
        ({"limits": {"wast": 1}}, EnvError, "never appeared"),
        ({"opponent": "random"}, SettingError, "PettingZoo"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        tfl.tune_rule(**{"rule": order, "env": Newsvendor, "space": PAPERS, "steps": 500, **change})


def test_the_command_writes_the_parameters_and_imports_no_tensorflow(tmp_path):
    code = (
        "import sys; from tfagents_lite.cli.main import main; "
        "assert main(sys.argv[1:]) == 0; assert 'tensorflow' not in sys.modules"
    )
    flags = [f"--rule={HERE}:order", f"--env={HERE}:Newsvendor", "--space=papers=(0,100)"]
    flags += ["--steps=1e3", "--env_kwargs=days=1,spread=0,mean=70", "--limits=waste:5"]
    command = [sys.executable, "-c", code, "tune-rule", *flags, f"--output={tmp_path}/best.json"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr
    assert "Untuned: papers=20.0" in ran.stdout and "limit 5: kept" in ran.stdout
    assert json.loads((tmp_path / "best.json").read_text())["papers"] == pytest.approx(70, abs=2)


def test_the_command_says_what_it_needs(capsys):
    assert main(["tune-rule", "--env=CartPole-v1"]) == 2
    assert "needs --rule" in capsys.readouterr().err


def test_ctrl_c_keeps_what_the_search_has_found():
    calls = itertools.count()

    def interrupted(observation, papers=20.0):
        if next(calls) == 3000:
            raise KeyboardInterrupt
        return order(observation, papers)

    with pytest.warns(TrainingWarning, match="stopped"):
        result = tfl.tune_rule(interrupted, Newsvendor, space=PAPERS, steps=20_000)
    assert result.gain.mean > 0 and result.steps <= 3001 + 200 * 5  # the closing episodes
