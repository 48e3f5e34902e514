"""Running an exported policy. For `.tflite` files nothing here imports TensorFlow."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from gymnasium import spaces

from tfagents_lite.acting.litert import open_model
from tfagents_lite.acting.policy import Policy
from tfagents_lite.errors import LoadError, first_line
from tfagents_lite.spaces.actions import ActionLeaf
from tfagents_lite.spaces.description import rebuild_codec
from tfagents_lite.spaces.observations import Codec

VERSION = 1
METADATA_NAME = b"tfagents_lite"
DESCRIPTION_FILE = "assets.extra/tfagents_lite.json"


def signature(codec: Codec, state_size: int) -> dict[str, tuple[tuple[int, ...], str]]:
    """Each input's shape after the batch axis, and its type."""
    inputs = {}
    for field in codec.fields:
        dtype = "uint8" if field.is_bytes else "int32" if field.kind == "discrete" else "float32"
        # TensorFlow does not tell input names apart by their case.
        name = f"observation_{field.key.lower()}" if codec.is_nested else "observation"
        while name in inputs:
            name += "_"
        inputs[name] = field.shape, dtype
    if codec.mask_source:
        inputs["action_mask"] = (sum(codec.actions.mask_sizes),), "float32"
    if state_size:
        inputs["state"] = (state_size,), "float32"
    return inputs


def output_name(codec: Codec, leaf: ActionLeaf) -> str:
    return "action" if leaf.space is codec.actions.space else f"action_{leaf.key}"


class _AlignedBuffer(schema.BufferT):
    """The schema asks for 16-byte alignment, which its generated Python code leaves out."""

    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def with_metadata(content: bytes, description: str) -> bytes:
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    entry = schema.MetadataT()
    entry.name, entry.buffer = METADATA_NAME, len(model.buffers)
    data = [*(b.data for b in model.buffers), np.frombuffer(description.encode(), np.uint8)]
    model.buffers = [_AlignedBuffer() for _ in data]
    for buffer, values in zip(model.buffers, data, strict=True):
        buffer.data = values
    model.metadata = [*(model.metadata or ()), entry]
    builder = flatbuffers.Builder(len(content))
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """An exported policy, to be called like `agent.policy()`.

    A `.tflite` file runs without TensorFlow. A SavedModel folder is a program: load only your own.
    """
    source = Path(path).expanduser()
    source.stat()
    try:
        text, run = _open_saved_model(source) if source.is_dir() else _open_litert(source)
        description = json.loads(text)
        if description["version"] > VERSION:
            raise ValueError("a newer release wrote it; upgrade tfagents_lite")
        codec, state_size = rebuild_codec(description["spaces"]), int(description["state_size"])
    except Exception as error:
        raise LoadError(f"{path} is not a usable exported policy: {first_line(error)}") from error
    inputs = signature(codec, state_size)

    def step(blocks: Sequence[np.ndarray], state: np.ndarray) -> tuple[Any, np.ndarray]:
        values = [
            blocks[f.block][:, f.columns] + (f.low.ravel() if f.kind == "discrete" else 0)
            for f in codec.fields
        ]
        values += [blocks[0][:, codec.mask_columns]] * bool(codec.mask_source) + [state]
        named = zip(inputs.items(), values, strict=False)
        outputs = run(
            **{name: x.reshape(1, *shape).astype(dtype) for (name, (shape, dtype)), x in named}
        )
        batches = [
            _member(leaf, outputs[output_name(codec, leaf)]) for leaf in codec.actions.leaves
        ]
        return codec.actions.assemble(batches)[0], np.asarray(outputs.get("state", state))

    return Policy(codec, step, state_size)


def _member(leaf: ActionLeaf, output: Any) -> np.ndarray:
    values = np.asarray(output).astype(leaf.space.dtype)
    # The model clips in float32, which can lie just outside float64 bounds.
    return np.clip(values, leaf.low, leaf.high) if isinstance(leaf.space, spaces.Box) else values


def _open_litert(path: Path) -> tuple[bytes, Callable[..., Any]]:
    content = path.read_bytes()
    if content[4:8] != b"TFL3":
        raise ValueError("it is no .tflite file (a saved agent opens with tfl.load)")
    run = open_model(content).get_signature_runner()
    model = schema.Model.GetRootAs(content, 0)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_NAME:
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes(), run
    raise ValueError("agent.export did not write it")


def _open_saved_model(path: Path) -> tuple[bytes, Callable[..., Any]]:
    text = (path / DESCRIPTION_FILE).read_bytes()
    tf = importlib.import_module("tensorflow")
    model = tf.saved_model.load(str(path))
    return text, lambda **inputs: model.signatures["serving_default"](
        **{name: tf.constant(value) for name, value in inputs.items()}
    )
