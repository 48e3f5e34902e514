"""Judging the policy as training goes."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.data.layout import reductions
from tfagents_lite.envs.info import number
from tfagents_lite.errors import SettingError
from tfagents_lite.policies.baseline.guided import AnyPolicy
from tfagents_lite.policies.episodes import Episodes
from tfagents_lite.policies.players import is_agent, playable
from tfagents_lite.policies.playing import check_opponent
from tfagents_lite.policies.scores import Evaluation
from tfagents_lite.settings import checks
from tfagents_lite.system import files, seeding
from tfagents_lite.system.interrupts import uninterrupted
from tfagents_lite.training.checkpoint import file_path, keep
from tfagents_lite.training.hooks import Logs
from tfagents_lite.training.reporting.history import INFO_PREFIX, tables
from tfagents_lite.training.scoring import score
from tfagents_lite.training.storage import restoring


class Evaluate(Callback):
    """Plays the same episodes every period, into `history.evaluations`.

    Args:
        best_path: where to save the agent, without replay, whenever it beats the one that is
            there. That one plays again each period, since the task may have changed.
        stop_at: a mean that ends `fit`, if no mean cost is over its limit.
        monitor: what `best_path` and `stop_at` go by in place of the mean return: a key of `info`,
            or a function from an `Evaluation` to a number. A policy that keeps the agent's limits
            ranks above any that does not.
        mode: "max", or "min" where lower is better.
        name: goes before its columns, as in "hard/mean". A second one without is "evaluation_2".
        seed: chooses the episodes. By default it follows from the agent's seed.

    The other arguments are those of `agent.evaluate`.
    """

    _prefix = ""

    def __init__(
        self,
        every: int = 10_000,
        *,
        episodes: int | None = None,
        env: Any = None,
        best_path: str | os.PathLike[str] | None = None,
        stop_at: float | None = None,
        name: str | None = None,
        seed: int | None = None,
        explore: bool = False,
        max_steps: int | None = None,
        info_keys: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
        opponent: Any = None,
        cases: Any = None,
        monitor: str | Callable[[Evaluation], float] | None = None,
        mode: str = "max",
    ) -> None:
        super().__init__(every)
        if opponent is not None and not is_agent(opponent):
            playable(opponent, role="opponent")
        seeds = [] if seed is None else [seed]
        wanted = Episodes(episodes, seeds, max_steps, info_keys, cases=cases)  # checks them now
        info_keys = None if info_keys is None else wanted.info_keys
        checks.checked("env_kwargs", env_kwargs, checks.optional(checks.keywords))
        if name is not None and (not isinstance(name, str) or name == "info" or "/" in name):
            raise SettingError(f'name must be text without "/", and not "info"; got {name!r}.')
        self._stop_at = checks.checked(
            "stop_at", stop_at, checks.optional(checks.number(-math.inf))
        )
        if not (monitor is None or isinstance(monitor, str) or callable(monitor)):
            raise SettingError(f"monitor must be a key of info or a function; got {monitor!r}.")
        is_lowest = checks.checked("mode", mode, checks.one_of("max", "min")) == "min"
        self._sign = -1 if is_lowest else 1
        self._monitor = None if monitor in ("mean", "return") else monitor
        self._env, self._best_path = env, best_path and file_path(best_path)
        self._name, self._seed = name or "", seed
        self._options: dict[str, Any] = {
            "episodes": episodes,
            "explore": explore,
            "max_steps": max_steps,
            "info_keys": info_keys,
            "env_kwargs": env_kwargs,
            "opponent": opponent,
            "cases": wanted.cases or None,
        }
        self.best = -self._sign * math.inf

    def on_train_begin(self, logs: Logs) -> None:
        if self._env is None:
            check_opponent(self._options["opponent"], runtime_of(self.agent).maker)
        recorder = runtime_of(self.agent).recorder
        numbered = (f"{self._name or 'evaluation'}_{n}" for n in itertools.count(2))
        names = itertools.chain([self._name], numbered)
        name = next(name for name in names if name not in recorder.evaluation_names)
        recorder.evaluation_names.add(name)
        self._prefix = name and f"{name}/"
        if self._best_path:
            files.require_writable(self._best_path)
        column = self._prefix + ("mean" if self._monitor is None else "monitored")
        past = self.agent.history.evaluations
        values = self._sign * np.asarray(past.get(column, ()))
        kept = (
            values[past[f"{self._prefix}excess"] == 0]
            if f"{self._prefix}excess" in past
            else values
        )
        self.best = self._sign * float(np.nanmax([-math.inf, *kept]))

    def on_period(self, logs: Logs) -> None:
        result = self._play()
        rank = self._rank(result)
        row = {"mean": result.mean, "std": result.std}
        row.update({} if self._monitor is None else {"monitored": self._measure(result)})
        row.update({"excess": result.excess} if result.limits else {})
        if len(result.outcomes):
            row.update(wins=result.wins, draws=result.draws, losses=result.losses)
        for key, values in {**result.info, **result.costs}.items():
            row[INFO_PREFIX + key] = math.nan if np.isnan(values).all() else np.nanmean(values)
        named = {self._prefix + column: value for column, value in row.items()}
        with uninterrupted():
            tables(self.agent.history)["evaluations"].put({"steps": self.agent.steps, **named})
        if self._best_path:
            self._keep_better(self._best_path, rank)
        if not result.excess:
            self.best = self._sign * max(self._sign * self.best, rank[1])
            if self._stop_at is not None and rank[1] >= self._sign * self._stop_at:
                self.agent.stop_training = True

    def _play(self, policy: AnyPolicy | None = None) -> Evaluation:
        """Of the agent's policy, or of another."""
        # Not a seed that a user would type, so that the best is not chosen on the final test.
        own = seeding.derive(self.agent.seed, seeding.Stream.EVALUATION)
        seed, options = own if self._seed is None else self._seed, dict(self._options)
        if isinstance(key := self._monitor, str) and key not in (self.agent.limits or ()):
            given = self.agent.info_keys if options["info_keys"] is None else options["info_keys"]
            options["info_keys"] = {key: "last", **reductions(given)}
        if policy is None:
            return self.agent.evaluate(self._env, seed=seed, **options)
        runtime, explore = runtime_of(self.agent), bool(options.pop("explore"))
        policy = policy._anew(explore, runtime.generator)
        return score(runtime, policy, self._env, seed=seed, **options)

    def _measure(self, result: Evaluation) -> float:
        if not isinstance(self._monitor, str):
            found = result.mean if self._monitor is None else self._monitor(result)
            return number("monitor's answer", found, finite=False)
        values = {**result.info, **result.costs}[self._monitor]
        return math.nan if np.isnan(values).all() else float(np.nanmean(values))

    def _rank(self, result: Evaluation) -> tuple[float, float]:
        value = self._sign * self._measure(result)
        return -result.excess, -math.inf if math.isnan(value) else value

    def _keep_better(self, path: str, rank: tuple[float, float]) -> None:
        """The file decides: a killed run may have saved it after its last checkpoint."""
        runtime, target = runtime_of(self.agent), files.local_path(path).resolve()
        latest = files.unplaced(target) if files.unplaced(target).exists() else target
        policy = restoring.saved_policy(runtime, latest)
        held = (-math.inf, -math.inf) if policy is None else self._rank(self._play(policy))
        self.best = self._sign * (held[1] if held[0] == 0 else -math.inf)
        if rank > held:
            keep(runtime, path, lambda to: self.agent.save(to, replay=False))


class StopAtReturn(Callback):
    """Ends `fit` once the last `episodes` training episodes average `target` or more."""

    def __init__(self, target: float, *, episodes: int = 20, every: int = 1000) -> None:
        super().__init__(every)
        self._target = checks.checked("target", target, checks.number(-math.inf))
        self._episodes = checks.checked("episodes", episodes, checks.integer())

    def on_period(self, logs: Logs) -> None:
        recent = tables(self.agent.history)["episodes"].column("return", -self._episodes)
        if len(recent) == self._episodes and np.mean(recent) >= self._target:
            self.agent.stop_training = True
