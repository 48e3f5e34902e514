"""Running an exported policy. Only a SavedModel needs TensorFlow."""

from __future__ import annotations

import base64
import dataclasses
import functools
import importlib
import json
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfagents_lite.errors import (
    EnvError,
    LoadError,
    MissingExtraError,
    SettingError,
    first_line,
    import_extra,
)
from tfagents_lite.policies.policy import NO_WEIGHTS, Actor, Policy, in_pieces
from tfagents_lite.programs.litert import import_litert, open_model
from tfagents_lite.spaces.actions import ActionLeaf
from tfagents_lite.spaces.description import rebuild_codec
from tfagents_lite.spaces.fields import Field
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.ranges import TrainedRange
from tfagents_lite.system.files import local_path
from tfagents_lite.system.quiet import quiet_stderr

MOST_FINGERPRINTS = 100_000  # of logged rows, which take a megabyte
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
    for leaf in codec.actions.leaves if codec.advice else ():
        inputs[advice_name(codec, leaf)] = leaf.space.shape, "int32" if leaf.integral else "float32"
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


def advice_name(codec: Codec, leaf: ActionLeaf) -> str:
    """Of the input that takes this part of a baseline's action."""
    return f"baseline_{output_name(codec, leaf).lower()}"


def onnx_output(name: str) -> str:
    """In ONNX, an output cannot have the name of an input."""
    return "next_state" if name == "state" else name


def spell_fingerprints(learnt_from: np.ndarray) -> str | None:
    if len(learnt_from) > MOST_FINGERPRINTS:
        return None
    return base64.b64encode(learnt_from.astype("<u8").tobytes()).decode()


def open_export(path: str | os.PathLike[str], seed: int | None = None) -> tuple[Policy, Any]:
    """The policy, and what the file holds of the baseline that it needs, if it needs one."""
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
        spelled = description.get("learnt_from", "")
        learnt_from = None if spelled is None else np.frombuffer(base64.b64decode(spelled), "<u8")
        trained = TrainedRange(codec, description.get("trained_range", {}))
    except MissingExtraError:
        raise
    except Exception as error:
        raise LoadError(f"{path} is not a usable exported policy: {first_line(error)}") from error
    program = _Exported(path, codec, run, any_batch, state_size, noise_size, explores)
    policy = Policy(codec, program, NO_WEIGHTS, explores, np.random.default_rng(seed), learnt_from)
    policy._watch_with(trained)
    return policy, description.get("baseline")


def load_alone(path: str | os.PathLike[str], seed: int | None = None) -> Policy:
    policy, needed = open_export(path, seed)
    if needed:
        raise LoadError(
            f"{path} builds on a rule, and a file holds no code. Open it with "
            "tfl.load_policy(path, baseline=rule)."
        )
    return policy


@dataclasses.dataclass
class _Exported:
    """A program that holds its weights itself."""

    path: str | os.PathLike[str]
    codec: Codec
    run: Run
    any_batch: bool
    state_size: int
    noise_size: int
    explores: bool

    def __post_init__(self) -> None:
        self._inputs = signature(self.codec, self.state_size, self.noise_size).items()
        self._outputs = [output_name(self.codec, leaf) for leaf in self.codec.actions.leaves]

    def actor(self, weights: np.ndarray, codec: Codec, rows: int | None, explore: bool) -> Actor:
        if explore and not self.explores:
            raise SettingError(
                f"{self.path} is greedy. Write it with agent.export(path, explore=True)."
            )
        act = functools.partial(self._act, codec)
        return act if self.any_batch else functools.partial(in_pieces, act, rows=1)

    def _act(
        self, fitted: Codec, blocks: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        codec, rows = self.codec, len(state)
        for key, table in codec.tables.items():
            if (count := fitted.tables[key].counts(blocks[0]).max()) > table.capacity:
                raise EnvError(
                    f"{table.label} has {count:,} rows, and {self.path} takes at most "
                    f"{table.capacity:,}. Export it with a larger max_items."
                )
        values = [*_raw_values(codec, blocks)]
        values += [blocks[0][:, codec.mask_columns]] * bool(codec.mask_source)
        if fitted.advice:
            advised = blocks[0][:, fitted.advice.columns]
            values += [leaf.decode(advised) for leaf in codec.actions.leaves]
        values += [state] * bool(self.state_size)
        if self.noise_size:  # a row of zeros asks for the greedy action
            values.append(noise if noise.size else np.zeros((rows, self.noise_size)))
        named = zip(self._inputs, values, strict=True)
        outputs = self.run(
            **{name: x.reshape(-1, *shape).astype(dtype) for (name, (shape, dtype)), x in named}
        )
        codes = np.empty((rows, codec.actions.width))  # in float64, so that they decode exactly
        for leaf, name in zip(codec.actions.leaves, self._outputs, strict=True):
            codes[:, leaf.columns] = leaf.encode(np.asarray(outputs[name]))
        return codes, np.asarray(outputs["state"]) if self.state_size else state


def _open_litert(path: Path) -> tuple[bytes, Run, bool]:
    content = path.read_bytes()
    if content[4:8] != b"TFL3":
        raise ValueError("it is no .tflite file (a saved agent opens with tfl.load)")
    with quiet_stderr():  # XNNPACK announces itself
        interpreter = open_model(content)
    taken, given = _tensors_of(interpreter.get_signature_runner())
    any_batch = all(details["shape_signature"][0] < 0 for details in taken.values())
    lock, rows = threading.Lock(), 0

    def run(**inputs: np.ndarray) -> dict[str, Any]:
        """As the signature's runner, which would resize the tensors at every call."""
        nonlocal rows
        with lock:  # an interpreter has one set of tensors
            if rows != (count := len(next(iter(inputs.values())))):
                rows = 0
                for name, details in taken.items():
                    interpreter.resize_tensor_input(details["index"], inputs[name].shape)
                interpreter.allocate_tensors()
                rows = count
            for name, details in taken.items():
                interpreter.set_tensor(details["index"], inputs[name])
            interpreter.invoke()
            return {name: interpreter.get_tensor(x["index"]) for name, x in given.items()}

    model = import_litert("schema_py_generated").Model.GetRootAs(content, 0)
    for entry in map(model.Metadata, range(model.MetadataLength())):
        if entry.Name() == METADATA_NAME:
            return model.Buffers(entry.Buffer()).DataAsNumpy().tobytes(), run, any_batch
    raise ValueError("agent.export did not write it")


def _tensors_of(runner: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The runner must not outlive this: an interpreter refuses to run while one refers to it."""
    return runner.get_input_details(), runner.get_output_details()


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
