"""To and from Minari, which also stores T + 1 observations for an episode of T steps."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from tfagents_lite.data.steps import LOST, TERMINATED, Steps, concatenate, from_columns
from tfagents_lite.errors import EnvError, SettingError, import_extra
from tfagents_lite.spaces import tree
from tfagents_lite.spaces.observations import MASK_KEY, codec_for


def read(dataset: Any) -> Steps:
    minari = import_extra("minari", "minari")
    dataset = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    if not isinstance(dataset, minari.MinariDataset):
        raise SettingError(f"from_minari needs a MinariDataset or its id; got {dataset!r:.80}.")
    return concatenate(_episodes(dataset), int(dataset.total_steps + dataset.total_episodes))


def write(steps: Steps, dataset_id: str, metadata: Mapping[str, Any]) -> Any:
    minari, codec = import_extra("minari", "minari"), steps.codec
    both = {"observation_space": codec.observation_space, "action_space": codec.actions.space}
    if not steps.has_rewards or any(map(tree.has_one_of, both.values())):
        raise SettingError("Minari needs rewards, and cannot store a OneOf space.")
    try:  # Minari checks only once it has made the folder, which then blocks the name
        import_extra("minari.dataset.minari_dataset", "minari").parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise SettingError(
            f"A Minari id looks like 'rule-v0' or 'shop/rule-v0'; got {dataset_id!r}."
        ) from None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
        buffers = _buffers(steps, import_extra("minari.data_collector", "minari").EpisodeBuffer)
        options = {**both, "jpeg_encoding": False, **metadata}
        return minari.create_dataset_from_buffers(dataset_id, buffers, **options)


def _episodes(dataset: Any) -> Iterator[Steps]:
    both = dataset.observation_space, dataset.action_space
    plain, masked = codec_for(*both, False), None
    for episode in (e for e in dataset.iterate_episodes() if len(e.rewards)):
        given = {
            "observations": _cut(episode.observations, slice(-1)),
            "next_observations": _cut(episode.observations, slice(1, None)),
            **{
                n: getattr(episode, n)
                for n in ("actions", "rewards", "terminations", "truncations")
            },
        }
        masks = None if plain.mask_source else (episode.infos or {}).get(MASK_KEY)
        if masks is not None:
            masked = masked or codec_for(*both, True)
            given["action_masks"] = _cut(masks, slice(-1))
            given["next_action_masks"] = _cut(masks, slice(1, None))
        try:
            yield from_columns(masked if masked and masks is not None else plain, given)
        except EnvError as error:
            raise EnvError(f"Episode {episode.id}: {error}") from None


def _cut(nest: Any, rows: slice) -> Any:
    if isinstance(nest, Mapping):
        return {key: _cut(part, rows) for key, part in nest.items()}
    return tuple(_cut(part, rows) for part in nest) if isinstance(nest, tuple) else nest[rows]


def _buffers(steps: Steps, buffer: Any) -> Iterator[Any]:
    for start, length in zip(*steps.episodes(), strict=True):
        ending = steps.kinds[start + length - 1]
        length -= ending == LOST  # its own observation is then the last that is known
        taken, seen = slice(start, start + length), slice(start, start + length + 1)
        is_last = np.arange(length) == length - 1
        has_masks = steps.codec.mask_source == "info"
        if length:
            yield buffer(
                observations=steps.read_observations(seen),
                actions=steps.read_actions(taken),
                rewards=steps.rewards[taken],
                terminations=is_last & (ending == TERMINATED),
                truncations=is_last & (ending != TERMINATED),
                infos={MASK_KEY: steps.read_masks(seen)} if has_masks else {},
            )
