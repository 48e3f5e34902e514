"""Agents that are tables, and the NumPy that says how one step of plain SGD must move them."""

import numpy as np

from tests.agents.known_envs import STATES

GAMMA, RATE = 0.9, 0.1
# On one-hot observations, no hidden layers leave a row of weights per state and a shared bias.
TABLE = {
    "hidden": (),
    "seed": 0,
    "gamma": GAMMA,
    "optimizer": "sgd",
    "learning_rate": RATE,
    "max_grad_norm": None,
    "normalize_observations": False,
    "normalize_rewards": False,
    "run_eagerly": True,
}
ACTOR_CRITIC = {
    **TABLE,
    "n_step": None,
    "gae_lambda": 1.0,
    "value_weight": 0.5,
    "entropy_weight": 0.0,
    "normalize_advantages": False,
    "target_kl": None,
    "shared_luck": False,
}
NSTEP = {
    **TABLE,
    "n_step": None,
    "gae_lambda": 1.0,
    "epsilon": 1.0,
    "target_update_every": 1000,
    "advantage_learning": 0.0,
}
REPLAY = {
    **TABLE,
    "buffer_size": 100,
    "learning_starts": 0,
    "train_every": 1,
    "updates_per_train": 1,
    "n_step": 1,
}
DQN = {
    **REPLAY,
    "batch_size": 4,
    "loss": "squared",
    "double_q": False,
    "dueling": False,
    "prioritized": False,
    "target_norm": None,
    "target_update_every": 1000,
    "epsilon": 1.0,
}


def scramble(model, seed=0, spread=0.7):
    generator = np.random.default_rng(seed)
    model.set_weights([generator.normal(0, spread, weight.shape) for weight in model.weights])


def table(view, **options):
    return np.array([view(state, **options) for state in range(STATES)], np.float64)


def flat_weights(agent):
    return np.concatenate([np.ravel(weight) for weight in agent.network.get_weights()])


def train(agent, steps=1):
    """The last metrics of a `fit`, by default of one rollout."""
    return {name: column[-1] for name, column in agent.fit(steps, verbose=0).metrics.items()}


def gradient(loss, point):
    """Central differences."""
    nudges = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    return np.reshape([loss(point + d) - loss(point - d) for d in nudges], point.shape) / 2e-6


def descend(values, slope, rate=RATE):
    """The table after one step: each state's row moves, and the bias moves all of them."""
    return values - rate * (slope + slope.sum(0))


def softmax(logits):
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def forward_returns(steps, next_values, n_step=None, gae_lambda=1.0):
    """Each step's λ-return, as the weighted sum of its k-step returns."""
    returns = []
    for start in range(len(steps)):
        total, by_horizon = 0.0, []
        for k, step in enumerate(steps[start:][:n_step]):
            total += GAMMA**k * step.reward
            rest = 0.0 if step.terminated else next_values[start + k]
            by_horizon.append(total + GAMMA ** (k + 1) * rest)
            if step.terminated or step.truncated:
                break
        weights = gae_lambda ** np.arange(len(by_horizon))
        weights[:-1] *= 1 - gae_lambda
        returns.append(weights @ by_horizon)
    return np.array(returns)


def experience(envs, values, window, n_step=None, gae_lambda=1.0):
    """The states, actions and returns of a slice of time, one environment after another."""
    states, actions, returns = [], [], []
    for env in envs:
        steps = env.steps[window]
        states += [step.state for step in steps]
        actions += env.actions[window]
        returns += [
            *forward_returns(steps, [values[s.following] for s in steps], n_step, gae_lambda)
        ]
    return np.array(states), np.array(actions), np.array(returns)
