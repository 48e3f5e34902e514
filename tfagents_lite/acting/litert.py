"""Acting in LiteRT, which costs microseconds a call where TensorFlow costs hundreds."""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import flatbuffers
import numpy as np

from tfagents_lite.errors import MissingExtraError, first_line
from tfagents_lite.system.quiet import quiet_stderr


def import_litert(module: str = "interpreter") -> Any:
    """Imported on first need, because everything but workers and `.tflite` files can do without."""
    try:
        return importlib.import_module(f"ai_edge_litert.{module}")
    except (ImportError, OSError) as error:
        raise MissingExtraError(
            f"LiteRT cannot be imported ({first_line(error)}). Workers and .tflite files need it: "
            "pip install ai-edge-litert, or use workers=0 and export to a folder"
        ) from error


def open_model(content: bytes, xnnpack: bool = True) -> Any:
    litert = import_litert()
    resolver = litert.OpResolverType["AUTO" if xnnpack else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"]
    interpreter = litert.Interpreter(
        model_content=content, num_threads=1, experimental_op_resolver_type=resolver
    )
    interpreter.allocate_tensors()
    return interpreter


def unpack_model(content: bytes) -> Any:
    return import_litert("schema_py_generated").ModelT.InitFromPackedBuf(content, 0)


def pack_model(model: Any, new_buffers: Iterable[np.ndarray]) -> bytes:
    schema, builder = import_litert("schema_py_generated"), flatbuffers.Builder()

    class AlignedBuffer(schema.BufferT):  # type: ignore[name-defined]
        """The schema asks for 16-byte alignment, which its generated Python code leaves out."""

        def Pack(self, builder: flatbuffers.Builder) -> int:
            if self.data is not None:
                builder.Prep(16, len(self.data))
            return super().Pack(builder)

    data = [*(buffer.data for buffer in model.buffers), *new_buffers]
    model.buffers = [AlignedBuffer() for _ in data]
    for buffer, values in zip(model.buffers, data, strict=True):
        buffer.data = values
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def embed_weights(content: bytes) -> bytes:
    """Turns the weight inputs into constants, which `LiteRTActor.set_weights` overwrites."""
    model, blanks = unpack_model(content), list[np.ndarray]()
    graph = model.subgraphs[0]
    for tensor in (graph.tensors[index] for index in graph.inputs):
        if tensor.name.startswith(b"weights_"):
            tensor.buffer = len(model.buffers) + len(blanks)
            blanks.append(np.zeros(4 * math.prod(tensor.shape), np.uint8))
    graph.inputs = [i for i in graph.inputs if graph.tensors[i].name.startswith(b"input_")]
    return pack_model(model, blanks)


class LiteRTActor:
    """Runs a converted `choose`. Empty inputs are left out of it.

    A tensor `weights_N` holds the flat weights from position N. As an input it is cheap to change.
    As a constant it lets XNNPACK run, which is far faster but must open the model for each change.
    """

    def __init__(self, content: bytes) -> None:
        self._interpreter = open_model(content, xnnpack=False)
        inputs = {d["name"]: d["index"] for d in self._interpreter.get_input_details()}
        self._inputs = [(int(name[6:]), i) for name, i in inputs.items() if name[:6] == "input_"]
        (self._output,) = (d["index"] for d in self._interpreter.get_output_details())
        self._content = bytearray(content)
        model = import_litert("schema_py_generated").Model.GetRootAs(self._content, 0)
        graph = model.Subgraphs(0)
        self._weights, self._embeds = [], False
        for index, tensor in enumerate(map(graph.Tensors, range(graph.TensorsLength()))):
            if found := re.fullmatch(r"weights_(\d+)", name := tensor.Name().decode()):
                shape = tuple(map(tensor.Shape, range(tensor.ShapeLength())))
                self._embeds = name not in inputs
                if self._embeds:
                    data = model.Buffers(tensor.Buffer()).DataAsNumpy()
                    view = functools.partial(np.reshape, data.view(np.float32), shape)
                else:
                    view = self._interpreter.tensor(index)
                self._weights.append((view, slice(int(found[1]), int(found[1]) + math.prod(shape))))
        if self._embeds:
            with quiet_stderr():  # XNNPACK announces itself, once
                open_model(content)

    def set_weights(self, weights: np.ndarray) -> None:
        for view, part in self._weights:
            view().reshape(-1)[:] = weights[part]
        if self._embeds:
            self._interpreter = open_model(bytes(self._content))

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
