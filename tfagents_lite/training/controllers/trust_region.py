"""How far an agent may depart from its baseline: further while returns hold, less when they fall.

Some of training's episodes follow the rule alone. They are the yardstick, so it keeps up with a
task that changes.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

DEPARTURES, TRUST_REGION = "baseline/departures", "baseline/trust_region"
MEASURES = {DEPARTURES: "mean", TRUST_REGION: "last"}  # of each episode
RULE_SHARE = 1 / 8  # of the episodes
PERIOD = 128  # steps between updates
FEWEST, WINDOW = 4, 64  # of the rule's episodes: before the first departure; that count as recent
FIRST, LEAST = 0.1, 0.002
GAIN = 0.25
TOLERATED_SPREADS, TOLERATED_SHARE = 0.2, 0.05  # of the rule's returns, and of their mean
CLEAR = 3.0  # standard errors


class Record(NamedTuple):
    """Recent returns of the rule alone, and of the agent as it explored."""

    rule: np.ndarray
    agent: np.ndarray

    @classmethod
    def of(cls, returns: np.ndarray, radii: np.ndarray, is_new: np.ndarray) -> Record:
        return cls(returns[radii == 0][-WINDOW:], returns[(radii > 0) & is_new])

    @property
    def gain(self) -> float:
        return float(self.agent.mean() - self.rule.mean())

    def error(self, spread: float) -> float:
        return spread * math.sqrt(1 / len(self.rule) + 1 / len(self.agent))

    def verdict(self) -> int:
        """1 if the agent clearly earns more even while it explores, -1 if less, and else 0."""
        if min(len(self.rule), len(self.agent)) < FEWEST:
            return 0
        error = self.error(max(self.rule.std(ddof=1), self.agent.std(ddof=1)))
        return int(np.sign(self.gain)) if abs(self.gain) > CLEAR * error else 0


def update(radius: float, record: Record) -> float:
    """The next radius. It settles where exploring costs what is tolerated."""
    if len(record.rule) < FEWEST:
        return radius
    if not (radius and len(record.agent)):
        return radius or FIRST
    spread, size = float(record.rule.std(ddof=1)), abs(float(record.rule.mean()))
    tolerated = max(TOLERATED_SPREADS * spread, record.error(spread), TOLERATED_SHARE * size, 1e-9)
    change = GAIN * np.clip(1 + record.gain / tolerated, -3, 1)
    return float(np.clip(radius * math.exp(change), LEAST, 1))
