"""Running an exported policy. Only a SavedModel needs TensorFlow."""

from __future__ import annotations

import importlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfagents_lite.acting.litert import import_litert, open_model
from tfagents_lite.acting.policy import Policy, draw_noise, in_pieces
from tfagents_lite.errors import (
    EnvError,
    LoadError,
    MissingExtraError,
    SettingError,
    first_line,
    import_extra,
)
from tfagents_lite.spaces.actions import ActionLeaf
from tfagents_lite.spaces.description import rebuild_codec
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.system.files import local_path
from tfagents_lite.system.quiet import quiet_stderr

VERSION = 3  # 2 added the `noise` input, and 3 the centre and sets
METADATA_NAME = b"tfagents_lite"
DESCRIPTION_FILE = "assets.extra/tfagents_lite.json"

Signature = dict[str, tuple[tuple[int, ...], str]]
Run = Callable[..., dict[str, Any]]


def signature(codec: Codec, state_size: int, noise_size: int) -> Signature:
    """Each input's shape after the batch axis, and its type."""
    inputs: Signature = {}

    def add(key: str, shape: tuple[int, ...], dtype: str) -> None:
        # TensorFlow does not tell input names apart by their case.
        name = key.lower().removesuffix("/").replace("/", "_")
        name = f"observation_{name}" if codec.is_nested else name
        while name in inputs:
            name += "_"
        inputs[name] = shape, dtype

    for field in codec.fields:
        if field.kind != "set":
            add(field.key, field.shape, _input_type(field))
        for table in getattr(field, "tables", ()):
            for part in table.fields:
                add(part.key, (table.capacity, *part.shape), _input_type(part))
            add(f"{table.key}/count", (), "int32")
    if codec.mask_source:
        inputs["action_mask"] = (sum(codec.actions.mask_sizes),), "float32"
    if state_size:
        inputs["state"] = (state_size,), "float32"
    if noise_size:
        inputs["noise"] = (noise_size,), "float32"
    return inputs


def _input_type(field: Field) -> str:
    if field.is_centred:
        return "float64"
    return (
        "uint8" if field.is_bytes else "int32" if field.kind in ("discrete", "links") else "float32"
    )


def _raw_values(codec: Codec, blocks: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Blocks as the observation's inputs, in the order of `signature`."""
    for field in codec.fields:
        if field.kind != "set":
            yield field.read(blocks[field.block][:, field.columns], _input_type(field))
        for table in getattr(field, "tables", ()):
            for part in table.fields:
                values = part.read(table.rows(blocks[0])[..., part.columns], _input_type(part))
                yield values.reshape(len(blocks[0]), -1)
            yield table.counts(blocks[0])


def output_name(codec: Codec, leaf: ActionLeaf) -> str:
    return "action" if leaf.space is codec.actions.space else f"action_{leaf.key}"


def onnx_output(name: str) -> str:
    """In ONNX, an output cannot have the name of an input."""
    return "next_state" if name == "state" else name


def load_policy(path: str | os.PathLike[str], *, seed: int | None = None) -> Policy:
    """An exported policy, to be called like `agent.policy()`. `seed` seeds its exploration.

    A `.tflite` or `.onnx` file runs without TensorFlow. A SavedModel folder is a program: load only
    your own.
    """
    source = local_path(path)
    source.stat()
    try:
        opener = _open_onnx if source.suffix.lower() == ".onnx" else _open_litert
        text, run, any_batch = (_open_saved_model if source.is_dir() else opener)(source)
        description = json.loads(text)
        if description["version"] > VERSION:
            raise ValueError("a newer release wrote it; upgrade tfagents_lite")
        codec, state_size = rebuild_codec(description["spaces"]), int(description["state_size"])
        explores, noise_size = "noise_size" in description, int(description.get("noise_size", 0))
    except MissingExtraError:
        raise
    except Exception as error:
        raise LoadError(f"{path} is not a usable exported policy: {first_line(error)}") from error
    inputs, generator = signature(codec, state_size, noise_size), np.random.default_rng(seed)
    names = [output_name(codec, leaf) for leaf in codec.actions.leaves]
    names += ["state"] * bool(state_size)

    def call(*values: np.ndarray) -> list[np.ndarray]:
        named = zip(inputs.items(), values, strict=True)
        outputs = run(
            **{name: x.reshape(-1, *shape).astype(dtype) for (name, (shape, dtype)), x in named}
        )
        return [np.asarray(outputs[name]) for name in names]

    def step(fitted: Codec, blocks: Sequence[Any], state: np.ndarray, explore: bool) -> list[Any]:
        for key, table in codec.tables.items():
            if (count := fitted.tables[key].counts(blocks[0]).max()) > table.capacity:
                raise EnvError(
                    f"{table.label} has {count:,} rows, and {path} takes at most "
                    f"{table.capacity:,}. Export it with a larger max_items."
                )
        if explore and not explores:
            raise SettingError(f"{path} is greedy. Write it with agent.export(path, explore=True).")
        values, rows = [*_raw_values(codec, blocks)], len(state)
        values += [blocks[0][:, codec.mask_columns]] * bool(codec.mask_source)
        values += [state] * bool(state_size)
        if noise_size:
            values.append(
                draw_noise(generator, rows, noise_size) if explore else np.zeros((rows, noise_size))
            )
        outputs = in_pieces(call, values, rows if any_batch else 1)
        return [*map(_member, codec.actions.leaves, outputs), outputs[-1] if state_size else state]

    return Policy(lambda: codec, step, state_size, explores)


def _member(leaf: ActionLeaf, output: np.ndarray) -> np.ndarray:
    values = output.astype(leaf.space.dtype)
    # The model clips in float32, which can lie just outside float64 bounds.
    return np.clip(values, leaf.low, leaf.high) if isinstance(leaf.space, spaces.Box) else values


def _open_litert(path: Path) -> tuple[bytes, Run, bool]:
    content = path.read_bytes()
    if content[4:8] != b"TFL3":
        raise ValueError("it is no .tflite file (a saved agent opens with tfl.load)")
    with quiet_stderr():  # XNNPACK announces itself
        runner, lock = open_model(content).get_signature_runner(), threading.Lock()
    any_batch = all(d["shape_signature"][0] < 0 for d in runner.get_input_details().values())

    def run(**inputs: np.ndarray) -> dict[str, Any]:
        with lock:  # an interpreter has one set of tensors
            return runner(**inputs)

    model = import_litert("schema_py_generated").Model.GetRootAs(content, 0)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_NAME:
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes(), run, any_batch
    raise ValueError("agent.export did not write it")


def _open_onnx(path: Path) -> tuple[bytes, Run, bool]:
    session = import_extra("onnxruntime", "onnx").InferenceSession(path.read_bytes())
    if not (text := session.get_modelmeta().custom_metadata_map.get(METADATA_NAME.decode())):
        raise ValueError("agent.export did not write it")
    taken, names = session.get_inputs(), [output.name for output in session.get_outputs()]

    def run(**inputs: np.ndarray) -> dict[str, Any]:
        outputs = session.run(names, {x.name: inputs[x.name] for x in taken})
        found = dict(zip(names, outputs, strict=True))
        return found | {"state": found.get(onnx_output("state"))}

    return text.encode(), run, all(x.shape[0] != 1 for x in taken)


def _open_saved_model(path: Path) -> tuple[bytes, Run, bool]:
    text = (path / DESCRIPTION_FILE).read_bytes()
    try:
        tf = importlib.import_module("tensorflow")
    except ImportError as error:
        raise MissingExtraError(
            f"{path} is a SavedModel, which needs TensorFlow. Export a .tflite file instead."
        ) from error
    model = tf.saved_model.load(str(path))

    def run(**inputs: np.ndarray) -> dict[str, Any]:
        return model.signatures["serving_default"](**{k: tf.constant(x) for k, x in inputs.items()})

    return text, run, True
