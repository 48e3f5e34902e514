"""How agents explore: by random actions, and by a bonus for novelty."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfagents_lite.errors import SettingError
from tfagents_lite.networks.sets import PerItem
from tfagents_lite.ops import Noise, choices, distributions, losses
from tfagents_lite.ops.shapes import to_rows
from tfagents_lite.parts.part import Owner, Part
from tfagents_lite.parts.state import variable
from tfagents_lite.schedules import Linear, Schedule
from tfagents_lite.settings import checks
from tfagents_lite.settings.declaring import setting
from tfagents_lite.spaces.observations import Codec
from tfagents_lite.spaces.table import ActionTable
from tfagents_lite.spaces.tensors import Observations

# In spreads of the return: the other actions end up a few times this below the logged one.
IMITATION_TEMPERATURE = 0.1
GRIDS, CELL_BITS = (2, 4, 8, 16), 17  # cells across each number's range; the size of their table


class EpsilonGreedy(Part):
    """Any action space as a list of `size` actions, and the choice among their Q values."""

    epsilon: float | Schedule = setting(
        default=Linear(1.0, 0.1, 20_000),
        help="the probability of a uniformly random legal action",
        check=checks.rate(1),
    )
    temperature: float | Schedule = setting(
        default=0.0,
        help="otherwise sample from softmax(Q / temperature); 0 takes the best action",
        check=checks.rate(),
    )
    grid_points: int = setting(
        default=7, help="values tried per dimension of a Box action", check=checks.integer(2)
    )

    def __init__(self, agent: Owner, **settings: Any) -> None:
        super().__init__(agent, **settings)
        self._table = ActionTable(self.part_context.codec.actions, self.grid_points)
        self._is_pick = any(self.part_context.codec.actions.picks)

    @property
    def size(self) -> int:
        """The number of actions. For a `Pick` it follows its set's capacity: use `head`."""
        return self.part_context.codec.actions.sizes[0] if self._is_pick else self._table.size

    def head(self, count: int = 1) -> int | PerItem:
        """The size of a head that gives `count` outputs for each action."""
        return PerItem(count) if self._is_pick else self.size * count

    def codes(self, index: tf.Tensor) -> tf.Tensor:
        """The action codes of places in the list."""
        return self._table.codes(index)

    def index(self, codes: tf.Tensor) -> tf.Tensor:
        """The inverse of `codes`."""
        return self._table.index(codes)

    def legal(self, observations: Observations) -> tf.Tensor | None:
        """1 for each legal place, or None if the environment has no masks."""
        return self._table.legal(self.part_context.encoder.mask(observations))

    def pick(
        self,
        q: tf.Tensor,
        observations: Observations,
        noise: Noise | None = None,
        unit: Callable[[], Any] | None = None,
        stds: tf.Tensor | None = None,
    ) -> tf.Tensor:
        """The best legal place or, with `noise`, an exploring one.

        `unit` gives the worth of a 1 in `q`. With `stds`, `temperature` scales normal draws.
        """
        if noise is None:
            return choices.best(q, self.legal(observations))
        if self._is_pick:
            return self._pick_item(q, observations, noise, unit() if unit else 1.0, stds)
        if not self._equals("temperature", 0):
            worth = unit() if unit else 1.0
            draws = (
                noise.gumbel(self.size) / worth if stds is None else stds * noise.normal(self.size)
            )
            q += self.part_context.current(self.temperature) * draws
        epsilon = self.part_context.current(self.epsilon)
        return choices.epsilon_greedy(q, self.legal(observations), epsilon, noise)

    def imitation_losses(
        self, q: tf.Tensor, observations: Observations, codes: tf.Tensor
    ) -> tf.Tensor:
        """−log softmax(Q / T) of logged actions, over the legal ones. `q` is the head's output."""
        logits = q / IMITATION_TEMPERATURE
        return choices.softmax_gap(logits, self.index(codes), self.legal(observations))

    def views(self, q: tf.Tensor, observations: Observations) -> dict[str, tf.Tensor]:
        """What `inspect` returns, given Q in reward units."""
        legal, rates = (
            self.legal(observations),
            map(self.part_context.current, (self.epsilon, self.temperature)),
        )
        return {
            "q_values": q,
            "value": tf.reduce_max(choices.only_legal(q, legal), -1),
            "action_probabilities": choices.exploration_probabilities(q, legal, *rates),
        }

    def _pick_item(self, q: Any, observations: Any, noise: Noise, worth: Any, stds: Any) -> Any:
        """As `pick`, with an amount of noise that does not depend on the set's capacity."""
        epsilon, temperature = map(self.part_context.current, (self.epsilon, self.temperature))
        if stds is not None:
            q, temperature = q + temperature * stds * distributions.normals(self.size, noise), 0.0
        legal = self.legal(observations)
        chances = choices.exploration_probabilities(q * worth, legal, epsilon, temperature)
        return distributions.draw(chances, noise)


class ActionNoise(Part):
    """Noise for bounded continuous actions, which the policy's state carries if correlated.

    With `with_choices`, discrete parts are allowed too, and the noise is for the others.
    """

    noise_correlation: float = setting(
        default=0.0,
        help="how much of one step's exploration noise stays for the next; try 0.9 for momentum",
        check=checks.number(0, 1),
        live="value",
    )

    def __init__(self, agent: Owner, with_choices: bool = False, **settings: Any) -> None:
        super().__init__(agent, **settings)
        actions, name = self.part_context.codec.actions, type(agent).__name__
        if actions.usage is not None:
            raise SettingError(f"{name} cannot serve a CompositeAction; use A2C or PPO.")
        if not actions.bounded:
            raise SettingError(
                f"{name} needs finite bounds, which {actions.space} lacks. Bound the actions, or "
                "use A2C or PPO."
            )
        if actions.sizes and not with_choices:
            raise SettingError(
                f"{name} needs continuous actions, not {actions.space}. Use SAC, PPO, A2C or DQN."
            )
        self._width = actions.continuous
        if self.noise_correlation:
            if not self._width:
                raise SettingError("noise_correlation needs continuous actions. Drop it.")
            blueprint = self.part_context.blueprint
            blueprint.state_size, blueprint.state_is_noise = self._width, True

    def draw(self, state: tf.Tensor, noise: Noise) -> tuple[tf.Tensor, tf.Tensor]:
        """Standard normal noise n ← ρn + √(1 − ρ²)·ξ, and the next state."""
        fresh, kept = noise.normal(self._width), self.noise_correlation
        if self._equals("noise_correlation", 0):
            return fresh, state
        state = tf.where(tf.equal(state, 0.0), fresh, kept * state + (1 - kept**2) ** 0.5 * fresh)
        return state, state

    def warm_up(
        self, actions: tf.Tensor, normal: tf.Tensor, steps: int, options: tf.Tensor | None = None
    ) -> tf.Tensor:
        """`actions` or, for the agent's first `steps`, uniform ones that follow `normal`.

        `options` are their discrete part. An agent that has learnt from a data set needs none.
        """
        if self.part_context.is_skilled:
            return actions
        uniform = tf.tanh(0.7979 * normal * (1.0 + 0.044715 * tf.square(normal)))  # 2Φ(n) − 1
        if options is not None:
            uniform = tf.concat([options, uniform], -1) if self._width else options
        steps_taken = tf.cast(self.part_context.steps.value, tf.float32)
        return tf.where(steps_taken < tf.cast(steps, tf.float32), uniform, actions)


class Novelty(Part):
    """A bonus of 1/√visits over its mean, by counts in a hash table (after Tang et al., 2017).

    An observation lies in one cell of each of several grids. Whole numbers are never rounded, and a
    cell's width is a power of two, so that most cells stay the same as the ranges grow.
    """

    def __init__(self, codec: Codec) -> None:
        self.weight, self._counts = variable(), variable([2**CELL_BITS])
        self._relay(codec, codec)

    def named_state(self) -> Mapping[str, Any]:
        return {"weight": self.weight, "counts": self._counts, "ranges": self._ranges}

    def count(self, observations: Observations, valid: tf.Tensor) -> None:
        if self._ranges is not None:
            rows = to_rows(observations[0])
            seen = tf.stack([tf.reduce_max(-rows, 0), tf.reduce_max(rows, 0)])
            self._ranges.assign(tf.maximum(self._ranges, seen))
        visits = tf.tile(tf.reshape(valid, [-1]), [len(GRIDS)])
        self._counts.scatter_nd_add(tf.reshape(self._cells(observations), [-1, 1]), visits)

    def __call__(self, observations: Observations, valid: tf.Tensor) -> tf.Tensor:
        """Its mean is 0, so it lifts no value as a whole, and pays nothing for staying alive."""
        counts = tf.maximum(tf.gather(self._counts, self._cells(observations)), 1.0)
        bonus = tf.reshape(tf.reduce_mean(tf.math.rsqrt(counts), 0), valid.shape)
        mean = losses.weighted_mean(bonus, valid) + 1e-12
        return self.weight * (tf.minimum(bonus / mean, 20.0) - 1.0)

    def _cells(self, observations: Observations) -> tf.Tensor:
        """`[grids, N]` places in the table."""
        keys = tf.range(len(GRIDS), dtype=tf.int64)[:, None]
        for block in map(to_rows, observations):
            if block.dtype.is_floating:
                assert self._ranges is not None
                spans = tf.maximum(self._ranges[0] + self._ranges[1], 1e-20)
                exponents = tf.math.ceil(tf.math.log(spans) / np.log(2))
                widths = 2.0**exponents / np.array(GRIDS, np.float32)[:, None, None]
                rounded = tf.floor(block / widths + 1 / 3) * widths  # 0 lies within a cell
                block = tf.bitcast(tf.where(block == tf.round(block), block, rounded), tf.int32)
            factors = np.random.default_rng(block.shape[-1]).integers(2**62, size=block.shape[-1])
            keys += tf.reduce_sum(tf.cast(block, tf.int64) * (2 * factors + 1), -1)
        mixed = tf.bitwise.right_shift(keys * 0x1E3779B97F4A7C15, 64 - CELL_BITS)
        return tf.cast(mixed % 2**CELL_BITS, tf.int32)

    def _relay(self, codec: Codec, old: Codec) -> None:
        """Minus the lowest, and the highest. With larger capacities, every cell is a new one."""
        self._ranges = variable([2, codec.float_width], -1e30) if codec.float_width else None
