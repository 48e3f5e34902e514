"""Small tasks whose best play is known."""

import gymnasium
import numpy as np
from gymnasium import spaces

TOSSES = 10


class Coins(gymnasium.Env):
    """Pays 1 for each toss that is called right. No honest policy gets more than half."""

    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.prepare(seed)
        return 0, {}

    def prepare(self, seed):
        pass

    def toss(self):
        return self.np_random.integers(2)

    def step(self, call):
        is_right = call == self.toss()
        self.time += 1
        return 0, float(is_right), self.time == TOSSES, False, {}


class EarlyCoins(Coins):
    def prepare(self, seed):
        self.sides = self.np_random.integers(2, size=TOSSES)

    def toss(self):
        return self.sides[self.time]


class RedrawnCoins(EarlyCoins):
    def resample(self):
        self.prepare(None)


class Once(gymnasium.Env):
    """One decision, which `pay(action, generator)` rewards."""

    observation_space = spaces.Discrete(1)

    def __init__(self, action_space, pay, mask=None):
        self.action_space, self.pay, self.mask = action_space, pay, mask

    def resample(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, self.info()

    def info(self):
        return {} if self.mask is None else {"action_mask": self.mask}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(self.pay(action, self.np_random)), True, False, self.info()


class Table(gymnasium.Env):
    """A random decision process of three steps, whose observation is (time, state)."""

    STEPS, STATES, ACTIONS = 3, 3, 3
    observation_space, action_space = spaces.MultiDiscrete([4, 3]), spaces.Discrete(ACTIONS)

    def __init__(self, seed):
        generator = np.random.default_rng(seed)
        self.moves = generator.dirichlet([0.3] * self.STATES, (self.STATES, self.ACTIONS))
        self.rewards = generator.normal(size=(self.STATES, self.ACTIONS))
        self.thresholds = self.moves.cumsum(-1)[..., :-1]

    def resample(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = options["at"] if options else (0, 0)
        return np.array([self.time, self.state]), {}

    def step(self, action):
        reward = float(self.rewards[self.state, action])
        self.state = int(self.thresholds[self.state, action].searchsorted(self.np_random.random()))
        self.time += 1
        return np.array([self.time, self.state]), reward, self.time == self.STEPS, False, {}

    def q_of_always(self, action):
        """`[time, state, first action]`, by dynamic programming."""
        values, q = np.zeros(self.STATES), []
        for _ in range(self.STEPS):
            q.insert(0, self.rewards + self.moves @ values)
            values = q[0][:, action]
        return np.array(q)


class Lock(gymnasium.Env):
    """It shows a digit only at first, and pays at the end if every action was that digit."""

    observation_space, action_space = spaces.Discrete(4), spaces.Discrete(3)
    STEPS = 6

    def resample(self):
        pass

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.digit, self.time, self.right = int(self.np_random.integers(3)), 0, 0
        return self.digit, {}

    def step(self, action):
        self.time, self.right = self.time + 1, self.right + (action == self.digit)
        return 3, float(self.right == self.STEPS), self.time == self.STEPS, False, {}


def first(observation):
    return 0
