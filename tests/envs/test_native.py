import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.vector import VectorEnv
from PIL import Image

import tfagents_lite as tfl
from tfagents_lite.data.layout import REWARD, TERMINATED, TRUNCATED, VALID, Layout, Plan
from tfagents_lite.envs.batches import as_batch
from tfagents_lite.envs.maker import discover_codec
from tfagents_lite.errors import EnvError
from tfagents_lite.training.sources.collector import Collector

SHORT = {"max_num_frames_per_episode": 20, "img_height": 36, "img_width": 36}


@pytest.fixture
def ale(monkeypatch):
    # AtariVectorEnv writes its autoreset mode into this dict, which all vector environments share.
    monkeypatch.setattr(VectorEnv, "metadata", {})
    return pytest.importorskip("ale_py")


@pytest.fixture
def envpool():
    return pytest.importorskip("envpool")


def collect(env, length, action=0):
    batch = as_batch(env, owned=False)
    layout = Layout(discover_codec(batch, 0), 0, ())
    plan = Plan("", layout, length, range(batch.size), batch.size, 0, 0)
    collector = Collector(
        plan, batch, lambda _, state, noise: (np.full((batch.size, 1), action), state)
    )
    rows = collector.collect(0, restart=True)
    return layout.observations(rows, following=True)[0], rows[0][..., layout.outcome]


@pytest.mark.parametrize("mode, period", [("NextStep", 6), ("SameStep", 5)])
def test_ale_ends_on_the_true_final_observation(ale, mode, period):
    following, outcomes = collect(ale.AtariVectorEnv("pong", 2, autoreset_mode=mode, **SHORT), 12)
    assert np.flatnonzero(outcomes[:, 1, TRUNCATED]).tolist() == [4, 4 + period]
    assert outcomes[:, 1, VALID].sum() == (10 if mode == "NextStep" else 12)
    assert following[4, 1].reshape(4, -1).any(1).all()  # after a reset, three frames are blank


def test_ale_is_evaluated_and_filmed(ale, tmp_path):
    agent = tfl.A2C(ale.AtariVectorEnv("pong", 2, **SHORT), seed=0, run_eagerly=True)
    assert agent.evaluate(episodes=3).lengths.tolist() == [5, 5, 5]
    assert Image.open(agent.record(tmp_path / "a.gif").path).size == (36, 36)
    made = gymnasium.make_vec("ALE/Pong-v5", 2, **SHORT)
    assert agent.evaluate(made, episodes=1).lengths.tolist() == [5]
    with pytest.raises(EnvError, match="batch_size"):
        tfl.A2C(ale.AtariVectorEnv("pong", 2, batch_size=1))


BREAKOUT = {"img_height": 36, "img_width": 36, "noop_max": 0, "stack_num": 1}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_lost_life_ends_no_evaluation_and_costs_no_step(ale, mode):
    def length(make=ale.AtariVectorEnv, game="breakout", **option):
        env = make(game, 1, autoreset_mode=mode, **BREAKOUT, **option)
        return tfl.evaluate(lambda _: 1, env, episodes=1).lengths[0]

    def made(game, size, **options):
        return gymnasium.make_vec("ALE/Breakout-v5", size, repeat_action_probability=0, **options)

    assert length(life_loss_info=True) == length(made, episodic_life=True) == length() > 100
    with pytest.raises(EnvError, match="With episodic_life"):
        length(episodic_life=True)
    env = ale.AtariVectorEnv("breakout", 1, autoreset_mode=mode, life_loss_info=True, **BREAKOUT)
    outcomes = collect(env, 130, action=1)[1][:, 0]
    ends = np.flatnonzero(outcomes[:, TERMINATED] * outcomes[:, VALID])
    assert len(ends) == 5
    assert np.flatnonzero(outcomes[:, VALID] == 0).tolist() == [ends[-1] + 1] * (mode == "NextStep")


@pytest.mark.parametrize("name", ["CartPole-v1", "FrozenLake-v1"])
def test_a_pool_is_stepped_as_by_hand(envpool, name):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="EnvPool seeds")
        following, outcomes = collect(envpool.make_gymnasium(name, num_envs=3, seed=1), 30)
    twin, was_done = envpool.make_gymnasium(name, num_envs=3, seed=1), np.zeros(3, bool)
    twin.reset(), twin.reset()
    for t in range(30):
        observations, rewards, terminated, truncated, _ = twin.step(np.zeros(3, int))
        np.testing.assert_array_equal(following[t], observations.reshape(3, -1))
        np.testing.assert_array_equal(outcomes[t, :, VALID], ~was_done)
        np.testing.assert_array_equal(outcomes[t, :, TERMINATED], terminated | was_done)
        np.testing.assert_array_equal(outcomes[t, :, REWARD], rewards * ~was_done)
        was_done = terminated | truncated
    assert not outcomes[..., VALID].all()


def test_a_pool_is_evaluated_on_seeded_copies_and_filmed(envpool, tmp_path):
    pool = envpool.make_gymnasium("Pendulum-v1", num_envs=3, max_episode_steps=7)
    agent = tfl.A2C(pool, seed=0, run_eagerly=True)
    agent.fit(60, verbose=0)
    one, same, other = (agent.evaluate(episodes=2, seed=seed) for seed in (1, 1, 2))
    assert one.lengths.tolist() == [7, 7]
    assert one.returns.tolist() == same.returns.tolist() != other.returns.tolist()
    exported = tfl.evaluate(agent.policy(), pool, episodes=2, seed=1)
    np.testing.assert_allclose(exported.returns, one.returns, rtol=1e-4)
    assert Image.open(agent.record(tmp_path / "a.gif").path).n_frames > 1
    with pytest.raises(EnvError, match="batch_size"):
        tfl.A2C(envpool.make_gymnasium("CartPole-v1", num_envs=4, batch_size=2))
