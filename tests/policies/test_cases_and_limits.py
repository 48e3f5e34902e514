"""Back-tests on given cases, and limits on costs."""

import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv, VectorWrapper
from PIL import Image

import tfagents_lite as tfl
from tests.envs.games import Nim
from tests.training.clockwork import RETURN, Clock, Tally, TensorClock
from tests.training.sources.worker_envs import Dial
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies.scores import Evaluation

DAYS = [{"day": day} for day in (5, 2, 9)]


class Dated(Clock):
    """The day scales the reward, and is the cost of each step."""

    def reset(self, *, seed=None, options=None):
        self.scale = options.pop("day") if options else 1
        return super().reset(seed=seed)

    def step(self, action):
        return *super().step(action)[:4], {"cost": self.scale, "kpi": {"noise": 0}}

    def render(self):
        return np.full((4, 4, 3), self.scale, np.uint8)


@pytest.mark.parametrize(
    "env",
    [Dated, SyncVectorEnv([Dated] * 2), VectorWrapper(SyncVectorEnv([Dated] * 2))],
)
def test_each_case_is_one_episode_in_order(env):
    result = tfl.evaluate("random", env, cases=DAYS)
    assert result.returns.tolist() == [5 * RETURN, 2 * RETURN, 9 * RETURN]
    assert list(result.cases) == [{"day": 5}, {"day": 2}, {"day": 9}]


def test_a_game_gets_its_case():
    class Dealt(Nim):
        def reset(self, seed=None, options=None):
            self.stones = options["stones"]
            super().reset(seed)

    cases = [{"stones": stones} for stones in (1, 1, 2, 2)]
    result = tfl.evaluate(lambda _: 0, Dealt, cases=cases, opponent=lambda _: 0)
    assert result.outcomes.tolist() == [1, -1, -1, 1]


def test_an_agent_is_scored_and_filmed_on_cases(tmp_path):
    agent = Tally(Dated)
    result = tfl.evaluate(agent, cases=DAYS, limits={"cost": 40})
    assert result.costs["cost"].tolist() == [35, 14, 63] and result.excess == 0
    with Image.open(agent.record(tmp_path / "a.gif", cases=DAYS).path) as film:
        assert (film.n_frames, film.convert("L").getpixel((0, 0))) == (3, 5)
    history = agent.fit(10, callbacks=[tfl.callbacks.Evaluate(10, cases=DAYS)], verbose=0)
    assert history.evaluations["mean"].tolist() == pytest.approx([result.mean])
    with pytest.raises(SettingError, match="takes no options"):
        agent.evaluate(TensorClock, cases=DAYS)
    assert agent.evaluate(TensorClock, limits={"late": 0.5}).excess == 1


@pytest.mark.long
def test_a_worker_plays_cases():
    class Paid(Dial):
        def reset(self, *, seed=None, options=None):
            self.pay = options["day"] if options else 1
            return super().reset()

    with tfl.A2C(Paid, n_envs=1, workers=1, hidden=()) as agent:
        agent.envs.get_attr("pay")  # which starts the worker
        assert agent.evaluate(cases=DAYS).returns.tolist() == [5, 2, 9]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Dated, {"cases": {"day": 1}}, "cases must be a list with a dict"),
        (Dated, {"cases": [3, 4]}, "cases must be"),
        (Dated, {"cases": []}, "cases must be"),
        (Dated, {"cases": DAYS, "episodes": 5}, "drop episodes"),
        (TensorClock().as_gymnasium, {"cases": DAYS}, "takes no options"),
        (Dated, {"limits": 1.0}, "limits must be a dict"),
        (Dated, {"limits": {"cost": np.nan}}, "limits must be"),
        (Dated, {"limits": {"cots": 1}}, "'cots', which never appeared.*'cost'"),
    ],
)
def test_refusals(env, options, message):
    with pytest.raises((SettingError, EnvError), match=message):
        tfl.evaluate("random", env, **options)


def test_versus_pairs_the_same_cases_and_names_identical_episodes():
    def score(days, **options):
        return tfl.evaluate("random", Dated, cases=[{"day": d} for d in days], **options)

    same = score([0.1] * 3)
    assert "all identical" in repr(same) and "identical" not in repr(score([1, 2]))
    lower = Evaluation(same.returns - 0.1, same.lengths, {}, same.seeds, cases=same.cases)
    assert "cannot tell, but about 59 episodes would" in repr(same.versus(lower))
    with pytest.raises(SettingError, match="different episodes"):
        same.versus(score([1, 2, 3]))


@pytest.mark.parametrize(
    ("limits", "excess"),
    [
        ({"cost": 7}, 0),
        ({"cost": 6.7, "kpi/noise": 0}, 0),
        ({"cost": 5, "kpi/noise": 3}, 0.4),
        ({"cost": 3.5, "kpi/noise": -2}, 2),
        ({"cost": 0}, 7),
    ],
)
def test_limits_are_kept_within_five_percent_or_have_an_excess(limits, excess):
    result = tfl.evaluate("random", Dated, episodes=2, limits=limits, info_keys=["cost"])
    assert result.excess == pytest.approx(excess) and not result.keeps_limits
    assert result.costs["cost"].tolist() == [7, 7] and result.limits == limits
    assert {key: [*values] for key, values in result.info.items()} == {"cost": [1, 1]}
    result = tfl.evaluate("random", Dated, episodes=60, limits=limits)
    assert (result.keeps_limits, result.excess) == (not excess, pytest.approx(excess))
    verdict = "broken" if excess else "kept"
    assert result.limit_verdicts["cost"].verdict == verdict
    assert f"(limit {limits['cost']}: {verdict})" in repr(result)
