"""A policy as a `.tflite` or `.onnx` file or a SavedModel, from raw observation to action."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.ops import Noise
from tfagents_lite.policies import exported
from tfagents_lite.programs.compiling import quiet_conversion, to_litert, trace
from tfagents_lite.programs.litert import import_litert, open_model, pack_model, unpack_model
from tfagents_lite.settings import checks
from tfagents_lite.spaces import tensors
from tfagents_lite.spaces.declared import MAX_ITEMS
from tfagents_lite.spaces.description import describe_codec
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.system.files import local_path, replacing
from tfagents_lite.training.acting.choosing import Choosing, Values
from tfagents_lite.training.acting.onnx_conversion import to_onnx

LEAST_ITEMS = 256  # that an export takes by default


class _Subject(NamedTuple):
    """What is exported. Its variables become constants with these `values`."""

    choosing: Choosing
    values: Values
    codec: Codec
    explore: bool
    trust_region: float  # around a baseline


def export(
    choosing: Choosing,
    values: Values,
    learnt_from: np.ndarray,
    path: str | os.PathLike[str],
    explore: bool = False,
    max_items: int | None = None,
    baseline: Mapping[str, Any] | None = None,
) -> None:
    """`baseline` has the "trust_region" around the agent's rule, and a "sample" of that."""
    target = local_path(path)
    codec = choosing.codec.resized(_room(choosing.codec, max_items))
    subject = _Subject(
        choosing, values, codec, explore, baseline["trust_region"] if baseline else 0
    )
    extents = choosing.agent.part_context.encoder.extents()
    description = json.dumps({
        "version": exported.VERSION,
        "spaces": describe_codec(codec),
        "state_size": choosing.state_size,
        **({"noise_size": choosing.noise_size} if explore else {}),
        "learnt_from": exported.spell_fingerprints(learnt_from),
        "trained_range": {key: bounds.tolist() for key, bounds in extents.items()},
        **({"baseline": baseline} if baseline else {}),
    })  # fmt: skip
    if (suffix := target.suffix.lower()) in (".tflite", ".onnx"):
        content = (_onnx_file if suffix == ".onnx" else _litert_file)(subject, description)
        with replacing(target) as file:
            file.write(content)
        return
    if suffix in (".h5", ".keras", ".pb", ".agent", ".zip"):
        raise SettingError(
            f"export writes a .tflite or .onnx file or a SavedModel folder, not {target.suffix}."
        )
    is_ours = (target / exported.DESCRIPTION_FILE).exists()
    if target.exists() and not is_ours and (target.is_file() or any(target.iterdir())):
        raise SettingError(f"{target} exists and is not an exported policy; choose another path.")
    module, concrete = _frozen_policy(subject, None)
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.resolve().parent) as staging:
        staged = Path(staging, "new")
        with quiet_conversion():
            tf.saved_model.save(module, str(staged), signatures=concrete)
        (staged / exported.DESCRIPTION_FILE).parent.mkdir()
        (staged / exported.DESCRIPTION_FILE).write_text(description, encoding="utf-8")
        # File by file, so that anything else the user keeps in the folder stays.
        for source in sorted(filter(Path.is_file, staged.rglob("*"))):
            destination = target / source.relative_to(staged)
            destination.parent.mkdir(parents=True, exist_ok=True)
            source.replace(destination)


def _room(codec: Codec, max_items: int | None) -> dict[str, int]:
    """The rows that an export takes. A graph may have twice its edges per node."""
    max_items = checks.checked("max_items", max_items, checks.optional(checks.integer()))
    if max_items and (not codec.sets or max_items > MAX_ITEMS):
        raise SettingError(
            f"max_items needs an observation with a set, and is at most {MAX_ITEMS:,}."
        )
    room = {}
    for rows, *edges in (field.tables for field in codec.sets):
        room[rows.key] = most = max_items or max(LEAST_ITEMS, 4 * rows.capacity)
        room |= {table.key: 2 * table.capacity * most // rows.capacity + 1 for table in edges}
    return {key: min(count, MAX_ITEMS) for key, count in room.items()}


def _litert_model(subject: _Subject) -> bytes:
    def convert(batch: int | None) -> bytes:
        module, concrete = _frozen_policy(subject, batch, has_float64=False)
        content = to_litert(concrete, module)
        # The converter can succeed with a model that has no signature or cannot be run.
        with quiet_conversion():
            run = open_model(content).get_signature_runner()
        for rows in () if batch else (1, 3):
            inputs = run.get_input_details().items()
            outputs = run(**{k: np.ones([rows, *d["shape"][1:]], d["dtype"]) for k, d in inputs})
            if any(len(output) != rows for output in outputs.values()):
                raise ValueError("the batch size is fixed")
        return content

    # Some layers, such as Keras's LSTM, convert only at a fixed batch size.
    with contextlib.suppress(Exception):
        return convert(None)
    try:
        return convert(1)
    except Exception as error:
        raise SettingError(
            f"LiteRT cannot run this network ({first_line(error)}). Export to a folder "
            "instead, as a SavedModel."
        ) from error


def _onnx_file(subject: _Subject, description: str) -> bytes:
    return to_onnx(_frozen_policy(subject, None)[1], description)


def _litert_file(subject: _Subject, description: str) -> bytes:
    entry = import_litert("schema_py_generated").MetadataT()
    model = unpack_model(_litert_model(subject))
    entry.name, entry.buffer = exported.METADATA_NAME, len(model.buffers)
    model.metadata = [*(model.metadata or ()), entry]
    return pack_model(model, [np.frombuffer(description.encode(), np.uint8)])


def _frozen_policy(
    subject: _Subject, batch: int | None, has_float64: bool = True
) -> tuple[tf.Module, Any]:
    choosing, values, codec, explore, trust_region = subject
    state_size = choosing.state_size
    inputs = exported.signature(codec, state_size, choosing.noise_size * explore)
    specs = [tf.TensorSpec([batch, *shape], dtype, name) for name, (shape, dtype) in inputs.items()]

    def policy(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        named = dict(zip(inputs, given, strict=True))
        advice = _advice(codec, named, trust_region) if codec.advice else None
        blocks = tensors.pack(codec, given, named.get("action_mask"), has_float64, advice)
        before = named["state"] if state_size else tf.zeros_like(blocks[0][:, :0], tf.float32)
        with keras.StatelessScope(values):
            codes, state = choosing.choose(codec, blocks, before, None)
            if (noise := named.get("noise")) is not None:
                # A row of zeros asks for the greedy action. The runtimes merge the two passes.
                explores = tf.reduce_max(noise, -1, keepdims=True) > 0
                noise = Noise(tf.clip_by_value(noise, 1e-7, 1 - 1e-7))
                sampled, after = choosing.choose(codec, blocks, before, noise)
                codes, state = tf.where(explores, sampled, codes), tf.where(explores, after, state)
        if codec.advice:
            codes = codec.advice.departed(advice, codes, tf)
        outputs = {
            exported.output_name(codec, leaf): tensors.decode_leaf(leaf, codes)
            for leaf in codec.actions.leaves
        }
        return {**outputs, "state": state} if state_size else outputs

    concrete, module = trace(policy, specs), tf.Module()
    module.read_variables = list(concrete.variables)
    return module, concrete


def _advice(codec: Codec, inputs: Mapping[str, tf.Tensor], trust_region: float) -> tf.Tensor:
    """From the inputs that hold the baseline's action."""
    assert codec.advice
    leaves = sorted(codec.actions.leaves, key=lambda leaf: leaf.columns.start)
    parts = [
        tensors.encode_leaf(leaf, inputs[exported.advice_name(codec, leaf)]) for leaf in leaves
    ]
    codes = tf.maximum(tf.minimum(tf.concat(parts, 1), codec.advice.limit), -codec.advice.limit)
    return tf.concat([codes, 0.0 * codes[:, :1] + [trust_region, float(trust_region > 0)]], 1)
