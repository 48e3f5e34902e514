"""A policy as a plain callable."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.acting import batching
from tfagents_lite.errors import SettingError
from tfagents_lite.spaces.observations import Codec

# (codec, its blocks, state, explore) -> a batch of actions for each leaf, then the state
Step = Callable[[Codec, Sequence[np.ndarray], np.ndarray, bool], list[np.ndarray]]

# A larger batch goes through the network in pieces, which bounds the memory of its layers.
MAX_VALUES = 2**20
ROW_VALUES = 16  # what each row of a set counts for, beyond its own values


class Policy:
    """Call it with one observation to get one action. Call `reset()` as each episode starts."""

    def __init__(
        self, codec: Callable[[], Codec], step: Step, state_size: int, explore: bool = False
    ) -> None:
        self._latest, self._step = codec, step
        self._state_size, self._explore = state_size, explore
        self._state: np.ndarray | None = None
        self.learnt_from = np.zeros(0, np.uint64)  # logged episodes that `estimate` leaves out

    def __call__(self, observation: Any, *, action_mask: Any = None) -> Any:
        codec, blocks = self._codec.fitting(lambda x: x.pack(observation, action_mask))
        return codec.actions.assemble(self._act(codec, blocks, self._explore))[0]

    def act_batch(
        self, observations: Any, *, action_masks: Any = None, explore: bool | None = None
    ) -> Any:
        """Actions for a vector environment's `step`, from its observations or a list of rows.

        `explore` is as the policy was made, unless given. With memory, each row has its own state.
        """
        codec, blocks = self._codec.fitting(lambda x: batching.pack(x, observations, action_masks))
        actions = codec.actions
        if len(blocks[0]):
            batches = self._act(codec, blocks, self._explore if explore is None else bool(explore))
        else:
            batches = [np.zeros((0, *x.space.shape), x.space.dtype) for x in actions.leaves]
        return batching.join(actions.space, iter(batches))

    def reset(self, rows: Any = None) -> None:
        """Forget the recurrent state: all of it, or that of `rows` (one flag a row, or indices)."""
        if rows is None:
            self._state = None
        elif self._state is not None and np.size(rows):
            self._state[_chosen_rows(np.asarray(rows), len(self._state))] = 0

    @property
    def _codec(self) -> Codec:
        return self._latest()

    def _act(self, codec: Codec, blocks: Sequence[np.ndarray], explore: bool) -> list[np.ndarray]:
        rows, state = len(blocks[0]), self._state
        if state is None:
            state = np.zeros((rows, self._state_size), np.float32)
        elif len(state) != rows:
            raise SettingError(
                f"This policy remembers {len(state)} episodes, and got {rows} observations. "
                "Call reset() before changing the number of rows."
            )
        *batches, state = in_pieces(
            lambda *arrays: self._step(codec, arrays[:-1], arrays[-1], explore),
            [*blocks, state],
            max(
                1,
                MAX_VALUES
                // (sum(x.shape[1] for x in blocks) + ROW_VALUES * sum(codec.capacities.values())),
            ),
        )
        if self._state_size:  # otherwise nothing is written, so threads can share the policy
            self._state = state.copy()
        return batches


def _chosen_rows(rows: np.ndarray, count: int) -> np.ndarray:
    are_flags = rows.size == count and np.isin(rows, (0, 1)).all()
    is_distinct = rows.dtype.kind in "iu" and np.unique(rows).size == rows.size
    are_indices = is_distinct and -count <= rows.min() <= rows.max() < count
    if are_flags and are_indices and rows.ndim:
        raise SettingError(
            f"rows={rows.tolist()} could be flags or indices. Pass one bool a row, such as "
            "terminated | truncated, or one index at a time."
        )
    if not (are_flags or are_indices):
        raise SettingError(f"rows needs {count} bools, or distinct indices below {count}: {rows}")
    return rows.ravel() if are_indices else rows.ravel() != 0


def in_pieces(
    run: Callable[..., Sequence[np.ndarray]], arrays: Sequence[np.ndarray], rows: int
) -> Sequence[np.ndarray]:
    """`run(*arrays)`, at most `rows` rows at a time."""
    if len(arrays[0]) <= rows:
        return run(*arrays)
    pieces = [run(*(x[i : i + rows] for x in arrays)) for i in range(0, len(arrays[0]), rows)]
    return [np.concatenate(parts) for parts in zip(*pieces, strict=True)]


def draw_noise(generator: np.random.Generator, rows: int, size: int) -> np.ndarray:
    return generator.uniform(1e-7, 1 - 1e-7, (rows, size)).astype(np.float32)
