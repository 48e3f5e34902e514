"""A planner never sees the future, and leaves the user's environment as it was."""

import pickle
import random
import threading

import gymnasium
import numpy as np
import pytest
import scipy.stats
from gymnasium import spaces

import tfagents_lite as tfl
from tests.policies.planning.tasks import TOSSES, Coins, EarlyCoins, Once, RedrawnCoins, first
from tfagents_lite.envs.copying import NotCopyable
from tfagents_lite.errors import SettingError

EPISODES = 5  # of 50 fair tosses, 40 or more come up right once in 80,000


def share_right(env, **options):
    planner = tfl.Planner(first, 12, horizon=1, **options)
    return tfl.evaluate(planner, env, episodes=EPISODES).mean / TOSSES


def holding(make, toss):
    """Coins that are tossed with something that `make` builds from the episode's seed."""

    class Holding(Coins):
        def prepare(self, seed):
            self.source = make(seed)

        def toss(self):
            return toss(self.source)

    return Holding


def closure(seed):
    generator = np.random.default_rng(seed)
    return lambda: generator.integers(2)


def frozen(seed):
    distribution = scipy.stats.bernoulli(0.5)
    distribution.random_state = np.random.default_rng(seed)
    return distribution


HOLDERS = {
    "nested": (lambda s: {"a": [np.random.default_rng(s)]}, lambda x: x["a"][0].integers(2)),
    "RandomState": (np.random.RandomState, lambda x: x.randint(2)),
    "Random": (random.Random, lambda x: x.randrange(2)),
    "bits": (np.random.Philox, lambda x: x.random_raw() % 2),
    "sequence": (np.random.SeedSequence, lambda x: x.spawn(1)[0].generate_state(1)[0] % 2),
    "spawned": (np.random.default_rng, lambda x: x.spawn(1)[0].integers(2)),
    "method": (lambda s: np.random.default_rng(s).integers, lambda x: x(2)),
    "closure": (closure, lambda x: x()),
    "space": (lambda s: spaces.Discrete(2, seed=s), lambda x: x.sample()),
    "scipy": (frozen, lambda x: x.rvs()),
    "NumPy's global": (np.random.seed, lambda x: np.random.randint(2)),
    "Python's global": (random.seed, lambda x: random.randrange(2)),
}


class Flipping(gymnasium.ActionWrapper):
    def reset(self, *, seed=None, options=None):
        self.generator = random.Random(seed)
        return super().reset(seed=seed)

    def action(self, call):
        return call ^ self.generator.randrange(2)


def test_tosses_that_are_drawn_late_cannot_be_called():
    assert share_right(Coins, fully_observed=True) < 0.8


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_generator_that_an_environment_holds_is_replaced(holder):
    assert share_right(holding(*HOLDERS[holder]), fully_observed=True) < 0.8


def test_a_wrappers_generator_is_replaced():
    heads = holding(lambda seed: 1, lambda side: side)
    assert share_right(heads, fully_observed=True) == 1
    assert share_right(lambda: Flipping(heads()), fully_observed=True) < 0.8


def test_tosses_that_are_drawn_early_need_resample():
    with pytest.raises(SettingError, match=r"see the future.*resample.*fully_observed=True"):
        share_right(EarlyCoins)
    assert share_right(EarlyCoins, fully_observed=True) == 1  # what a false word would gain
    assert share_right(RedrawnCoins) < 0.8
    assert share_right(RedrawnCoins, fully_observed=True) < 0.8
    assert share_right(lambda: gymnasium.wrappers.TimeLimit(RedrawnCoins(), 99)) < 0.8


def test_a_wrapper_may_bring_resample():
    class Redrawing(gymnasium.Wrapper):
        def resample(self):
            self.env.prepare(None)

    assert share_right(lambda: Redrawing(EarlyCoins())) < 0.8


def test_the_environment_and_the_global_generators_are_left_as_they_were():
    class Noisy(RedrawnCoins):
        def toss(self):
            return super().toss() ^ np.random.randint(2) ^ random.randrange(2)

    env = gymnasium.wrappers.TimeLimit(Noisy(), 9)
    env.reset(seed=0)

    def everything():
        states = np.random.get_state(), random.getstate()
        return pickle.dumps([vars(env.unwrapped), env._elapsed_steps, states])

    before = everything()
    tfl.Planner(first, 30, seed=0).act(env, 0)
    assert everything() == before


class Plant(RedrawnCoins):
    resets = 0

    def reset(self, **options):
        self.resets += 1
        return super().reset(**options)

    def close(self):
        self.connection.close()


class OwnRandom(random.Random):
    pass


def with_part(part):
    env = RedrawnCoins()
    env.part = part
    return env


def test_a_plant_is_refused_before_it_is_touched():
    with pytest.raises(NotCopyable, match=r"true copies of Plant.*has a close"):
        share_right(plant := Plant())
    assert not plant.resets


@pytest.mark.parametrize(
    ("part", "reason"), [(threading.Lock(), "lock"), (OwnRandom(), "numbers that are to come")]
)
def test_what_cannot_be_copied_or_replaced_is_refused(part, reason):
    with pytest.raises(NotCopyable, match=reason):
        tfl.Planner(first).act(with_part(part), 0)


SHARED = np.random.default_rng(0)


def test_a_generator_that_copies_would_share_is_refused():
    class Sharing(RedrawnCoins):
        def toss(self):
            return SHARED.integers(2)

    with pytest.raises(NotCopyable, match="changes a global"):
        share_right(Sharing)


class Ledger(Once):
    def __init__(self, writes):
        super().__init__(spaces.Discrete(3), None)
        self.table, self.writes = np.zeros(10_000), writes
        self.row = self.table[:3]

    def step(self, action):
        if self.writes:
            self.table[:3] += 10
        paid = self.row[action] - 10 * self.writes + (action == 1)
        return 0, paid, True, False, {}


@pytest.mark.parametrize("writes", [False, True])
def test_copies_share_a_large_array_unless_they_write_to_it(writes):
    env = Ledger(writes)
    assert tfl.Planner(first, 10).act(env, 0) == 1
    assert env.table.flags.writeable and not env.table.any()
