"""A traced policy as an ONNX model.

It is converted from TensorFlow's graph. LiteRT's would be shorter, but that converter fuses
operations into ones that tf2onnx does not know, and has no float64.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import SettingError, first_line, import_extra
from tfagents_lite.policies import exported
from tfagents_lite.programs.compiling import quiet_conversion

OPSET = 17  # game engines lag behind the newest


def to_onnx(concrete: Any, description: str) -> bytes:
    """The file for a concrete function that has named inputs and a dict of outputs."""
    onnx, runtime = import_extra("onnx", "onnx"), import_extra("onnxruntime", "onnx")
    tf2onnx = import_extra("tf2onnx", "onnx")
    specs = concrete.structured_input_signature[0]
    # The function's further inputs are its weights and large constants.
    inputs = {x.name: spec.name for x, spec in zip(concrete.inputs, specs, strict=False)}
    outputs = {x.name: exported.onnx_output(k) for k, x in concrete.structured_outputs.items()}
    try:
        with quiet_conversion(), _silenced("tf2onnx"):
            model, _ = tf2onnx.convert.from_graph_def(
                tf2onnx.tf_loader.from_function(concrete, [*inputs], [*outputs]),
                name="policy",
                input_names=[*inputs],
                output_names=[*outputs],
                tensors_to_rename=inputs | outputs,
                opset=OPSET,
                custom_op_handlers={op: (_rewriting(f), []) for op, f in _FORMULAS.items()},
            )
            model.metadata_props.add(key=exported.METADATA_NAME.decode(), value=description)
            content = model.SerializeToString()
            # tf2onnx passes on what it cannot convert.
            if unknown := {x.op_type for x in model.graph.node if not onnx.defs.has(x.op_type)}:
                raise ValueError(f"it has no operation for {', '.join(sorted(unknown))}")
            runtime.InferenceSession(content)  # which refuses types that it has no kernel for
    except Exception as error:
        raise SettingError(
            f"ONNX cannot hold this network ({first_line(error)}). Export a .tflite file, or to a "
            "folder, as a SavedModel."
        ) from error
    return content


Operation = Callable[..., str]

# TensorFlow's operations of one argument that tf2onnx lacks, in terms of ONNX's.
_FORMULAS: dict[str, Callable[[Operation, str], str]] = {
    "Erfc": lambda op, x: op("Sub", 1, op("Erf", x)),
    "Expm1": lambda op, x: op("Sub", op("Exp", x), 1),
    "Log1p": lambda op, x: op("Log", op("Add", x, 1)),
}


def _rewriting(formula: Callable[[Operation, str], str]) -> Callable[..., None]:
    """A handler for tf2onnx that puts a formula in a node's place."""

    def handler(graph: Any, node: Any, name: str, arguments: Sequence[Any]) -> None:
        (result,) = node.output
        dtype = import_extra("tf2onnx.utils", "onnx").map_onnx_to_numpy_type(
            graph.get_dtype(result)
        )

        def op(kind: str, *inputs: str | int) -> str:
            names = [x if isinstance(x, str) else constant(x) for x in inputs]
            return graph.make_node(kind, names).output[0]

        def constant(value: int) -> str:
            return graph.make_const(f"{name}/{value}", np.array(value, dtype)).output[0]

        node.type = "Identity"
        graph.replace_inputs(node, [formula(op, node.input[0])])

    return handler


@contextlib.contextmanager
def _silenced(name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
