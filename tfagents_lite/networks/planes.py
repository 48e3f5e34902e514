"""Feature-plane preprocessing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.settings import checks


@keras.saving.register_keras_serializable("tfagents_lite")
class PlaneEncoder(keras.layers.Layer):
    """Embeds categorical channels and takes log(1 + x) of scalar ones, in maps or vectors.

    Args:
        categories: for each channel its number of categories, or 0 for a scalar, as in
            `FeaturePlanes.categories`.
        embedding_size: outputs per categorical channel; by default log2(categories) + 1.
    """

    def __init__(
        self, categories: Sequence[int], embedding_size: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.categories = tuple(
            checks.checked("each of categories", count, checks.integer(0)) for count in categories
        )
        self.embedding_size = checks.checked(
            "embedding_size", embedding_size, checks.optional(checks.integer())
        )
        # A dense layer on the last axis is a 1x1 convolution, and serves vectors too.
        self.embeddings = [
            keras.layers.Dense(
                self.embedding_size or math.ceil(math.log2(count)) + 1,
                use_bias=False,
                dtype=self.dtype_policy,
            )
            for count in self.categories
            if count
        ]

    def build(self, input_shape: Sequence[int]) -> None:
        if input_shape[-1] != len(self.categories):
            raise ValueError(
                f"PlaneEncoder has {len(self.categories)} planes, but the last axis of its input "
                f"{tuple(input_shape)} has {input_shape[-1]}."
            )
        for embedding, count in zip(self.embeddings, filter(None, self.categories), strict=True):
            embedding.build((*input_shape[:-1], count))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        planes = tf.split(tf.cast(inputs, self.compute_dtype), len(self.categories), axis=-1)
        embeddings = iter(self.embeddings)
        encoded = []
        for plane, count in zip(planes, self.categories, strict=True):
            if count:
                one_hot = tf.equal(plane, tf.range(count, dtype=plane.dtype))
                encoded.append(next(embeddings)(tf.cast(one_hot, plane.dtype)))
            else:
                encoded.append(tf.math.log(1.0 + plane))
        return tf.concat(encoded, -1)

    def compute_output_shape(self, input_shape: Sequence[int]) -> tuple[int, ...]:
        width = self.categories.count(0) + sum(layer.units for layer in self.embeddings)
        return (*input_shape[:-1], width)

    def get_config(self) -> dict[str, Any]:
        own = {"categories": list(self.categories), "embedding_size": self.embedding_size}
        return {**super().get_config(), **own}
