"""An agent's `choose`, made callable from NumPy: through LiteRT or through TensorFlow."""

from __future__ import annotations

import contextlib
import itertools
import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite.acting.kept import Kept
from tfagents_lite.acting.litert import (
    LiteRTActor,
    embed_weights,
    import_litert,
    split_output,
)
from tfagents_lite.acting.policy import Policy, draw_noise, in_pieces
from tfagents_lite.errors import MissingExtraError, SettingError, TrainingWarning, first_line
from tfagents_lite.ops import Noise
from tfagents_lite.ops.shapes import flatten, unflatten
from tfagents_lite.parts.state import state_of
from tfagents_lite.programs import graphs
from tfagents_lite.programs.compiling import Call, compile_call, to_litert, trace
from tfagents_lite.programs.sharing import shared
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.system.limits import cores

# Above either limit arithmetic outweighs call overhead, and XLA is the faster at arithmetic.
LITERT_MAX_WEIGHTS = 400_000
LITERT_MAX_INPUTS = 20_000
# XNNPACK is faster still at convolutions, once enough calls share the cost of new weights.
XNNPACK_MAX_WEIGHTS, XNNPACK_MIN_CALLS = 4_000_000, 16
MAX_SHARED = 4096


class TensorFlowActor:
    """Reads the agent's variables directly, so it is always up to date."""

    def __init__(self, acting: Acting, batch: int | None, explore: bool, xla: bool) -> None:
        self._call = compile_call(
            lambda *inputs: [acting.packed(inputs, explore)],
            acting.specs(batch, explore),
            acting.agent.run_eagerly,
            xla,
        )

    def set_weights(self, weights: np.ndarray) -> None:
        pass

    def __call__(
        self, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return split_output(self._call(*observations, state, noise)[0].numpy(), state)


class Acting:
    untraced = (
        "_others",
        "_actors",
        "serving",
        "_worker_models",
        "_read_weights",
        "_litert_failed",
        "_lock",
        "kept",
    )

    def __init__(self, agent: Any, codec: Codec, rollout_length: int = 1) -> None:
        self.agent, self.codec, self._rollout_length = agent, codec, rollout_length
        self._litert_failed, self._lock = False, threading.RLock()
        self.kept = Kept(agent)
        self.reset()

    def reset(self) -> None:
        """Let go of all programs, because the agent has changed. Existing policies follow."""
        self._actors: dict[tuple[int, bool], LiteRTActor | TensorFlowActor] = {}
        self.serving: dict[Any, Any] = {}
        self._others: dict[tuple[int, ...], Acting] = {}
        self._worker_models: dict[int, bytes] = {}
        self._read_weights: Call | None = None
        held = [s.keras_variable for s in state_of(self.agent) if s.keras_variable is not None]
        held.append(self.agent.part_context.settings.now)
        self.noise_size, self.weights, self._reads_only_weights = 2**24, list[Any](), False
        self.noise_size, places, self._reads_only_weights = shared(self._measure, held)
        self.weights = sorted((held[place] for place in places), key=_size)

    def at(self, capacities: Mapping[str, int]) -> Acting:
        """The same agent's acting on sets that have this much room. Training's stays as it is."""
        if capacities == self.codec.capacities:
            return self
        with self._lock:
            if (key := tuple(capacities.values())) not in self._others:
                codec = self.codec.resized(capacities)
                self._others[key] = Acting(self.agent, codec, self._rollout_length)
                self._others[key].kept = self.kept
            return self._others[key]

    @contextlib.contextmanager
    def as_shipped(self) -> Iterator[None]:
        """Meanwhile, the agent has the weights that `fit` would return if it ended now."""
        context = self.agent.part_context
        is_keras_way = context.progress.get("is_learning") and not self.kept.arrays
        pairs = [pair for u in context.updaters for pair in u.averages()] if is_keras_way else []
        with self._lock, self.kept.handed_out(), contextlib.ExitStack() as undo:
            for weight, shipped in pairs:
                undo.callback(weight.assign, weight.value.read_value())
                weight.assign(shipped)
            yield

    def specs(self, batch: int | None, explore: bool) -> list[tf.TensorSpec]:
        columns = [
            *self.codec.blocks,
            (self.agent.state_size, "float32"),
            (self.noise_size if explore else 0, "float32"),
        ]
        return [tf.TensorSpec([batch, w], t, f"input_{i}") for i, (w, t) in enumerate(columns)]

    def choose(
        self, observations: Sequence[tf.Tensor], state: tf.Tensor, noise: Noise | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        with self.reading():
            codes, state = self.agent.choose(tuple(observations), state, noise)
        wanted = self.codec.actions.width
        if codes.shape.rank != 2 or codes.shape[1] != wanted:
            raise SettingError(
                f"choose must return codes of shape [B, {wanted}], not {codes.shape}."
            )
        return tf.cast(codes, tf.float32), state

    def packed(self, inputs: Sequence[tf.Tensor], explore: bool) -> tf.Tensor:
        *observations, state, uniforms = inputs
        codes, state = self.choose(observations, state, Noise(uniforms) if explore else None)
        return tf.concat([codes, state], -1) if self.agent.state_size else codes

    def flat_weights(self) -> tf.Tensor:
        """In LiteRT's layout."""
        # XLA joins rows by plain copies, but vectors element by element, which is far slower.
        rows = [flatten([_rolled(weight.value, 1)])[None] for weight in self.weights]
        return tf.concat(rows or [[[]]], 1)[0]

    def holding(self, flat: tf.Tensor) -> keras.StatelessScope:
        """A scope in which the agent computes with these `flat_weights`."""
        return self._holding(unflatten(flat, self._sent()))

    def _holding(self, sent: Sequence[tf.Tensor]) -> keras.StatelessScope:
        pairs = zip(self.weights, sent, strict=True)
        return keras.StatelessScope([(w, tf.cast(_rolled(x, -1), w.dtype)) for w, x in pairs])

    def _sent(self) -> list[tf.TensorSpec]:
        return [tf.TensorSpec(_rolled(w.value, 1).shape, w.dtype) for w in self.weights]

    def read_weights(self) -> np.ndarray:
        if self._read_weights is None:
            self._read_weights = compile_call(lambda: [self.flat_weights()], [], False, xla=False)
        return self._read_weights()[0].numpy()

    def actor(self, batch: int, explore: bool) -> LiteRTActor | TensorFlowActor:
        if (batch, explore) not in self._actors:
            self._actors[batch, explore] = self._make_actor(batch, explore)
        return self._actors[batch, explore]

    def policy(self, explore: bool, generator: np.random.Generator) -> Policy:
        def step(
            codec: Codec, blocks: Sequence[Any], state: np.ndarray, explore: bool
        ) -> list[Any]:
            rows, acting = len(state), self.at(codec.capacities)
            with self.as_shipped():
                actor = acting._batch_server(explore) if rows > 1 else None
                one = actor or acting._server(explore)
                codes, state = in_pieces(
                    lambda *arrays: one(arrays[:-2], *arrays[-2:]),
                    [*blocks, state, draw_noise(generator, rows, self.noise_size * explore)],
                    rows if actor else 1,
                )
            return [*(leaf.decode(codes) for leaf in self.codec.actions.leaves), state]

        return Policy(lambda: self.codec, step, self.agent.state_size, explore)

    def reading(self) -> Any:
        context = self.agent.part_context
        return context.blueprint.reading(self.codec, context.encoder)

    def _server(self, explore: bool) -> Any:
        """An actor like evaluation's, unless handing it the weights would cost more than acting."""
        if explore not in self.serving:
            is_light = sum(map(_size, self.weights)) <= LITERT_MAX_WEIGHTS
            actor = self._make_actor(1, explore, xla=False) if is_light else None
            self.serving[explore] = actor or TensorFlowActor(self, 1, explore, xla=False)
        if isinstance(actor := self.serving[explore], LiteRTActor):
            actor.set_weights(self.read_weights())
        return actor

    def _batch_server(self, explore: bool) -> Any:
        """A plain graph, which needs no compiling for a new batch size."""
        if (None, explore) not in self.serving:
            self.serving[None, explore] = None  # where `choose` needs a known batch size
            with contextlib.suppress(Exception):
                self.serving[None, explore] = TensorFlowActor(self, None, explore, xla=False)
        return self.serving[None, explore]

    def model_for_workers(self, batch: int) -> bytes:
        import_litert()
        if batch not in self._worker_models:
            try:
                self._worker_models[batch] = shared(self.convert, batch, True)
            except Exception as error:
                raise SettingError(
                    "Workers act through LiteRT, which cannot run this network: "
                    f"{first_line(error)}. Use workers=0."
                ) from error
        return self._worker_models[batch]

    def convert(self, batch: int, explore: bool) -> bytes:
        """A LiteRT model with the weights as an input. Raises if it would act differently."""
        import_litert()
        if not self._reads_only_weights:
            raise ValueError("it reads variables that are not the agent's Keras variables")
        specs, embeds = self.specs(batch, explore), self._embeds_weights(explore)
        sent = self._sent()
        # Small weights share one input, which is cheaper to set but is split again at every step.
        small = 0 if embeds else sum(_size(weight) <= MAX_SHARED for weight in sent)
        starts = [0, *itertools.accumulate(map(_size, sent))]
        parts = [tf.TensorSpec([starts[small]], name="weights_0")]
        for weight, start in zip(sent[small:], starts[small:], strict=False):
            parts.append(tf.TensorSpec(weight.shape, name=f"weights_{start}"))

        def act(*present: tf.Tensor) -> tf.Tensor:
            given = iter(present)
            tensors = [next(given) if _size(s) else tf.zeros(s.shape) for s in specs + parts]
            flat, *apart = tensors[len(specs) :]
            with self._holding([*unflatten(flat, sent[:small]), *apart]):
                return self.packed(tensors[: len(specs)], explore)

        concrete = trace(act, list(filter(_size, specs + parts)))
        content = embed_weights(to_litert(concrete)) if embeds else to_litert(concrete)

        def in_keras(inputs: list[np.ndarray], flat: np.ndarray) -> np.ndarray:
            tensors = [*map(tf.constant, inputs), *unflatten(flat, parts)]
            return concrete(*filter(_size, tensors)).numpy()

        self._compare(LiteRTActor(content), in_keras, specs)
        return content

    def _compare(self, actor: LiteRTActor, in_keras: Any, specs: list[tf.TensorSpec]) -> None:
        generator = np.random.default_rng(0)
        weights = self.read_weights()
        agreed = []
        for _ in range(8):
            inputs = [generator.uniform(0.01, 0.99, s.shape).astype(np.float32) for s in specs]
            if self.codec.float_width:
                is_whole = self.codec.high < 2**24
                inputs[0] = np.where(is_whole, inputs[0].round(), inputs[0])
                inputs[0][:, self.codec.mask_columns] = 1
            if self.codec.byte_width:
                inputs[-3] = (inputs[-3] * 255).astype(np.uint8)
            # Varied weights, or a head that starts at zero would hide every layer before it.
            varied = weights + generator.uniform(0, 0.01, weights.shape).astype(np.float32)
            actor.set_weights(varied)
            ours = np.concatenate(actor(inputs[:-2], inputs[-2], inputs[-1]), -1)
            agreed.append(np.isclose(ours, in_keras(inputs, varied), rtol=1e-2, atol=1e-3).mean())
        # Rounding may break a near tie the other way.
        if np.mean(agreed) < 0.85:
            raise ValueError("the converted model chooses other actions than Keras")

    def _make_actor(
        self, batch: int, explore: bool, xla: bool = True
    ) -> LiteRTActor | TensorFlowActor:
        if self._prefers_litert(batch, explore):
            try:
                return LiteRTActor(shared(self.convert, batch, explore))
            except Exception as error:
                self._litert_failed = True
                is_missing = isinstance(error, MissingExtraError)
                warnings.warn(
                    "Acting through TensorFlow, which is slower, because LiteRT cannot "
                    f"{'be imported' if is_missing else 'run this network'}: "
                    f"{first_line((is_missing and error.__cause__) or error)}. "
                    'actor="tensorflow" silences this.',
                    TrainingWarning,
                    stacklevel=2,
                )
        return TensorFlowActor(self, batch, explore, xla)

    def _prefers_litert(self, batch: int, explore: bool) -> bool:
        agent = self.agent
        if agent.run_eagerly or agent.actor == "tensorflow" or self._litert_failed:
            return False
        weights = sum(map(_size, self.weights))
        inputs = batch * (self.codec.float_width + self.codec.byte_width)
        is_small = weights <= LITERT_MAX_WEIGHTS and inputs <= LITERT_MAX_INPUTS
        # XNNPACK gets one thread, and XLA would spread a batch over all cores or run it on a GPU.
        is_narrow = min(batch, cores()) <= 2 and all("CPU" in w.value.device for w in self.weights)
        is_faster = is_narrow and self._embeds_weights(explore) and weights <= XNNPACK_MAX_WEIGHTS
        return agent.actor == "litert" or (agent.overlap and explore) or is_small or is_faster

    def _embeds_weights(self, explore: bool) -> bool:
        is_lasting = not explore or self._rollout_length >= XNNPACK_MIN_CALLS
        return is_lasting and any(weight.ndim == 4 for weight in self.weights)

    def _measure(self, held: list[keras.Variable]) -> tuple[int, list[int], bool]:
        """The noise that `choose` takes, which of `held` it reads, and whether only those."""
        noises: list[Noise] = []

        def choose(*inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            noises.append(Noise(inputs[-1]))
            return self.choose(inputs[:-2], inputs[-2], noises[-1])

        needed = graphs.read_captures(trace(choose, self.specs(1, explore=True)).graph)
        places = [place for place, weight in enumerate(held) if id(weight.value.handle) in needed]
        return noises[-1].used, places, len(places) == len(needed)


def _size(tensor: Any) -> int:
    return math.prod(tensor.shape)


def _rolled(weight: tf.Tensor, shift: int) -> tf.Tensor:
    """LiteRT wants a kernel's outputs first, and would otherwise transpose it at every step."""
    rank = weight.shape.rank
    return tf.transpose(weight, np.roll(range(rank), shift)) if rank in (2, 4) else weight
