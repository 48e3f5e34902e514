"""The weights that users get: an average of recent ones, held through dips."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tfagents_lite.training.controllers.shipping import RecentReturns, Shipping

SMALL = {"seed": 0, "hidden": (16,), "n_envs": 2, "rollout_length": 16}


class Levers(gymnasium.Env):
    observation_space, action_space = spaces.Discrete(1), spaces.Discrete(3)
    pays = (0.0, 0.0, 1.0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, lever):
        return 0, self.pays[lever], True, False, {}


def weights(agent):
    return np.concatenate([np.ravel(weight) for weight in agent.network.weights])


class Spoil(tfl.callbacks.Callback):
    """Stands for a bad update."""

    def on_period(self, logs):
        if self.agent.steps == 8192:
            bias = next(w for w in self.agent.network.weights if w.shape == (3,))
            bias.assign([60.0, 0.0, 0.0])


@pytest.mark.filterwarnings("ignore:The policy's entropy")
@pytest.mark.parametrize(("shipped", "lever"), [("best", 2), ("latest", 0)])
def test_a_run_that_stops_in_a_dip_gives_the_policy_from_before(shipped, lever):
    agent = tfl.A2C(Levers, shipped=shipped, **SMALL)
    history = agent.fit(9600, callbacks=[Spoil(32)], verbose=0)
    assert not history.episode_returns[-1000:].any()
    assert agent.act(0) == lever and agent.evaluate(episodes=1).mean == lever / 2


def test_it_follows_a_task_that_comes_to_pay_less():
    agent = tfl.A2C(Levers, entropy_weight=0.3, **SMALL)
    agent.fit(4000, verbose=0)
    assert agent.act(0) == 2
    agent.envs.set_attr("pays", [(0.5, -1.0, -1.0)] * 2)
    agent.fit(7000, verbose=0)
    assert agent.act(0) == 0


def test_training_is_the_same_whichever_is_shipped_and_wherever_it_is_cut():
    latest, whole, cut = (
        tfl.A2C(Levers, shipped=shipped, **SMALL) for shipped in ("latest", "best", "best")
    )
    for agent, parts in ((latest, [4096]), (whole, [4096]), (cut, [2400, 32, 1664])):
        for steps in parts:
            agent.fit(steps, verbose=0)
    assert weights(cut).tolist() == weights(whole).tolist() == weights(latest).tolist()
    assert cut.value(0) == whole.value(0) != latest.value(0)
    assert cut.history.episode_returns.tolist() == latest.history.episode_returns.tolist()


def test_weights_that_the_user_sets_are_trained_on():
    agent = tfl.A2C(Levers, learning_rate=0.0, normalize_rewards=False, **SMALL)
    agent.fit(4096, verbose=0)
    agent.network.set_weights([np.ones_like(weight) for weight in agent.network.get_weights()])
    agent.fit(512, verbose=0)
    assert (weights(agent) == 1).all()


def test_retraining_on_a_task_that_changed_unannounced_ships_the_new_policy(tmp_path):
    class Dearer(Levers):
        pays = (0.5, -1.0, -1.0)

    Dearer.__name__ = "Levers"  # so that loading sees no other task
    agent = tfl.A2C(Levers, entropy_weight=0.3, **SMALL)
    agent.fit(40_000, verbose=0)
    agent.save(tmp_path / "a.agent")
    agent = tfl.load(tmp_path / "a.agent", Dearer)
    assert agent.act(0) == 2
    agent.fit(9000, verbose=0)
    assert agent.act(0) == 0


def test_with_no_trial_the_average_follows_training_once_returns_have_fallen():
    """As under `interact`. The one weight is 0 until the task changes, and 1 from then on."""
    shipping, ends = Shipping(), np.arange(10, 95_000, 10)
    returns = np.where(ends <= 80_000, 32.0, 4.0) + np.resize([-3, 3], len(ends))
    while (now := shipping.sampled + shipping.period) < 95_000:
        live, seen = np.array([float(now > 80_000)]), ends <= now
        shipping = shipping.update(live, now, RecentReturns(ends[seen], returns[seen]))
    assert shipping.choice(live, 95_000) > 0.98
    assert shipping.rivals()["best"] == 0


def test_a_file_gives_the_shipped_weights_or_the_last_ones(tmp_path):
    best, latest = (tfl.A2C(Levers, shipped=shipped, **SMALL) for shipped in ("best", "latest"))
    for agent in (best, latest):
        agent.fit(4096, verbose=0)
    best.save(path := tmp_path / "a.agent")
    assert tfl.load(path, Levers).value(0) == best.value(0) != latest.value(0)
    assert tfl.load(path, Levers, shipped="latest").value(0) == latest.value(0)


def test_weights_set_by_hand_are_noticed_at_once_and_saved(tmp_path):
    agent = tfl.A2C(Levers, **SMALL)
    agent.fit(4096, verbose=0)
    assert agent.act(0) == 2
    bias = next(weight for weight in agent.network.weights if weight.shape == (3,))
    for lever in (0, 1):
        bias.assign(60.0 * np.eye(3)[lever])
        assert agent.act(0) == agent.action_probabilities(0).argmax() == lever
    agent.save(tmp_path / "a.agent")
    assert tfl.load(tmp_path / "a.agent", Levers).act(0) == 1
