"""Summaries of scores over seeds (Agarwal et al., 2021)."""

from __future__ import annotations

import math

import numpy as np

RESAMPLES = 10_000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis without its lowest and highest quarter, rounded down."""
    count = scores.shape[-1]
    return np.sort(scores)[..., count // 4 : count - count // 4].mean(-1)


def bootstrap_interval(scores: np.ndarray) -> tuple[float, float]:
    """A 95% percentile interval of the interquartile mean. One score gives none: NaN."""
    if len(scores) < 2:
        return math.nan, math.nan
    resampled = np.random.default_rng(0).choice(np.sort(scores), (RESAMPLES, len(scores)))
    low, high = np.percentile(interquartile_mean(resampled), [2.5, 97.5])
    return float(low), float(high)
