"""To and from Minari, which also stores T + 1 observations for an episode of T steps."""

from __future__ import annotations

import shutil
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.data.steps import LOST, TERMINATED, Steps, concatenate, from_columns
from tfagents_lite.errors import EnvError, SettingError, import_extra
from tfagents_lite.spaces import description, tree
from tfagents_lite.spaces.observations import MASK_KEY, codec_for

SPACES_KEY = "tfagents_lite_spaces"  # in the metadata: Minari keeps only our spaces' base classes
PROPENSITY_KEY = "propensity"  # in the infos, beside the observation that the action led to
STAND_IN_KEY = "is_stand_in"  # in the infos: nobody logged this observation, so it repeats the last


def read(dataset: Any, keys: Sequence[Any] | None, clip_actions: bool) -> Steps:
    minari = import_extra("minari", "minari")
    dataset = minari.load_dataset(dataset) if isinstance(dataset, str) else dataset
    if not isinstance(dataset, minari.MinariDataset):
        raise SettingError(f"from_minari needs a MinariDataset or its id; got {dataset!r:.80}.")
    stored = dataset.observation_space, dataset.action_space
    whole, action_space = map(_own, stored, dataset.storage.metadata.get(SPACES_KEY, [None] * 2))
    fields = dict(tree.children(whole)) if isinstance(whole, spaces.Dict | spaces.Tuple) else {}
    if keys is not None and not (len(keys) and set(keys) <= set(fields)):
        raise SettingError(f"observation_keys must list some of {[*fields]}; got {keys!r:.80}.")
    try:
        plain = codec_for(_kept(whole, keys), action_space, False)
    except EnvError as error:
        hint = f" To read some fields only, pass observation_keys=, from {[*fields]}."
        raise EnvError(f"{error}{hint * bool(fields)}") from None

    def episodes() -> Iterator[Steps]:
        for episode in (e for e in dataset.iterate_episodes() if len(e.rewards)):
            infos = episode.infos or {}
            given = {n: getattr(episode, n) for n in ("rewards", "terminations", "truncations")}
            given["actions"] = _cut(episode.actions, slice(None), action_space)
            if PROPENSITY_KEY in infos:
                given["propensities"] = infos[PROPENSITY_KEY][-len(episode.rewards) :]
            masks = None if plain.mask_source else infos.get(MASK_KEY)
            times = {"": slice(-1)} | ({} if STAND_IN_KEY in infos else {"next_": slice(1, None)})
            for prefix, rows in times.items():
                seen = _cut(episode.observations, rows, whole)
                given[f"{prefix}observations"] = _kept(seen, keys)
                given[f"{prefix}action_masks"] = None if masks is None else _cut(masks, rows)
            both = plain.observation_space, action_space
            try:
                codec = plain if masks is None else codec_for(*both, True)
                yield from_columns(codec, given, clip_actions)
            except EnvError as error:
                raise EnvError(f"Episode {episode.id}: {error}") from None

    return concatenate(episodes(), int(dataset.total_steps + dataset.total_episodes))


def write(steps: Steps, dataset_id: str, metadata: Mapping[str, Any]) -> Any:
    minari, codec = import_extra("minari", "minari"), steps.codec
    both = {"observation_space": codec.observation_space, "action_space": codec.actions.space}
    if not steps.has_rewards or codec.sets or any(map(tree.has_one_of, both.values())):
        raise SettingError("Minari needs rewards, and cannot store a OneOf, Sequence or Graph.")
    try:
        minari.dataset.minari_dataset.parse_dataset_id(dataset_id)
    except (TypeError, ValueError):
        raise SettingError(
            f"A Minari id looks like 'rule-v0' or 'shop/rule-v0'; got {dataset_id!r}."
        ) from None
    if (folder := minari.storage.get_dataset_path(dataset_id)).exists():
        raise SettingError(f"Minari already has {dataset_id!r}, in {folder}. Use another id.")
    options = {**_stored(both), "jpeg_encoding": False, **metadata}
    buffers = _buffers(steps, minari.data_collector.EpisodeBuffer)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", r"`\w+` is set to None|env_spec is None")
            dataset = minari.create_dataset_from_buffers(dataset_id, buffers, **options)
        dataset.storage.update_metadata({SPACES_KEY: [*map(description.describe, both.values())]})
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # or it would block the id
        raise
    return dataset


def _own(space: Any, own: Any) -> Any:
    return description.rebuild(own) if own and own != description.describe(space) else space


def _name(key: Any) -> str:
    return str(key).replace("/", "%2F")  # HDF5 would take it for a folder


def _stored(nest: Any) -> Any:
    """A space or its arrays, under keys that Minari can hold."""
    if isinstance(nest, Mapping):
        parts = [(_name(key), _stored(part)) for key, part in nest.items()]
        return spaces.Dict(parts) if isinstance(nest, spaces.Dict) else dict(parts)
    return type(nest)(map(_stored, nest)) if isinstance(nest, tuple | spaces.Tuple) else nest


def _cut(nest: Any, rows: slice, space: Any = None) -> Any:
    """Rows of what Minari gives, under the keys of `space`. Infos have none, and no tuples."""
    if isinstance(space, spaces.Dict):
        return {k: _cut(nest.get(k, nest.get(_name(k))), rows, part) for k, part in space.items()}
    if isinstance(nest, Mapping) and "_index_0" in nest:
        nest = tuple(nest[f"_index_{i}"] for i in range(len(nest)))
    if isinstance(nest, tuple):
        return tuple(_cut(part, rows, space and space[i]) for i, part in enumerate(nest))
    return {k: _cut(x, rows) for k, x in nest.items()} if isinstance(nest, Mapping) else nest[rows]


def _kept(nest: Any, keys: Sequence[Any] | None) -> Any:
    """Of a space or its arrays, what Gymnasium's FilterObservation would keep."""
    if keys is None:
        return nest
    return type(nest)([(k, nest[k]) if isinstance(nest, Mapping) else nest[k] for k in keys])


def _buffers(steps: Steps, buffer: Any) -> Iterator[Any]:
    for start, length in zip(*steps.episodes(), strict=True):
        taken, seen = slice(start, start + length), slice(start, start + length + 1)
        ending, is_last = steps.kinds[start + length - 1], np.arange(length) == length - 1
        infos = {MASK_KEY: steps.read_masks(seen)} if steps.codec.mask_source == "info" else {}
        if steps.propensities is not None and not np.isnan(steps.propensities[start]):
            infos[PROPENSITY_KEY] = np.append(np.float32(1), steps.propensities[taken])
        yield buffer(
            observations=_stored(steps.read_observations(seen)),
            actions=_stored(steps.read_actions(taken)),
            rewards=steps.rewards[taken],
            terminations=is_last & (ending == TERMINATED),
            truncations=is_last & (ending != TERMINATED),
            infos=infos | ({STAND_IN_KEY: np.append(False, is_last)} if ending == LOST else {}),
        )
