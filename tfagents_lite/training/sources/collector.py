"""From environments' steps to rollouts. It needs no TensorFlow, so workers run it too."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tfagents_lite.data.layout import INFO, SIBLINGS, TRUNCATED, Plan
from tfagents_lite.envs.batches import EnvList, Start
from tfagents_lite.envs.info import ABSENT, LARGEST, Measures, cost_of, number
from tfagents_lite.envs.luck import SharedLuck
from tfagents_lite.errors import EnvError
from tfagents_lite.policies.policy import Actor
from tfagents_lite.spaces.observations import MASK_KEY
from tfagents_lite.spaces.sets import Outgrown
from tfagents_lite.system import seeding
from tfagents_lite.training.sources.following import Following

# Flagged as a termination too, so that no return and no recurrent state passes through it.
_RESET_STEP = (0.0, True, False, False)


class Collector:
    """`collect` steps a batch of `envs`. Without one, its owner calls `start`, `choose` and `add`.

    A NumPy call costs a tenth of a CartPole step, so the loop makes few and defers the rest.
    A set that does not fit widens `plan`, and leaves no `actor` until the owner gives a wider one.
    """

    def __init__(self, plan: Plan, envs: Any, actor: Actor) -> None:
        self.plan, self._envs = plan, envs
        self.actor: Actor | None = actor
        layout, size = plan.layout, len(plan.copies)
        self._hold(layout.empty(plan.length, size), layout.codec.empty(size))
        self._following = Following(plan) if plan.rule else None
        self.renew(plan)
        self._state = np.zeros((size, layout.state_size), np.float32)
        self._starting = set(range(size))
        self._resetting: set[int] = set()
        self._flags: list[float] = []  # the outcomes that are not in the rows yet
        self.steps = self.filled = 0  # before this rollout, and of each copy in it
        self.measures = Measures(layout.info_keys, size)
        self._luck = None
        if plan.shares_luck and isinstance(envs, EnvList):
            self._luck = SharedLuck(envs.envs, [c // SIBLINGS for c in plan.copies], plan.seed)

    def _hold(self, rows: list[np.ndarray], current: tuple[np.ndarray, ...]) -> None:
        layout = self.plan.layout
        self._rows, self._current, self._codec = rows, current, layout.codec
        self._current_rows = list(zip(*self._current, strict=True))
        self._before, self._after = (
            list(zip(layout.observations(self._rows, following), self._current, strict=True))
            for following in (False, True)
        )
        self._actions = self._rows[0][..., layout.action]
        self._costs = self._rows[0][..., layout.costs]
        self._outcomes = self._rows[0][..., layout.outcome]

    def renew(self, plan: Plan) -> None:
        """Take a plan that differs in its noise, or in its sets' capacities, which never shrink."""
        old, self.plan = self.plan.layout, plan.covering(self._codec.capacities)
        if (layout := self.plan.layout).codec.capacities != old.codec.capacities:
            self._hold(layout.relay(self._rows, old), layout.codec.relay(self._current, old.codec))
        key = seeding.derive(plan.seed, seeding.Stream.ACTING)
        self._noise = seeding.HostNoise(key, plan.length, plan.copies, plan.noise_size, plan.n_envs)
        if self._following:
            self._following.radius = plan.radius

    def collect(self, steps: int, restart: bool) -> list[np.ndarray] | None:
        """Begin the rollout after `steps` in all, and `proceed`."""
        self.clear(steps)
        if restart:
            if self._codec.float_width:  # what a player who has not joined yet is shown
                self._current[0][:] = 0
                self._current[0][:, self._codec.mask_columns] = 1
            self.start(self._reset(self._seeds(steps), steps))
        return self.proceed()

    def proceed(self) -> list[np.ndarray] | None:
        """The rollout, whose arrays the next one reuses; or None, for want of an actor."""
        envs = self._envs
        for noise in self._noise(self.steps)[self.filled :]:
            if self.actor is None:
                return None
            if ended := self.add(envs.step(self.choose(noise))):
                self._resetting -= self._begin(self._restart(ended))
        return self.rows()

    def clear(self, steps: int) -> None:
        """Begin the rollout that follows `steps`."""
        self.steps, self.filled, self._flags = steps, 0, []
        if self._following:
            self._following.clear(steps)

    def rows(self) -> list[np.ndarray]:
        self._outcomes[: self.filled, :, :INFO].flat[:] = self._flags
        return self._rows

    def start(self, starts: Iterable[Start]) -> None:
        """Begin a new episode in every copy. One that is open in this rollout is truncated."""
        everyone = set(range(len(self.plan.copies)))
        self._resetting = everyone - self._begin(starts)
        for i in everyone - self._starting if self.filled else ():
            self._flags[(i - len(everyone)) * INFO + TRUNCATED] = True
            self._outcomes[self.filled - 1, i, INFO:] = math.nan
        self.measures.restart()
        self._state[:], self._starting = 0, everyone

    def restart_first(self, steps: int) -> None:
        """Start a new episode in the first of a list of environments, which was lent out."""
        self._begin(self._reset(self._seeds(steps)[:1], steps))
        self.measures.take(0)
        self._state[0] = 0
        self._starting.add(0)

    def choose(self, noise: np.ndarray | None = None) -> Sequence[Any]:
        """The actions for the current observations."""
        t = self.filled
        for rows, block in self._before:
            rows[t] = block
        noise = self._noise(self.steps)[t] if noise is None else noise
        assert self.actor
        codes, state = self.actor(self._current, self._state, noise)
        if state.size:  # copied, since evaluation may use the actor and with it these arrays
            self._rows[0][t, :, self.plan.layout.state] = self._state
            self._state[:] = state
        self._actions[t] = codes
        if self._following:
            return self._following.actions(self._codec, self._current[0], codes)
        return self._codec.actions.decode(codes)

    def add(self, results: Iterable[Any]) -> list[int]:
        """What each action led to. Returns the copies whose episodes have ended."""
        write, masked, t = self._write, self._codec.mask_source, self.filled
        outcomes: list[float] = []
        starting, resetting, ended, i = self._starting, self._resetting, [], 0
        measures = self.measures if self.plan.layout.info_keys else None
        try:
            for observation, reward, terminated, truncated, info in results:
                if not isinstance(reward, float) or not abs(reward) <= LARGEST:
                    reward = number("reward", reward)
                if type(terminated) is not bool or type(truncated) is not bool:
                    terminated = bool(number("terminated", terminated))
                    truncated = bool(number("truncated", truncated))
                done = terminated or truncated
                if observation is not ABSENT:
                    write(i, observation, self._mask(info) if masked else None, done)
                if self._following:
                    info = self._follow(i, t + 1, observation, info, i in resetting, done)
                if done:
                    ended.append(i)
                if i in resetting:
                    outcomes += (*_RESET_STEP, i in starting)
                    self._costs[t, i] = 0
                else:
                    if measures and (done or measures.reads_every_step):
                        measures.add(i, info, done)
                        if keys := self.plan.layout.cost_keys:
                            self._costs[t, i] = [cost_of(info, key) for key in keys]
                        if done:
                            self._outcomes[t, i, INFO:] = measures.take(i)
                    outcomes += (reward, terminated, done and not terminated, True, i in starting)
                i += 1
        except EnvError as error:
            raise self.fault(i, error) from None
        self._check_values()
        for rows, block in self._after:
            rows[t] = block
        self._flags += outcomes
        self.filled = t + 1
        if ended or starting or resetting:
            self._starting, self._resetting = {*ended, *resetting}, {*ended}
            if self._state.size:
                self._state[list(self._starting)] = 0
        return ended

    def forget(self) -> None:
        """Drop the unfinished rollout but for an action under way, which then continues nothing."""
        for rows in self._rows:
            rows[0] = rows[self.filled % len(rows)]
        self.filled, self._flags, self._starting = 0, [], {0}

    def unfinished(self) -> dict[str, np.ndarray]:
        """What `resume` needs of a single copy."""
        totals, keys = self.measures._totals[0], self.plan.layout.info_keys
        measures = [(*totals.get(key, (0, 0)), key in self.measures.missing) for key in keys]
        return {
            **{f"rows/{i}": rows[: self.filled + 1] for i, rows in enumerate(self.rows())},
            **{f"current/{i}": block for i, block in enumerate(self._current)},
            "state": self._state,
            "measures": np.reshape(measures, (1, -1)),
            "first": np.array(0 in self._starting),
        }

    def resume(self, saved: Mapping[str, np.ndarray]) -> bool:
        """False, with nothing changed, if the rollouts have another shape by now."""
        own, count = self.unfinished(), len(saved["rows/0"])
        if count > self.plan.length or any(
            name not in saved or saved[name].shape[1:] != own[name].shape[1:] for name in own
        ):
            return False
        for i, rows in enumerate(self._rows):
            rows[:count] = saved[f"rows/{i}"]
        for i, block in enumerate(self._current):
            block[:] = saved[f"current/{i}"]
        if self._following:
            self._following.resume(self._codec, self._current[0])
        self.filled, self._flags = count - 1, self._outcomes[: count - 1, :, :INFO].ravel().tolist()
        self._state[:], self._starting = saved["state"], {0} if saved["first"] else set()
        measures = zip(self.plan.layout.info_keys, saved["measures"].reshape(-1, 3), strict=True)
        for key, (total, steps, is_missing) in measures:
            self.measures._totals[0].update({key: (total, steps)} if steps else {})
            self.measures.missing -= set() if is_missing else {key}
        return True

    def shows(self, observation: Any, info: Mapping[str, Any], final: bool) -> bool:
        """Whether this is the latest observation of a single copy."""
        rows = [block[0] for block in self._codec.empty(1)]
        self._codec.write(rows, observation, self._mask(info), final)
        if advice := self._codec.advice:
            rows[0][advice.columns] = self._current[0][0, advice.columns]
        return all(map(np.array_equal, rows, self._current_rows[0]))

    def _seeds(self, steps: int) -> list[int]:
        path = (self.plan.seed, seeding.Stream.ENVIRONMENTS)
        return [seeding.derive(*path, copy, steps) % 2**31 for copy in self.plan.copies]

    def _reset(self, seeds: Sequence[int], steps: int) -> Iterable[Start]:
        starts = self._envs.reset(seeds)
        return self._luck.around(starts, range(len(seeds)), steps, seeds) if self._luck else starts

    def _restart(self, ended: Sequence[int]) -> Iterable[Start]:
        starts, steps = self._envs.restart(ended), self.steps + self.filled * self.plan.n_envs
        return self._luck.around(starts, ended, steps) if self._luck else starts

    def _begin(self, starts: Iterable[Start]) -> set[int]:
        begun = set()
        for i, observation, info in starts:
            try:
                self._write(i, observation, self._mask(info), False)
                if self._following:
                    self._follow(i, self.filled, observation, info, True, False)
            except EnvError as error:
                raise self.fault(i, f"after reset, {error}") from None
            begun.add(i)
        self._check_values("after reset, ")
        return begun

    def _write(self, i: int, observation: Any, mask: Any, final: bool) -> None:
        try:
            self._codec.write(self._current_rows[i], observation, mask, final)
        except Outgrown as error:
            self.renew(self.plan.covering(error.capacities))
            self.actor = None
            self._write(i, observation, mask, final)

    def _follow(
        self, i: int, time: int, observation: Any, info: Any, is_first: bool, is_last: bool
    ) -> Mapping[str, Any]:
        """Add the baseline's advice to a row, and to `info` what the history records of it."""
        following, codec, floats = self._following, self._codec, self._current_rows[i][0]
        assert following
        if is_last or observation is ABSENT:
            following.see_last(codec, floats, i)
        elif fault := codec.find_fault(floats[None]):  # which the rule must not be blamed for
            raise EnvError(fault[1])
        else:
            following.see(codec, floats, i, time, (observation, info or {}), is_first)
        return following.measured(i, info)

    def _check_values(self, when: str = "") -> None:
        if self._codec.float_width and (fault := self._codec.find_fault(self._current[0])):
            raise self.fault(fault[0], when + fault[1])

    def _mask(self, info: Mapping[str, Any]) -> Any:
        return info.get(MASK_KEY) if self._codec.mask_source in ("info", "method") else None

    def fault(self, i: int, problem: Any) -> EnvError:
        copy, before = self.plan.copies[i], self.steps + self.filled * self.plan.n_envs
        return self.plan.fault(copy, before + copy + 1, problem)
