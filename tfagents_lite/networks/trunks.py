"""From encoded observations to features: an MLP, CNNs, FullyConv, or the user's own model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import layers

from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.planes import PlaneEncoder

DEFAULT_HIDDEN = (64, 64)
# (filters, kernel, stride)
ATARI_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015
FULLY_CONV = ((16, 5, 1), (32, 3, 1))  # Vinyals et al., 2017
MIN_ATARI_SIDE = 36


@dataclasses.dataclass(frozen=True)
class Input:
    """One encoded field. `categories` is set for feature planes."""

    shape: tuple[int, ...]
    is_image: bool = False
    categories: Sequence[int] = ()

    @property
    def is_map(self) -> bool:
        return bool(self.categories) and len(self.shape) == 3


def dense(units: int, gain: float = 1.0, **kwargs: Any) -> layers.Dense:
    initializer = keras.initializers.Orthogonal(gain) if gain else "zeros"
    return layers.Dense(units, kernel_initializer=initializer, **kwargs)


@dataclasses.dataclass
class Trunks:
    """Builds the part of a model that comes before its heads, with new weights each time."""

    inputs: Mapping[str, Input] | Input
    hidden: Sequence[int] | None
    activation: str
    layer_norm: bool
    custom: CustomNetwork | None

    def __post_init__(self) -> None:
        self._fields = [self.inputs] if isinstance(self.inputs, Input) else [*self.inputs.values()]
        self.is_plain_mlp = not self.custom and not any(
            f.is_image or f.is_map for f in self._fields
        )

    def symbolic_inputs(self) -> Any:
        if isinstance(self.inputs, Input):
            return keras.Input(self.inputs.shape, name="observation")
        return {key: keras.Input(field.shape, name=key) for key, field in self.inputs.items()}

    def features(self, inputs: Any, joined: Any = None) -> tuple[Any, Any]:
        """Flat features and, from FullyConv, the map behind them. `joined` enters the MLP."""
        if self.custom:
            flat, grid = _flatten(self.custom.apply(inputs)), None
            if joined is None:
                return flat, None
        else:
            tensors = [inputs] if isinstance(self.inputs, Input) else [*inputs.values()]
            flat, grid = _encode(self._fields, tensors)
        x = flat if joined is None else _concatenate([flat, joined])
        activation = self.activation if self.is_plain_mlp else "relu"
        for units in self._widths():
            x = dense(units, math.sqrt(2))(x)
            x = layers.LayerNormalization(epsilon=1e-5)(x) if self.layer_norm else x
            x = layers.Activation(activation)(x)
        return x, grid

    def model(self, heads: Mapping[str, int], gain: float = 1.0) -> keras.Model:
        """A new trunk with one linear layer per head. Its output is a dict."""
        inputs = self.symbolic_inputs()
        features, _ = self.features(inputs)
        layer_names = {name: f"{name}_head" for name in heads}
        outputs = {n: dense(size, gain, name=layer_names[n])(features) for n, size in heads.items()}
        return keras.Model(inputs, outputs)

    def _widths(self) -> Sequence[int]:
        if self.hidden is not None:
            return self.hidden
        if self.is_plain_mlp or self.custom:
            return DEFAULT_HIDDEN
        return (512,) if any(f.is_image and _is_large(f.shape) for f in self._fields) else (256,)


def _encode(fields: list[Input], tensors: list[Any]) -> tuple[Any, Any]:
    vectors, maps = [], []
    for field, x in zip(fields, tensors, strict=True):
        x = PlaneEncoder(field.categories)(x) if field.categories else x
        if field.is_map:
            maps.append(_convolve(x, FULLY_CONV, "same"))
        else:
            vectors.append(_flatten(_image_features(x) if field.is_image else x))
    if not maps:
        return _concatenate(vectors), None
    size = max((tuple(x.shape[1:3]) for x in maps), key=math.prod)
    maps = [resize(x, size) for x in maps]
    for vector in vectors:
        maps.append(keras.ops.tile(layers.Reshape((1, 1, -1))(vector), (1, *size, 1)))
    grid = _concatenate(maps)
    return _flatten(grid), grid


def _is_large(shape: Sequence[int]) -> bool:
    return min(shape[-3:-1]) >= MIN_ATARI_SIDE


def _image_features(image: Any) -> Any:
    if _is_large(image.shape):
        return _convolve(image, ATARI_CNN, "valid")
    stride = 2 if min(image.shape[1:3]) >= 16 else 1
    return _convolve(image, ((16, 3, stride), (32, 3, stride)), "valid")


def _convolve(x: Any, stack: Sequence[tuple[int, int, int]], padding: str) -> Any:
    for filters, kernel, stride in stack:
        initializer = keras.initializers.Orthogonal(math.sqrt(2))
        x = layers.Conv2D(
            filters, kernel, stride, padding, activation="relu", kernel_initializer=initializer
        )(x)
    return x


def resize(grid: Any, size: Sequence[int]) -> Any:
    """Nearest-neighbour resizing by lookup, which both XLA and LiteRT can run."""
    for axis, wanted in enumerate(size, start=1):
        if (had := grid.shape[axis]) != wanted:
            grid = keras.ops.take(grid, [i * had // wanted for i in range(wanted)], axis=axis)
    return grid


def _flatten(x: Any) -> Any:
    return x if len(x.shape) == 2 else layers.Reshape((math.prod(x.shape[1:]),))(x)


def _concatenate(tensors: list[Any]) -> Any:
    return tensors[0] if len(tensors) == 1 else layers.Concatenate()(tensors)
