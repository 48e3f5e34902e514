"""Environments whose episodes are known in advance, and an agent that compiles in a moment."""

import gymnasium
import numpy as np
import tensorflow as tf

import tfagents_lite as tfl

LENGTH, RETURN = 7, 28  # step t of an episode pays t
OBSERVATIONS = gymnasium.spaces.Box(0, LENGTH, (1,), np.float32)


class Clock(gymnasium.Env):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = OBSERVATIONS, gymnasium.spaces.Discrete(2)

    def __init__(self, scale=1.0, render_mode=None):
        self.scale, self.render_mode = scale, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        done = self.t == LENGTH
        return np.full(1, self.t, np.float32), self.scale * self.t, done, False, {"late": done}

    def render(self):
        return np.full((15, 21, 3), 30 * self.t, np.uint8)


class TensorClock(tfl.TensorFlowEnv):
    observation_space, action_space = OBSERVATIONS, gymnasium.spaces.Discrete(2)

    def reset(self, n, random):
        return tf.zeros([n, 1])

    def step(self, state, action, random):
        return state + 1, state[:, 0] + 1, state[:, 0] + 1 >= LENGTH

    def info(self, state):
        return {"late": tf.cast(state[:, 0] >= LENGTH, tf.float32)}


class Tally(tfl.Agent):
    """Always takes action 0. Its only learning is to count rollouts, of 10 steps each."""

    n_envs: int = 2
    hidden: tuple = (2,)
    optimizer: str = "sgd"
    actor: str = "tensorflow"
    normalize_observations: bool = False
    rollout_length: int = tfl.setting(default=5, help="steps of each environment per update")

    def build(self):
        self.network = self.make_network(unused=1)
        self.count = tf.Variable(0.0)

    def choose(self, observations, state, noise):
        return tf.zeros_like(observations[0][:, :1]), state

    def learn(self, rollout):
        return {"rollouts": self.count.assign_add(1.0)}


class Spy(tfl.callbacks.Callback):
    """Notes every call, and runs `action(agent)` each period."""

    def __init__(self, every=None, action=None):
        super().__init__(every)
        self.calls, self.action = [], action

    def steps(self, kind):
        return [logs["steps"] for name, logs in self.calls if name == kind]

    def on_train_begin(self, logs):
        self.calls.append(("begin", logs))

    def on_period(self, logs):
        self.calls.append(("period", logs))
        if self.action:
            self.action(self.agent)

    def on_episode_end(self, logs):
        self.calls.append(("episode", logs))

    def on_train_end(self, logs):
        self.calls.append(("end", logs))


def episode_ends(total):
    """The steps at which two clocks, stepped in turn, finish their episodes."""
    return [step for step in range(1, total + 1) if (step + 1) // 2 % LENGTH == 0]
