"""From stored observation blocks to what a network takes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.trunks import Input
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.normalizers import Moments
from tfagents_lite.parts.state import Part
from tfagents_lite.spaces.observations import Codec, Field
from tfagents_lite.spaces.tensors import Observations, encode_field

CLIP = 10.0


class Encoder(Part):
    """Gives one tensor for a plain space and a dict for a nested one.

    Only continuous fields are normalised: the others already lie between 0 and 1.
    """

    def __init__(self, codec: Codec, normalize: bool) -> None:
        self._codec = codec
        self.moments = {
            field.key: Moments(field.low.size)
            for field in codec.fields
            if normalize and field.kind == "continuous"
        }

    def inputs(self, extra: Mapping[str, int]) -> Any:
        """The description of what `__call__` returns, given extra vectors of these widths."""
        described = {field.key: _describe(field) for field in self._codec.fields}
        if clash := set(described) & set(extra):
            raise SettingError(f"The observation already has a field named {clash.pop()!r}.")
        return self._arrange(described, {key: Input((width,)) for key, width in extra.items()})

    def __call__(self, observations: Observations, extra: Mapping[str, tf.Tensor]) -> Any:
        """Inputs with all leading dimensions merged into one."""
        encoded = {}
        for field in self._codec.fields:
            values = to_rows(observations[field.block])[:, field.columns]
            if moments := self.moments.get(field.key):
                values = (values - moments.mean) * tf.math.rsqrt(moments.variance + 1e-8)
                values = tf.clip_by_value(values, -CLIP, CLIP)
            encoded[field.key] = encode_field(field, values)
        return self._arrange(encoded, {key: to_rows(value) for key, value in extra.items()})

    def mask(self, observations: Observations) -> tf.Tensor | None:
        return observations[0][..., self._codec.mask_columns] if self._codec.mask_source else None

    def update(self, observations: Observations, weights: tf.Tensor) -> None:
        for field in self._codec.fields:
            if moments := self.moments.get(field.key):
                moments.update(observations[field.block][..., field.columns], weights)

    def _arrange(self, fields: dict[str, Any], extra: dict[str, Any]) -> Any:
        return {**fields, **extra} if self._codec.is_nested or extra else fields.popitem()[1]


def _describe(field: Field) -> Input:
    shape = encode_field(field, tf.zeros([1, field.low.size])).shape[1:]
    categories = field.space.categories if field.kind == "planes" else ()
    return Input(tuple(shape), field.kind == "image", categories)
