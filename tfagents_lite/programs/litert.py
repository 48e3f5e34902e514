"""Acting in LiteRT, which costs microseconds a call where TensorFlow costs hundreds."""

from __future__ import annotations

import importlib
import math
import re
import threading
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


class LiteRTModel:
    """A converted `choose`, without weights. Empty inputs are left out of it.

    A tensor `weights_N` holds the flat weights from position N. As an input it is cheap to change.
    As a constant it lets XNNPACK run, which is far faster but must open the model for each change.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        model = import_litert("schema_py_generated").Model.GetRootAs(content, 0)
        graph, start = model.Subgraphs(0), np.frombuffer(content, np.uint8).ctypes.data
        tensors = [*map(graph.Tensors, range(graph.TensorsLength()))]
        inputs = {tensors[index].Name().decode(): index for index in graph.InputsAsNumpy().tolist()}
        self.inputs = [(int(name[6:]), i) for name, i in inputs.items() if name[:6] == "input_"]
        self.output = int(graph.Outputs(0))
        # Parts of the flat weights, by the input that takes them, or by their place in the file.
        self.weight_inputs: dict[int, slice] = {}
        self.weight_constants: dict[int, slice] = {}
        for index, tensor in enumerate(tensors):
            if found := re.fullmatch(r"weights_(\d+)", name := tensor.Name().decode()):
                size = math.prod(map(tensor.Shape, range(tensor.ShapeLength())))
                part = slice(int(found[1]), int(found[1]) + size)
                if name in inputs:
                    self.weight_inputs[index] = part
                else:
                    data = model.Buffers(tensor.Buffer()).DataAsNumpy()
                    self.weight_constants[data.ctypes.data - start] = part
        if self.weight_constants:
            with quiet_stderr():  # XNNPACK announces itself, once
                open_model(content)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return LiteRTModel, (self.content,)


class LiteRTActor:
    """Runs a model, once it has been given weights."""

    def __init__(self, model: LiteRTModel) -> None:
        self._model, self._lock = model, threading.Lock()  # an interpreter has one set of tensors
        if not model.weight_constants:
            self._interpreter = open_model(model.content, xnnpack=False)
            inputs = model.weight_inputs.items()
            self._views = [(self._interpreter.tensor(index), part) for index, part in inputs]

    def set_weights(self, weights: np.ndarray) -> None:
        if not self._model.weight_constants:
            for view, part in self._views:
                view().reshape(-1)[:] = weights[part]
            return
        content = np.frombuffer(self._model.content, np.uint8).copy()
        for place, part in self._model.weight_constants.items():
            values = weights[part].view(np.uint8)
            content[place : place + len(values)] = values
        self._interpreter = open_model(content.tobytes())

    def __call__(
        self, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        interpreter, values = self._interpreter, (*observations, state, noise)
        with self._lock:
            for position, index in self._model.inputs:
                interpreter.set_tensor(index, values[position])
            interpreter.invoke()
            output = interpreter.get_tensor(self._model.output)
        return split_output(output, state)


def split_output(output: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    size = state.shape[1]
    return (output[:, :-size], output[:, -size:].copy()) if size else (output, state)
