"""A shop, a warehouse and a factory in series, as a `TensorFlowEnv` that has gradients."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.ops import Random

STAGES, LEAD_TIME = 3, 2  # the shop comes first; periods on the way to each
HOLDING = np.float32([1.0, 0.5, 0.25])  # a period, for each unit at a stage or on its way from it
PENALTY = 9.0  # for each sale that is lost
MOST = np.float32([15, 15, 7])  # units a period to each stage; the last is the factory's capacity
DEMAND, DEMAND_NOISE = 5.0, 1.5
MEMORY, SWING = 0.9, 1.5  # the forecast's correlation from period to period, and its spread

# By `mean_return`, on the same 100,000 episodes.
RULE_RETURN = -852.1  # of `echelon_base_stock`
BEST_KNOWN_RETURN = -842.3  # of `trained_network()`


def echelon_base_stock(
    observation: Any,
    action_mask: Any = None,
    shop: float = 18.24,
    warehouse: float = 29.25,
    factory: float = 40.39,
    follow: float = 0.75,
) -> np.ndarray:
    """Each stage orders up to its level, counting all that is at it, below it or on the way.

    The levels rise with the forecast, by `follow` of the further demand over their lead times.
    """
    periods = 1 + LEAD_TIME * np.arange(1, STAGES + 1)
    levels = follow * periods * (observation["forecast"] - DEMAND) + [shop, warehouse, factory]
    positions = np.cumsum(observation["stock"] + observation["due"], -1)
    return np.float32(np.clip(levels - positions, 0, MOST))


class SupplyChain(tfl.TensorFlowEnv):
    """The action is the units to send to each stage, as far as the one above has them.

    They can be used two periods later, and `due` is what comes in one. Demand is normal around the
    forecast, and what the shop cannot meet is lost. The reward is minus the costs.
    """

    observation_space = spaces.Dict(
        stock=spaces.Box(0, 500, (STAGES,)),
        due=spaces.Box(0, MOST),
        forecast=spaces.Box(-10, 20, (1,)),
    )
    action_space = spaces.Box(0, MOST)
    max_episode_steps = 60

    def reset(self, n: int, random: Any) -> Any:
        usual = tf.fill([n, STAGES], DEMAND)
        return {"stock": usual, "due": usual, "forecast": DEMAND + SWING * random.normal([n, 1])}

    def step(self, state: Any, action: Any, random: Any) -> Any:
        stock, forecast = state["stock"], state["forecast"]
        demand = tf.nn.relu(forecast + DEMAND_NOISE * random.normal(forecast.shape))
        taken = tf.minimum(tf.concat([demand, action[:, :-1]], 1), stock)  # from each stage
        sent, lost = tf.concat([taken[:, 1:], action[:, -1:]], 1), (demand - taken[:, :1])[:, 0]
        moving = tf.pad((sent + state["due"])[:, :-1], [[0, 0], [1, 0]])
        cost = tf.reduce_sum(HOLDING * (stock - taken + moving), 1) + PENALTY * lost
        news = SWING * (1 - MEMORY**2) ** 0.5 * random.normal(forecast.shape)
        state = {
            "stock": stock - taken + state["due"],
            "due": sent,
            "forecast": DEMAND + MEMORY * (forecast - DEMAND) + news,
        }
        return state, -cost, tf.zeros_like(cost, tf.bool)


def mean_return(policy: Callable[[Any], Any], episodes: int = 100_000, seed: Any = 0) -> tf.Tensor:
    """Of a policy that takes a batch of observations."""
    env, first = SupplyChain(), 100 * tf.cast(seed, tf.int64)

    def advance(clock: tf.Tensor, state: Any, earned: tf.Tensor) -> Any:
        state, reward, _ = env.step(state, policy(state), Random(0, clock + 1))
        return clock + 1, state, earned + reward

    start = first, env.reset(episodes, Random(0, first)), tf.zeros([episodes])
    *_, earned = tf.while_loop(
        lambda *_: True, advance, start, maximum_iterations=env.max_episode_steps
    )
    return tf.reduce_mean(earned)


def trained_network(updates: int = 6000) -> Callable[[Any], tf.Tensor]:
    """The best known policy, by gradient ascent through whole episodes. It has no clock either."""
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(64, "elu") for _ in range(2)]
    network = keras.Sequential([keras.Input([2 * STAGES + 1]), *hidden, keras.layers.Dense(STAGES)])
    rate = keras.optimizers.schedules.CosineDecay(5e-3, updates)
    optimizer = keras.optimizers.Adam(rate, global_clipnorm=100)

    def policy(observation: Any) -> tf.Tensor:
        return MOST * tf.sigmoid(network(tf.concat(tf.nest.flatten(observation), 1) / DEMAND - 1))

    @tf.function(jit_compile=True, autograph=False)
    def update(seed: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = -mean_return(policy, 64, seed)
        optimizer.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)

    for seed in range(1, updates + 1):
        update(tf.constant(seed))
    return policy
