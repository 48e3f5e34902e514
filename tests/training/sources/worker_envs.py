"""Environments for tests of workers. This module must not import TensorFlow: workers load it."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil


class Unpicklable(Exception):
    def __init__(self):
        super().__init__("the rig is on fire")
        self.lock = threading.Lock()


class Dial(gymnasium.Env):
    """Episodes of one step, which pays `pay`."""

    observation_space = action_space = gymnasium.spaces.Discrete(2)
    pay = 1

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 1, self.pay, True, False, {}

    def raise_pay(self, by):
        self.pay += by
        return self.pay

    def process(self):
        return os.getpid()


class Market(Dial):
    """Pays the sum of `prices`, which `rise` after each step."""

    def __init__(self, rise=0):
        self.prices, self.rise = [1], rise

    def step(self, action):
        pay = sum(self.prices)
        self.prices[0] += self.rise
        return 1, pay, True, False, {"pid": os.getpid(), "lock": threading.Lock()}

    def add(self, price):
        self.prices.append(price)
        return sum(self.prices)

    def render(self):
        return np.zeros((2, 2, 3), np.uint8)


class Sealed(Market):
    """Cannot be copied, nor used once closed."""

    def __init__(self, rise=0):
        super().__init__(rise)
        self.lock = threading.Lock()

    def close(self):
        self.prices = None


class RunningMean(gymnasium.RewardWrapper):
    total = count = 0

    def reward(self, reward):
        self.total, self.count = self.total + reward, self.count + 1
        return reward - self.total / self.count


class Remote(gymnasium.Wrapper):
    """CartPole that takes orders through files in a folder, and reports there.

    One copy carries out the order in `once`, in the third step after it first sees it; every copy
    carries out the order in `always`.
    """

    def __init__(self, folder, learner):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=11))
        self._folder, self._is_remote = Path(folder), os.getpid() != learner
        self._order, self._countdown = "", 0
        self._report("made")

    def step(self, action):
        if self._is_remote and not self._countdown:
            self._order, self._countdown = self._take_order(), 3
        self._countdown = self._countdown - 1 if self._order else 0
        observation, reward, terminated, truncated, _ = super().step(action)
        if self._order and not self._countdown:
            observation = self._obey(observation)
        return (
            observation,
            reward,
            terminated,
            truncated,
            {"tensorflow": "tensorflow" in sys.modules},
        )

    def close(self):
        self._report("closed")

    def _take_order(self):
        for name in ("once", "always"):
            try:
                order = (self._folder / name).read_text()
                if name == "once":
                    (self._folder / name).unlink()
                return order
            except FileNotFoundError:
                pass
        return ""

    def _obey(self, observation):
        if self._order == "raise":
            raise KeyError("no such valve")
        if self._order == "unpicklable":
            raise Unpicklable
        if self._order == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if self._order == "hang":
            # With a simulator of its own, which it never stops.
            self._report("simulator", subprocess.Popen(["sleep", "300"]).pid)
            time.sleep(300)
        return observation * np.nan

    def _report(self, event, pid=None):
        if self._is_remote:
            (self._folder / f"{event}.{pid or os.getpid()}").touch()


def order(folder, kind, text):
    (folder / "draft").write_text(text)
    (folder / "draft").replace(folder / kind)


def reported(folder, *events):
    return {int(path.suffix[1:]) for event in events for path in folder.glob(f"{event}.*")}


def running(pids):
    def is_running(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return set(filter(is_running, pids))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)


def assert_all_gone(folder):
    pids = reported(folder, "made", "simulator")
    assert pids
    wait_until(lambda: not running(pids), 30)


def experience_and_weights(agent, steps):
    """Train, and return every rollout that the learner was given, and the weights after."""
    source, rollouts = agent._runtime.source, []
    collect = source.collect

    def recording(*arguments):
        rows = collect(*arguments)
        rollouts.append(np.concatenate(rows, -1))
        return rows

    source.collect = recording
    agent.fit(steps, verbose=0)
    del source.collect
    return np.array(rollouts), np.concatenate([w.ravel() for w in agent.network.get_weights()])


class Dice(gymnasium.Env):
    """Shows a level that `reset` drew, and pays a draw plus a little for the action."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, length=3):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.time = np.float32([self.np_random.random()]), 0
        return self.level, {}

    def step(self, action):
        self.time += 1
        return self.level, self.pay(action), self.time == self.length, False, {}

    def pay(self, action):
        return self.np_random.random() + 0.01 * action
