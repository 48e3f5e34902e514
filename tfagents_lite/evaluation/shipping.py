"""Choosing the policy that `fit` returns, and holding it to its limits."""

from __future__ import annotations

import dataclasses
import math
import threading
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfagents_lite.acting.kept import SAMPLING
from tfagents_lite.envs.players import games
from tfagents_lite.errors import EnvError, TrainingWarning, callers_level
from tfagents_lite.evaluation.evaluator import Evaluator
from tfagents_lite.evaluation.playing import MAX_TENSOR_COPIES, Episodes
from tfagents_lite.evaluation.scores import TOLERANCE
from tfagents_lite.reporting.history import INFO_PREFIX, tables
from tfagents_lite.reporting.progress import significant
from tfagents_lite.system import seeding
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.callback import Callback, Logs
from tfagents_lite.training.prices import MARGIN, Price
from tfagents_lite.training.runtime import Runtime

SHORTEST_PERIOD = 256
TRUSTED = 1 / 4  # the share of the run for which a score stands
FEWEST, MOST = 4, 4096  # episodes that make a score
TRIAL_EVERY = 4  # updates of the prices
TRIAL_SHARE = 0.5  # the most steps that trials take, for each one of training


class Shipping(Callback):
    """The first callback of `fit` and `interact`.

    Users get a running average of the weights. While training returns are clearly below their
    recent best, they get the average from before the dip. Under limits, they get the latest that
    kept them in a trial of greedy episodes, unless an earlier one clearly earned more.

    All state is in the agent's `progress`, so that a run may be cut and saved anywhere.
    """

    def __init__(self, runtime: Runtime, evaluator: Evaluator | None) -> None:
        """Without an `evaluator` there is no simulator to try a policy on."""
        self._runtime, self._evaluator, self._kept = runtime, evaluator, runtime.acting.kept
        self._progress = runtime.context.progress

    @property
    def every(self) -> int:  # type: ignore[override]
        """Powers of two, so that every longer period ends where a shorter one would."""
        age = self._kept.age(self._kept.notes["sampled"])
        return 2 ** int(math.log2(max(SAMPLING * age, SHORTEST_PERIOD)))

    def on_train_begin(self, logs: Logs) -> None:
        runtime, kept = self._runtime, self._kept
        self._episodes = tables(runtime.recorder.history)["episodes"]
        with uninterrupted():
            kept.take_back()
            kept.thread = threading.get_ident()
        self._charge()

    def on_period(self, logs: Logs) -> None:
        runtime, kept = self._runtime, self._kept
        has_averages = any(updater.averages() for updater in runtime.context.updaters)
        with uninterrupted():
            if runtime.agent.shipped == "latest" or (has_averages and not self._limits):
                kept.arrays.clear()
                kept.notes["sampled"] = runtime.steps
            else:
                kept.sample(runtime.steps)
                # In self-play the opponents improve too, so returns show no dip.
                if not self._limits and runtime.maker.game != games.TURNS:
                    self._watch_returns()
        if self._limits:
            self._steer()

    def on_train_end(self, logs: Logs) -> None:
        with uninterrupted():
            self._kept.hand_out()
            self._kept.thread = None

    def conclude(self) -> None:
        """After a `fit` that ended well."""
        trial, limits = self._kept.notes.get("trial"), self._limits
        if not (limits and len(self._episodes)):
            return
        if trial:
            costs = {key: mean for key, (mean, _) in trial["costs"].items()}
            news = "No policy that was tried kept its limits. The lowest cost reached was"
        else:
            costs = {key: float(self._costs(key, -20).mean()) for key in limits}
            news = "Training ended before any policy was tried on its limits. Its last episodes had"
        if over := [k for k, x in limits.items() if costs[k] > x + TOLERANCE * abs(x)]:
            spent = (f"{key}={significant(costs[key])} (limit {limits[key]:g})" for key in over)
            advice = "Train for longer, or check that the limits can be kept."
            warnings.warn(f"{news} {', '.join(spent)}. {advice}", TrainingWarning, callers_level())

    @property
    def _limits(self) -> Mapping[str, float]:
        return self._runtime.agent.limits or {}

    def _watch_returns(self) -> None:
        kept, notes, now = self._kept, self._kept.notes, self._runtime.steps
        steps, age = self._episodes.column("steps", -MOST), kept.age(now)
        if np.count_nonzero(steps > notes["since"]) < FEWEST:
            return
        count = max(int(np.sum(steps > now - 2 * SAMPLING * age)), FEWEST)
        mean, error = _mean(self._episodes.column("return", -count))
        bar, bar_error, at = notes.get("bar", (mean, error, now))
        # A search lowers returns on purpose, for as long as it lasts.
        if mean >= bar or (now - at > TRUSTED * age and not self._runtime.context.novelty):
            bar, bar_error, at = mean, error, now
        notes["bar"] = bar, bar_error, at
        notes["holds"] = bar - mean > 2 * math.hypot(error, bar_error)
        if not notes["holds"]:
            kept.mark_best(holds=False)

    def _costs(self, key: str, start: int) -> np.ndarray:
        return np.nan_to_num(self._episodes.column(INFO_PREFIX + key, start))

    def _prices(self) -> dict[str, Price]:
        stored = self._progress.get("prices", {})
        return {key: Price(**stored.get(key, {})) for key in self._limits}

    def _charge(self, prices: Mapping[str, Price] | None = None) -> None:
        if prices := prices or self._prices():
            self._progress["prices"] = {k: dataclasses.asdict(p) for k, p in prices.items()}
            context = self._runtime.context
            context.prices.assign([prices[key].value for key in context.cost_keys])

    def _steer(self) -> None:
        notes, prices, limits = self._kept.notes, self._prices(), self._limits
        if notes.setdefault("limits", dict(limits)) != limits:
            notes.update(limits=dict(limits))
            prices = {k: dataclasses.replace(p, crossings=0) for k, p in prices.items()}
        start = notes.setdefault("steered", [max(len(self._episodes) - 2 * FEWEST, 0)])[-1]
        if len(self._episodes) - start < FEWEST:
            return
        returns = self._episodes.column("return", -(2**16))
        spread = float(np.ptp(returns)) or abs(float(returns[0])) or 1.0
        for key, price in prices.items():
            price.steer(self._costs(key, start), limits[key], spread)
        row = {f"multiplier/{key}": price.value for key, price in prices.items()}
        if len(notes["steered"]) >= TRIAL_EVERY:
            trial = self._judge(notes["steered"][0])
            for key, (mean, error) in trial["costs"].items():
                if self._evaluator:
                    prices[key].calibrate(mean, error, limits[key])
                    row[f"greedy/{key}"] = mean
            notes["steered"] = []
        with uninterrupted():
            notes["steered"].append(len(self._episodes))
            self._charge(prices)
            tables(self._runtime.recorder.history)["logged"].put({"steps": self.agent.steps, **row})

    def _judge(self, start: int) -> dict[str, Any]:
        """Try the average, and let it replace the best one if it should."""
        kept, notes, now = self._kept, self._kept.notes, self._runtime.steps
        new, old = self._try("average", start), notes.get("trial")
        if old and not self._is_better(new, old) and now - old["at"] > TRUSTED * kept.age(now):
            # The task may have changed since.
            old = notes["trial"] = self._try("best", start) if self._evaluator else None
        with uninterrupted():
            if not old or self._is_better(new, old):
                notes["trial"] = new
                kept.mark_best()
        return new

    def _is_better(self, new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
        excess, old_excess = self._excess(new), self._excess(old)
        if excess or old_excess:
            return excess <= old_excess
        count = min(len(new["returns"]), len(old["returns"]))
        gain, error = _mean(np.subtract(new["returns"][:count], old["returns"][:count]))
        return gain >= -error

    def _excess(self, trial: Mapping[str, Any]) -> float:
        """The tolerance is room for a trial's error: a policy that used it up would often fail."""
        shares = []
        for key, limit in self._limits.items():
            mean, error = trial["costs"][key]
            bound = mean + max(MARGIN * error - TOLERANCE * abs(limit), 0.0)
            shares.append((bound - limit) / (abs(limit) or 1))
        return sum(max(share, 0.0) for share in shares)

    def _try(self, name: str, start: int) -> dict[str, Any]:
        """Every trial plays the same episodes, and more of them as the run goes on."""
        runtime, limits = self._runtime, self._limits
        for key in sorted({*limits} - known_costs(runtime)):
            raise EnvError(
                f"limits names {key!r}, which never appeared in info. Check the spelling, and give "
                "the cost at every step, even if it is 0."
            )
        returns = self._episodes.column("return", start)
        costs = {key: self._costs(key, start) for key in limits}
        if self._evaluator:
            # Enough that the margin fits in the tolerance, if training's share allows.
            needed = max(
                (3 * costs[key].std() / (TOLERANCE * abs(limit))) ** 2 if limit else MOST
                for key, limit in limits.items()
            )
            count = int(max(min(max(needed, 64), TRIAL_SHARE * len(returns), MOST), 2 * FEWEST))
            count += -count % MAX_TENSOR_COPIES if runtime.maker.tensor_env else 0  # one program
            longest = int(self._episodes.column("length", -MOST).max())
            seed = seeding.derive(runtime.agent.seed, seeding.Stream.EVALUATION, 1)
            wanted = Episodes(count, [seed], 4 * longest, (), limits=limits, known={*limits})
            wanted.is_quiet = True
            with self._kept.using(name):
                result = self._evaluator.evaluate(runtime.maker, wanted, explore=False)
            returns, costs = result.returns, result.costs
        means = {key: _mean(values) for key, values in costs.items()}
        return {"at": runtime.steps, "returns": returns[:MOST].tolist(), "costs": means}


def known_costs(runtime: Runtime) -> set[str]:
    """Those of the agent's limits that training has seen in `info`."""
    episodes = tables(runtime.recorder.history)["episodes"]
    columns = {key: episodes.column(INFO_PREFIX + key, -MOST) for key in runtime.context.cost_keys}
    return {key for key, values in columns.items() if not np.isnan(values).all()}


def _mean(values: np.ndarray) -> tuple[float, float]:
    """With its standard error."""
    return float(values.mean()), float(values.std()) / math.sqrt(max(len(values) - 1, 1))
