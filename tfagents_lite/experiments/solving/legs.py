"""A run of `solve`: it trains until its budget is spent, and keeps its work whatever happens."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.errors import DivergenceError
from tfagents_lite.experiments.running.runs import DIVERGED, Result, Run
from tfagents_lite.experiments.running.spending import (
    NOTHING,
    Account,
    Alarm,
    Budget,
    Meter,
    OutOfSteps,
    OutOfTime,
    enforced,
)
from tfagents_lite.experiments.solving.probing import quietly
from tfagents_lite.experiments.solving.series import Series
from tfagents_lite.schedules import Piecewise
from tfagents_lite.training.health import is_clearly_above
from tfagents_lite.training.hooks import Logs
from tfagents_lite.training.sources.worker import Failure

if TYPE_CHECKING:
    from tfagents_lite.agents.core.agent import Agent

GRACE = 2.0  # seconds for the rollout under way to finish
RECENT_EPISODES = 20
OVERRAN = "Training overran its time and was cut off. The simulator may be slow, or may have hung."


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Leg(Run):
    """Its result has the steps that it "used", and any "failure" or "interruption" that ended it.

    It stops between rollouts once its budget is spent, but trains for the seconds that it is `owed`
    however long it took to compile. It is cut off after `latest` seconds, or when a rollout has
    taken `stall` seconds, but only once it has had `least` to get going.
    """

    annealing: float = 1.0  # a factor on the learning rate, for this leg alone
    trial: Series | None = None  # where there is another agent to be ranked against
    trial_budget: Budget = NOTHING
    owed: float = 0.0
    least: float = 0.0
    latest: float = math.inf
    stall: float = math.inf
    issued: float = dataclasses.field(default_factory=time.time)

    keeps_replay = True

    @property
    def most_seconds(self) -> float:
        """For all of it: opening, training, saving and the trial."""
        usual = min(self.latest, self.budget.seconds + 2 * self.stall)
        return max(usual, 2 * self.least) + 3 * GRACE

    def make(self) -> Result:
        account, result = Account(self.budget - Budget(0, self._age)), Result(warnings=[])
        most = Budget(self.budget.steps, max(self.most_seconds - self._age, GRACE))
        with _surviving(result), enforced(most):
            self._fill(result, account)
        return result | {"used": account.spent.steps}

    @property
    def _age(self) -> float:
        """Which takes in the start of a process."""
        return max(time.time() - self.issued, 0)

    def _train(self, agent: Agent, result: Result, account: Account) -> None:
        left, latest = account.left - self.trial_budget, self.latest - self._age + GRACE
        first = max(min(latest, left.seconds + self.stall), self.least)
        with (
            _annealed(agent, self.annealing),
            _surviving(result),
            enforced(Budget(left.steps, first)) as alarm,
        ):
            timer = _Timer(left.seconds, self.owed, latest, self.stall, alarm)
            agent.fit(2**40, callbacks=[timer], verbose=0)

    def _record(self, agent: Agent, result: Result) -> None:
        with quietly():  # of settings that no file holds, since the task gives them again
            super()._record(agent, result)

    def _score(self, agent: Agent, result: Result, account: Account) -> None:
        lengths = agent.history.episode_lengths[-RECENT_EPISODES:]
        result["length"] = float(lengths.mean()) if len(lengths) else 0.0
        result["is_improving"] = _is_rising(agent.history.episode_returns)
        if self.trial is None or "interruption" in result:
            return
        steps, seconds = self.trial_budget.steps, self.trial_budget.seconds
        budget = Budget(steps) if self.latest == math.inf else self.trial_budget
        sheet = self.trial.play(
            {"own": agent.evaluate}, budget, Budget(steps, seconds + self.stall)
        )
        if sheet.interruption:
            raise sheet.interruption
        if score := sheet.scores.get("own"):
            result.update(score=score.mean, excess=score.excess, scored_steps=agent.steps)
            result["returns"] = score.returns


@contextlib.contextmanager
def _annealed(agent: Agent, factor: float) -> Iterator[None]:
    """The usual rate returns before the agent is saved, so that it can train on as any other."""
    usual = agent.learning_rate
    if factor == 1 or agent.budget or not callable(usual):  # a budget anneals already
        yield
        return
    # Unlike a schedule that wraps the usual one, a few points of it need no compiling.
    ahead = [max(agent.steps, 10_000) * 2**doubling for doubling in range(5)]
    agent.configure(learning_rate=Piecewise([(step, factor * usual(step)) for step in ahead]))
    try:
        yield
    finally:
        agent.configure(learning_rate=usual)


@contextlib.contextmanager
def _surviving(result: Result) -> Iterator[None]:
    try:
        yield
    except OutOfSteps:
        pass
    except OutOfTime:
        result["warnings"].append(OVERRAN)
    except DivergenceError:
        result["warnings"].append(DIVERGED)
    except Exception as error:
        if hasattr(error, "while_opening"):  # nothing is lost, and an executor may try again
            raise
        result["failure"] = Failure(error)
    except BaseException as error:  # Ctrl-C, or an executor's recall
        result["interruption"] = error if isinstance(error, SystemExit) else KeyboardInterrupt()


class _Timer(Callback):
    """Ends training before a rollout that would not fit. The alarm is for one that hangs."""

    every = 2**53

    def __init__(
        self, seconds: float, owed: float, latest: float, stall: float, alarm: Alarm
    ) -> None:
        self._deadline, self._latest = time.monotonic() + seconds, time.monotonic() + latest
        self._owed, self._stall, self._alarm = owed, stall, alarm
        self._last = math.inf  # the first rollout had to compile, so it shows no pace

    def on_train_begin(self, logs: Logs) -> None:
        self._used = Meter.used

    def on_period(self, logs: Logs) -> None:
        self.agent.stop_training = True

    def _is_due(self, before: int, now: int) -> bool:
        moment = time.monotonic()
        if self._last == math.inf and Meter.allowed < math.inf:  # it has taken one rollout
            fitting = (Meter.allowed - Meter.used) // max(Meter.used - self._used, 1)
            self.every = now + int(fitting) * (now - before)  # where the loop then pauses
        self._deadline, self._owed = max(self._deadline, moment + self._owed), -math.inf
        self._alarm.ring_in(max(min(self._latest - moment, self._stall), GRACE))
        pace, self._last = max(moment - self._last, 0), moment
        is_late = moment >= self._deadline or moment + pace >= self._latest - GRACE
        return is_late or now >= self.every


def _is_rising(returns: np.ndarray) -> bool:
    """Whether the last eighth of the episodes clearly beat the quarter before it."""
    if (count := len(returns) // 8) < 3:
        return False
    return is_clearly_above(returns[-count:], returns[-3 * count : -count])
