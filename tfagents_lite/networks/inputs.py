"""Encoded fields, and the form in which a user's network expects them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.layers import layers_of

# Operations that move values about without changing them.
_PASSIVE = """Cast ConcatV2 ExpandDims Identity Pack Pad Reshape ResizeBilinear
ResizeNearestNeighbor Slice Split SplitV Squeeze StridedSlice Transpose Unpack""".split()  # noqa: SIM905
_ARITHMETIC = ("AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "Pow", "Greater", "Less")
_FUNCTIONS = ("Cast", "Log", "Log1p", "Sqrt", "Exp", "Sin", "Cos", "Bucketize", "FusedBatchNormV3")
_LOOKUPS = (keras.layers.Embedding, keras.layers.CategoryEncoding)
_RESHAPING = (keras.layers.InputLayer, keras.layers.Flatten, keras.layers.Reshape)
_LARGE = 32.0  # a divisor or offset that only makes sense for pixels up to 255


@dataclasses.dataclass(frozen=True)
class Input:
    """One encoded field."""

    shape: tuple[Any, ...]  # None stands for a set's number of rows
    is_image: bool = False
    categories: Sequence[int] = ()  # of feature planes
    divisor: float = 1.0  # by which the environment's values were brought to between 0 and 1
    options: Sequence[int] = ()  # of each one-hot choice
    is_set: bool = False  # these are the rows of a set, or the nodes of a graph
    graph: str = ""  # the key of that graph
    # If an action may name these rows: each of its parts' options, or 0 where it is no Discrete.
    named_by: Sequence[int] = ()

    @property
    def is_map(self) -> bool:
        return bool(self.categories) and len(self.shape) == 3


def adapt(inputs: Any, fields: Any, ways: Mapping[str, Any]) -> Any:
    """Symbolic inputs in the form that `ways` describes."""

    def one(key: str, x: Any, field: Input) -> Any:
        if key in ways.get("unscaled", ()):
            # A shade more, so that whole numbers survive a cast.
            x = keras.layers.Rescaling(field.divisor * (1 + 2e-7), dtype="float32")(x)
        if field.options and {key, ""} & {*ways.get("indices", ())}:
            ends = np.cumsum(field.options).tolist()
            # Keras's argmax of floats reads their bits, which neither LiteRT nor ONNX can.
            flags = keras.ops.cast(x, "int32")
            indices = [
                keras.ops.argmax(flags[:, b - n : b], -1)
                for n, b in zip(field.options, ends, strict=True)
            ]
            x = keras.ops.cast(keras.ops.stack(indices, -1), "float32")
        is_turned = field.is_image and ways.get("channels_first")
        return keras.ops.transpose(x, (0, 3, 1, 2)) if is_turned else x

    if isinstance(fields, Input):
        return one("", inputs, fields)
    adapted = {key: one(key, x, fields[key]) for key, x in inputs.items()}
    if not ways.get("joined"):
        return adapted
    fixed = (x for x in adapted.values() if None not in x.shape[1:])
    flat = [keras.ops.reshape(x, (-1, int(np.prod(x.shape[1:])))) for x in fixed]
    if not (sets := [adapted[key] for key, field in fields.items() if field.is_set]):
        return keras.ops.concatenate(flat, -1)
    if len(adapted) > len(flat) + 2:
        raise SettingError("With a graph or several sets, network needs a dict of inputs.")
    zeros = 0 * sets[0][..., :1]  # each row is joined with the other fields
    return keras.ops.concatenate([*sets, *(zeros + keras.ops.expand_dims(x, 1) for x in flat)], -1)


def wanted_shapes(model: keras.Layer) -> dict[str, Any]:
    """Which inputs a model looks up by index, and whether it takes images channels first."""
    layers = layers_of(model)
    steps = {type(x).__name__ for m in layers for x in (m, *getattr(m, "operations", ()))}
    formats = [layer.data_format for layer in layers if hasattr(layer, "kernel_size")]
    is_turned = formats[:1] == ["channels_first"] and not steps & {"Permute", "Transpose", "Lambda"}
    own = [x for x in getattr(model, "layers", layers) if not isinstance(x, _RESHAPING)]
    indices = [""] if own and isinstance(own[0], _LOOKUPS) else []
    if isinstance(model, keras.Function):
        fed = [layer.input for layer in own if isinstance(layer, _LOOKUPS)]
        inputs = model.input if isinstance(model.input, dict) else {"": model.inputs[0]}
        indices = [key for key, x in inputs.items() if any(x is tensor for tensor in fed)]
    return {"indices": indices, "channels_first": is_turned}


def wanted_values(model: keras.Layer, inputs: Any, fields: Any) -> dict[str, list[str]]:
    """The fields that a model preprocesses itself, as its graph shows: whatever the layer, the
    first thing that happens to their values is arithmetic with a constant."""
    specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec([n or 2 for n in x.shape], x.dtype), inputs
    )
    graph = tf.function(lambda x: model(x, training=False)).get_concrete_function(specs).graph
    fed = graph.inputs[: len(tf.nest.flatten(specs))]
    variable = {tensor.op for tensor in fed}
    for op in graph.get_operations():
        if op.type != "Shape" and any(tensor.op in variable for tensor in op.inputs):
            variable.add(op)
    captured = {inner.name: outer for outer, inner in graph.captures if outer.dtype != tf.resource}
    fields = {"": fields} if isinstance(fields, Input) else fields
    starts = dict(zip(sorted(fields), fed * len(fields) if len(fed) == 1 else fed, strict=True))
    wanted: dict[str, list[str]] = {"unscaled": [], "unnormalized": []}
    for key, field in fields.items():
        for op in _first_operations(starts[key]):
            others = [tensor for tensor in op.inputs if tensor.op not in variable]
            if op.type in _FUNCTIONS or (op.type in _ARITHMETIC and others):
                wanted["unnormalized"].append(key)
            if op.type == "Cast" and field.divisor > 1:  # to whole numbers
                wanted["unscaled"].append(key)
            value = others and captured.get(others[0].name, tf.get_static_value(others[0]))
            if op.type in _ARITHMETIC[:4] and field.divisor > 1 and others and value is not None:
                size = np.abs(np.asarray(value, float)).max()
                if 0 < size <= 1 / _LARGE if op.type == "Mul" else size >= _LARGE:
                    wanted["unscaled"].append(key)
    return wanted


def _first_operations(tensor: tf.Tensor) -> Iterator[tf.Operation]:
    for op in tensor.consumers():
        if op.type in _PASSIVE and op.outputs[0].dtype.is_floating:
            yield from (found for output in op.outputs for found in _first_operations(output))
        else:
            yield op
