"""A rollout as one float32 array, plus one uint8 array if there are pixels.

Handing a tensor to TensorFlow or to another process costs more than filling it, so there are few.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import EnvError
from tfagents_lite.settings import checks
from tfagents_lite.spaces.observations import Codec

# The outcome columns; logged info values follow them.
REWARD, TERMINATED, TRUNCATED, VALID, FIRST, INFO = range(6)
# A report is a vector: whether the update was kept, a checksum of the observations, the metrics.
KEPT, CHECKSUM, METRICS = range(3)
REPORT_SIZE = 32
SIBLINGS = 4  # neighbouring environments that can share their luck


def check_info_keys(value: Any) -> Any:
    """The check of the `info_keys` setting."""
    with contextlib.suppress(checks.Wanted):
        if not isinstance(value, Mapping):
            return () if value is None else checks.names(value)
        how = checks.one_of("last", "sum", "mean", "min", "max")
        return {key: how(value[key]) for key in checks.names(list(value))}
    raise checks.Wanted(
        'a list of names, or a dict from names to "last", "sum", "mean", "min" or "max"'
    )


def check_limits(value: Any) -> dict[str, float]:
    """The check of `limits`. None gives none. Each result's key names one number of `info`."""
    with contextlib.suppress(checks.Wanted):
        if isinstance(value := {} if value is None else value, Mapping):
            keys = checks.names(list(value))
            return dict(pair for key in keys for pair in _each_limit(key, value[key]))
    raise checks.Wanted(
        'a dict from keys of info to numbers, such as {"cost": 1.0}, or for an array of costs to '
        'lists, such as {"cost": [1.0, None, 5.0]}'
    )


def _each_limit(key: str, limit: Any) -> list[tuple[str, float]]:
    limit = limit.tolist() if isinstance(limit, np.ndarray) else limit
    if not isinstance(limit, Mapping | list | tuple):
        return [(key, checks.number(-math.inf)(limit))]
    parts = limit.items() if isinstance(limit, Mapping) else enumerate(limit)
    given = [(name, part) for name, part in parts if part is not None]
    if not given:
        raise checks.Wanted("at least one limit")
    return [pair for name, part in given for pair in _each_limit(f"{key}/{name}", part)]


def reductions(info_keys: Any) -> dict[str, str]:
    return dict(info_keys) if isinstance(info_keys, Mapping) else dict.fromkeys(info_keys, "last")


class Layout:
    """Float columns are: observation, next observation, action, policy state, costs, outcome.

    Costs are each step's values of the `cost_keys` in its info. Episodes record their sums.
    """

    def __init__(self, codec: Codec, state_size: int, info_keys: Any, cost_keys: Any = ()) -> None:
        self.codec, self.state_size, self.cost_keys = codec, state_size, tuple(cost_keys)
        self.info_keys = reductions(info_keys) | dict.fromkeys(cost_keys, "sum")
        self.outcome_width = INFO + len(self.info_keys)
        widths = (2 * codec.float_width, codec.actions.width, state_size, len(cost_keys))
        edges = list(itertools.accumulate([*widths, self.outcome_width]))
        parts = itertools.starmap(slice, itertools.pairwise(edges))
        self.action, self.state, self.costs, self.outcome = parts
        self.arrays = [(edges[-1], "float32")]
        if codec.byte_width:
            self.arrays.append((2 * codec.byte_width, "uint8"))
        self.bytes_per_step = 4 * edges[-1] + 2 * codec.byte_width

    def resized(self, codec: Codec) -> Layout:
        return Layout(codec, self.state_size, self.info_keys, self.cost_keys)

    def relay(self, rows: Sequence[np.ndarray], old: Layout) -> list[np.ndarray]:
        """Rows of a layout whose sets have other capacities, in this one."""
        if not self.codec.float_width:  # the only block is of pixels, and has no sets
            return [*rows]
        seen = (self.codec.relay(old.observations(rows, x), old.codec)[0] for x in (False, True))
        return [np.concatenate([*seen, rows[0][..., old.action.start :]], -1), *rows[1:]]

    def empty(self, length: int, n_envs: int) -> list[np.ndarray]:
        return [np.zeros((length, n_envs, width), dtype) for width, dtype in self.arrays]

    def observations(self, rows: Sequence[Any], following: bool = False) -> tuple[Any, ...]:
        """The observation blocks within arrays or tensors of rows."""
        return tuple(
            rows[dtype == "uint8"][..., width * following : width * (following + 1)]
            for width, dtype in self.codec.blocks
        )


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to collect: `length` steps of `copies`, out of `n_envs` environments in all."""

    name: str
    layout: Layout
    length: int
    copies: range
    n_envs: int
    seed: int
    noise_size: int
    shares_luck: bool = False  # within each group of `SIBLINGS` copies
    rule: Any = None  # the baseline, as a `Rule`
    radius: float = 0.0  # of the trust region around it, for episodes that begin now

    @property
    def steps(self) -> int:
        """In one rollout of all environments."""
        return self.length * self.n_envs

    def covering(self, *capacities: Mapping[str, int]) -> Plan:
        """With these capacities for its sets."""
        codec = self.layout.codec.covering(*capacities)
        is_same = codec is self.layout.codec
        return self if is_same else dataclasses.replace(self, layout=self.layout.resized(codec))

    def fault(self, copy: int, step: int, problem: Any) -> EnvError:
        return EnvError(f"{self.name} (environment {copy}), step {step}: {problem}.")
