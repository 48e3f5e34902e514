"""Feeds the controllers between compiled calls, and does what they ask."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

import numpy as np

from tfagents_lite.envs.players import games
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training import trials
from tfagents_lite.training.controllers import curiosity, trust_region
from tfagents_lite.training.controllers.multiplier import Multiplier
from tfagents_lite.training.controllers.shipping import (
    FEWEST,
    Contest,
    RecentReturns,
    Shipping,
    Trial,
)
from tfagents_lite.training.reporting.history import INFO_PREFIX, Columns, tables
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.trials import MOST

TRIAL_EVERY = 4  # updates of the multipliers


class Control:
    """The controllers' one writer in `fit` and `interact`. Only the first `has_simulator`."""

    def __init__(self, runtime: Runtime, has_simulator: bool) -> None:
        self._runtime, self._state, self._has_simulator = runtime, runtime.training, has_simulator

    def steps_until_due(self) -> int:
        period = self._state.shipping.period
        if self._state.curiosity.under(self._runtime.agent.curiosity).is_open:
            period = min(period, curiosity.PERIOD)
        if self._runtime.rule:
            period = min(period, trust_region.PERIOD)
        return period - self._runtime.steps % period

    def review(self, before: int) -> None:
        """After the steps since `before`."""
        state, now = self._state, self._runtime.steps
        if now // state.shipping.period > before // state.shipping.period:
            self._update_shipping()
        if now // curiosity.PERIOD > before // curiosity.PERIOD:
            self._update_curiosity()
        if self._runtime.rule and now // trust_region.PERIOD > before // trust_region.PERIOD:
            self._update_trust_region(now - max(trust_region.PERIOD, self._runtime.plan.steps))

    @property
    def _episodes(self) -> Columns:
        return tables(self._runtime.recorder.history)["episodes"]

    @property
    def _logged(self) -> Columns:
        return tables(self._runtime.recorder.history)["logged"]

    def _update_curiosity(self) -> None:
        runtime, state, column = self._runtime, self._state, self._episodes.column
        bonus = state.curiosity.under(runtime.agent.curiosity)
        if bonus.is_open:
            returns, lengths = runtime.recorder.running
            running = returns / np.maximum(lengths, 1)
            episodes = curiosity.Earnings(column("return"), column("length"), running)
            bonus = bonus.update(episodes, runtime.steps, runtime.agent.budget)
        with uninterrupted():
            state.curiosity = bonus
            runtime.apply_controllers()
            if weight := state.curiosity.weight:
                self._logged.extend({"steps": runtime.steps, "curiosity": weight})

    def _update_trust_region(self, since: int) -> None:
        runtime, radius = self._runtime, self._runtime.context.encoder.radius
        assert radius is not None
        wanted = trust_region.update(runtime.plan.radius, trials.record(runtime, since))
        if wanted != runtime.plan.radius:
            with uninterrupted():
                radius.assign(wanted)
                runtime.apply_controllers()

    def _update_shipping(self) -> None:
        runtime, state, now = self._runtime, self._state, self._runtime.steps
        limits, shipping = runtime.agent.limits, state.shipping
        has_ema = any(updater.averages() for updater in runtime.context.updaters)
        if runtime.agent.shipped == "latest" or (has_ema and not (limits or runtime.rule)):
            state.shipping = Shipping(shipping.since, now)
            if limits:
                self._steer(limits, runtime.emitter.layout.read())
            return
        live = runtime.emitter.layout.read()
        evidence: RecentReturns | Contest | None = None
        if limits:
            evidence = self._steer(limits, shipping.blended(live, now))
        elif runtime.maker.game != games.TURNS:  # the opponents improve too, so returns show no dip
            evidence = RecentReturns(
                *(self._episodes.column(x, -MOST) for x in ("steps", "return"))
            )
        if runtime.rule:
            state.shipping = self._keep_to_rule(shipping.update(live, now), shipping.sampled)
        else:
            state.shipping = shipping.update(live, now, evidence)

    def _keep_to_rule(self, shipping: Shipping, before: int) -> Shipping:
        """Users get the baseline until the average has beaten it."""
        assert shipping.average is not None
        ends, best = self._episodes.column("steps"), shipping.best
        earlier = int(np.searchsorted(ends, before, "right"))
        has_doubled = len(ends).bit_length() > earlier.bit_length()
        if has_doubled and len(ends) >= trials.ENOUGH:
            best = trials.against_rule(self._runtime, shipping, self._has_simulator)
        best = self._runtime.emitter.as_rule(shipping.average) if best is None else best
        return dataclasses.replace(shipping, best=best, holds=True)

    def _steer(self, limits: Mapping[str, float], weights: np.ndarray) -> Contest | None:
        """Update the multipliers if enough episodes have ended, and at times try these weights."""
        runtime, state, episodes = self._runtime, self._state, self._episodes
        state.steered = state.steered or [max(len(episodes) - 2 * FEWEST, 0)]
        if len(episodes) - state.steered[-1] < FEWEST:
            return None
        returns = episodes.column("return", -(2**16))
        spread = float(np.ptp(returns)) or abs(float(returns[0])) or 1.0
        play = functools.partial(self._try, state.steered[0])
        trial = play(weights) if len(state.steered) >= TRIAL_EVERY else None
        greedy = trial.costs if trial and self._has_simulator else {}
        with uninterrupted():
            for key, limit in limits.items():
                costs = np.nan_to_num(episodes.column(INFO_PREFIX + key, state.steered[-1]))
                multiplier = state.multipliers.get(key, Multiplier())
                state.multipliers[key] = multiplier.update(costs, limit, spread, greedy.get(key))
            state.steered = [*([] if trial else state.steered), len(episodes)]
            runtime.apply_controllers()
            row = {f"multiplier/{key}": state.multipliers[key].value for key in limits}
            row |= {f"greedy/{key}": float(costs.mean()) for key, costs in greedy.items()}
            self._logged.put({"steps": runtime.steps, **row})
        return Contest(trial, limits, play if self._has_simulator else None) if trial else None

    def _try(self, first_episode: int, weights: np.ndarray) -> Trial:
        """Without a simulator, training's episodes since that one stand for the weights."""
        trained = trials.from_training(self._runtime, first_episode)
        if self._has_simulator:
            return trials.during_training(self._runtime, weights, trained)
        return trained
