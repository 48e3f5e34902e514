"""A policy as a value: a codec, a program and a vector of weights."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tfagents_lite.errors import SettingError
from tfagents_lite.policies import batching, witness
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.ranges import TrainedRange

Blocks = Sequence[np.ndarray]
# (observation blocks, state, noise) -> (action codes, state)
Actor = Callable[[Sequence[np.ndarray], np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# (codec, observation blocks, state) -> what the agent's `inspect` gives, by name
Viewer = Callable[[Codec, Sequence[np.ndarray], np.ndarray], dict[str, np.ndarray]]

# A larger batch goes through the network in pieces, which bounds the memory of its layers.
MOST_BATCH_VALUES = 2**20
ROW_VALUES = 16  # what each row of a set counts for, beyond its own values
NO_WEIGHTS = np.zeros(0, np.float32)
NO_EPISODES = np.zeros(0, np.uint64)


class Program(Protocol):
    """What computes a policy's actions: an agent's `choose`, or an exported model."""

    state_size: int
    noise_size: int  # the uniform numbers that one exploring action takes

    def actor(self, weights: np.ndarray, codec: Codec, rows: int | None, explore: bool) -> Actor:
        """For this layout of observations, and batches of so many `rows`, or of any number."""


class Policy:
    """Call it with one observation to get one action. Call `reset()` as each episode starts.

    Its weights never change, so it may serve in one thread while its agent trains in another.
    Of the `observations_seen` so far, `drift` counts for each field those that left its
    `trained_range`. A value that is far beyond that and outside its space is an error.
    """

    def __init__(
        self,
        codec: Codec,
        program: Program,
        weights: np.ndarray,
        explore: bool,
        generator: np.random.Generator,
        learnt_from: witness.LearntFrom = NO_EPISODES,
    ) -> None:
        self._codec, self._program, self._weights = codec, program, weights
        self._explore, self._generator = explore, generator
        self.learnt_from = learnt_from  # logged episodes that `estimate` leaves out
        self._viewer: Viewer | None = None  # values and probabilities, if an agent emitted it
        self._actors: dict[tuple[Any, ...], Actor] = {}  # which its copies share
        self._state: np.ndarray | None = None
        self._watch_with(None)

    @property
    def trained_range(self) -> dict[str, tuple[float, float]]:
        """The least and the greatest value of each real-valued field in training."""
        return dict(self._range.by_name) if self._range else {}

    def __call__(self, observation: Any, *, action_mask: Any = None) -> Any:
        codec, blocks = self._taken(lambda x: x.pack(observation, action_mask))
        return codec.actions.decode(self._codes(codec, blocks, self._explore))[0]

    def act_batch(
        self, observations: Any, *, action_masks: Any = None, explore: bool | None = None
    ) -> Any:
        """Actions for a vector environment's `step`, from its observations or a list of rows.

        `explore` is as the policy was made, unless given. With memory, each row has its own state.
        """
        codec, blocks = self._taken(lambda x: batching.pack(x, observations, action_masks))
        actions = codec.actions
        codes = np.zeros((0, actions.width), np.float32)
        if len(blocks[0]):
            codes = self._codes(codec, blocks, self._explore if explore is None else bool(explore))
        return batching.join(actions.space, (leaf.decode(codes) for leaf in actions.leaves))

    def reset(self, rows: Any = None) -> None:
        """Forget the recurrent state: all of it, or that of `rows` (one flag a row, or indices)."""
        if rows is None:
            self._state = None
        elif self._state is not None and np.size(rows):
            self._state[chosen_rows(np.asarray(rows), len(self._state))] = 0

    def __deepcopy__(self, memo: Any) -> Policy:
        other = self._anew(self._explore, self._generator)
        other._state = copy.copy(self._state)
        return other

    def _anew(self, explore: bool, generator: np.random.Generator) -> Policy:
        """The same policy at the start of an episode, exploring by these draws if at all."""
        other = copy.copy(self)
        other._explore, other._generator, other._state = explore, generator, None
        other._watch_with(self._range)
        return other

    def _watch_with(self, trained: TrainedRange | None) -> None:
        self._range, self.observations_seen = trained, 0
        self.drift = dict.fromkeys(trained.by_name if trained else (), 0)

    def _unwatched(self) -> Policy:
        """For a simulator, which is in its own units however far a policy drives it."""
        other = copy.copy(self)
        other._watch_with(None)
        return other

    def _taken(self, pack: Callable[[Codec], Blocks]) -> tuple[Codec, Blocks]:
        """A caller's observations, in the narrowest layout that holds them."""
        codec, blocks = self._codec.fitting(pack)
        if self._range:
            self._range.watch(codec, blocks[0], self.drift)
        self.observations_seen += len(blocks[0])
        return codec, blocks

    def _actor(self, codec: Codec, rows: int | None, explore: bool) -> Actor:
        if (key := (rows, explore, *codec.capacities.values())) not in self._actors:
            self._actors[key] = self._program.actor(self._weights, codec, rows, explore)
        return self._actors[key]

    def _codes(self, codec: Codec, blocks: Sequence[np.ndarray], explore: bool) -> np.ndarray:
        witness.note(self.learnt_from)
        rows, state, program = len(blocks[0]), self._state, self._program
        if state is None:
            state = np.zeros((rows, program.state_size), np.float32)
        elif len(state) != rows:
            raise SettingError(
                f"This policy remembers {len(state)} episodes, and got {rows} observations. "
                "Call reset() before changing the number of rows."
            )
        actor = self._actor(codec, None, explore)
        noise = draw_noise(self._generator, rows, program.noise_size * explore)
        if rows == 1:
            codes, state = actor(blocks, state, noise)
        else:
            codes, state = in_pieces(actor, blocks, state, noise, most_rows(codec))
        if program.state_size:  # otherwise nothing is written, so threads can share the policy
            self._state = state.copy()
        return codes


def most_rows(codec: Codec) -> int:
    """How many observations may go through a network together."""
    width = codec.float_width + codec.byte_width + ROW_VALUES * sum(codec.capacities.values())
    return max(MOST_BATCH_VALUES // width, 1)


def chosen_rows(rows: np.ndarray, count: int) -> np.ndarray:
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
    actor: Actor, blocks: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray, rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """What the actor gives, at most `rows` rows at a time."""
    if len(state) <= rows:
        return actor(blocks, state, noise)
    parts = (slice(start, start + rows) for start in range(0, len(state), rows))
    pieces = [actor([block[part] for block in blocks], state[part], noise[part]) for part in parts]
    codes, states = zip(*pieces, strict=True)
    return np.concatenate(codes), np.concatenate(states)


def draw_noise(generator: np.random.Generator, rows: int, size: int) -> np.ndarray:
    if not size:
        return np.empty((rows, 0), np.float32)
    return generator.uniform(1e-7, 1 - 1e-7, (rows, size)).astype(np.float32)
