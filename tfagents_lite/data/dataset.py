"""Logged experience, for `imitate`, `fit_offline` and `estimate`. It needs no TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data import fingerprints, minari_format
from tfagents_lite.data.categories import Categories
from tfagents_lite.data.steps import FINAL, LOST, TERMINATED, Steps, concatenate, from_columns
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.settings import checks
from tfagents_lite.spaces.description import reconcile
from tfagents_lite.spaces.observations import codec_for


class Dataset:
    """Episodes in memory, from `from_arrays`, `from_minari` or `tfl.collect`.

    `len` counts its steps, and `+` joins two.
    """

    _steps: Steps

    def __init__(self) -> None:
        raise SettingError("Use Dataset.from_arrays, Dataset.from_minari or tfl.collect.")

    @classmethod
    def from_arrays(
        cls,
        observation_space: Any,
        action_space: Any,
        *,
        observations: Any,
        actions: Any,
        rewards: Any = None,
        terminations: Any = None,
        truncations: Any = None,
        next_observations: Any = None,
        action_masks: Any = None,
        next_action_masks: Any = None,
        episode_ids: Any = None,
        times: Any = None,
        propensities: Any = None,
        categories: Mapping[Any, Sequence[Any]] | None = None,
        clip_actions: bool = False,
    ) -> Dataset:
        """From one row a step: arrays, nests of them, or pandas columns.

        With `episode_ids` and `times`, or with `next_observations`, rows may come in any order. An
        episode ends at a flag, at its last row, and where a next observation is not the next row's.
        Without `rewards`, the data serves `imitate` only. `propensities`, for `tfl.estimate`, are
        the probabilities that the logged actions had, or their densities if they are continuous.
        `categories` lists the labels of each column of text, in the order of their numbers:
        `{"weather": ["sun", "rain"], "actions": ["wait", "buy"]}`.
        """
        if observations is None or actions is None:
            raise SettingError("A data set needs observations and actions.")
        if next_action_masks is not None and (action_masks is None or next_observations is None):
            raise SettingError("next_action_masks needs action_masks and next_observations.")
        codec = codec_for(observation_space, action_space, action_masks is not None)
        given = {
            "observations": observations,
            "actions": actions,
            "rewards": rewards,
            "terminations": terminations,
            "truncations": truncations,
            "next_observations": next_observations,
            "action_masks": action_masks,
            "next_action_masks": next_action_masks,
            "episode_ids": episode_ids,
            "times": times,
            "propensities": propensities,
        }
        labels = Categories({} if categories is None else categories)
        for name in ("observations", "next_observations", "actions"):
            space = action_space if name == "actions" else observation_space
            if given[name] is not None:
                given[name] = labels.numbered(space, given[name], name.removeprefix("next_"), name)
        labels.require_used()
        return dataset_of(from_columns(codec, given, clip_actions))

    @classmethod
    def from_minari(
        cls,
        dataset: Any,
        *,
        observation_keys: Sequence[Any] | None = None,
        clip_actions: bool = False,
    ) -> Dataset:
        """From a `MinariDataset` or a local id; with `observation_keys`, those fields only."""
        return dataset_of(minari_format.read(dataset, observation_keys, clip_actions))

    def to_minari(self, dataset_id: str, **metadata: Any) -> Any:
        """Write a new local Minari data set, without loss in images, and return it.

        `metadata` goes to `minari.create_dataset_from_buffers`, as `env=` and `author=` do.
        """
        return minari_format.write(self._steps, dataset_id, metadata)

    def to_arrays(self) -> dict[str, Any]:
        """Copies of the steps, as the keywords of `from_arrays`.

        It has "next_observations" only if those of all truncated episodes are known.
        """
        steps = self._steps
        rows = np.flatnonzero(steps.kinds != FINAL)
        kinds = steps.kinds[rows]
        arrays = {
            "observations": steps.read_observations(rows),
            "actions": steps.read_actions(rows),
            "rewards": steps.rewards[rows] if steps.has_rewards else None,
            "terminations": kinds == TERMINATED,
            "truncations": kinds == LOST if steps.is_loose else kinds > TERMINATED,
        }
        if is_complete := not (kinds == LOST).any():
            arrays["next_observations"] = steps.read_observations(rows + 1)
        if steps.codec.mask_source == "info":
            arrays["action_masks"] = steps.read_masks(rows)
            arrays["next_action_masks"] = steps.read_masks(rows + 1) if is_complete else None
        if steps.propensities is not None and not np.isnan(steps.propensities[rows]).any():
            arrays["propensities"] = steps.propensities[rows]
        return {name: value for name, value in arrays.items() if value is not None}

    def split(self, share: float = 0.2, *, seed: int = 0) -> tuple[Dataset, Dataset]:
        """Whole episodes, drawn at random: the rest to learn from, and `share` to estimate on."""
        share = checks.checked("share", share, checks.number(0, 1))
        places = fingerprints.places(self._steps)
        random = np.random.default_rng(checks.checked("seed", seed, checks.integer(0)))
        is_held = random.permutation(len(places)) < round(share * len(places))
        if is_held.all() or not is_held.any():
            raise SettingError(
                f"A share of {share} of {len(places):,} episodes leaves one part empty."
            )
        rest, held = self._steps.picked(~is_held), self._steps.picked(is_held)
        rest.places, held.places = places[~is_held], places[is_held]
        return dataset_of(rest), dataset_of(held)

    @property
    def observation_space(self) -> Any:
        return self._steps.codec.observation_space

    @property
    def action_space(self) -> Any:
        return self._steps.codec.actions.space

    @property
    def episode_lengths(self) -> np.ndarray:
        return self._steps.episodes()[1]

    @property
    def episode_returns(self) -> np.ndarray:
        """The sum of each episode's rewards; NaN without `rewards`."""
        sums = np.add.reduceat(self._steps.rewards, self._steps.episodes()[0], dtype=np.float64)
        return sums if self._steps.has_rewards else sums * np.nan

    def __len__(self) -> int:
        return int(np.count_nonzero(self._steps.kinds != FINAL))

    def __add__(self, other: Dataset) -> Dataset:
        if not isinstance(other, Dataset):
            return NotImplemented
        parts = self._steps, other._steps
        if reconcile(*(part.codec for part in parts)):
            raise EnvError(
                f"Data sets need the same spaces and masks to be joined: {self}, {other}."
            )
        return dataset_of(concatenate(parts, sum(len(part.kinds) for part in parts)))

    def __repr__(self) -> str:
        masks = ", masked" * bool(self._steps.codec.mask_source)
        order = "no order" if self._steps.is_loose else f"{len(self.episode_lengths):,} episodes"
        return (
            f"Dataset({len(self):,} steps in {order}, "
            f"{self.observation_space} -> {self.action_space}{masks})"
        )


def dataset_of(steps: Steps) -> Dataset:
    dataset = Dataset.__new__(Dataset)
    dataset._steps = steps
    return dataset


def steps_of(dataset: Any) -> Steps:
    if not isinstance(dataset, Dataset):
        raise SettingError(
            "This needs a tfl.Dataset, from Dataset.from_arrays, Dataset.from_minari or "
            f"tfl.collect; got a {type(dataset).__name__}."
        )
    return dataset._steps
