"""`estimate`: the figure that `evaluate` would give, or the reason why the logs cannot tell."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfagents_lite import evidence
from tfagents_lite.data import fingerprints
from tfagents_lite.data.dataset import Dataset, steps_of
from tfagents_lite.data.steps import FINAL, LOST, TERMINATED, Steps
from tfagents_lite.errors import SettingError, import_extra
from tfagents_lite.experiments.estimating import choices, fitted_q, models
from tfagents_lite.experiments.estimating.table import StepTable, table_of
from tfagents_lite.experiments.estimating.weights import Weights, weigh
from tfagents_lite.policies import propensities
from tfagents_lite.policies.policy import NO_EPISODES
from tfagents_lite.settings import checks
from tfagents_lite.spaces import columns
from tfagents_lite.system import seeding

LEAST_COVERAGE, LEAST_STEPS, LEAST_VARIANCE_KEPT = 0.9, 30, 0.9
MOST_STEPS, MOST_VALUES = 200_000, 5_000_000  # that fitted Q evaluation learns from
SPLITS, SPLITS_BOUND = 5, 2.57  # into halves, and Student's 97.5% quantile for so many
LEAST_RANGE = 0.1  # of returns, as a share of their mean, which shows that not all go alike
LEARNT = "the agent learnt from these episodes, so hold some out with Dataset.split"
FORGOTTEN = "the export learnt from more rows than it can recognise, so pass the agent itself"
NO_ENDS = (
    "the logs do not show why episodes stop, so give from_arrays terminations= where they are over "
    "(all ones if each row stands alone), or pass max_steps= if the logs only cut them short"
)
LOOSE = "rows in no order show no episode's start, so give from_arrays episode_ids= and times="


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
    episodes_needed: int | None = None  # roughly, where there are too few

    def __repr__(self) -> str:
        text = f"cannot tell: {self.reason}"
        if not self.reason:
            mean, low, high = map(evidence.significant, (self.mean, self.low, self.high))
            text = f"mean={mean}, 95% interval {low} to {high}"
        if self.episodes_needed:
            gain = "tell" if self.reason else "narrow it far more"
            text += f"; about {self.episodes_needed:,} episodes would {gain}"
        text += f"; the logs earned {evidence.significant(self.logged)}"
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
    player = choices.playable(policy, bool(explore), seed)
    learnt_from = choices.learnt_from(player, steps, seed)
    is_seen = fingerprints.are_in(steps, NO_EPISODES if learnt_from is None else learnt_from)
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
    if learnt_from is None:
        return _untold(found, FORGOTTEN)
    if steps.is_loose and max_steps != 1:
        return _untold(found, LOOSE)
    # The log's own end cuts an episode or two. Where many stop early, they may have been over.
    is_limit_clear = limit and (lengths < limit).sum() <= max(2, len(lengths) / 10)
    if not (max_steps or is_ended.any() or is_limit_clear):
        return _untold(found, NO_ENDS)
    if lengths[~is_seen].sum() < LEAST_STEPS or found.episodes < 2:
        if is_seen.any():
            return _untold(found, LEARNT)
        found = dataclasses.replace(found, episodes_needed=evidence.FEWEST_EPISODES)
        return _untold(found, "there are too few episodes")
    steps = steps.picked(~is_seen) if is_seen.any() else steps
    own = _probabilities(policy, steps) if explore or isinstance(policy, str) else None
    if lengths.max() == 1 and (is_ended.all() or found.max_steps == 1):
        return _one_step(found, player, own, steps, seed)
    if choices.hides_memory(player, steps, seed):
        return _untold(found, "the function has a memory, which the logs do not show")
    return _many_steps(found, player, own, steps, seed)


def _untold(found: Estimate, reason: str) -> Estimate:
    return dataclasses.replace(found, reason=reason)


def _time_limit(lengths: np.ndarray, is_ended: np.ndarray) -> int | None:
    """The longest length, if several episodes were cut there, or several and most stop there."""
    is_longest = lengths == lengths.max()
    is_limit = (is_longest & ~is_ended).sum() > 1 or is_longest.sum() > max(len(lengths) / 2, 1)
    return int(lengths.max()) if is_limit else None


def _probabilities(policy: Any, steps: Steps) -> np.ndarray | None:
    """Those of the logged actions under a policy that explores, if it can say."""
    rows, found = np.flatnonzero(steps.kinds != FINAL), []
    for piece in columns.pieces(len(rows), steps.codec.float_width + steps.codec.byte_width):
        if (part := propensities.of(policy, True, steps, rows[piece])) is None:
            return None
        found.append(part)
    return np.concatenate(found)


def _judged(found: Estimate, table: StepTable, weights: Weights, unknown: float) -> Estimate:
    effective = weights.effective
    found = dataclasses.replace(
        found, coverage=1 - unknown, effective_steps=effective, propensities=weights.source
    )
    if found.coverage < LEAST_COVERAGE:
        return _untold(found, f"in {unknown:.0%} of its episodes it does what the logs never do")
    if effective < LEAST_STEPS:
        found = _wanting(found, max(effective, 1))
        return _untold(found, f"the logged steps that match it are worth only {effective:.0f}")
    if table.kept < LEAST_VARIANCE_KEPT and found.propensities == "modelled":
        return _untold(found, "the observations hold more than its models can take in")
    return found


def _wanting(found: Estimate, worth: float) -> Estimate:
    """With the episodes that it would take, since these are `worth` too few."""
    needed = evidence.round_up(found.episodes * evidence.FEWEST_EPISODES / worth)
    return dataclasses.replace(found, episodes_needed=needed)


def _bounded(
    found: Estimate,
    values: np.ndarray,
    returns: np.ndarray,
    matching: np.ndarray,
    length: float,
    error: float,
) -> Estimate:
    """The mean of `values`, one an episode, whose mean `length` is given.

    One not yet seen may earn any of the logged `returns`. But if the episodes are few, or the
    `matching` returns are all alike, they may have missed a rare loss, as in `evidence.interval`.
    `error` is that of the model behind the values.
    """
    mean = float(values.mean())
    worth = found.effective_steps / length  # in episodes of the policy's own
    independent = min(found.effective_steps, found.episodes)
    is_few = independent < evidence.FEWEST_EPISODES
    unseen = evidence.unseen_share(worth) * np.array([mean - returns.min(), returns.max() - mean])
    if is_few or np.ptp(matching) <= LEAST_RANGE * abs(mean):
        loss = evidence.RARITY * abs(mean) or np.ptp(returns) or math.inf
        unseen = np.maximum(unseen, evidence.unseen_share(independent) * loss)
    margins = np.maximum(np.hypot(evidence.seen_margins(values), error), unseen)
    # An episode that is not covered may have earned anything that logged ones did.
    least, most = (1 - found.coverage) * (np.percentile(returns, [0.5, 99.5]) - mean)
    low, high = mean - margins[0] + min(least, 0), mean + margins[1] + max(most, 0)
    found = _wanting(found, independent) if is_few else found
    return dataclasses.replace(found, mean=mean, low=float(low), high=float(high))


def _one_step(
    found: Estimate, policy: Any, own: np.ndarray | None, steps: Steps, seed: int
) -> Estimate:
    rows = np.flatnonzero(steps.kinds != FINAL)
    table = table_of(policy, steps, rows, seed, recalls=False, are_counted=own is None)
    logged = None if steps.propensities is None else steps.propensities[rows]
    weights = weigh(steps, table, own, logged)
    if (found := _judged(found, table, weights, float(weights.unknown.mean()))).reason:
        return found
    values, corrections = models.doubly_robust(table, weights.values)
    # Inexact weights may mend only part of q's error.
    is_exact = weights.source == "logged" and not steps.codec.actions.continuous
    error = 0.0 if is_exact else abs(corrections.mean())
    matching = table.rewards[weights.values > 0]
    return _bounded(found, values + corrections, table.rewards, matching, 1, error)


def _lessons(table: StepTable, steps: Steps, horizon: int, random: Any) -> fitted_q.Lessons:
    starts, lengths = steps.episodes()
    # A task that stops at a fixed time need not show its clock, and may pay a last reward.
    finals = (starts + lengths - 1)[lengths == horizon]
    finals = finals[np.isin(steps.kinds[finals], (TERMINATED, LOST))]
    finals = finals if len(finals) > len(starts) / 2 else finals[:0]
    rows = random.permutation(np.setdiff1d(np.flatnonzero(steps.kinds != FINAL), finals))
    rows = rows[: min(MOST_STEPS, MOST_VALUES // table.states.shape[1])]
    is_lost = steps.kinds[rows] == LOST
    return fitted_q.Lessons(rows[~is_lost], rows[is_lost], finals)


def _halves(steps: Steps, lessons: fitted_q.Lessons, random: Any) -> Iterator[fitted_q.Lessons]:
    """Of whole episodes, whose steps may share their luck."""
    lengths = steps.episodes()[1]
    for _ in range(SPLITS):
        is_first = np.repeat(random.permutation(len(lengths)) % 2 == 0, lengths + 1)
        yield from (lessons.among(is_first), lessons.among(~is_first))


def _many_steps(
    found: Estimate, policy: Any, own: np.ndarray | None, steps: Steps, seed: int
) -> Estimate:
    random, (starts, lengths) = np.random.default_rng(seed), steps.episodes()
    recalls, is_step = choices.is_recurrent(policy), steps.kinds != FINAL
    table = table_of(policy, steps, np.arange(len(is_step)), seed, recalls, are_counted=False)
    weights, unknown = weigh(steps, table.at(is_step), own), np.zeros(len(is_step))
    unknown[is_step] = weights.unknown
    horizon = found.max_steps or 10 * int(lengths.max())
    lessons = _lessons(table, steps, horizon, random)
    halves = [*_halves(steps, lessons, random)]
    if len(lessons.rows) < LEAST_STEPS or not all(len(half.rows) for half in halves):
        return _untold(found, "too few steps have a known outcome")
    strays, endless = 0.0, 0.0
    if unknown.any() or not found.max_steps:
        some = lessons.rows[: len(lessons.rows) // 2]
        strays, endless = fitted_q.fates(table, some, starts, horizon, unknown, random)
    if (found := _judged(found, table, weights, strays)).reason:
        return found
    if not found.max_steps and endless > 0.02:
        return _untold(found, "its episodes outlast the logged ones, so pass max_steps=")
    values = fitted_q.first_values(table, lessons, starts, horizon, 4, random)
    # Half of the episodes give other noise, other trees and coarser leaves, so they show all three.
    others = [fitted_q.first_values(table, x, starts, horizon, 2, random).mean() for x in halves]
    error = SPLITS_BOUND * math.sqrt(np.mean(np.square(others - values.mean())))
    returns = np.add.reduceat(table.rewards, starts)
    # The end of the log may have cut its last episode short.
    return _bounded(found, values, returns, returns[:-1], lengths.mean(), error)
