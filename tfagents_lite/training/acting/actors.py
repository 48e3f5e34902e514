"""The program of an agent's policies: `choose`, run by LiteRT or by TensorFlow."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tfagents_lite.errors import MissingExtraError, SettingError, TrainingWarning, first_line
from tfagents_lite.policies.policy import Actor, Policy, in_pieces
from tfagents_lite.programs.compiling import Call
from tfagents_lite.programs.litert import LiteRTActor, LiteRTModel, import_litert, split_output
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.system.limits import cores
from tfagents_lite.training.acting.choosing import Choosing, Values
from tfagents_lite.training.acting.compiled_play import CompiledPlay
from tfagents_lite.training.acting.conversion import convert
from tfagents_lite.training.acting.weights import HeldCall

# Above either limit arithmetic outweighs call overhead, and XLA is the faster at arithmetic.
LITERT_MAX_WEIGHTS = 400_000
LITERT_MAX_INPUTS = 20_000
# XNNPACK is faster still, once enough calls share the cost of new weights.
XNNPACK_MAX_WEIGHTS, XNNPACK_MIN_CALLS, XNNPACK_MIN_CONVOLUTIONS = 4_000_000, 64, 16
# A user's batch goes through LiteRT in pieces of this size or, if it is short, row by row.
PIECE_ROWS, SHORT_BATCH = 32, 8


class TensorFlowActor:
    def __init__(self, call: Call) -> None:
        self._call = call

    def set_weights(self, weights: np.ndarray) -> None:
        """Training's actor reads the variables themselves, so it is always up to date."""

    def __call__(
        self, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return split_output(self._call(*observations, state, noise)[0].numpy(), state)


class Acting:
    """Makes actors, and keeps what it has compiled for them. It holds no weights."""

    def __init__(self, choosing: Choosing, litert_failed: bool = False) -> None:
        self.choosing, self.litert_failed = choosing, litert_failed
        self.state_size, self.noise_size = choosing.state_size, choosing.noise_size
        self.rounds = CompiledPlay(choosing).rounds
        self._models: dict[Hashable, LiteRTModel] = {}
        self._calls: dict[Hashable, HeldCall] = {}
        self._training_actors: dict[Hashable, LiteRTActor | TensorFlowActor] = {}

    def policy(self, values: Values) -> Policy:
        """The greedy one with these values in the place of their variables."""
        choosing, generator = self.choosing, np.random.default_rng(0)
        return Policy(choosing.codec, self, choosing.vector(values), False, generator)

    def actor(self, weights: np.ndarray, codec: Codec, rows: int | None, explore: bool) -> Actor:
        """For a policy."""
        if rows is None:
            return _AnyRows(self, weights, codec, explore)
        return self.in_litert(weights, codec, rows, explore) or self.in_tensorflow(
            weights, codec, rows, explore, xla=True
        )

    def training_actor(self, codec: Codec, rows: int) -> LiteRTActor | TensorFlowActor:
        """An exploring actor that follows the learner, by `set_weights`."""
        choosing = self.choosing
        if (name := choosing.name(codec, "live", rows)) not in self._training_actors:
            if model := self._model_if_faster(codec, rows, True, self._training_embeds()):
                self._training_actors[name] = LiteRTActor(model)
            else:
                specs = choosing.specs(codec, rows, True)
                call = choosing.compiler.compile(
                    name, lambda *inputs: [choosing.packed(codec, inputs, True)], specs
                )
                self._training_actors[name] = TensorFlowActor(call)
        return self._training_actors[name]

    def model_for_workers(self, codec: Codec, rows: int) -> bytes:
        import_litert()
        try:
            return self._model(codec, rows, True, self._training_embeds()).content
        except Exception as error:
            raise SettingError(
                "Workers act through LiteRT, which cannot run this network: "
                f"{first_line(error)}. Use workers=0."
            ) from error

    def in_litert(
        self, weights: np.ndarray, codec: Codec, rows: int, explore: bool
    ) -> Actor | None:
        """None where TensorFlow is the faster, or the only one that can."""
        if model := self._model_if_faster(codec, rows, explore, self._convolves()):
            actor = LiteRTActor(model)
            actor.set_weights(weights)
            return actor
        return None

    def in_tensorflow(
        self, weights: np.ndarray, codec: Codec, rows: int | None, explore: bool, xla: bool
    ) -> Actor:
        choosing = self.choosing
        if (name := choosing.name(codec, "held", rows, explore, xla)) not in self._calls:
            self._calls[name] = HeldCall(
                choosing.compiler,
                name,
                lambda *inputs: [choosing.packed(codec, inputs, explore)],
                choosing.specs(codec, rows, explore),
                choosing.weights,
                xla,
            )
        return TensorFlowActor(self._calls[name].holding(choosing.values(weights)))

    def _model(self, codec: Codec, rows: int, explore: bool, embeds: bool) -> LiteRTModel:
        choosing = self.choosing
        if (name := choosing.name(codec, "litert", rows, explore, embeds)) not in self._models:
            make = functools.partial(convert, choosing, codec, rows, explore, embeds)
            self._models[name] = choosing.compiler.shared(name, make)
        return self._models[name]

    def _model_if_faster(
        self, codec: Codec, rows: int, explore: bool, embeds: bool
    ) -> LiteRTModel | None:
        if not self._prefers_litert(codec, rows, explore, embeds):
            return None
        try:
            return self._model(codec, rows, explore, embeds)
        except Exception as error:
            self.litert_failed, is_missing = True, isinstance(error, MissingExtraError)
            warnings.warn(
                "Acting through TensorFlow, which is slower, because LiteRT cannot "
                f"{'be imported' if is_missing else 'run this network'}: "
                f"{first_line((is_missing and error.__cause__) or error)}. "
                'actor="tensorflow" silences this.',
                TrainingWarning,
                stacklevel=2,
            )
            return None

    def _prefers_litert(self, codec: Codec, rows: int, explore: bool, embeds: bool) -> bool:
        agent, size = self.choosing.agent, self.choosing.size
        if agent.run_eagerly or agent.actor == "tensorflow" or self.litert_failed:
            return False
        inputs = rows * (codec.float_width + codec.byte_width)
        is_small = size <= LITERT_MAX_WEIGHTS and inputs <= LITERT_MAX_INPUTS
        # XNNPACK gets one thread, and XLA would spread a batch over all cores or run it on a GPU.
        is_narrow = min(rows, cores()) <= 2 and "CPU" in self.choosing.compiler.device
        is_faster = is_narrow and embeds and size <= XNNPACK_MAX_WEIGHTS
        return agent.actor == "litert" or (agent.overlap and explore) or is_small or is_faster

    def _convolves(self) -> bool:
        return any(weight.ndim == 4 for weight in self.choosing.weights)

    def _training_embeds(self) -> bool:
        calls = self.choosing.agent.part_context.blueprint.rollout_length
        return calls >= (XNNPACK_MIN_CONVOLUTIONS if self._convolves() else XNNPACK_MIN_CALLS)


class _AnyRows:
    """Serves a user's calls, whose batches may have any size, with no compiling for each."""

    def __init__(self, acting: Acting, weights: np.ndarray, codec: Codec, explore: bool) -> None:
        self._litert = functools.partial(acting.in_litert, weights, codec, explore=explore)
        self._graph = functools.partial(acting.in_tensorflow, weights, codec, explore=explore)

    def __call__(
        self, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        if len(state) == 1:
            return self._one(observations, state, noise)
        if len(state) < SHORT_BATCH and isinstance(self._one, LiteRTActor):
            return in_pieces(self._one, observations, state, noise, 1)
        return self._many(observations, state, noise)

    @functools.cached_property
    def _one(self) -> Actor:
        return self._litert(1) or self._graph(1, xla=False)

    @functools.cached_property
    def _many(self) -> Actor:
        if piece := self._litert(PIECE_ROWS):
            return functools.partial(in_pieces, functools.partial(_padded, piece), rows=PIECE_ROWS)
        with contextlib.suppress(Exception):  # `choose` may need to know its batch size
            return self._graph(None, xla=False)
        return functools.partial(in_pieces, self._one, rows=1)


def _padded(
    actor: Actor, observations: Sequence[np.ndarray], state: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows: Any = np.arange(PIECE_ROWS) % len(state)
    codes, after = actor([block[rows] for block in observations], state[rows], noise[rows])
    return codes[: len(state)], after[: len(state)]
