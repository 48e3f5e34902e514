"""A model that is learnt from the agent's own steps, or from logs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfagents_lite import ops
from tfagents_lite.data.rollout import Rollout
from tfagents_lite.errors import SettingError
from tfagents_lite.ops.loops import Metrics
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.models.ensemble import Ensemble
from tfagents_lite.parts.models.journal import Journal, StepRuns
from tfagents_lite.parts.models.model import Actor, Model, Update, scan
from tfagents_lite.parts.normalizers import Moments
from tfagents_lite.parts.part import Owner
from tfagents_lite.parts.state import variable
from tfagents_lite.parts.updater import Updater
from tfagents_lite.schedules import Piecewise, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.tensors import Observations
from tfagents_lite.system import seeding

ROWS = 64  # for each member, in one update of the ensemble
MARGIN = 0.1  # how far imagined states may leave the range that was seen, as a share of it
FAR = 1e30
ERRORS = "model_error", "model_reward_error"


class LearntModel(Model):
    """An ensemble that predicts the next observation, the reward, the costs and termination.

    A window starts at a stored step. Its noise is what the ensemble failed to predict in the steps
    that really followed (Buesing et al., 2019), so fields that no action affects, such as prices,
    go on as they did. Each reward loses a penalty for the members' disagreement.
    """

    ensemble_size: int = setting(
        default=4, help="networks in the learnt model", check=checks.integer(2)
    )
    model_hidden: tuple[int, ...] = setting(
        default=(64, 64), help="their dense layer widths", check=checks.widths
    )
    dead_time: int = setting(
        default=4,
        help="the most steps that pass before an action shows in the observation",
        check=checks.integer(0),
    )
    caution: float = setting(
        default=0.5,
        help="the penalty on the members' disagreement, in standard deviations of the reward",
        check=checks.number(),
    )
    updates_per_step: float | Schedule = setting(
        default=Piecewise([(0, 3.0), (600, 2.0), (3000, 1.2), (6000, 0.3)]),
        help="updates of the policy for each step of the environment",
        check=checks.rate(),
    )
    model_updates: int = setting(
        default=4,
        help="updates of the learnt model for each one of the policy",
        check=checks.integer(),
        count=True,
    )
    batch_size: int = setting(
        default=20, help="imagined windows in an update of the policy", check=checks.integer()
    )
    buffer_size: int = setting(
        default=100_000, help="steps that are kept, over all environments", check=checks.integer()
    )
    learning_starts: int = setting(
        default=100,
        help="steps before the first update, which take random actions",
        check=checks.integer(0),
        count=True,
    )

    def __init__(self, agent: Owner, **settings: Any) -> None:
        super().__init__(agent, **settings)
        context, codec = self.part_context, self.part_context.codec
        if any(field.kind in ("image", "planes", "set") for field in codec.fields):
            raise SettingError(
                "A learnt model predicts vectors, not pictures, maps or sets. Use SAC or PPO."
            )
        state, action = codec.float_width + codec.byte_width, codec.actions.width
        outcome = state + 1 + len(context.cost_keys)
        self._widths = state, action, outcome
        self.journal = self.new_journal(self.buffer_size)
        seed = seeding.derive(context.settings["seed"], seeding.Stream.WEIGHTS, 1)
        inputs = state + action * (1 + self.dead_time)
        self._ensemble = Ensemble(self.ensemble_size, inputs, self.model_hidden, outcome, seed)
        rate = keras.optimizers.schedules.InverseTimeDecay(5e-3, 2000, 1.0)
        optimizer = keras.optimizers.Adam(rate)
        self._updater = Updater(agent, self._ensemble.weights, optimizer=optimizer)
        self._states, self._outcomes = Moments(state), Moments(outcome)
        # The least and the greatest of each column of the states, then of the rewards and costs.
        self._low, self._high = variable([outcome], FAR), variable([outcome], -FAR)
        self._has_ended = variable()
        self._windows = self.batch_size

    def named_state(self) -> Mapping[str, Any]:
        own = {"ensemble": self._ensemble, "updater": self._updater, "journal": self.journal}
        seen = {"low": self._low, "high": self._high, "has_ended": self._has_ended}
        return {**own, "states": self._states, "outcomes": self._outcomes, **seen}

    def check_settings(self, given: Collection[str]) -> None:
        least = (2 * self.horizon + self.dead_time) * self.journal.n_envs
        if self.buffer_size < max(least, self.learning_starts):
            raise SettingError(
                f"buffer_size={self.buffer_size:,} is too small for these n_envs, rollout_length "
                f"and learning_starts; it needs at least {max(least, self.learning_starts):,}."
            )

    def repeat(self, rollout: Rollout, update: Update) -> Metrics:
        """Fit the ensemble, and `update` as often as `updates_per_step` says.

        The metrics have its errors on this rollout, from before it learnt from that.
        """
        self.add(rollout)
        errors, count = self.errors(self.journal.latest(self.horizon)), self._due()
        self.fit(count * tf.cast(self.model_updates, tf.int32))
        return {**ops.repeat(lambda _: update(self.sample()), count), **errors}

    def warm_up(self, amounts: tf.Tensor, noise: ops.Noise) -> tf.Tensor:
        """`amounts` or, before `learning_starts` and without a data set's skill, uniform ones."""
        context, uniform = self.part_context, 2.0 * noise.uniform(amounts.shape[-1]) - 1.0
        steps, starts = (
            tf.cast(x, tf.float32) for x in (context.steps.value, self.learning_starts)
        )
        return amounts if context.is_skilled else tf.where(steps < starts, uniform, amounts)

    def add(self, rollout: Rollout) -> None:
        """Store real steps."""
        steps = self.store(rollout, self.journal)
        self._states.update(steps.states, steps.valid)
        self._outcomes.update(steps.outcomes, steps.valid)
        width, is_real = self._widths[0], steps.valid[..., None] > 0
        for states in (steps.states, steps.states + steps.outcomes[..., :width]):
            rows = tf.concat([states, steps.outcomes[..., width:]], -1)
            least, most = tf.where(is_real, rows, FAR), tf.where(is_real, rows, -FAR)
            self._low.assign(tf.minimum(self._low, tf.reduce_min(least, [0, 1])))
            self._high.assign(tf.maximum(self._high, tf.reduce_max(most, [0, 1])))
        ended = tf.reduce_max(steps.terminated * steps.valid)
        self._has_ended.assign(tf.maximum(self._has_ended, ended))

    def new_journal(self, capacity: int) -> Journal:
        """Room for steps. Those in any but `journal` are not learnt from."""
        n_envs = self.part_context.settings["n_envs"]
        return Journal(n_envs, capacity, self._widths, self.dead_time)

    def store(self, rollout: Rollout, journal: Journal) -> StepRuns:
        """Write a rollout to a journal."""
        states, following = _joined(rollout.observations), _joined(rollout.next_observations)
        outcomes = [following - states, rollout.raw_rewards[..., None]]
        outcomes += [rollout.costs] if self.part_context.cost_keys else []
        known = tf.where(rollout.valid[..., None] > 0, tf.concat(outcomes, -1), 0.0)
        flags = rollout.terminated, rollout.valid
        steps = StepRuns(states, self.amounts(rollout.actions), known, *flags)
        journal.add(steps, rollout.first)
        return steps

    def fit(self, updates: tf.Tensor) -> Metrics:
        """Update the ensemble this many times."""
        members, (width, _, outcome) = self._ensemble.members, self._widths
        # The reward, like each cost, matters as much as all of the state.
        weights = np.where(np.arange(outcome) < width, 1, width).astype(np.float32)
        stored = tf.cast(tf.maximum(self.journal.count(), 1), tf.float32)

        def update(_: tf.Tensor) -> Metrics:
            drawn = self.journal.sample(self.part_context.random(), members * ROWS, 1)
            steps = StepRuns(*(tf.reshape(x, [members, ROWS, *x.shape[2:]]) for x in drawn))
            inputs, targets = self._inputs(steps.states, steps.actions), self._targets(steps)
            with tf.GradientTape() as tape:
                losses = self._ensemble.losses(inputs, targets, steps.terminated, weights)
                loss = ops.weighted_mean(losses, steps.valid) + self._ensemble.penalty() / stored
            self._updater.minimize(tape, loss)
            return {"model_loss": loss}

        return ops.repeat(update, updates)

    def errors(self, steps: StepRuns) -> Metrics:
        """Mean absolute errors, in standard deviations of the fields' changes and the rewards."""
        errors, width = tf.abs(self._residuals(steps)[0]), self._widths[0]
        found = tf.reduce_mean(errors[..., :width], -1), errors[..., width]
        return {
            name: ops.weighted_mean(x, steps.valid) for name, x in zip(ERRORS, found, strict=True)
        }

    def sample(self) -> StepRuns:
        """The starts of `batch_size` windows."""
        return self.journal.sample(self.part_context.random(), self._windows, self.horizon)

    def unroll(self, actor: Actor, start: StepRuns, caution: Any = None) -> Rollout:
        """The actor gets no noise. `terminated` is a probability, with a gradient, and `valid` the
        probability that the episode still lasts. `caution` replaces the setting."""
        context, (width, action, _) = self.part_context, self._widths
        errors, noise = self._residuals(start)
        luck = tf.stop_gradient(errors / noise * start.valid[..., None])
        mean, spread = self._outcomes.mean.value, tf.sqrt(self._outcomes.variance.value)
        low, high = (tf.where(self._low > self._high, 0.0, x) for x in (self._low, self._high))
        margin = MARGIN * (high - low)[:width]

        def step(t: tf.Tensor, now: Any) -> tuple[Any, Any]:
            states, earlier = now
            amounts = actor(self._observed(states), None)
            actions = tf.concat([amounts, earlier], -1)
            members = self._ensemble(self._inputs(states, actions))
            means, noise, logits = (tf.reduce_mean(x, 0) for x in members)
            outcomes = mean + spread * (means + noise * tf.gather(luck, t))
            following = states + outcomes[:, :width]
            following = tf.clip_by_value(following, low[:width] - margin, high[:width] + margin)
            doubts = tf.sqrt(tf.reduce_mean(tf.square(members.means - means), 0) + 1e-8)
            doubt = tf.reduce_mean(doubts[:, :width], -1) + doubts[:, width]
            outputs = states, amounts, following, outcomes[:, width:], logits, doubt
            return (following, actions[:, : earlier.shape[1]]), outputs

        steps = scan(step, (start.states[0], start.actions[0, :, action:]), self.horizon)
        states, amounts, following, earned, logits, doubts = steps
        # A cost below any that was seen would be a reward that does not exist.
        rewards, costs = earned[..., 0], tf.maximum(earned[..., 1:], low[width + 1 :])
        penalties = (self.caution if caution is None else caution) * spread[width] * doubts
        terminated, seen = self._has_ended * tf.sigmoid(logits), self._observed(states)
        valid = tf.stop_gradient(start.valid[0] * tf.math.cumprod(1 - terminated, exclusive=True))
        return Rollout(
            observations=seen,
            actions=amounts,
            rewards=context.shaped(rewards - penalties, costs, seen, valid),
            next_observations=self._observed(following),
            terminated=terminated,
            truncated=tf.zeros_like(valid),
            valid=valid,
            first=tf.pad(start.valid[:1], [[0, self.horizon - 1], [0, 0]]),
            raw_rewards=rewards,
            state=tf.zeros([valid.shape[1], 0]),
            costs=costs,
        )

    def _due(self) -> tf.Tensor:
        """How many updates to make. A journal that has lost its steps holds too few for many."""
        context, journal = self.part_context, self.journal
        steps, held = (tf.cast(x, tf.float32) for x in (context.steps.value, journal.count()))
        share = tf.minimum(held / tf.clip_by_value(steps, 1, journal.n_envs * journal.length), 1)
        wanted = context.current(self.updates_per_step) * self.horizon * journal.n_envs * share
        due = tf.cast(wanted + context.random().uniform([]), tf.int32)
        return tf.where(held >= tf.cast(self.learning_starts, tf.float32), due, 0)

    def _inputs(self, states: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        return tf.concat([_standardised(states, self._states), 2.0 * actions], -1)

    def _targets(self, steps: StepRuns) -> tf.Tensor:
        return _standardised(steps.outcomes, self._outcomes)

    def _residuals(self, steps: StepRuns) -> tuple[tf.Tensor, tf.Tensor]:
        """What the ensemble's mean leaves unexplained of real steps, and the noise it expected."""
        targets = self._targets(steps)
        members = self._ensemble(to_rows(self._inputs(steps.states, steps.actions)))
        means, noise = (tf.reshape(tf.reduce_mean(x, 0), targets.shape) for x in members[:2])
        return targets - means, noise

    def _observed(self, states: tf.Tensor) -> Observations:
        """As blocks, with the nearest option in each discrete field."""
        codec = self.part_context.codec
        is_discrete = np.zeros(self._widths[0], bool)
        for field in codec.fields:
            if field.kind == "discrete":
                is_discrete[field.columns] = True
        if is_discrete.any():
            highest = np.pad(codec.high, (0, codec.byte_width))
            states = tf.where(is_discrete, tf.clip_by_value(tf.round(states), 0, highest), states)
        return tuple(tf.split(states, [width for width, _ in codec.blocks], -1))


def _joined(observations: Observations) -> tf.Tensor:
    return tf.concat([tf.cast(block, tf.float32) for block in observations], -1)


def _standardised(values: tf.Tensor, moments: Moments) -> tf.Tensor:
    """A column that has never changed is 0. A wild value is cut back."""
    variance = moments.variance.value
    scale = tf.where(variance > 0, tf.math.rsqrt(variance), 0.0)
    return tf.clip_by_value((values - moments.mean.value) * scale, -30.0, 30.0)
