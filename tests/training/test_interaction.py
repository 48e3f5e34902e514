import signal

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import tfagents_lite as tfl
from tests.training.clockwork import Spy
from tfagents_lite.callbacks import Checkpoint
from tfagents_lite.errors import EnvError, SettingError
from tfagents_lite.system import seeding

BOX = spaces.Box(-1.0, 1.0, (2,))
ZERO = np.zeros(2, np.float32)
QUICK = {"hidden": (), "seed": 0, "actor": "tensorflow"}
REPLAY = {"learning_starts": 8, "batch_size": 8}


def drive(loop, env, steps, seed=None, action=None):
    for _ in range(steps):
        if action is None:
            action, seed = loop.reset(*env.reset(seed=seed)), None
        action = loop.step(*env.step(action))
    return action


def weights(agent):
    return np.concatenate([w.ravel() for w in agent.network.get_weights()])


@pytest.mark.long(but="DQN-0")
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        pytest.param(tfl.DQN, REPLAY, id="DQN-0"),
        (tfl.DQN, {**REPLAY, "recurrent": "gru", "recurrent_units": (4,), "sequence_length": 4}),
        (tfl.PPO, {"rollout_length": 8, "recurrent": "lstm", "recurrent_units": (4,)}),
        (tfl.A2C, {"rollout_length": 4}),
        (tfl.NStepQ, {"bootstrap": "sarsa"}),
        (tfl.GaussianQ, {}),
        (tfl.SAC, {**REPLAY, "noise_correlation": 0.5}),
        (tfl.TD3, REPLAY),
    ],
)
def test_driving_by_hand_gives_the_weights_and_history_of_fit(cls, settings, tmp_path):
    name = "Pendulum-v1" if cls in (tfl.SAC, tfl.TD3) else "CartPole-v1"
    env, twin = (gymnasium.make(name, max_episode_steps=13) for _ in range(2))
    fitted = cls(twin, seed=0, hidden=(4,), **settings)
    fitted.fit(96, verbose=0)

    agent = cls(
        tfl.External(env.observation_space, env.action_space), seed=0, hidden=(4,), **settings
    )
    with agent.interact(verbose=0, log_dir=tmp_path / "run") as loop:
        action = drive(loop, env, 50, seeding.derive(0, seeding.Stream.ENVIRONMENTS, 0, 0) % 2**31)
        agent.save(tmp_path / "middle.agent")  # in mid-episode, and for most in mid-rollout
    with agent.interact(verbose=0, log_dir=tmp_path / "run") as loop:
        drive(loop, env, 46, action=action)

    np.testing.assert_array_equal(weights(agent), weights(fitted))
    for history in (agent.history, tfl.History.read(tmp_path / "run")):
        np.testing.assert_allclose(history.episode_returns, fitted.history.episode_returns, 1e-6)
    loaded = tfl.load(tmp_path / "middle.agent")
    assert loaded.settings["learning_rate"] == fitted.settings["learning_rate"]
    assert len(loaded.history.episode_steps) == sum(fitted.history.episode_steps <= loaded.steps)
    with pytest.raises(EnvError, match=r"agent\.interact"):
        loaded.fit(10)


@pytest.mark.long
def test_overlap_is_for_fit_and_leaves_interact_as_it_is():
    settings = {"n_envs": 1, "rollout_length": 8, "seed": 0, "hidden": (4,)}
    plain, overlapped = (tfl.PPO("CartPole-v1", overlap=x, **settings) for x in (False, True))
    for agent in plain, overlapped:
        with agent.interact(verbose=0) as loop:
            drive(loop, gymnasium.make("CartPole-v1"), 32, 0)
    np.testing.assert_array_equal(weights(overlapped), weights(plain))
    overlapped.fit(16, verbose=0)
    assert overlapped.steps == 48


class Keeper(tfl.Agent):
    """Keeps what it was given to learn from."""

    rollout_length: int = 4

    def build(self):
        self.network, self.seen = self.make_network(q=3), []

    def choose(self, observations, state, noise):
        q = self.forward(self.network, observations)["q"]
        q = q if noise is None else noise.uniform(3)
        return tfl.ops.best(q, self.action_mask(observations))[:, None], state

    def learn(self, rollout):
        self.seen.append(rollout)
        return {}


def keeper(env=None, **settings):
    return Keeper(
        env or tfl.External(BOX, spaces.Discrete(3)), run_eagerly=True, **QUICK, **settings
    )


def test_a_refused_call_loses_nothing():
    agent = keeper(info_keys={"a": "sum", "b": "sum"})
    with pytest.raises(EnvError, match="only inside"):
        agent.interact().reset(ZERO)
    with agent.interact(verbose=0) as loop:
        with pytest.raises(EnvError, match="no episode is running"):
            loop.step(ZERO, 0.0, False, False)
        with pytest.raises(EnvError, match=r"\*env\.reset"):
            loop.reset((ZERO, {}))
        actions = [loop.reset(ZERO)]
        for t in range(1, 5):
            for bad, message in [
                (lambda: loop.reset(ZERO + 9), "has not ended"),
                (lambda: loop.step([9, np.nan], 9), f"step {t}: observation contains NaN"),
                (lambda: loop.step([9], 9), "has shape"),
                (lambda: loop.step(ZERO, np.inf), "reward is inf"),
                (lambda: loop.step(ZERO, 9, False, {}), "truncated must be"),
                (lambda: loop.step(ZERO, 9, info={"a": 9, "b": "x"}), "must be one number"),
                (lambda: loop.step(ZERO, 9, info={"action_mask": [1, 1, 0]}), "without masks"),
            ]:
                with pytest.raises(EnvError, match=message):
                    bad()
            actions.append(loop.step(ZERO + t, t, 0, t == 4, {"a": 1, "b": 2}))
        for nested in (lambda: agent.interact().__enter__(), lambda: agent.fit(1)):
            with pytest.raises(SettingError, match="leave that block"):
                nested()
    (rollout,) = agent.seen
    assert actions == [*rollout.actions.numpy().ravel(), None]
    assert rollout.observations[0].numpy()[:, 0, 0].tolist() == [0, 1, 2, 3]
    assert rollout.next_observations[0].numpy()[:, 0, 0].tolist() == [1, 2, 3, 4]
    assert agent.history.episode_returns == [10] and agent.history.episode_info["a"] == [4]


@pytest.mark.long(but="DQN")
@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        pytest.param(tfl.DQN, {**REPLAY, "train_every": 4, "buffer_size": 64}, id="DQN"),
        (tfl.PPO, {"rollout_length": 16, "recurrent": "gru", "recurrent_units": (4,), "epochs": 1}),
    ],
)
def test_a_job_that_loads_and_saves_each_night_learns_as_an_unbroken_one(cls, settings, tmp_path):
    def work(is_broken):
        env = gymnasium.make("CartPole-v1", max_episode_steps=9)
        spaces = tfl.External(env.observation_space, env.action_space)
        agent, action = cls(spaces, run_eagerly=True, **QUICK, **settings), None
        for night in range(3):
            with agent.interact(
                callbacks=[Checkpoint(tmp_path / f"{is_broken}")], verbose=0
            ) as loop:
                # The second night goes on with the episode, and the third starts anew.
                action = drive(loop, env, 7, night, action if night == 1 else None)
            agent = tfl.load(tmp_path / "True") if is_broken else agent
        return agent

    nightly, unbroken = work(True), work(False)
    assert nightly.steps == unbroken.steps >= 16 and int(nightly.optimizer.iterations)
    np.testing.assert_array_equal(weights(nightly), weights(unbroken))
    np.testing.assert_array_equal(nightly.history.episode_returns, unbroken.history.episode_returns)
    assert len(list(tmp_path.iterdir())) == 2


def test_an_open_episode_keeps_its_measures_in_a_file(tmp_path):
    agent = keeper(info_keys={"a": "sum"})
    with agent.interact(verbose=0) as loop:
        loop.reset(ZERO)
        loop.step(ZERO, 1.0, info={"a": 5})
        agent.save(tmp_path / "a", replay=True)
    agent = tfl.load(tmp_path / "a")
    with agent.interact(verbose=0) as loop:
        for t in range(3):
            loop.step(ZERO, 1.0, t == 2, info={"a": 1})
    assert agent.history.episode_returns == [4] and agent.history.episode_info["a"] == [8]


@pytest.mark.parametrize("ends", [False, True])
def test_a_step_that_is_repeated_after_a_callback_raised_counts_once(ends):
    agent = keeper()
    with agent.interact(callbacks=[Spy(4, lambda a: 1 / (a.steps - 4))], verbose=0) as loop:
        loop.reset(ZERO)
        for t in range(1, 4):
            loop.step(ZERO + t, t)
        with pytest.raises(ZeroDivisionError):
            loop.step(ZERO + 4, 4, ends)
        with pytest.raises(EnvError, match="Repeat that call"):
            loop.step(ZERO + 5, 5)
        assert (loop.step(ZERO + 4, 4, ends) is None) == ends
        if ends:
            loop.reset(ZERO)
        for t in range(5, 9):
            loop.step(ZERO + t, t)
    assert [r for rollout in agent.seen for r in rollout.rewards.numpy().ravel()] == [*range(1, 9)]


def test_a_new_block_may_abandon_the_episode_and_fit_starts_its_own():
    env = gymnasium.make("MountainCar-v0")
    agent = keeper(env)
    agent.fit(4, verbose=0)
    for steps in (2, 3):
        with agent.interact(verbose=0) as loop:
            drive(loop, env, steps)
    agent.fit(4, verbose=0)
    with agent.interact(verbose=0) as loop:
        drive(loop, env, 4)
    flags = [[x.numpy().ravel().tolist() for x in (r.first, r.truncated)] for r in agent.seen]
    plain = [[1, 0, 0, 0], [0, 0, 0, 0]]
    assert flags == [plain, [[1, 0, 1, 0], [0, 1, 0, 0]], plain, plain]


@pytest.mark.long(but="Keeper")
@pytest.mark.parametrize("cls", [Keeper, tfl.DQN, tfl.NStepQ], ids=lambda cls: cls.__name__)
@pytest.mark.parametrize("space", [BOX, spaces.Box(0, 255, (2,), np.uint8)])
def test_masks_in_info_need_no_declaration(cls, space, tmp_path):
    settings = {Keeper: {"run_eagerly": True}, tfl.DQN: REPLAY, tfl.NStepQ: {"bootstrap": "sarsa"}}
    agent = cls(tfl.External(space, spaces.Discrete(3)), **QUICK, **settings[cls])
    with agent.interact(verbose=0) as loop:
        assert loop.reset(ZERO, {"action_mask": [0, 0, 1]}) == 2
        for t in range(24):
            assert loop.step(ZERO, t, info={"action_mask": np.eye(3)[t % 3]}) == t % 3
        with pytest.raises(EnvError, match="action_mask is missing"):
            loop.step(ZERO, 0)
    if cls is not Keeper:
        agent.save(tmp_path / "a", replay=True)
        agent = tfl.load(tmp_path / "a")
    assert [agent.act(ZERO, action_mask=mask) for mask in np.eye(3)] == [0, 1, 2]


def test_callbacks_run_on_time_and_ctrl_c_ends_them(capsys):
    calls = []

    class Notes(tfl.callbacks.Callback):
        def on_period(self, logs):
            calls.append(logs["steps"])
            self.agent.configure(gamma=0.5 + logs["steps"] / 100)

        def on_episode_end(self, logs):
            calls.append(("return", logs["return"]))

        def on_train_end(self, logs):
            calls.append("end")

    agent = keeper()
    with pytest.raises(KeyboardInterrupt), agent.interact(callbacks=[Notes(8)], verbose=1) as loop:
        loop.reset(ZERO)
        for t in range(20):
            loop.step(ZERO, 1.0, t == 19)
        assert agent.history.episode_returns == [20]
        signal.raise_signal(signal.SIGINT)
    assert calls == [8, 16, ("return", 20), "end"]
    assert " steps" in capsys.readouterr().err


def test_what_cannot_work_names_the_remedy():
    with pytest.raises(SettingError, match="n_envs=1"):
        keeper("MountainCar-v0").interact()
    with pytest.raises(EnvError, match="Text space"):
        tfl.External(spaces.Text(3), BOX)
    with pytest.raises(SettingError, match="compute_reward must be a function"):
        tfl.External(BOX, BOX, compute_reward=1)
    goals = tfl.External(BOX, BOX, compute_reward=min)
    assert goals.compute_reward is min and not hasattr(goals, "compute_terminated")
    agent = keeper()
    with pytest.raises(EnvError, match="env="):
        agent.evaluate()
    assert agent.evaluate("MountainCar-v0", episodes=1).mean == -200
