"""Acting in LiteRT, which costs microseconds a call where TensorFlow costs hundreds."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import MissingExtraError, first_line


def import_litert(module: str = "interpreter") -> Any:
    """Imported on first need, because everything but workers and `.tflite` files can do without."""
    try:
        return importlib.import_module(f"ai_edge_litert.{module}")
    except (ImportError, OSError) as error:
        raise MissingExtraError(
            f"LiteRT cannot be imported ({first_line(error)}). Workers and .tflite files need it: "
            "pip install ai-edge-litert, or use workers=0 and export to a folder"
        ) from error


def open_model(content: bytes) -> Any:
    litert = import_litert()
    # The XNNPACK delegate needs constant weights to pay off, and announces itself on stderr.
    resolver = litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = litert.Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    return interpreter


class LiteRTActor:
    """Runs a converted `choose`, whose weights are an input. Empty inputs are left out of it."""

    def __init__(self, content: bytes) -> None:
        self._interpreter = open_model(content)
        inputs = {d["name"]: d["index"] for d in self._interpreter.get_input_details()}
        self._weights = inputs.pop("weights", None)
        self._inputs = [(int(name.removeprefix("input_")), index) for name, index in inputs.items()]
        (self._output,) = (d["index"] for d in self._interpreter.get_output_details())

    def set_weights(self, weights: np.ndarray) -> None:
        if self._weights is not None:
            self._interpreter.set_tensor(self._weights, weights)

    def __call__(
        self, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        interpreter, values = self._interpreter, (*observations, state, noise)
        for position, index in self._inputs:
            interpreter.set_tensor(index, values[position])
        interpreter.invoke()
        return split_output(interpreter.get_tensor(self._output), state)


def split_output(output: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = state.shape[1]
    return (output[:, :-size], output[:, -size:].copy()) if size else (output, state)
