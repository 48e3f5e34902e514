"""Bringing an agent and a data set to one layout."""

from __future__ import annotations

import dataclasses

from tfagents_lite.data.steps import Steps
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.spaces.description import reconcile
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.sources.external import ExternalMaker


def can_add_masks(runtime: Runtime) -> bool:
    """Without an environment to ask, only the first experience shows that there are masks."""
    is_new = not runtime.steps and not runtime.codec.mask_source
    return is_new and isinstance(runtime.maker, ExternalMaker)


def adopt(runtime: Runtime, steps: Steps) -> Steps:
    """The steps in the agent's layout, though not yet `centred`. The agent makes room for them."""
    ours, own = runtime.codec, steps.codec
    if own.mask_source and can_add_masks(runtime):
        ours = ours.resized({}, add_masks=True)
    try:
        theirs = Codec(own.observation_space, own.actions.space, own.mask_source, ours.items)
    except SettingError as error:
        raise EnvError(f"The data set does not fit: {error}") from None
    if difference := reconcile(ours, theirs):
        raise EnvError(
            f"The data set does not fit: {difference.replace('environment', 'data set')}."
        )
    if ours.items is not None:
        theirs.set_centre(None)
        steps = _with_items(steps, theirs.resized(own.capacities))
    runtime.lay_out(ours.covering(steps.codec.capacities))
    steps = steps.resized(steps.codec.resized(runtime.codec.capacities))
    runtime.codec.settle(steps.observations[0])
    return steps


def _with_items(steps: Steps, codec: Codec) -> Steps:
    """With its padded table as a set in which every row counts."""
    blocks = codec.empty(len(steps.kinds), exact=steps.observations[0].dtype == float)
    for old, new in zip(steps.codec.fields, codec.fields, strict=True):
        values, target = steps.observations[old.block][:, old.columns], blocks[new.block]
        target[:, new.columns.stop - values.shape[1] : new.columns.stop] = values
        if new.kind != old.kind:
            target[:, new.columns.start] = old.shape[0]
    blocks[0][:, codec.mask_columns] = steps.observations[0][:, steps.codec.mask_columns]
    return dataclasses.replace(steps, codec=codec, observations=[*blocks])
