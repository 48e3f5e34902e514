"""From the runners' raw outcomes and reports to the history."""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Sequence

import numpy as np

from tfagents_lite.data.layout import (
    CHECKSUM,
    FIRST,
    INFO,
    METRICS,
    REWARD,
    TERMINATED,
    TRUNCATED,
    VALID,
    Plan,
)
from tfagents_lite.training.reporting.history import INFO_PREFIX, History, tables

METRIC_PERIOD = 1000


class Recorder:
    """The result does not depend on how rollouts were grouped into calls."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._per_rollout = plan.length * plan.n_envs
        self.history = History()
        self.steps = 0
        self.run_id, self._leg = uuid.uuid4().hex, uuid.uuid4().hex
        # Each load begins a leg of a run. These are the legs behind this agent, and how far it
        # followed each, so that a file of its own past can be told from one of another branch.
        self.lineage: dict[str, int] = {}
        self.unfinished: dict[str, np.ndarray] = {}  # the rollout that `interact` was filling
        self.learnt_from = np.zeros(0, np.uint64)  # fingerprints of logged episodes
        self.budget: int | None = None  # the steps that `fit()` takes
        self.evaluation_names: set[str] = set()  # those that this fit's callbacks have taken
        # The return and the length of unfinished episodes.
        self.running: np.ndarray = np.zeros((2, plan.n_envs))
        self._outcomes: list[np.ndarray] = []
        self._reports: list[np.ndarray] = []
        self._window: list[np.ndarray] = []

    def learn_from(self, fingerprints: np.ndarray) -> None:
        self.learnt_from = np.union1d(self.learnt_from, fingerprints)

    def move_on(self) -> None:
        self.lineage[self._leg] = self.lineage.get(self._leg, 0) + 1

    def add(self, outcomes: np.ndarray, reports: np.ndarray) -> None:
        """Take `[time, envs, columns]` outcomes and one report per rollout, to `digest` later."""
        self._outcomes.append(outcomes)
        self._reports.append(reports)
        self.steps += len(reports) * self._per_rollout

    def digest(
        self,
        names: Sequence[str],
        steps_per_second: float,
        last: bool,
        observe: Callable[[np.ndarray, np.ndarray], None],
    ) -> None:
        """`observe` gets the new outcomes and their checksums, once their episodes are recorded."""
        if self._reports:
            outcomes, reports = np.concatenate(self._outcomes), np.concatenate(self._reports)
            self._outcomes, self._reports = [], []
            self._record_episodes(outcomes)
            observe(outcomes, reports[:, CHECKSUM])
            self._window.append(reports[:, METRICS:])
        if self._window:
            self._record_metrics(names, steps_per_second, last)

    def _record_episodes(self, outcomes: np.ndarray) -> None:
        length, n_envs = outcomes.shape[:2]
        valid = outcomes[..., VALID]
        # Give each episode a number. Row 0 is what the unfinished ones had gathered before.
        numbers = np.zeros((length + 1, n_envs), np.int64)
        numbers[1:] = np.cumsum(outcomes[..., FIRST] > 0, axis=0)
        numbers += np.arange(n_envs) * (length + 1)
        totals = np.stack([
            np.bincount(numbers.ravel(), np.concatenate([carried, gained.ravel()]))
            for carried, gained in zip(self.running, (outcomes[..., REWARD], valid), strict=True)
        ])  # fmt: skip
        self.running = totals[:, numbers[-1]]
        times, envs = np.nonzero((outcomes[..., TERMINATED] + outcomes[..., TRUNCATED]) * valid)
        if len(times):
            returns, lengths = totals[:, numbers[times + 1, envs]]
            steps = self.steps - (length - times) * n_envs + envs + 1
            keys = [INFO_PREFIX + key for key in self._plan.layout.info_keys]
            info = dict(zip(keys, outcomes[times, envs, INFO:].T, strict=True))
            episodes = {"steps": steps, "return": returns, "length": lengths, **info}
            tables(self.history)["episodes"].extend(episodes)

    def _record_metrics(self, names: Sequence[str], steps_per_second: float, last: bool) -> None:
        reports = np.concatenate(self._window).astype(np.float64)
        steps = self.steps - np.arange(len(reports))[::-1] * self._per_rollout
        closes = steps // METRIC_PERIOD > (steps - self._per_rollout) // METRIC_PERIOD
        closes[-1] |= last
        ends = np.flatnonzero(closes) + 1
        used = ends[-1] if len(ends) else 0
        self._window = [reports[used:]] if used < len(reports) else []
        if not used:
            return
        # An agent that makes several updates per rollout, or none yet, says so in "updates".
        counts = reports[:used, names.index("updates")] if "updates" in names else np.ones(used)
        starts = np.concatenate([[0], ends[:-1]])
        updates = np.add.reduceat(counts, starts)
        sums = np.add.reduceat(reports[:used] * counts[:, None], starts)
        means = sums / np.where(updates > 0, updates, math.nan)[:, None]
        columns = {"steps": steps[ends - 1], **dict(zip(names, means.T, strict=False))}
        speed = np.full(len(ends), steps_per_second)
        tables(self.history)["metrics"].extend(
            {**columns, "updates": updates, "steps_per_second": speed}
        )
