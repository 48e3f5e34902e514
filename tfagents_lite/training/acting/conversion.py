"""An agent's `choose` as a LiteRT model that takes its weights as an input."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tfagents_lite.ops.shapes import unflatten
from tfagents_lite.programs.compiling import shared_litert, trace
from tfagents_lite.programs.litert import LiteRTActor, LiteRTModel, embed_weights, import_litert
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.training.acting.choosing import Choosing, size_of

MAX_SHARED = 256  # the size of a weight that still shares one input with the other small ones


def convert(
    choosing: Choosing, codec: Codec, rows: int, explore: bool, embeds: bool
) -> LiteRTModel:
    """With `embeds`, the weights are constants. Raises if it would act otherwise than Keras."""
    import_litert()
    if not choosing.reads_only_weights:
        raise ValueError("it reads variables that are not the agent's Keras variables")
    specs, sent = choosing.specs(codec, rows, explore), choosing.sent()
    # Small weights share one input, which is cheaper to set but is split again at every step.
    small = 0 if embeds else sum(size_of(weight) <= MAX_SHARED for weight in sent)
    starts = [0, *itertools.accumulate(map(size_of, sent))]
    parts = [tf.TensorSpec([starts[small]], name="weights_0")]
    for weight, start in zip(sent[small:], starts[small:], strict=False):
        parts.append(tf.TensorSpec(weight.shape, name=f"weights_{start}"))

    def act(*present: tf.Tensor) -> tf.Tensor:
        given = iter(present)
        tensors = [next(given) if size_of(s) else tf.zeros(s.shape) for s in specs + parts]
        flat, *apart = tensors[len(specs) :]
        with choosing.holding_parts([*unflatten(flat, sent[:small]), *apart]):
            return choosing.packed(codec, tensors[: len(specs)], explore)

    def in_keras(inputs: list[np.ndarray], flat: np.ndarray) -> np.ndarray:
        tensors = [*map(tf.constant, inputs), *unflatten(flat, parts)]
        return concrete(*filter(size_of, tensors)).numpy()

    taken = list(filter(size_of, specs + parts))
    content = shared_litert(concrete := trace(act, taken), taken)
    model = LiteRTModel(embed_weights(content) if embeds else content)
    if _agreement(LiteRTActor(model), in_keras, codec, specs, choosing.read()) < 0.85:
        raise ValueError("the converted model chooses other actions than Keras")
    return model


def _agreement(
    actor: LiteRTActor,
    in_keras: Callable[[list[np.ndarray], np.ndarray], np.ndarray],
    codec: Codec,
    specs: list[tf.TensorSpec],
    weights: np.ndarray,
) -> float:
    """The share of equal outputs on random inputs. Rounding may break a near tie the other way."""
    generator, agreed = np.random.default_rng(0), []
    for _ in range(8):
        inputs = [generator.uniform(0.01, 0.99, s.shape).astype(np.float32) for s in specs]
        if codec.float_width:
            inputs[0] = np.where(codec.high < 2**24, inputs[0].round(), inputs[0])
            inputs[0][:, codec.mask_columns] = 1
        if codec.byte_width:
            inputs[-3] = (inputs[-3] * 255).astype(np.uint8)
        # Varied weights, or a head that starts at zero would hide every layer before it.
        varied = weights + generator.uniform(0, 0.01, weights.shape).astype(np.float32)
        actor.set_weights(varied)
        ours = np.concatenate(actor(inputs[:-2], inputs[-2], inputs[-1]), -1)
        agreed.append(np.isclose(ours, in_keras(inputs, varied), rtol=1e-2, atol=1e-3).mean())
    return float(np.mean(agreed))
