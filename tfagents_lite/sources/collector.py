"""The one loop over Gymnasium environments. It needs no TensorFlow, so workers run it too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.layout import INFO, Plan
from tfagents_lite.envs.batches import Batch, Start
from tfagents_lite.envs.info import ABSENT, LARGEST, Measures, number
from tfagents_lite.errors import EnvError
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.system import seeding

# (observation blocks, state, noise) -> (action codes, state)
Actor = Callable[[Sequence[np.ndarray], np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
# Flagged as a termination too, so that no return and no recurrent state passes through it.
_RESET_STEP = (0.0, True, False, False)


class Collector:
    """A NumPy call costs a tenth of a CartPole step, so the loop makes few and defers the rest."""

    def __init__(self, plan: Plan, envs: Batch, actor: Actor) -> None:
        self._plan, self._envs, self.actor = plan, envs, actor
        layout, size = plan.layout, len(plan.copies)
        self._codec = codec = layout.codec
        self.renew(plan)
        self._rows = layout.empty(plan.length, size)
        self._current = codec.empty(size)
        self._current_rows = list(zip(*self._current, strict=True))
        self._before, self._after = (
            list(zip(layout.observations(self._rows, following), self._current, strict=True))
            for following in (False, True)
        )
        self._actions = self._rows[0][..., layout.action]
        self._outcomes = self._rows[0][..., layout.outcome]
        # Where any finite value will do, summing a few of them in Python is the quickest check.
        is_free = (codec.low == -LARGEST).all() and 0 < size * codec.float_width <= 128
        self._summed = self._current[0].reshape(-1) if is_free else None
        self._state = np.zeros((size, layout.state_size), np.float32)
        self._starting = set(range(size))
        self._resetting: set[int] = set()
        self._step = 0
        self.measures = Measures(layout.info_keys, size)

    def renew(self, plan: Plan) -> None:
        """Take a plan that differs in its noise alone."""
        key = seeding.derive(plan.seed, seeding.Stream.ACTING)
        self._noise = seeding.HostNoise(key, plan.length, plan.copies, plan.noise_size, plan.n_envs)

    def collect(self, steps: int, restart: bool) -> list[np.ndarray]:
        """The next rollout, after `steps` in all. The arrays are reused by the next call."""
        plan = self._plan
        self._step = steps
        if restart:
            path = (plan.seed, seeding.Stream.ENVIRONMENTS)
            seeds = [seeding.derive(*path, copy, steps) % 2**31 for copy in plan.copies]
            if self._codec.float_width:  # what a player who has not joined yet is shown
                self._current[0][:] = 0
                self._current[0][:, self._codec.mask_columns] = 1
            self._resetting = set(range(len(seeds))) - self._begin(self._envs.reset(seeds))
            self.measures.restart()
            self._state[:], self._starting = 0, set(range(len(plan.copies)))
        outcomes: list[float] = []
        for t, noise in enumerate(self._noise(steps)):
            for rows, block in self._before:
                rows[t] = block
            if self._state.size:
                self._rows[0][t, :, plan.layout.state] = self._state
            codes, self._state = self.actor(self._current, self._state, noise)
            self._actions[t] = codes
            self._advance(t, self._codec.actions.decode(codes), outcomes)
            self._step += plan.n_envs
        self._outcomes[..., :INFO].flat[:] = outcomes
        return self._rows

    def _advance(self, t: int, actions: Sequence[Any], outcomes: list[float]) -> None:
        write, masked, targets = self._codec.write, self._codec.mask_source, self._current_rows
        starting, resetting, ended, i = self._starting, self._resetting, [], 0
        measures = self.measures if self._plan.layout.info_keys else None
        try:
            for observation, reward, terminated, truncated, info in self._envs.step(actions):
                if not isinstance(reward, float) or not abs(reward) <= LARGEST:
                    reward = number("reward", reward)
                if type(terminated) is not bool or type(truncated) is not bool:
                    terminated = bool(number("terminated", terminated))
                    truncated = bool(number("truncated", truncated))
                done = terminated or truncated
                if observation is not ABSENT:
                    write(targets[i], observation, self._mask(info) if masked else None, done)
                if done:
                    ended.append(i)
                if i in resetting:
                    outcomes += (*_RESET_STEP, i in starting)
                else:
                    if measures and (done or measures.reads_every_step):
                        measures.add(i, info, done)
                        if done:
                            self._outcomes[t, i, INFO:] = measures.take(i)
                    outcomes += (reward, terminated, done and not terminated, True, i in starting)
                i += 1
        except EnvError as error:
            raise self._fault(i, error) from None
        self._check_values()
        for rows, block in self._after:
            rows[t] = block
        self._starting = {*ended, *resetting}
        if self._starting:
            if self._state.size:
                self._state[list(self._starting)] = 0
            self._resetting = set(ended) - self._begin(self._envs.restart(ended) if ended else ())

    def _begin(self, starts: Iterable[Start]) -> set[int]:
        begun = set()
        for i, observation, info in starts:
            try:
                self._codec.write(self._current_rows[i], observation, self._mask(info))
            except EnvError as error:
                raise self._fault(i, f"after reset, {error}") from None
            begun.add(i)
        self._check_values("after reset, ")
        return begun

    def _check_values(self, when: str = "") -> None:
        if self._summed is not None and math.isfinite(sum(self._summed.tolist())):
            return
        if self._codec.float_width and (fault := self._codec.find_fault(self._current[0])):
            raise self._fault(fault[0], when + fault[1])

    def _mask(self, info: Mapping[str, Any]) -> Any:
        return info.get(MASK_KEY) if self._codec.mask_source in ("info", "method") else None

    def _fault(self, i: int, problem: Any) -> EnvError:
        copy = self._plan.copies[i]
        return self._plan.fault(copy, self._step + copy + 1, problem)
