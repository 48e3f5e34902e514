"""From encoded observations to features: an MLP, CNNs, FullyConv, or the user's own model."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
from keras import layers

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.custom import CustomNetwork
from tfagents_lite.networks.inputs import Input
from tfagents_lite.networks.planes import PlaneEncoder
from tfagents_lite.networks.sets import OptionDense, PerItem, Pool, RowDense, encode_sets

DEFAULT_HIDDEN = (64, 64)
Stack = Sequence[tuple[int, int, int]]  # filters, kernel and stride
ATARI_CNN = ((32, 8, 4), (64, 4, 2), (64, 3, 1))  # Mnih et al., 2015
FULLY_CONV = ((16, 5, 1), (32, 3, 1))  # Vinyals et al., 2017
MIN_ATARI_SIDE = 36
HEAD_GAIN = 0.1


def head(units: int | PerItem, gain: float = 1.0, name: str | None = None) -> layers.Dense:
    """An output layer, which is float32 under any dtype policy."""
    kind, units = (RowDense, units.units) if isinstance(units, PerItem) else (layers.Dense, units)
    initializer = keras.initializers.Orthogonal(gain)
    return kind(units, kernel_initializer=initializer, dtype="float32", name=name)


def option_head(options: int, units: int, gain: float, name: str | None = None) -> OptionDense:
    return OptionDense(options, units, gain, dtype="float32", name=name)


class Features(NamedTuple):
    flat: Any
    grid: Any  # from FullyConv, the map behind them
    rows: dict[str, Any]  # by set


@keras.saving.register_keras_serializable("tfagents_lite")
class _Beside(layers.Concatenate):
    """Features beside actions. Several actions for one observation share its features' cost."""

    def call(self, inputs: Any) -> Any:
        features, actions = inputs
        if features.shape[0] and actions.shape[0] and actions.shape[0] > features.shape[0]:
            features = keras.ops.tile(features, (actions.shape[0] // features.shape[0], 1))
        return super().call([features, actions])


@dataclasses.dataclass
class Trunks:
    """Builds the part of a model that comes before its heads, with new weights each time."""

    inputs: Mapping[str, Input] | Input
    hidden: Sequence[int] | None
    activation: str
    layer_norm: bool
    unit_norm: bool
    custom: CustomNetwork | None
    on_trunk: Callable[[Any, Any], None]  # told the inputs and features of each
    convolutions: Stack | None = None
    picks: Sequence[str] = ()  # the sets from which actions pick

    def __post_init__(self) -> None:
        self._fields = [self.inputs] if isinstance(self.inputs, Input) else [*self.inputs.values()]
        self.is_plain_mlp = not self.custom and not any(
            f.is_image or f.is_map or f.is_set for f in self._fields
        )

    def symbolic_inputs(self) -> Any:
        if isinstance(self.inputs, Input):
            return keras.Input(self.inputs.shape, dtype="float32", name="observation")
        return {k: keras.Input(f.shape, dtype="float32", name=k) for k, f in self.inputs.items()}

    def features(self, inputs: Any, joined: Any = None, batch_norm: bool = False) -> Features:
        """`joined` enters the dense layers."""
        flat, grid, rows = self._custom(inputs) if self.custom else self._default(inputs)
        x = flat if joined is None else _Beside()([flat, joined])
        activation = self.activation if self.is_plain_mlp else "relu"
        for units in () if self.custom and joined is None else self.hidden or ():
            norm = keras.constraints.UnitNorm() if self.unit_norm else None
            x = layers.Dense(
                units, kernel_initializer=_hidden_initializer(), kernel_constraint=norm
            )(x)
            if batch_norm:
                x = layers.BatchNormalization()(x)
            elif self.layer_norm:
                x = layers.LayerNormalization(epsilon=1e-5)(x)
            x = layers.Activation(activation)(x)
        if joined is None:
            self.on_trunk(inputs, x)
        return Features(x, grid, rows)

    def model(self, heads: Mapping[str, int | PerItem]) -> keras.Model:
        """A new trunk with one linear layer per head. Its output is a dict."""
        self.check_heads(heads)
        inputs, outputs = self.symbolic_inputs(), {}
        flat, _, rows = self.features(inputs)
        named = [only_present(rows[key], inputs, key) for key in self.named(rows)]
        for name, size in heads.items():
            if named and (layer := self.head_for_options(name, heads)):
                outputs[name] = layer(flat, named)
                continue
            x = rows[self.picks[0]] if isinstance(size, PerItem) else flat
            x = head(size, HEAD_GAIN, f"{name}_head")(x)
            outputs[name] = layers.Flatten(dtype="float32")(x) if len(x.shape) > 2 else x
        for key in self.picks:
            outputs["present"] = layers.Identity(dtype="float32")(inputs[f"{key}_present"])
        return keras.Model(inputs, outputs)

    @property
    def named_by(self) -> Sequence[int]:
        return next((field.named_by for field in self._fields if field.named_by), ())

    def named(self, rows: Mapping[str, Any]) -> list[str]:
        """Those of these sets whose rows a `Discrete` action may name."""
        fields = {} if isinstance(self.inputs, Input) else self.inputs
        return [key for key in rows if fields[key].named_by]

    def head_for_options(self, name: str, heads: Mapping[str, Any]) -> OptionDense | None:
        """If the action is one `Discrete`, the widest heads have outputs for each option."""
        options, *others = self.named_by
        if others or heads[name] % options or heads[name] < max(heads.values()):
            return None
        return option_head(options, heads[name], HEAD_GAIN, f"{name}_head")

    def check_heads(self, heads: Mapping[str, int | PerItem]) -> None:
        if len(self.picks) != any(isinstance(size, PerItem) for size in heads.values()):
            raise SettingError(
                "A head of the size tfl.networks.PerItem() serves an action space with one Pick, "
                "and a Pick needs such a head, or parts.ActorCritic. Use PPO, A2C or DQN."
            )

    def critics(self, count: int, outputs: int, action_width: int, batch_norm: bool) -> keras.Model:
        """New trunks that take an action too, with their heads' outputs side by side."""
        action = keras.Input((action_width,), dtype="float32", name="critic_action")
        inputs = [self.symbolic_inputs(), action]
        features = (self.features(inputs[0], action, batch_norm).flat for _ in range(count))
        values = [head(outputs, 1.0, f"{i}_head")(x) for i, x in enumerate(features)]
        return keras.Model(inputs, _concatenate(values, dtype="float32"))

    def default_widths(self) -> Sequence[int]:
        if self.custom or not any(f.is_image or f.is_map for f in self._fields):
            return DEFAULT_HIDDEN
        return (512,) if any(f.is_image and _is_large(f.shape) for f in self._fields) else (256,)

    def _default(self, inputs: Any) -> Features:
        if isinstance(self.inputs, Input):
            return Features(*_encode(self._fields, [inputs], self.convolutions), {})
        fixed = [key for key, field in self.inputs.items() if None not in field.shape]
        flat, grid, rows = None, None, dict[str, Any]()
        if fixed:
            fields, tensors = ([nest[key] for key in fixed] for nest in (self.inputs, inputs))
            flat, grid = _encode(fields, tensors, self.convolutions)
        if len(fixed) < len(inputs):
            flat, rows = encode_sets(self.inputs, inputs, [flat] * bool(fixed), self.hidden or ())
        return Features(flat, grid, rows)

    def _custom(self, inputs: Any) -> Features:
        """A network's output is flattened, unless it has a row for each item of a set."""
        assert self.custom
        x = self.custom.apply(inputs, self.inputs)
        if None not in x.shape[1:] and not self.picks:
            return Features(_flatten(x), None, {})
        fields = {} if isinstance(self.inputs, Input) else self.inputs
        sets = {*self.picks} or {key for key, field in fields.items() if field.is_set}
        if len(sets) != 1 or len(x.shape) != 3 or x.shape[1] is not None:
            raise SettingError(
                f"network gives the shape {x.shape[1:]}. For a Pick it needs one row of features "
                "for each item, (None, features), and such rows can stand for only one set. Here "
                f"they could be {' or '.join(sorted(sets))}."
            )
        key = sets.pop()
        return Features(Pool(dtype="float32")(x, inputs[f"{key}_present"]), None, {key: x})


def only_present(rows: Any, inputs: Mapping[str, Any], key: str) -> Any:
    return keras.ops.cast(rows, "float32") * keras.ops.expand_dims(inputs[f"{key}_present"], -1)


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
