"""The training loop, driven from outside: a caller's calls fill the rollouts."""

from __future__ import annotations

import contextlib
import copy
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from typing_extensions import Self

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.schedules import Schedule
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.training.adopting import can_add_masks
from tfagents_lite.training.hooks import Hooks
from tfagents_lite.training.loop import SLICE_SECONDS, Training
from tfagents_lite.training.rollouts import Rollouts
from tfagents_lite.training.runners import HostRunner
from tfagents_lite.training.runtime import Runtime
from tfagents_lite.training.sources.collector import Collector


class Caller(Rollouts):
    """Rollouts that a caller fills. It keeps their compiled code from one block to the next."""

    has_simulator = False

    def __init__(self, runtime: Runtime) -> None:
        self.latest = HostRunner(runtime)
        super().__init__(runtime, self.latest)


class Interaction:
    """What `agent.interact` returns. A call that raises can be made again, and counts once."""

    def __init__(
        self,
        caller: Caller,
        callbacks: Sequence[Hooks],
        log_dir: str | os.PathLike[str] | None,
        verbose: Any,
    ) -> None:
        self._caller, self._runtime = caller, caller.runtime
        if (n_envs := caller.runtime.plan.n_envs) != 1:
            raise SettingError(
                f"interact is one environment, and this agent has n_envs={n_envs}. Build it with "
                "n_envs=1 or on tfl.External, or save it and use tfl.load(path, n_envs=1)."
            )
        self._options = callbacks, log_dir, verbose
        self._is_open, self._revision = False, -1

    def __enter__(self) -> Self:
        block = self._session()
        block.__enter__()
        self._block = block
        return self

    def __exit__(self, *details: Any) -> None:
        self._block.__exit__(*details)

    def reset(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Start an episode, and get its first action. `info` may hold an "action_mask"."""
        checked = self._checked(info)
        if self._awaits_step:
            raise EnvError(
                "reset was called, but the episode has not ended. Report what the last action led "
                "to with loop.step(...), with truncated=True to cut the episode short."
            )
        self._prepare()
        self._runtime.codec.settle_on(observation)
        try:
            self._collector.start([(0, observation, checked)])
        except EnvError as error:
            is_pair = isinstance(observation, tuple) and isinstance(observation[-1], Mapping)
            hint = " Write loop.reset(*env.reset())." if is_pair and info is None else ""
            raise EnvError(f"{error}{hint}") from None
        self._is_running = True
        self._prepare()
        return self._answer()

    def step(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Report what the last action led to. Returns the next one, or None as the episode ends."""
        info, collector = self._checked(info), self._collector
        if self._owes_answer:
            if not collector.shows(observation, info, final=not self._is_running):
                raise EnvError(
                    "The last step was counted, but returned no action to report on. Repeat that "
                    "call to get one, or start a new episode with loop.reset(observation)."
                )
        elif self._is_running:
            with self._training.interrupts:
                self._add((observation, reward, terminated, truncated, info))
        else:
            raise EnvError(
                "step was called, but no episode is running. Start one with "
                "loop.reset(observation)."
            )
        self._prepare()
        return self._answer()

    @contextlib.contextmanager
    def _session(self) -> Iterator[None]:
        runtime = self._runtime
        training = Training(runtime, self._caller, math.inf, *self._options)
        training.info_search = self._info_search
        with training.session():
            self._training, self._awaits_step = training, False
            self._opened_at: int | None = None
            self._resume(runtime.recorder.unfinished)
            runtime.catch_up, self._is_open = self._catch_up, True
            try:
                self._prepare()
                yield
            finally:
                self._catch_up()
                runtime.leave_episodes()
                runtime.catch_up, self._is_open = None, False
                self._close_slice()

    def _resume(self, saved: Mapping[str, np.ndarray]) -> None:
        """Go on where the last block stopped, in this process or in the one that saved."""
        runtime = self._runtime
        self._collector = Collector(
            runtime.plan, None, runtime.acting.training_actor(runtime.codec, 1)
        )
        self._collector.clear(runtime.steps)
        self._is_running = self._owes_answer = False
        self._remaining = 0  # rollouts in this slice
        if saved and self._collector.resume(saved):
            self._is_running, self._owes_answer = saved["stage"].tolist()
            if "outdated" in saved:
                self._collector.forget()
        elif saved and (lost := len(saved["rows/0"]) - 1):
            runtime.warn(f"The last {lost} steps are dropped.", "Rollouts have changed shape.")

    def _info_search(self) -> tuple[set[str], set[str]]:
        return self._collector.measures.missing, self._collector.measures.offered

    def _widen(self) -> None:
        """Follow the collector, if it has met a set that needs more capacity."""
        if self._runtime.codec.sets:
            self._runtime.widen(self._collector.plan.layout)

    def _catch_up(self) -> None:
        self._widen()
        self._training.digest()
        stage = np.array([self._is_running, self._owes_answer])
        self._runtime.recorder.unfinished = {**self._collector.unfinished(), "stage": stage}

    def _checked(self, info: Any) -> Mapping[str, Any]:
        if not self._is_open:
            raise EnvError("reset and step work only inside `with agent.interact() as loop:`.")
        if info is None:
            return {}
        if type(info) is not dict and not isinstance(info, Mapping):
            raise self._collector.fault(0, f"info must be a dict or None, but is {info!r:.80}")
        if info.get(MASK_KEY) is not None and not self._runtime.codec.mask_source:
            if self._is_running or self._collector.filled or not can_add_masks(self._runtime):
                raise EnvError(
                    "info holds an action_mask, but this agent began without masks. Give one from "
                    "its very first reset on, or build it on External(..., action_masks=True)."
                )
            self._runtime.lay_out(self._runtime.codec.resized({}, add_masks=True))
            self._resume({})
        return info

    def _prepare(self) -> None:
        """At the end of a slice, or after `configure`: report, and take up what has changed."""
        caller, runtime = self._caller, self._runtime
        self._widen()
        if self._remaining > 0 and self._revision == runtime.revision:
            return
        self._close_slice()
        self._remaining, self._revision = self._training.open_slice(), runtime.revision
        self._actor = self._collector.actor = runtime.acting.training_actor(runtime.codec, 1)
        self._actor.set_weights(caller.latest.weights())
        self._collector.renew(runtime.plan)
        self._opened_at, self._deadline = runtime.steps, time.monotonic() + 2 * SLICE_SECONDS

    def _close_slice(self) -> None:
        opened_at, self._opened_at = self._opened_at, None
        if opened_at is not None and opened_at < self._runtime.steps:
            self._training.close_slice()

    def _add(self, result: tuple[Any, ...]) -> None:
        collector, measures = self._collector, self._collector.measures
        before = copy.deepcopy(measures) if collector.plan.layout.info_keys else measures
        try:
            self._is_running = not collector.add([result])
        except EnvError:
            collector.measures = before
            raise
        # From here on the step has counted, whatever learning or a callback may raise.
        self._owes_answer, self._awaits_step = True, False
        if collector.filled == collector.plan.length:
            self._learn()

    def _learn(self) -> None:
        caller, runtime, collector = self._caller, self._runtime, self._collector
        try:
            self._widen()
            if self._revision != runtime.revision:
                caller.refresh()
                self._remaining = 0
            weights = caller.latest.learn(collector.rows(), self._training.interrupts)
            self._actor.set_weights(weights)
        except BaseException:
            collector.forget()
            raise
        finally:
            # The caller may save at any time, which must not take a schedule's work for its own.
            if isinstance(runtime.context.settings["learning_rate"], Schedule):
                runtime.note_rate()
        collector.clear(runtime.steps)
        self._remaining = self._remaining - 1 if time.monotonic() < self._deadline else 0

    def _answer(self) -> Any:
        action = self._collector.choose()[0] if self._is_running else None
        self._owes_answer, self._awaits_step = False, self._is_running
        return action
