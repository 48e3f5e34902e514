"""`estimate`: the figure that `evaluate` would give, or the reason why the logs cannot tell."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from tfagents_lite.data import fingerprints
from tfagents_lite.data.dataset import Dataset, steps_of
from tfagents_lite.data.steps import FINAL, LOST, TERMINATED, Steps
from tfagents_lite.errors import SettingError, import_extra
from tfagents_lite.experiments.estimating import choices, fitted_q, models
from tfagents_lite.experiments.estimating.table import Table, table_of
from tfagents_lite.settings import checks
from tfagents_lite.system import seeding
from tfagents_lite.training.reporting.progress import significant

LEAST_COVERAGE, LEAST_STEPS, LEAST_VARIANCE_KEPT = 0.9, 30, 0.9
MOST_STEPS, MOST_VALUES = 200_000, 5_000_000  # that fitted Q evaluation learns from
NORMAL_BOUND, HALVES, HALVES_BOUND = 1.96, 4, 2.78  # the last is Student's, for four halves
LEARNT = "the agent learnt from these episodes, so hold some out with Dataset.split"
NO_ENDS = (
    "the logs do not show when an episode ends, so pass max_steps=, or, if each row stands alone, "
    "give from_arrays terminations= of all ones"
)


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean return with its 95% interval. All three are NaN if there is a `reason`."""

    mean: float = math.nan
    low: float = math.nan
    high: float = math.nan
    logged: float = math.nan  # the mean return of the logs' whole episodes
    coverage: float = math.nan  # the share of the policy's episodes that keep to logged actions
    effective_steps: float = 0.0  # (Σw)² / Σw²
    episodes: int = 0  # those that were used
    left_out: int = 0  # those that the agent had learnt from
    max_steps: int | None = None
    propensities: str = "modelled"  # or "logged"
    reason: str | None = None  # why the logs cannot tell

    def __repr__(self) -> str:
        text = f"cannot tell: {self.reason}"
        if not self.reason:
            mean, low, high = map(significant, (self.mean, self.low, self.high))
            text = f"mean={mean}, 95% interval {low} to {high}"
        text += f"; the logs earned {significant(self.logged)}"
        if not math.isnan(self.coverage):
            text += f"; coverage {self.coverage:.0%}, propensities {self.propensities}"
        unused = f", without {self.left_out:,} that it learnt from" * bool(self.left_out)
        limit = f" of up to {self.max_steps:,} steps" if (self.max_steps or 1) > 1 else ""
        episodes = f"{self.episodes:,} episode{'s' * (self.episodes != 1)}"
        return f"Estimate({text}; {episodes}{limit}{unused})"


def estimate(
    policy: Any,
    dataset: Dataset,
    *,
    max_steps: int | None = None,
    explore: bool = False,
    seed: int = 0,
) -> Estimate:
    """An episode's undiscounted return under `policy`, from logs alone.

    Args:
        policy: as for `tfl.evaluate`. An agent is judged on episodes that it has not learnt from.
        max_steps: the task's time limit. By default, the length at which logged episodes stop.
        explore: whether an agent explores.
    """
    steps, seed = steps_of(dataset), checks.checked("seed", seed, checks.integer(0))
    max_steps = checks.checked("max_steps", max_steps, checks.optional(checks.integer()))
    import_extra("sklearn", "estimate")
    if not steps.has_rewards:
        raise SettingError("estimate needs a data set with rewards.")
    seed = seeding.derive(seed, seeding.Stream.ACTING)  # or its draws might be those of the logs
    policy = choices.playable(policy, bool(explore), seed)
    is_seen = fingerprints.are_in(steps, getattr(policy, "learnt_from", np.zeros(0, np.uint64)))
    starts, lengths = steps.episodes()
    is_ended = steps.kinds[starts + lengths - 1] == TERMINATED
    limit = _time_limit(lengths, is_ended)
    is_whole = is_ended | (lengths == limit)
    logged = float(dataset.episode_returns[is_whole if is_whole.any() else slice(None)].mean())
    found = Estimate(
        logged=logged,
        episodes=int((~is_seen).sum()),
        left_out=int(is_seen.sum()),
        max_steps=max_steps or limit,
    )
    if not (found.max_steps or is_ended.any()):
        return _untold(found, NO_ENDS)
    if lengths[~is_seen].sum() < LEAST_STEPS or found.episodes < 2:
        return _untold(found, LEARNT if is_seen.any() else "there are too few episodes")
    steps = steps.picked(~is_seen) if is_seen.any() else steps
    if lengths.max() == 1 and (is_ended.all() or found.max_steps == 1):
        return _one_step(found, policy, steps, seed)
    if choices.hides_memory(policy, steps, seed):
        return _untold(found, "the function has a memory, which the logs do not show")
    return _many_steps(found, policy, steps, seed)


def _untold(found: Estimate, reason: str) -> Estimate:
    return dataclasses.replace(found, reason=reason)


def _time_limit(lengths: np.ndarray, is_ended: np.ndarray) -> int | None:
    """The longest length, if several episodes were cut there, or several and most stop there."""
    is_longest = lengths == lengths.max()
    is_limit = (is_longest & ~is_ended).sum() > 1 or is_longest.sum() > max(len(lengths) / 2, 1)
    return int(lengths.max()) if is_limit else None


def _overlap(steps: Steps, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Modelled importance weights, rows where the policy's action is unknown, and the window."""
    widths = choices.window(steps.codec.actions, table.logged, table.chosen)
    matches = (np.abs(table.logged - table.chosen) <= widths).all(1)
    chances = models.match_chances(table, matches)
    return matches / np.where(chances > 0, chances, np.inf), chances == 0, widths


def _judged(found: Estimate, table: Table, weights: np.ndarray, unknown: float) -> Estimate:
    effective = float(weights.sum() ** 2 / max((weights**2).sum(), 1e-300))
    found = dataclasses.replace(found, coverage=1 - unknown, effective_steps=effective)
    if found.coverage < LEAST_COVERAGE:
        return _untold(found, f"in {unknown:.0%} of its episodes it does what the logs never do")
    if effective < LEAST_STEPS:
        return _untold(found, f"the logged steps that match it are worth only {effective:.0f}")
    if table.kept < LEAST_VARIANCE_KEPT and found.propensities == "modelled":
        return _untold(found, "the observations hold more than its models can take in")
    return found


def _bounded(found: Estimate, mean: float, margin: float, returns: np.ndarray) -> Estimate:
    """An episode that is not covered may have earned anything that logged ones did."""
    least, most = (1 - found.coverage) * (np.percentile(returns, [0.5, 99.5]) - mean)
    low, high = mean - margin + min(least, 0), mean + margin + max(most, 0)
    return dataclasses.replace(found, mean=float(mean), low=float(low), high=float(high))


def _one_step(found: Estimate, policy: Any, steps: Steps, seed: int) -> Estimate:
    rows, actions = np.flatnonzero(steps.kinds != FINAL), steps.codec.actions
    table = table_of(policy, steps, rows, seed, recalls=False)
    weights, is_unknown, widths = _overlap(steps, table)
    unknown = float(is_unknown.mean())
    if steps.propensities is not None:
        chances = steps.propensities[rows] * choices.volumes(actions, table.chosen, widths)
        given = (weights > 0) / chances
        # True weights average 1 where there is cover. Those of two joined logs need not.
        if abs(given.mean() - weights.mean()) <= 4 * given.std() / math.sqrt(len(rows)) + 0.02:
            weights, found = given, dataclasses.replace(found, propensities="logged")
        if not actions.continuous:
            # What they lack is not covered, though the rule be too hard to model. A random part
            # of the logs may cover for a part without chance.
            lacks = (1 - given) * ((chances < 1) | (chances == 1).all())
            unknown = max(unknown, float(lacks.mean() - 4 * lacks.std() / math.sqrt(len(rows))))
    if (found := _judged(found, table, weights, unknown)).reason:
        return found
    values, corrections = models.doubly_robust(table, weights)
    margin = NORMAL_BOUND * (values + corrections).std() / math.sqrt(len(rows))
    # The rule of three: a rare reward may be missing from the matching rows, and from their spread.
    margin = math.hypot(margin, 3 * np.ptp(table.rewards) / found.effective_steps)
    if actions.continuous or found.propensities == "modelled":
        margin += abs(corrections.mean()) / 2  # inexact weights may mend only part of q's error
    return _bounded(found, (values + corrections).mean(), margin, table.rewards)


def _halves(rows: np.ndarray, random: Any) -> list[np.ndarray]:
    """Each pair is split anew, since the two halves of one split err by the same amount."""
    orders = (random.permutation(rows) for _ in range(HALVES // 2))
    return [half for order in orders for half in np.array_split(order, 2)]


def _many_steps(found: Estimate, policy: Any, steps: Steps, seed: int) -> Estimate:
    random, (starts, lengths) = np.random.default_rng(seed), steps.episodes()
    table = table_of(policy, steps, np.arange(len(steps.kinds)), seed, choices.is_recurrent(policy))
    is_step, is_unknown = steps.kinds != FINAL, np.zeros(len(steps.kinds), bool)
    weights, is_unknown[is_step], _ = _overlap(steps, table.at(is_step))
    horizon = found.max_steps or 10 * int(lengths.max())
    # A task that terminates at a fixed time need not show its clock, and may pay a last reward.
    finals = (starts + lengths - 1)[lengths == horizon]
    finals = finals[steps.kinds[finals] == TERMINATED]
    finals = finals if len(finals) > len(starts) / 2 else finals[:0]
    rows = random.permutation(np.setdiff1d(np.flatnonzero(steps.kinds < LOST), finals))
    rows = rows[: min(MOST_STEPS, MOST_VALUES // table.states.shape[1])]
    if len(rows) < LEAST_STEPS:
        return _untold(found, "too few steps have a known outcome")
    halves, last_halves = _halves(rows, random), _halves(finals, random)
    unknown, endless = 0.0, 0.0
    if is_unknown.any() or not found.max_steps:
        unknown, endless = fitted_q.fates(table, halves[0], starts, horizon, is_unknown, random)
    if (found := _judged(found, table, weights, unknown)).reason:
        return found
    if not found.max_steps and endless > 0.02:
        return _untold(found, "its episodes outlast the logged ones, so pass max_steps=")
    values = fitted_q.first_values(table, rows, finals, starts, horizon, 4, random)
    # Half of the rows give other noise, other trees and coarser leaves, so they show all three.
    others = [
        fitted_q.first_values(table, half, last, starts, horizon, 2, random).mean()
        for half, last in zip(halves, last_halves, strict=True)
    ]
    error = HALVES_BOUND * math.sqrt(np.mean(np.square(others - values.mean())))
    student = import_extra("scipy.stats", "estimate").t.ppf(0.975, len(starts) - 1)
    margin = math.hypot(error, student * values.std(ddof=1) / math.sqrt(len(starts)))
    return _bounded(found, values.mean(), margin, np.add.reduceat(table.rewards, starts))
