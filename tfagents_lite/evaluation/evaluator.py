"""Measuring an agent without touching its training."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.acting.actors import Acting
from tfagents_lite.envs.maker import EnvMaker, discover_codec
from tfagents_lite.envs.separate import open_separate
from tfagents_lite.errors import EnvError
from tfagents_lite.evaluation.compiled import CompiledEvaluator, fitted
from tfagents_lite.evaluation.evaluating import check_opponent, play
from tfagents_lite.evaluation.playing import Episodes
from tfagents_lite.evaluation.scores import Evaluation
from tfagents_lite.spaces.observations import MASK_KEY, Codec
from tfagents_lite.spaces.sets import Outgrown
from tfagents_lite.system import seeding
from tfagents_lite.training.runtime import Runtime


class Evaluator:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._compiled = CompiledEvaluator(runtime)

    def evaluate(self, source: EnvMaker, episodes: Episodes, explore: bool) -> Evaluation:
        acting = self._runtime.acting
        check_opponent(episodes.opponent, source)
        if episodes.cases:
            source.require_options()
        if source.tensor_env:
            return self._compiled.evaluate(source, episodes, explore)
        with open_separate(self._runtime, source) as envs:
            codec = acting.codec
            if source is not self._runtime.maker:
                codec = fitted(acting, discover_codec(envs, 0), source.name)
            return play(
                episodes, envs, lambda size: _Player(acting, codec, size, explore), source.name
            )


class _Player:
    _actor: Any

    def __init__(self, acting: Acting, codec: Codec, size: int, explore: bool) -> None:
        self._acting, self._size, self._explore = acting, size, explore
        self._noise_size = acting.noise_size if explore else 0
        self._codec, self._blocks, self._weights = codec, codec.empty(size), acting.read_weights()
        self._widen(acting.codec.capacities)
        self._state = np.zeros((size, acting.agent.state_size), np.float32)

    def begin(self, seed: int) -> None:
        key, size = seeding.derive(seed, seeding.Stream.ACTING), self._size
        noise = seeding.HostNoise(key, 1, range(size), self._noise_size, size)
        self._noise = map(noise, itertools.count(0, size))
        self._state = np.zeros_like(self._state)

    def see(self, copy: int, observation: Any, info: Mapping[str, Any]) -> None:
        codec, rows = self._codec, self._rows[copy]
        is_in_info = codec.mask_source in ("info", "method")
        try:
            codec.write(rows, observation, info.get(MASK_KEY) if is_in_info else None)
        except Outgrown as error:
            self._widen(error.capacities)
            self.see(copy, observation, info)
            return
        if codec.float_width and (fault := codec.find_fault(rows[0][None])):
            raise EnvError(fault[1])

    def act(self) -> Sequence[Any]:
        if self._actor is None:
            self._actor = self._acting.at(self._codec.capacities).actor(self._size, self._explore)
            self._actor.set_weights(self._weights)
        codes, self._state = self._actor(self._blocks, self._state, next(self._noise)[0])
        return self._codec.actions.decode(codes)

    def _widen(self, capacities: Mapping[str, int]) -> None:
        old, self._codec = self._codec, self._codec.covering(capacities)
        self._blocks = self._codec.relay(self._blocks, old)
        self._rows = list(zip(*self._blocks, strict=True))
        self._actor = None
