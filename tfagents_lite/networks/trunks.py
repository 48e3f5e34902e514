"""From encoded observations to features: an MLP, CNNs, FullyConv, or the user's own model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import layers

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.inputs import Input
from tfagents_lite.networks.planes import PlaneEncoder

DEFAULT_HIDDEN = (64, 64)
Stack = Sequence[tuple[int, int, int]]  # filters, kernel and stride
ATARI_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015
FULLY_CONV = ((16, 5, 1), (32, 3, 1))  # Vinyals et al., 2017
MIN_ATARI_SIDE = 36
HEAD_GAIN = 0.1


def head(units: int, gain: float = 1.0, name: str | None = None) -> layers.Dense:
    """An output layer, which is float32 under any dtype policy."""
    initializer = keras.initializers.Orthogonal(gain)
    return layers.Dense(units, kernel_initializer=initializer, dtype="float32", name=name)


@dataclasses.dataclass
class Trunks:
    """Builds the part of a model that comes before its heads, with new weights each time."""

    inputs: Mapping[str, Input] | Input
    hidden: Sequence[int] | None
    activation: str
    layer_norm: bool
    custom: CustomNetwork | None
    on_trunk: Callable[[Any, Any], None]  # told the inputs and features of each
    convolutions: Stack | None = None

    def __post_init__(self) -> None:
        self._fields = [self.inputs] if isinstance(self.inputs, Input) else [*self.inputs.values()]
        self.is_plain_mlp = not self.custom and not any(
            f.is_image or f.is_map for f in self._fields
        )

    def symbolic_inputs(self) -> Any:
        if isinstance(self.inputs, Input):
            return keras.Input(self.inputs.shape, dtype="float32", name="observation")
        return {k: keras.Input(f.shape, dtype="float32", name=k) for k, f in self.inputs.items()}

    def features(self, inputs: Any, joined: Any = None) -> tuple[Any, Any]:
        """Flat features and, from FullyConv, the map behind them. `joined` enters the MLP."""
        if self.custom:
            flat, grid = _flatten(self.custom.apply(inputs, self.inputs)), None
        else:
            tensors = [inputs] if isinstance(self.inputs, Input) else [*inputs.values()]
            flat, grid = _encode(self._fields, tensors, self.convolutions)
        x = flat if joined is None else _concatenate([flat, joined])
        activation = self.activation if self.is_plain_mlp else "relu"
        for units in () if self.custom and joined is None else self.hidden or ():
            x = layers.Dense(units, kernel_initializer=_hidden_initializer())(x)
            x = layers.LayerNormalization(epsilon=1e-5)(x) if self.layer_norm else x
            x = layers.Activation(activation)(x)
        if joined is None:
            self.on_trunk(inputs, x)
        return x, grid

    def model(self, heads: Mapping[str, int]) -> keras.Model:
        """A new trunk with one linear layer per head. Its output is a dict."""
        inputs = self.symbolic_inputs()
        features, _ = self.features(inputs)
        outputs = {n: head(size, HEAD_GAIN, f"{n}_head")(features) for n, size in heads.items()}
        return keras.Model(inputs, outputs)

    def critics(self, count: int, outputs: int, action_width: int) -> keras.Model:
        """New trunks that take an action too, with their heads' outputs side by side."""
        action = keras.Input((action_width,), dtype="float32", name="critic_action")
        inputs = [self.symbolic_inputs(), action]
        values = [head(outputs, 1.0, f"{i}_head")(self.features(*inputs)[0]) for i in range(count)]
        return keras.Model(inputs, _concatenate(values, dtype="float32"))

    def default_widths(self) -> Sequence[int]:
        if self.is_plain_mlp or self.custom:
            return DEFAULT_HIDDEN
        return (512,) if any(f.is_image and _is_large(f.shape) for f in self._fields) else (256,)


def _encode(fields: list[Input], tensors: list[Any], stack: Stack | None) -> tuple[Any, Any]:
    vectors, maps = [], []
    for field, x in zip(fields, tensors, strict=True):
        x = PlaneEncoder(field.categories, dtype="float32")(x) if field.categories else x
        if field.is_map:
            maps.append(_convolve(x, FULLY_CONV, "same"))
        else:
            vectors.append(_flatten(_image_features(x, stack) if field.is_image else x))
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


def _image_features(image: Any, stack: Stack | None) -> Any:
    if stack is None:
        stride = 2 if min(image.shape[1:3]) >= 16 else 1
        stack = ATARI_CNN if _is_large(image.shape) else ((16, 3, stride), (32, 3, stride))
    return _convolve(image, stack, "valid")


def _convolve(x: Any, stack: Stack, padding: str) -> Any:
    for filters, kernel, stride in stack:
        if padding == "valid" and kernel > min(x.shape[1:3]):
            raise SettingError(
                f"image_convolutions has a kernel of {kernel} where the image is down to "
                f"{x.shape[1]}×{x.shape[2]}. Use smaller kernels or strides."
            )
        x = layers.Conv2D(
            filters,
            kernel,
            stride,
            padding,
            activation="relu",
            kernel_initializer=_hidden_initializer(),
        )(x)
    return x


def _hidden_initializer() -> keras.Initializer:
    return keras.initializers.Orthogonal(math.sqrt(2))


def resize(grid: Any, size: Sequence[int]) -> Any:
    """Nearest-neighbour resizing by lookup, which both XLA and LiteRT can run."""
    for axis, wanted in enumerate(size, start=1):
        if (had := grid.shape[axis]) != wanted:
            grid = keras.ops.take(grid, [i * had // wanted for i in range(wanted)], axis=axis)
    return grid


def _flatten(x: Any) -> Any:
    return x if len(x.shape) == 2 else layers.Reshape((math.prod(x.shape[1:]),))(x)


def _concatenate(tensors: list[Any], **options: Any) -> Any:
    return tensors[0] if len(tensors) == 1 else layers.Concatenate(**options)(tensors)
