import functools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.policies import exported

pytest.importorskip("sklearn")
LINE, THREE, FOUR = spaces.Box(-1, 1, ()), spaces.Discrete(3), spaces.Discrete(4)


def offers(seen, actions, rewards, space=THREE, seen_space=LINE, **more):
    given = {"observations": seen, "actions": actions, "rewards": rewards, **more}
    return tfl.Dataset.from_arrays(seen_space, space, terminations=np.ones(len(seen)), **given)


def skewed(seed=0, rows=3000, logs_chances=True):
    """Action 1 pays 1 where x > 0, and is mostly tried elsewhere. Nobody took action 2."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, rows)
    chance = np.where(x > 0, 0.1, 0.8)
    actions = random.random(rows) < chance
    chances = np.where(actions, chance, 1 - chance) if logs_chances else None
    return offers(x, actions, actions * (x > 0) + random.normal(0, 0.2, rows), propensities=chances)


def assert_near(found, truth, width):
    assert found.low <= truth <= found.high and found.high - found.low < width, found


@pytest.mark.parametrize("source", ["logged", "modelled"])
def test_one_step(source):
    data = skewed(logs_chances=source == "logged")
    found = tfl.estimate(lambda x: 1, data)
    assert_near(found, 0.5, 0.15)
    assert found.propensities == source and f"propensities {source}" in repr(found)
    assert found.logged == pytest.approx(0.05, abs=0.02) and found.coverage > 0.98
    assert found.effective_steps == pytest.approx(3000 / (0.5 / 0.1 + 0.5 / 0.8), rel=0.2)


def test_weights_mend_a_model_that_knows_nothing(monkeypatch):
    from sklearn import dummy, ensemble

    monkeypatch.setattr(
        ensemble, "HistGradientBoostingRegressor", lambda **_: dummy.DummyRegressor()
    )
    assert_near(tfl.estimate(lambda x: 1, skewed()), 0.5, 0.3)


def test_propensities_that_do_not_fit_are_modelled():
    arrays = skewed().to_arrays() | {"propensities": np.full(3000, 0.3)}
    found = tfl.estimate(lambda x: 1, tfl.Dataset.from_arrays(LINE, THREE, **arrays))
    assert found.propensities == "modelled"
    assert_near(found, 0.5, 0.15)


def test_no_figure_where_the_logs_never_take_the_action():
    for policy, coverage in [(lambda x: 2, 0), (lambda x: 2 * (x > 0.5), 0.75), ("random", 2 / 3)]:
        found = tfl.estimate(policy, skewed())
        assert np.isnan([found.mean, found.low, found.high]).all() and "cannot tell" in repr(found)
        assert found.coverage == pytest.approx(coverage, abs=0.04)
    rarely = tfl.estimate(lambda x: 2 if x > 0.9 else 0, skewed())
    assert rarely.high > 0.05  # what it would earn if the unknown action paid 1


def test_continuous_actions_and_a_rule_that_never_varies():
    x, actions = np.random.default_rng(0).uniform(-1, 1, (2, 4000))
    wide = spaces.Box(-5, 5, ())
    data = offers(x, 5 * actions, -((actions - x) ** 2), wide, propensities=np.full(4000, 0.1))
    found = tfl.estimate(lambda x: 5.0, data)
    assert found.propensities == "logged" and found.mean == pytest.approx(-4 / 3, abs=0.15)
    assert_near(tfl.estimate(lambda x: 2.5 * x, data), -1 / 12, 0.08)
    ruled = offers(x, x / 2, x**2, LINE)
    assert_near(tfl.estimate(lambda x: x / 2, ruled), 1 / 3, 0.05)
    assert tfl.estimate(lambda x: x / 2 + 0.05, ruled).coverage == 0


class Table(gymnasium.Env):
    """A random task of four states, in each of which one action is illegal."""

    observation_space, action_space = FOUR, THREE
    moves = np.random.default_rng(0).dirichlet([0.5] * 4, (4, 3))
    rewards = np.random.default_rng(1).uniform(0, 2, (4, 3))
    masks = np.arange(3) != np.arange(4)[:, None] % 3

    def __init__(self, ending="cut"):
        self.ending = ending

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.time = 0
        return 0, {"action_mask": self.masks[0]}

    def step(self, action):
        reward, chances = self.rewards[self.state, action], self.moves[self.state, action]
        self.state, self.time = (
            int(chances.cumsum().searchsorted(self.np_random.random())),
            self.time + 1,
        )
        is_due, is_lost = self.time == 8, self.ending == "chance" and self.state == 3
        is_paid = is_due and self.ending == "bonus"
        flags = is_lost or is_paid, is_due and self.ending == "cut"
        return (
            self.state,
            reward + 3 * self.state * is_paid,
            *flags,
            {"action_mask": self.masks[self.state]},
        )

    @classmethod
    def truth(cls, chances, ending, steps=8):
        values = 3 * np.arange(4) * (ending == "bonus")
        for _ in range(1000 if ending == "chance" else steps):
            goes = [1, 1, 1, ending != "chance"]
            values = (chances * (cls.rewards + cls.moves @ (values * goes))).sum(1)
        return values[0]


def last_legal(state, mask):
    return int(np.flatnonzero(mask)[-1])


@pytest.mark.parametrize("ending", ["cut", "chance", "bonus"])
@pytest.mark.long(but="cut")
def test_longer_episodes_agree_with_dynamic_programming(ending):
    data = tfl.collect("random", Table(ending), 6003)
    greedy = np.eye(3)[[last_legal(0, mask) for mask in Table.masks]]
    for policy, chances in [(last_legal, greedy), ("random", Table.masks / 2)]:
        truth = Table.truth(chances, ending)
        assert_near(tfl.estimate(policy, data), truth, 0.3 * truth)
    if ending == "cut":
        assert_near(tfl.estimate(last_legal, data, max_steps=20), Table.truth(greedy, "cut", 20), 3)


def test_longer_episodes_that_the_logs_cannot_judge():
    data = tfl.collect(last_legal, Table(), 800)
    assert tfl.estimate(last_legal, data).coverage == 1

    def strays(state, mask):
        return last_legal(state, mask) if state else 1

    assert "never do" in tfl.estimate(strays, data).reason

    class Counting:
        def reset(self):
            self.count = 0

        def __call__(self, state, mask):
            self.count += 1
            return int(np.flatnonzero(mask)[self.count % 2])

    assert "memory" in tfl.estimate(Counting(), data).reason
    stops = np.random.default_rng(0).random(900) < 0.3
    given = {"observations": stops * 0, "actions": stops, "rewards": ~stops, "terminations": stops}
    endless = tfl.Dataset.from_arrays(FOUR, THREE, **given)
    assert "max_steps=" in tfl.estimate(lambda _: 0, endless).reason
    assert tfl.estimate(lambda _: 0, endless, max_steps=50).mean == pytest.approx(50, rel=1e-3)


@pytest.mark.long
def test_an_agent_is_not_judged_on_what_it_learnt_from(tmp_path, monkeypatch):
    data = skewed(rows=600)
    rest, held = data.split(0.5)
    agent = tfl.A2C(tfl.External(LINE, THREE), hidden=(), seed=0, run_eagerly=True)
    agent.imitate(rest, 1, verbose=0, fade_steps=0, validation_split=0)
    agent.save(tmp_path / "a.agent")
    agent.export(export := tmp_path / "a.tflite")
    for policy in (agent, agent.policy(), tfl.load(tmp_path / "a.agent"), export):
        assert "learnt from" in tfl.estimate(policy, rest).reason
        whole, fresh = tfl.estimate(policy, data), tfl.estimate(policy, held)
        assert (whole.left_out, whole.episodes, fresh.left_out) == (300, 300, 0)
        assert (whole.coverage, whole.effective_steps) == (fresh.coverage, fresh.effective_steps)

    class Guarded:
        def __init__(self):
            self.models = {"shop": [agent.policy()]}

        def __call__(self, x):
            return self.models["shop"][0](x)

    arrays = rest.to_arrays()
    rounded = tfl.Dataset.from_arrays(
        LINE, THREE, **arrays | {"observations": arrays["observations"].astype(float).round(6)}
    )
    by_global = eval("lambda x: max(model.act(x) for _ in [0])", {"model": agent})
    partial = functools.partial(lambda model, x: model.act(x), agent)
    wrapped = [lambda x: agent.act(x), lambda x: agent.action_probabilities(x).argmax()]
    for policy in (agent, agent.act, *wrapped, by_global, partial, Guarded()):
        assert "learnt from" in tfl.estimate(policy, rounded).reason
    assert tfl.estimate(lambda x, unused=agent: 0, rounded).left_out == 0

    monkeypatch.setattr(exported, "MOST_FINGERPRINTS", 10)
    agent.export(export)
    assert "pass the agent" in tfl.estimate(export, rest).reason


def test_refusals():
    with pytest.raises(SettingError, match="rewards"):
        tfl.estimate("random", offers([0], [0], None))
    with pytest.raises(SettingError, match="must be an agent"):
        tfl.estimate("best", skewed())
    with pytest.raises(EnvError, match="policy's actions, row 0, holds 7"):
        tfl.estimate(lambda _: 7, skewed())
    with pytest.raises(SettingError, match="empty"):
        skewed(rows=2).split(0.1)
    for wrong in (0, 1.01, -0.5, np.nan):
        with pytest.raises(EnvError, match="propensities, row 1,"):
            offers([0, 0], [0, 0], [0, 0], propensities=[1, wrong])


def test_propensities_survive_every_operation(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    pytest.importorskip("minari")
    x, chances = np.float32([0.1, 0.2, 0.3, 0.4]), np.float32([0.1, 0.2, 0.3, 0.4])
    data = offers(x, [0] * 4, x, propensities=chances, times=-x)
    mixed = tfl.Dataset.from_minari((skewed(rows=2, logs_chances=False) + data).to_minari("m-v0"))
    assert "propensities" not in mixed.to_arrays()
    assert mixed._steps.propensities[4::2].tolist() == chances[::-1].tolist()
    for other in (data + data, *data.split(0.5), tfl.Dataset.from_minari(data.to_minari("d-v0"))):
        arrays = other.to_arrays()
        assert arrays["propensities"].tolist() == arrays["observations"].tolist()


def test_collect_records_the_chances_of_random_play():
    assert tfl.collect("random", Table(), 9).to_arrays()["propensities"].tolist() == [0.5] * 9
    assert (
        tfl.collect("random", "Pendulum-v1", 2).to_arrays()["propensities"].tolist() == [0.25] * 2
    )
    assert "propensities" not in tfl.collect(last_legal, Table(), 9).to_arrays()


class Pair(gymnasium.Env):
    observation_space, action_space = LINE, spaces.MultiDiscrete([2, 2])

    def reset(self, seed=None, options=None):
        return 0.9, {}

    def step(self, action):
        return 0.9, 0.0, False, True, {}


@pytest.mark.parametrize(("name", "settings"), [("A2C", {}), ("NStepQ", {"epsilon": 0.4})])
@pytest.mark.long(but="NStepQ")
def test_collect_records_the_chances_with_which_agents_act(name, settings):
    agent = getattr(tfl, name)(Pair, hidden=(), seed=0, n_envs=1, **settings)
    assert tfl.collect(agent, Pair, 3).to_arrays()["propensities"].tolist() == [1] * 3
    found = tfl.collect(agent, Pair, 400, explore=True).to_arrays()
    kinds = found["actions"] @ [2, 1]
    assert found["propensities"] == pytest.approx((np.bincount(kinds) / 400)[kinds], abs=0.07)


def test_an_exploring_agent_is_weighted_by_its_probabilities():
    agent = tfl.NStepQ(Pair, hidden=(), seed=0, n_envs=1, epsilon=0.4)
    arrays = tfl.collect(agent, Pair, 300, explore=True).to_arrays()
    arrays["rewards"] = np.random.default_rng(0).normal(size=300)
    data = tfl.Dataset.from_arrays(LINE, Pair.action_space, **arrays)
    assert tfl.estimate(agent, data, explore=True).effective_steps == pytest.approx(300)
    assert tfl.estimate(agent.policy(explore=True), data).effective_steps > 250  # from its draws


@pytest.mark.parametrize("source", ["logged", "modelled"])
@pytest.mark.long(but="logged")
def test_random_play_on_its_own_log_is_as_sure_as_the_plain_mean(source):
    random = np.random.default_rng(0)
    x, actions, rewards = (
        random.uniform(-1, 1, 1500),
        np.arange(1500) % 34,
        random.random(1500) < 0.2,
    )
    given = {"propensities": np.full(1500, 1 / 34)} if source == "logged" else {}
    found = tfl.estimate("random", offers(x, actions, rewards, spaces.Discrete(34), **given))
    assert_near(found, rewards.mean(), 1.05 * 3.92 * rewards.std() / 1500**0.5)


def test_one_step_is_no_wider_than_doubly_robust_with_the_true_model():
    random = np.random.default_rng(0)
    x, actions, noise = (
        random.uniform(-1, 1, 2000),
        random.integers(4, size=2000),
        random.normal(size=2000),
    )
    data = offers(x, actions, actions * x + noise, FOUR, propensities=np.full(2000, 0.25))
    terms = 3 * x + 4 * (actions == 3) * noise
    assert_near(
        tfl.estimate(lambda _: 3, data), terms.mean(), 1.03 * 3.92 * terms.std() / 2000**0.5
    )


def journeys(rewards, seen=None, **more):
    """From rewards `[episodes, steps]`, on which the action has no effect."""
    count, length = rewards.shape
    seen = np.random.default_rng(0).uniform(-1, 1, rewards.size) if seen is None else seen
    given = {"observations": seen, "actions": [0] * rewards.size, "rewards": rewards.ravel()}
    ids = {"episode_ids": np.repeat(np.arange(count), length)}
    return tfl.Dataset.from_arrays(LINE, THREE, **given, **ids | more)


def test_last_rewards_count_without_terminations():
    rewards, clock = np.tile([-0.1] * 5 + [5.0], (100, 1)), np.tile(np.arange(6) / 6, 100)
    for seen in (None, clock):
        found = tfl.estimate(lambda _: 0, journeys(rewards, seen))
        assert found.mean == pytest.approx(4.5, abs=0.01) and found.low < 4.4
    # Within a longer time limit, the last steps are ordinary ones, whose rewards still teach.
    uneven = journeys(np.tile([0.0, 0, 3], (100, 1)), np.zeros(300))
    assert tfl.estimate(lambda _: 0, uneven, max_steps=10).mean == pytest.approx(10, rel=0.01)


def test_no_figure_where_it_is_unclear_what_an_episode_is():
    rewards, random = np.ones((100, 6)), np.random.default_rng(0)
    ragged = journeys(rewards, episode_ids=np.repeat(np.arange(150), [2, 6] * 75))
    assert "terminations=" in tfl.estimate(lambda _: 0, ragged).reason
    loose = journeys(rewards, episode_ids=None, next_observations=random.uniform(-1, 1, 600))
    assert "no order" in tfl.estimate(lambda _: 0, loose).reason


def test_steps_that_share_their_luck_count_as_one():
    random = np.random.default_rng(0)
    rewards = random.normal(size=(80, 1)) + 0.1 * random.normal(size=(80, 20))
    found, error = tfl.estimate(lambda _: 0, journeys(rewards)), rewards.sum(1).std() / 80**0.5
    assert 2 * error < found.high - found.low < 10 * error  # single steps would give 1


@pytest.mark.long
def test_intervals_cover_shared_luck_and_rare_losses():
    def luck(random):
        return journeys(random.normal(size=(60, 1)) + 0.3 * random.normal(size=(60, 10)))

    def losses(random, shape):
        return journeys(1 + 0.1 * random.normal(size=shape) - 20 * (random.random(shape) < 0.05))

    for log in (luck, *(functools.partial(losses, shape=x) for x in [(35, 1), (80, 1), (15, 3)])):
        found = [tfl.estimate(lambda _: 0, log(np.random.default_rng(i))) for i in range(40)]
        assert sum(x.low <= 0 <= x.high for x in found) >= 34


def test_logs_that_may_have_missed_a_rare_loss_allow_for_it():
    for shape in [(40, 1), (40, 3)]:
        found = tfl.estimate(lambda _: 0, journeys(np.ones(shape)))
        assert found.low < 0 and found.mean == pytest.approx(shape[1])
        assert "about 59 episodes would" in repr(found)
    found = tfl.estimate(lambda _: 0, journeys(np.ones((1000, 1))))
    assert (found.low, found.episodes_needed) == (pytest.approx(1 - 20 * 3 / 1000, abs=1e-3), None)
    thin = tfl.estimate(lambda _: 1, skewed(rows=100))
    assert thin.reason and thin.episodes_needed > 100
