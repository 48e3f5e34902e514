"""Lost sales, the battery and heating as `TensorFlowEnv`s, through which gradients flow.

Each has the spaces and the law of its Gymnasium twin, whose rules and scores therefore serve it.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow as tf
from scipy import stats

import tfagents_lite as tfl
from benchmarks.decisions import battery, heating, lost_sales


class LostSales(tfl.TensorFlowEnv):
    action_space = lost_sales.LostSales.action_space
    cumulative = np.float32(stats.poisson.cdf(range(21), lost_sales.DEMAND))

    def __init__(self, penalty: float = 9, lead_time: int = 4, periods: int = 200) -> None:
        self.penalty, self.lead_time, self.max_episode_steps = penalty, lead_time, periods
        self.observation_space = lost_sales.LostSales(penalty, lead_time).observation_space

    def reset(self, n: int, random: Any) -> Any:
        return tf.fill([n, self.lead_time], float(lost_sales.DEMAND))

    def step(self, state: Any, action: Any, random: Any) -> Any:
        is_more = random.uniform([state.shape[0], 1]) > self.cumulative
        balance = state[:, 0] - tf.reduce_sum(tf.cast(is_more, tf.float32), 1)
        left, lost = tf.nn.relu(balance), tf.nn.relu(-balance)
        coming = tf.concat([state[:, 1:], tf.cast(action, tf.float32)], 1)
        stock = tf.minimum(left[:, None] + coming[:, :1], lost_sales.SHELF)
        state = tf.concat([stock, coming[:, 1:]], 1)
        return state, -left - self.penalty * lost, tf.zeros_like(left, tf.bool)


class Battery(tfl.TensorFlowEnv):
    observation_space = battery.Battery.observation_space
    action_space = battery.Battery.action_space
    max_episode_steps = hours = battery.Battery.hours
    usual, spread = np.float32(battery.USUAL), np.float32(battery.SPREAD)
    news = (1 - battery.MEMORY**2) ** 0.5

    def reset(self, n: int, random: Any) -> Any:
        # How much of each hour's draw is left in each hour's deviation.
        ages = np.subtract.outer(range(battery.AHEAD), range(battery.AHEAD))
        echoes = np.tril(battery.MEMORY**ages) * np.r_[1, [self.news] * (battery.AHEAD - 1)]
        deviations = tf.einsum("td,ndk->ntk", np.float32(echoes), random.normal([n, len(ages), 2]))
        return {
            "charge": random.uniform([n], 0.0, battery.CAPACITY / 2),
            "hour": tf.zeros([n], tf.int32),
            "deviation": deviations[:, -1],
            "forecasts": self.usual + self.spread * deviations,
        }

    def step(self, state: Any, action: Any, random: Any) -> Any:
        charge, hour, forecasts = state["charge"], state["hour"], state["forecasts"]
        most_in = (battery.CAPACITY - charge) / battery.EFFICIENCY
        power = tf.minimum(tf.maximum(action[:, 0], -charge * battery.EFFICIENCY), most_in)
        charge += tf.minimum(power * battery.EFFICIENCY, power / battery.EFFICIENCY)
        price, load = tf.unstack(forecasts[:, 0], axis=1)
        bought = load + battery.LOAD_NOISE * random.normal(load.shape) + power
        euros = price * tf.maximum(bought, battery.FEED_IN * bought)
        deviation = battery.MEMORY * state["deviation"]
        deviation += self.news * random.normal(deviation.shape)
        clock = (hour + battery.AHEAD) % 24
        latest = tf.gather(self.usual, clock) + tf.gather(self.spread, clock) * deviation
        state = {
            "charge": charge,
            "hour": hour + 1,
            "deviation": deviation,
            "forecasts": tf.concat([forecasts[:, 1:], latest[:, None]], 1),
        }
        return state, -euros, hour + 1 >= self.hours

    def observe(self, state: Any) -> Any:
        return {
            "charge": tf.clip_by_value(state["charge"][:, None], 0, battery.CAPACITY),  # rounding
            "hours_left": tf.cast(self.hours - state["hour"][:, None], tf.float32),
            "prices": state["forecasts"][..., 0],
            "loads": state["forecasts"][..., 1],
        }


class Heating(tfl.TensorFlowEnv):
    """The state's prices and weather start at the present hour."""

    observation_space = heating.Heating.observation_space
    action_space = heating.Heating.action_space
    max_episode_steps = hours = heating.Heating.hours
    limit = heating.Heating.limit

    def __init__(self, penalty: float = 0.0) -> None:
        self.penalty = penalty

    def reset(self, n: int, random: Any) -> Any:
        clock = np.float32(heating.CLOCK)
        swing = random.uniform([n, 1], 1, 5) * np.cos((clock - 15) * np.pi / 12)
        prices = random.uniform([n, 1], *heating.BASE_PRICE)
        prices += heating.PRICE_NOISE * random.normal([n, len(clock)])
        for hour, width, low, high in heating.BUMPS:
            bump = tf.exp(-tf.square((clock - hour - random.uniform([n, 1], -1, 1)) / width))
            prices += random.uniform([n, 1], low, high) * bump
        return {
            "indoors": random.uniform([n], 20, 21),
            "hour": tf.zeros([n]),
            "outdoors": random.uniform([n, 1], -4, 9) + swing,
            "prices": tf.maximum(prices, heating.LEAST_PRICE),
        }

    def step(self, state: Any, action: Any, random: Any) -> Any:
        power, indoors, outdoors = action[:, 0], state["indoors"], state["outdoors"][:, 0]
        heat = heating.efficiency(outdoors) * power - heating.LOSS * (indoors - outdoors)
        after = {
            "indoors": indoors + heat / heating.CAPACITY,
            "hour": state["hour"] + 1,
            "outdoors": _shifted(state["outdoors"]),
            "prices": _shifted(state["prices"]),
        }
        reward = -power * state["prices"][:, 0] - self.penalty * self.info(after)["cost"]
        return after, reward, after["hour"] >= self.hours

    def observe(self, state: Any) -> Any:
        return {
            "indoors": state["indoors"][:, None],
            "hour": state["hour"][:, None],
            "outdoors": state["outdoors"][:, : heating.AHEAD],
            "prices": state["prices"][:, : heating.AHEAD],
        }

    def info(self, state: Any) -> dict[str, tf.Tensor]:
        indoors = state["indoors"]
        return {"cost": tf.nn.relu(heating.COLD - indoors) + tf.nn.relu(indoors - heating.HOT)}


def _shifted(hours: tf.Tensor) -> tf.Tensor:
    return tf.concat([hours[:, 1:], hours[:, -1:]], 1)
