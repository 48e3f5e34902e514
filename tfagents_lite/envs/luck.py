"""Common random numbers: groups of environments whose steps meet the same random draws.

Resets go on drawing from each environment's own stream, so starts and levels keep their variety.
The stream for the steps follows from the group and from the moment at which the episode begins.
Episodes that begin together thus share it, and all others are independent.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.envs.batches import Start


class SharedLuck:
    """Switches `np_random` between the two streams. `groups` has a number for each of `envs`."""

    def __init__(self, envs: Sequence[Any], groups: Sequence[int], seed: int) -> None:
        self._cores = [getattr(env, "unwrapped", env) for env in envs]
        self._groups, self._seed = groups, seed
        self._given: dict[int, int] = {}  # the seed of each one's latest seeded reset
        self._own: dict[int, tuple[np.random.PCG64, Any]] = {}

    def around(
        self, resets: Iterable[Start], indices: Sequence[int], steps: int, seeds: Sequence[int] = ()
    ) -> Iterator[Start]:
        """Run the lazy `resets` of these environments, which come after `steps` in all."""
        self._given.update(zip(indices, seeds, strict=False))
        for index in indices:
            if index in self._own:
                bits, state = self._own.pop(index)
                bits.state = state
        yield from resets
        for index in indices:
            if found := self._bits(index):
                self._own[index] = found, (state := found.state)
                found.state = {**state, **_stream(self._seed, self._groups[index], steps)}

    def _bits(self, index: int) -> np.random.PCG64 | None:
        """None if the environment ignores our seed, or has seeded itself to replay a scenario."""
        core = self._cores[index]
        # Reading the public `np_random_seed` of an unseeded one would replace its generator.
        if getattr(core, "_np_random_seed", None) != self._given[index]:
            return None
        bits = getattr(core.np_random, "bit_generator", None)
        return bits if isinstance(bits, np.random.PCG64) else None


def _stream(seed: int, group: int, steps: int) -> Any:
    """A state for PCG64. Seeding one would take longer than a cheap environment's step."""
    digest = hashlib.blake2b(b"%d %d %d" % (seed, group, steps), digest_size=32).digest()
    state, increment = divmod(int.from_bytes(digest, "little"), 2**128)
    return {"state": {"state": state, "inc": increment | 1}, "has_uint32": 0}
