"""Logs of price offers, with the truth behind them."""

from __future__ import annotations

import numpy as np
from gymnasium import spaces

import tfagents_lite as tfl

PRICES = np.array([4.0, 6.0, 8.0, 10.0, 12.0])


def offers(rows: int, seed: int, is_continuous: bool, has_propensities: bool) -> tfl.Dataset:
    """Prices offered to customers, by a rule that looks at them and sometimes tries others."""
    random = np.random.default_rng(seed)
    customers = random.normal(size=(rows, 4))
    usual = 1 + (customers[:, 0] > 0) + (customers[:, 2] > 1)
    is_trial = random.random(rows) < 0.3
    if is_continuous:
        tried, near = random.uniform(4, 12, rows), PRICES[usual] + random.uniform(-1, 1, rows)
        prices = actions = np.where(is_trial, tried, near)
        chances = 0.3 / 8 + 0.7 / 2 * (np.abs(prices - PRICES[usual]) <= 1)
    else:
        actions = np.where(is_trial, random.integers(5, size=rows), usual)
        prices, chances = PRICES[actions], 0.3 / 5 + 0.7 * (actions == usual)
    return tfl.Dataset.from_arrays(
        spaces.Box(-np.inf, np.inf, (4,)),
        spaces.Box(4, 12, ()) if is_continuous else spaces.Discrete(5),
        observations=customers,
        actions=actions,
        rewards=prices * (random.random(rows) < sales(customers, prices)),
        terminations=np.ones(rows),
        propensities=chances if has_propensities else None,
    )


def sales(customers: np.ndarray, prices: np.ndarray) -> np.ndarray:
    worth = (
        7.5 + 2 * customers[:, 0] + np.sin(2 * customers[:, 1]) + customers[:, 2] * customers[:, 3]
    )
    return 1 / (1 + np.exp((prices - worth) / 1.2))
