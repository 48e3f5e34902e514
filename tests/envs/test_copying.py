"""A true copy of a simulator, or a refusal with its reason."""

import abc
import dataclasses
import enum
import functools
import http.client
import logging
import threading
import types
from multiprocessing.managers import DictProxy
from typing import NamedTuple

import gymnasium
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from sklearn.linear_model import LinearRegression

from tfagents_lite.envs.copying import NotCopyable, true_copies
from tfagents_lite.envs.lending import lend


class Counter(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, part=None):
        self.time, self.part = 0, part

    def step(self, action):
        self.time += 1
        return 0, self.pay(), False, False, {}

    def pay(self):
        return self.time


class Client:
    """Its connection is a plain number."""

    handle = 7

    def close(self):
        STATE["open"] = False


class Bar(NamedTuple):
    close: float


class Mode(enum.Enum):
    ON = 1


@dataclasses.dataclass(slots=True)
class Order:
    size: int = 1


STATE, LOCK, CLIENT, LOG = {"time": 0}, threading.Lock(), Client(), logging.getLogger(__name__)
PRICES = pd.DataFrame({"price": np.arange(100.0), "name": "a"})
GRID = np.asfortranarray(np.ones((200, 200)))
MODEL = LinearRegression().fit([[0], [1]], [0, 1])
helpers = types.ModuleType("helpers")
helpers.time = 0


@functools.cache
def square(x):
    return x * x


class Ordinary(Counter, abc.ABC):
    """It reads much that is not its own, and changes none of it."""

    def __init__(self):
        with LOCK:
            super().__init__([Bar(1.0), Mode.ON, Order(), MODEL, scipy.stats.norm(), LOG])

    @functools.cached_property
    def unit(self):
        return GRID[0, 0] * MODEL.predict([[1]])[0].round()

    def pay(self):
        LOG.debug("%s", [Order(), Mode(1), square(self.time)])
        return self.unit * PRICES["price"].iloc[super().pay()]

    def close(self):
        """There is nothing to release."""


def tick():
    STATE["time"] += 1


class Engine:
    def __getitem__(self, key):
        tick()


def paying(pay, **members):
    return type("Paying", (Counter,), {"pay": pay, **members})


class Named(Counter):
    def pay(self):
        return ORIGINALS[0].time


ORIGINALS = [Named()]


def test_copies_go_on_from_the_same_state_and_leave_the_original_alone():
    env = gymnasium.wrappers.TimeLimit(Ordinary(), 9)
    env._elapsed_steps, env.unwrapped.time = 0, 4
    with true_copies(env) as copy:
        first, second = copy(), copy()
        assert [first.step(0)[1], first.step(0)[1], second.step(0)[1]] == [5, 6, 5]
    assert env.step(0)[1] == 5


@pytest.mark.parametrize(
    ("env", "reason"),
    [
        (paying(Counter.pay, close=lambda self: self.window.quit())(), "Paying has a close"),
        (paying(Counter.pay, __del__=lambda self: None)(), "Paying has a close or __del__"),
        (Counter(Client()), "Client has a close"),
        (Counter(http.client.HTTPConnection("plant.invalid")), "HTTPConnection has a close"),
        (Counter(threading.Lock()), "lock"),
        (Counter(object.__new__(DictProxy)), "holds a DictProxy"),
        (Counter(helpers), "holds a module"),
        (paying(lambda self: CLIENT.handle)(), "Client has a close"),
        (paying(lambda self: LOCK.locked())(), "lock"),
        (ORIGINALS[0], "names the original"),
    ],
)
def test_what_cannot_be_copied_is_refused_before_any_step_and_is_borrowed(env, reason):
    with pytest.raises(NotCopyable, match=reason):
        true_copies(env).__enter__()
    disturbed = []
    with lend(env, False, lambda: disturbed.append(True)) as played:
        assert played is env and disturbed and env.time == 0


def counting_in_a_closure():
    seen = []
    return paying(lambda self: seen.append(1))()


@pytest.mark.parametrize(
    "env",
    [
        paying(lambda self: tick())(),
        paying(staticmethod(tick))(),
        paying(lambda self: self.part[0])(Engine()),
        paying(lambda self: self.seen.append(1), seen=[])(),
        paying(lambda self, seen=[]: seen.append(1))(),
        paying(lambda self: setattr(helpers, "time", helpers.time + 1))(),
        counting_in_a_closure(),
    ],
)
def test_a_change_to_what_copies_share_is_found(env):
    with true_copies(env) as copy:
        copy()
    with pytest.raises(NotCopyable, match="changes a global"), true_copies(env) as copy:
        copy().step(0)
    disturbed = []
    with pytest.raises(KeyError), lend(env, False, lambda: disturbed.append(True)) as played:
        played.step(0)
        raise KeyError
    assert disturbed
