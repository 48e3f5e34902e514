"""Replay as an agent uses it: store a rollout, and update from samples."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops import Random, loops
from tfagents_lite.parts.narrowing import narrowly
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.replay import frames, sequences
from tfagents_lite.parts.replay.batch import Batch
from tfagents_lite.parts.replay.hindsight import Hindsight
from tfagents_lite.parts.replay.priorities import Priorities
from tfagents_lite.parts.replay.ring import REWARD, TERMINATED, VALID, Places, Ring
from tfagents_lite.parts.state import Kind, variable
from tfagents_lite.schedules import Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.system.limits import require_memory

HINDSIGHT_SHARE = 0.8
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly between whole numbers


def _share(value: Any) -> Any:
    return bool(value) if isinstance(value, bool | np.bool_) else checks.number(0, 1)(value)


class Replay(Part):
    """Stored steps, sampled as n-step windows.

    `sequences` is a `Sequences`, or any function that gives a length and a burn-in. With it, replay
    keeps the policy's state and samples runs of steps, over whose observations `forward` unrolls a
    recurrent model.
    """

    kind = Kind.REPLAY
    batch_size: int = setting(default=64, help="transitions per update", check=checks.integer())
    buffer_size: int = setting(
        default=100_000, help="rows of replay, over all environments", check=checks.integer()
    )
    learning_starts: int = setting(
        default=1000,
        help="steps in replay before the first update",
        check=checks.integer(0),
        count=True,
    )
    train_every: int = setting(
        default=4,
        help="steps of each environment between rounds of updates",
        check=checks.integer(),
    )
    updates_per_train: int = setting(
        default=1, help="updates in each of those rounds", check=checks.integer(), count=True
    )
    update_boost: float | Schedule | None = setting(
        default=None,
        help="multiplies the updates, and divides n_step, to make the most of few steps",
        check=checks.optional(checks.rate()),
    )
    steps_per_call: int | None = setting(
        default=None,
        help="the rounds of up to this many steps are made together, which is faster",
        check=checks.optional(checks.integer()),
    )
    n_step: int = setting(
        default=1,
        help="rewards in a target before it bootstraps",
        check=checks.integer(),
        search=[1, 3, 5, 8],
    )
    prioritized: bool = setting(
        default=False,
        help="replay transitions with large errors more often",
        check=checks.flag,
    )
    priority_alpha: float = setting(
        default=0.6,
        help="priority is the error to this power",
        check=checks.number(0, 1),
        needs="prioritized",
    )
    priority_beta: float | Schedule = setting(
        default=Linear(0.4, 1.0, 100_000),
        help="how fully weights undo the sampling bias",
        check=checks.rate(1),
        needs="prioritized",
    )
    hindsight: bool | float = setting(
        default=False,
        help="the share of samples whose goal becomes one that was reached later; True is 0.8",
        check=_share,
        live="value",
    )
    stacked_frames: bool | None = setting(
        default=None,
        help="store each frame of a stacked observation once; None goes by its shape",
        check=checks.optional(checks.flag),
    )

    def __init__(
        self, agent: Owner, sequences: Callable[[], tuple[int, int]] | None = None, **settings: Any
    ) -> None:
        super().__init__(agent, **settings)
        context, self._sequences = self.part_context, sequences
        stack, wanted = frames.stack_size(context.codec), self.stacked_frames
        if wanted is None:
            wanted = context.settings.meanings.setdefault("stacked_frames", bool(stack))
        if wanted and not (stack := stack or frames.stack_size(context.codec, sure=True)):
            raise SettingError("stacked_frames needs one uint8 field, with the frames first.")
        n_envs = context.settings["n_envs"]
        sets_pace = "train_every" in {*context.settings, *settings}
        self.round_length = self.train_every if sets_pace else getattr(agent, "rollout_length", 32)
        together = min(self.steps_per_call or 1, self.buffer_size // 8)
        self._rounds = max(together // (self.round_length * n_envs), 1)
        self.rollout_length = self.round_length * self._rounds
        sizes = agent.state_size if sequences else 0, stack * wanted, self.rollout_length
        self._ring = Ring(context.codec, n_envs, self.buffer_size, *sizes, len(context.cost_keys))
        self._added = variable(dtype=tf.int64)
        self._priorities = Priorities(self._ring.size) if self.prioritized else None
        if self.hindsight and sequences:
            raise SettingError("Use hindsight or recurrent, not both: a run has no one goal.")
        self._hindsight = Hindsight(context, self._ring) if self.hindsight else None
        self.calls_python = bool(self._hindsight and self._hindsight.calls_python)

    def named_state(self) -> Mapping[str, Any]:
        own = {"added": self._added, "priorities": self._priorities, "hindsight": self._hindsight}
        return {**self._ring.named_state(), **own}

    def check_settings(self, given: Collection[str]) -> None:
        width = 2 * self.part_context.encoder.width + 4 * (self.n_step + 1)
        what = f"A batch of {self.batch_size:,} transitions"
        require_memory(4 * width * self.batch_size, what, "Lower batch_size.")
        is_given = "n_step" in {*given, *vars(self)}  # a default gives way to a small buffer
        least = (2 * self.rollout_length + (self.n_step if is_given else 1) + 1) * self._ring.n_envs
        if self.buffer_size < least:
            raise SettingError(
                f"buffer_size={self.buffer_size:,} is too small for these n_envs, train_every and "
                f"n_step; it needs at least {least:,}."
            )

    def add(self, rollout: Rollout) -> None:
        """Store a rollout."""
        self.compiled(self._add)(rollout)

    def repeat(self, update: Callable[[Batch], loops.Metrics], count: Any = None) -> loops.Metrics:
        """Once `learning_starts` steps are stored, `update` from `count` batches a round.

        That is `updates_per_train` by default. Returns the mean of its metrics.
        """
        if count is None:
            count = 1 if self._equals("updates_per_train", 1) else self.updates_per_train
        if self._rounds > 1 or not self._equals("update_boost", None):
            count = tf.cast(count, tf.float32) * self._rounds * self._boost()
        due = self._due(count)
        # A loop copies the weights on entry; a branch would copy the priorities instead.
        is_once = isinstance(count, int) and count == 1 and not self._priorities
        learn = functools.partial(narrowly, self.part_context, self.compiled(update))
        return loops.repeat(lambda _: learn(self.sample()), due > 0 if is_once else due)

    def sample(self) -> Batch:
        """One batch. Replay holds raw rewards, so that old ones are scaled like new ones."""
        starts, weights, steps, picked = self.compiled(self._draw)()
        if self._hindsight:
            weights, steps = self._hindsight.judge(picked, weights, steps)
        batch = self.compiled(self._read)(starts, weights, steps, picked)
        return (
            sequences.unrolled(batch, self._ring, starts, *self._sequences())
            if self._sequences
            else batch
        )

    def prioritize(self, batch: Batch, errors: tf.Tensor) -> None:
        """With `prioritized`, sample these transitions by the size of `errors` from now on."""
        if self._priorities and batch.rows is not None:
            priorities = (tf.abs(errors) + 1e-6) ** self.priority_alpha
            self._priorities.set(batch.rows, tf.where(batch.weights > 0, priorities, 0.0))

    def warnings(self) -> Iterator[tuple[str, str]]:
        yield from self._hindsight.warnings() if self._hindsight else ()
        if self._ring.frames:
            oldest, end = (np.array(x) for x in self._ring.span(tf.range(self._ring.n_envs)))
            if ((oldest > 0) & (end - oldest < 0.6 * self._ring.length)).all():
                yield (
                    "Replay holds far fewer steps than buffer_size.",
                    "It stores observations of this shape frame by frame, but these seldom "
                    "continue one another. Pass stacked_frames=False.",
                )

    def spare(self, agent: Owner, rows: int, **settings: Any) -> Replay:
        """Another, for a data set, which is no part of the agent. It gives single steps, evenly.

        Longer windows would give the value of the logged behaviour, and not of a better one.
        """
        own: dict[str, Any] = {
            name: x for name, x in vars(self).items() if name in {"batch_size", "hindsight"}
        }
        own.update(buffer_size=rows, n_step=1, prioritized=False, stacked_frames=False, **settings)
        own.update(train_every=self.round_length, steps_per_call=None, update_boost=None)
        spare = Replay(agent, self._sequences, **own)
        self.part_context.parts.remove(spare)
        return spare

    def longest_rollout(self) -> int:
        """That `add` can take at once."""
        usual = self.rollout_length
        return usual if self._ring.frames else max(min(self._ring.length // 4, 256), usual)

    def steps_until_learning(self) -> int:
        per_rollout = self.rollout_length * self._ring.n_envs
        missing = self.learning_starts - int(self._added)
        return max(0, math.ceil(missing / per_rollout) * per_rollout)

    @property
    def _window(self) -> int:
        return max(min(self.n_step, self._ring.length - 2 * self.rollout_length - 1), 1)

    def _boost(self) -> Any:
        # Haste would only undo a skill that came from a data set.
        is_plain = self._equals("update_boost", None) or self.part_context.is_skilled
        return 1.0 if is_plain else self.part_context.current(self.update_boost)

    def _due(self, count: Any) -> tf.Tensor:
        """How many of `count` updates to make.

        A replay that has lost its steps holds few, and all alike, and to fit those would undo the
        skill. So each is replayed no more often than it would be among the lost ones.
        """
        added = tf.cast(self._added, tf.float64)
        wanted = tf.clip_by_value(self.part_context.steps.value, 1, self._ring.size)
        share = tf.minimum(added / tf.cast(wanted, tf.float64), 1.0)
        rounding = added / (self.rollout_length * self._ring.n_envs) * _GOLDEN % 1.0
        due = tf.cast(tf.cast(count, tf.float64) * share + rounding, tf.int32)
        return tf.where(self._added >= self.learning_starts, due, 0)

    def _relay(self, codec: Any, old: Any) -> None:
        self._ring.relay(codec, old)

    def _add(self, rollout: Rollout) -> None:
        self._added.assign_add(rollout.valid.shape.num_elements())
        places = self._ring.add(rollout, keep_final=bool(self._hindsight))
        if self._hindsight:
            self._hindsight.add(places, rollout)
        if self._priorities:
            # One call, or XLA copies the tree between the two. A row named twice gets one value.
            fresh, at = rollout.valid * self._priorities.highest, places.positions
            ahead = tf.pad(tf.where(at[1:] == at[:-1] + 1, fresh[1:], 0.0), [[0, 1], [0, 0]])
            rows = [self._ring.rows(places), self._ring.rows(places.later(1))]
            self._priorities.set(tf.stack(rows), tf.stack([fresh, ahead]))

    def _draw(self) -> tuple[Places, tf.Tensor, tuple[tf.Tensor, ...], list[tf.Tensor]]:
        ring, random = self._ring, self.part_context.random()
        run = self._sequences()[0] if self._sequences else 1
        starts, weights = self._draw_starts(random, max(self.batch_size // run, 1))
        if self._sequences:
            starts, weights = sequences.runs(starts, run), tf.tile(weights, [run])
        oldest, end = ring.span(starts.envs)
        window = starts.later(tf.range(self._window)[:, None])
        steps = ring.steps(starts.later(tf.range(self._window + 1)[:, None]))
        is_held = (starts.positions >= oldest) & (starts.positions < end)
        weights = tf.where(is_held, weights * steps[0, :, VALID], 0.0)
        picked = []
        if self._hindsight:
            share = HINDSIGHT_SHARE if self.hindsight is True else self.hindsight
            picked = self._hindsight.pick(starts, window, share, random)
        flags = (steps[:-1, :, REWARD], steps[:-1, :, TERMINATED], steps[:, :, VALID])
        return starts, weights, flags, picked

    def _draw_starts(self, random: Random, size: int) -> tuple[Places, tf.Tensor]:
        if self._priorities:
            beta = self.part_context.current(self.priority_beta)
            rows, weights = self._priorities.sample(random, size, beta)
            return self._ring.places(rows), weights
        envs = tf.cast(random.integers([size], self._ring.n_envs), tf.int64)
        oldest, end = self._ring.span(envs)
        return Places(envs, oldest).later(random.integers([size], end - oldest)), tf.ones([size])

    def _read(self, starts: Places, weights: tf.Tensor, steps: Any, picked: Any) -> Batch:
        ring, (rewards, terminated, valid) = self._ring, steps
        counts = tf.range(1, self._window + 1)[:, None]
        lengths = tf.reduce_min(
            tf.where((terminated > 0) | (valid[1:] == 0), counts, self._window), 0
        )
        if not self._equals("update_boost", None):
            # More updates carry values as far, and without the harm of early random actions.
            longest = tf.math.ceil(self._window / tf.maximum(self._boost(), 1.0))
            lengths = tf.minimum(lengths, tf.cast(longest, lengths.dtype))
        now, then = ring.observations(starts), ring.observations(starts.later(lengths))
        if self._hindsight:
            now, then = (self._hindsight.relabel(blocks, picked[1]) for blocks in (now, then))
        window, within, context = starts.later(counts - 1), counts <= lengths, self.part_context
        seen = None
        if context.has_bonus:
            flat = (tf.reshape(tf.broadcast_to(x, within.shape), [-1]) for x in window)
            seen = ring.observations(Places(*flat))
        counted = tf.where(within, tf.sign(weights), 0.0)
        rewards = context.shaped(rewards, ring.steps(window)[..., ring.costs], seen, counted)
        return Batch(
            observations=now,
            actions=ring.steps(starts)[:, ring.action],
            rewards=tf.where(within, rewards, 0.0),
            lengths=lengths,
            terminated=tf.reduce_max(tf.where(within, terminated, 0.0), 0),
            next_observations=then,
            weights=weights,
            rows=ring.rows(starts),
        )

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Where learning calls Python, XLA takes the stretches between those calls."""
        if not self.part_context.blueprint.calls_python or tf.executing_eagerly():
            return function
        return tf.function(function, jit_compile=True, autograph=False)
