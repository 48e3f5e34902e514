"""The training loop, driven from outside: a caller's calls fill the rollouts."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from typing_extensions import Self

from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.schedules import Schedule
from tfagents_lite.sources.external import ExternalMaker, Feed
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.training.callback import Callback
from tfagents_lite.training.loop import SLICE_SECONDS, Training
from tfagents_lite.training.runners import HostRunner
from tfagents_lite.training.runtime import Runtime


class Caller:
    """What lasts from one `interact` block to the next: compiled code and an unfinished rollout."""

    feed: Feed
    runner: HostRunner

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.generation = runtime, -1
        self.left_at = (-1, -1)

    @property
    def position(self) -> tuple[int, int]:
        return self.runtime.steps, self.runtime.detours

    def refresh(self) -> None:
        runtime = self.runtime
        runtime.refresh()
        if self.generation == runtime.generation:
            return
        if self.generation < 0 or self.feed.plan.layout is not runtime.plan.layout:
            self.feed = Feed(runtime.plan)
        self.feed.renew(runtime.plan)
        runtime.train_step.guard(runtime.context.state())
        parts: tuple[Any, Any, Any] = runtime.plan, runtime.source, runtime.train_step
        modes = False, not runtime.context.calls_python
        self.runner = HostRunner(*parts, runtime.acting, runtime.recorder, *modes)
        self.generation = runtime.generation


def can_add_masks(runtime: Runtime) -> bool:
    is_new = not runtime.steps and not runtime.codec.mask_source
    return is_new and isinstance(runtime.maker, ExternalMaker)


class Interaction:
    """What `agent.interact` returns. A call that is refused can be made again, corrected."""

    def __init__(
        self,
        caller: Caller,
        callbacks: Sequence[Callback],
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
        self._block: Any = None
        self._is_open = False

    def __enter__(self) -> Self:
        block = self._session()
        block.__enter__()
        self._block = block
        return self

    def __exit__(self, *details: Any) -> None:
        self._block.__exit__(*details)

    def reset(self, observation: Any, info: Mapping[str, Any] | None = None) -> Any:
        """Start an episode, and get its first action. `info` may hold an "action_mask"."""
        self._require_open()
        if self._awaits_step:
            raise EnvError(
                "reset was called, but the episode has not ended. Report what the last action led "
                "to with loop.step(...), with truncated=True to cut the episode short."
            )
        runtime, has_mask = self._runtime, isinstance(info, Mapping) and MASK_KEY in info
        if has_mask and can_add_masks(runtime) and not self._caller.feed.filled:
            runtime.add_masks()
        self._prepare()
        try:
            self._caller.feed.begin(observation, info)
        except EnvError as error:
            is_pair = isinstance(observation, tuple) and isinstance(observation[-1], Mapping)
            hint = ". Write loop.reset(*env.reset())" if is_pair and info is None else ""
            raise self._fault(f"after reset, {error}{hint}") from None
        return self._choose()

    def step(
        self,
        observation: Any,
        reward: float,
        terminated: bool = False,
        truncated: bool = False,
        info: Mapping[str, Any] | None = None,
    ) -> Any:
        """Report what the last action led to. Returns the next one, or None as the episode ends."""
        self._require_open()
        feed = self._caller.feed
        if not feed.is_running:
            raise EnvError(
                "step was called, but no episode is running. Start one with "
                "loop.reset(observation)."
            )
        with self._training.interrupts:
            try:
                feed.add(observation, reward, terminated, truncated, info)
            except EnvError as error:
                raise self._fault(error) from None
            self._awaits_step = False  # if the rest fails, the caller has no action to report on
            if feed.filled == feed.plan.length:
                self._learn(feed)
        self._prepare()
        return self._choose() if feed.is_running else None

    @contextlib.contextmanager
    def _session(self) -> Iterator[None]:
        caller, runtime = self._caller, self._runtime
        training = Training(runtime, None, *self._options)
        training.info_search = lambda: (caller.feed.measures.missing, caller.feed.measures.offered)
        with training.session(caller.refresh):
            if caller.left_at != caller.position:
                caller.feed.forget()
            self._training, self._awaits_step = training, False
            self._opened_at: int | None = None
            self._remaining = 0  # rollouts in this slice
            runtime.catch_up, self._is_open = training.digest, True
            try:
                self._prepare()
                yield
            finally:
                runtime.leave_episodes()
                runtime.catch_up, self._is_open, caller.left_at = None, False, caller.position
                self._close_slice()

    def _require_open(self) -> None:
        if not self._is_open:
            raise EnvError("reset and step work only inside `with agent.interact() as loop:`.")

    def _prepare(self) -> None:
        """At the end of a slice, or after `configure`: report, and take up what has changed."""
        caller, runtime = self._caller, self._runtime
        if self._remaining > 0 and caller.generation == runtime.generation:
            return
        self._close_slice()
        caller.refresh()
        self._actor = runtime.acting.actor(1, explore=True)
        self._actor.set_weights(caller.runner.weights())
        self._remaining = self._training.open_slice(caller.runner.capacity)
        self._opened_at, self._deadline = runtime.steps, time.monotonic() + 2 * SLICE_SECONDS

    def _close_slice(self) -> None:
        opened_at, self._opened_at = self._opened_at, None
        if opened_at is not None and opened_at < self._runtime.steps:
            self._training.close_slice()

    def _learn(self, feed: Feed) -> None:
        caller, runtime = self._caller, self._runtime
        try:
            if caller.generation != runtime.generation:
                caller.refresh()
                self._remaining = 0
            self._actor.set_weights(caller.runner.learn(feed.rows, self._training.interrupts))
        except BaseException:
            feed.forget()
            raise
        finally:
            # The caller may save at any time, which must not take a schedule's work for its own.
            if isinstance(runtime.context.values["learning_rate"], Schedule):
                runtime.note_rate()
        feed.filled = 0
        self._remaining = self._remaining - 1 if time.monotonic() < self._deadline else 0

    def _choose(self) -> Any:
        action = self._caller.feed.choose(self._actor, self._runtime.steps)
        self._awaits_step = True
        return action

    def _fault(self, problem: Any) -> EnvError:
        runtime = self._runtime
        return runtime.plan.fault(0, runtime.steps + self._caller.feed.filled + 1, problem)
