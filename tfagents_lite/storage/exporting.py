"""The greedy policy as a `.tflite` file or a SavedModel, from raw observation to action."""

from __future__ import annotations

import json
import os
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfagents_lite.acting import exported
from tfagents_lite.acting.actors import Acting
from tfagents_lite.acting.compiling import quiet_conversion, to_litert, trace
from tfagents_lite.acting.litert import open_model
from tfagents_lite.errors import SettingError, first_line
from tfagents_lite.spaces import tensors
from tfagents_lite.spaces.description import describe_codec
from tfagents_lite.system.files import replacing


def export(acting: Acting, path: str | os.PathLike[str]) -> None:
    target = Path(path).expanduser()
    description = json.dumps({
        "version": exported.VERSION,
        "spaces": describe_codec(acting.codec),
        "state_size": acting.agent.state_size,
    })  # fmt: skip
    if target.suffix.lower() == ".tflite":
        module, concrete = _frozen_policy(acting, batch=1)
        try:
            content = exported.with_metadata(to_litert(concrete, module), description)
            # The converter can succeed with a model that has no signature or cannot be run.
            open_model(content).get_signature_runner()
        except Exception as error:
            raise SettingError(
                f"LiteRT cannot run this network ({first_line(error)}). Export to a folder "
                "instead, as a SavedModel."
            ) from error
        with replacing(target) as file:
            file.write(content)
        return
    if target.suffix.lower() in (".onnx", ".h5", ".keras", ".pb", ".agent", ".zip"):
        raise SettingError(
            f"export writes a .tflite file or a SavedModel folder, not {target.suffix}."
        )
    is_ours = (target / exported.DESCRIPTION_FILE).exists()
    if target.exists() and not is_ours and (target.is_file() or any(target.iterdir())):
        raise SettingError(f"{target} exists and is not an exported policy; choose another path.")
    module, concrete = _frozen_policy(acting, batch=None)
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


def _frozen_policy(acting: Acting, batch: int | None) -> tuple[tf.Module, Any]:
    codec, state_size = acting.codec, acting.agent.state_size
    inputs = exported.signature(codec, state_size)
    specs = [tf.TensorSpec([batch, *shape], dtype, name) for name, (shape, dtype) in inputs.items()]
    weights = acting.agent.network.weights + acting.weights
    values = [(weight, weight.numpy()) for weight in weights]

    def policy(*given: tf.Tensor) -> dict[str, tf.Tensor]:
        leaves, rest = given[: len(codec.fields)], list(given[len(codec.fields) :])
        blocks = tensors.pack(codec, leaves, rest.pop(0) if codec.mask_source else None)
        state = rest.pop() if state_size else tf.zeros_like(blocks[0][:, :0], tf.float32)
        with keras.StatelessScope(values):
            codes, state = acting.choose(blocks, state, None)
        outputs = {
            exported.output_name(codec, leaf): tensors.decode_leaf(leaf, codes)
            for leaf in codec.actions.leaves
        }
        return {**outputs, "state": state} if state_size else outputs

    concrete, module = trace(policy, specs), tf.Module()
    module.read_variables = list(concrete.variables)
    return module, concrete
