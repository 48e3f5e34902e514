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


def student_interval(scores: np.ndarray) -> tuple[float, float]:
    """The mean's 95% t interval, for scores that are themselves means of many episodes."""
    if len(scores) < 2:
        return -math.inf, math.inf
    spread = float(scores.std(ddof=1)) if np.ptp(scores) else 0.0  # without rounding's dust
    margin = _student_bound(len(scores) - 1) * spread / math.sqrt(len(scores))
    return float(scores.mean()) - margin, float(scores.mean()) + margin


def _student_bound(degrees: int) -> float:
    """The 97.5% quantile of Student's t. With t = √n tan a, the density of a is cos(a)^(n-1)."""
    edges = np.linspace(0, math.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
