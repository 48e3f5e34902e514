import copy
import sys

import gymnasium
import numpy as np
import pytest
from PIL import Image

import tfagents_lite as tfl
from tfagents_lite.agents.core.agent import runtime_of
from tfagents_lite.cli.main import main
from tfagents_lite.envs.batches import EnvList
from tfagents_lite.envs.ids import is_safe_id
from tfagents_lite.envs.maker import EnvMaker
from tfagents_lite.errors import EnvError, MissingExtraError, SettingError, TrainingWarning

pytest.importorskip("ale_py")
SMALL = {"frame_size": 36, "max_frames": 120}


def play(env, seed, actions):
    steps = [(env.reset(seed=seed)[0], 0.0, False, False, {})]
    for action in actions:
        steps.append(env.step(action))
        if any(steps[-1][2:4]):
            break
    return steps


def test_a_whole_game_has_the_raw_score_of_the_plain_emulator():
    actions = np.random.default_rng(0).integers(6, size=2000)
    env = tfl.envs.atari("space_invaders", sticky_actions=0, max_noops=0)
    steps = play(env, 0, actions)
    plain = gymnasium.make("ALE/SpaceInvaders-v5", repeat_action_probability=0, frameskip=1)
    # One frame of FIRE starts the game.
    frames = play(plain, 0, [1, *actions.repeat(4)])
    rewards = [step[1] for step in steps]
    assert sum(rewards) == sum(frame[1] for frame in frames) and max(rewards) > 1
    assert steps[-1][2] and {step[4]["lives"] for step in steps[1:]} >= {1, 2, 3}
    assert len(steps) - 1 == -(-(len(frames) - 2) // 4)
    assert steps[9][0].shape == (4, 84, 84) and (steps[9][0][:3] == steps[8][0][1:]).all()


def test_copies_that_step_at_once_play_as_each_would_alone():
    env = tfl.envs.atari("Pong", **SMALL)
    actions = np.random.default_rng(0).integers(6, size=(30, 2))
    alone = [play(env, seed, actions[:, seed])[-1] for seed in (0, 1)]
    batch = EnvList([env, copy.deepcopy(env)], owned=True)
    list(batch.reset([5, 5]))
    next(batch.step([1, 1]))  # interrupted, with the second copy's step under way
    list(batch.reset([0, 1]))
    together = [list(batch.step(pair)) for pair in actions][-1]
    assert all((a[0] == b[0]).all() and b[3] for a, b in zip(alone, together, strict=True))
    assert (alone[0][0] != alone[1][0]).any()
    batch.close()


def test_the_film_shows_the_game_that_is_played():
    env = tfl.envs.atari("Pong", render_mode="rgb_array", grayscale=False, frame_size=80)
    env.reset()
    for action in np.random.default_rng(0).integers(6, size=60):
        seen = env.step(action)[0][-1]
    shrunk = Image.fromarray(env.render()).resize((80, 80), Image.Resampling.BOX)
    assert env.render().shape == (210, 160, 3)
    assert np.abs(np.array(shrunk, int) - seen)[17:72].max() < 60


@pytest.mark.long
def test_an_agent_trains_evaluates_films_and_is_rebuilt(tmp_path):
    env = tfl.envs.atari("Pong", **SMALL)
    agent = tfl.DQN(env, n_envs=2, seed=0, buffer_size=4000, run_eagerly=True)
    history = agent.fit(64, verbose=0)
    assert history.episode_lengths.tolist() == [30, 30]
    replay = [s.variable for s in runtime_of(agent).state if s.kind.name == "REPLAY"]
    assert sum(v.numpy().nbytes for v in replay) / 4000 < 1.3 * 36 * 36
    agent.save(tmp_path / "a.agent")
    loaded = tfl.load(tmp_path / "a.agent")
    assert (loaded.n_envs, loaded.env_kwargs["frame_size"]) == (2, 36)
    assert loaded.evaluate(episodes=1, env_kwargs={"max_frames": 8}).lengths.tolist() == [2]
    assert Image.open(loaded.record(tmp_path / "a.gif", max_steps=3).path).size == (160, 210)
    assert tfl.load(tmp_path / "a.agent", env).n_envs == 2


@pytest.mark.parametrize("name", ["MsPacman", "ms_pacman", "ALE/MsPacman-v5", "atari/mspacman"])
def test_names(name):
    assert EnvMaker(tfl.envs.atari(name)).env_id == "atari/MsPacman"


def test_bad_input_names_the_remedy(monkeypatch):
    with pytest.raises(EnvError, match="Did you mean 'Pong'"):
        EnvMaker("atari/Pongg")
    with pytest.raises(EnvError, match="for one player"):
        tfl.envs.atari("Joust")
    with pytest.raises(SettingError, match="frame_size must be"):
        tfl.envs.atari("Pong", frame_size=10**6)
    with pytest.raises(EnvError, match="unexpected keyword argument 'size'"):
        EnvMaker("atari/Pong", {"size": 3})
    assert is_safe_id("atari/Pong") and not is_safe_id("atari/os:atari/Pong")
    for module in ("ale_py", "ale_py.roms", "mujoco"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(gymnasium.registry, "ALE/Pong-v5")
    for name, extra in [("atari/Pong", "atari"), ("ALE/Pong-v5", "atari"), ("Ant-v5", "mujoco")]:
        with pytest.raises(MissingExtraError, match=rf"\[{extra}\]"):
            EnvMaker(name)


def test_a_raw_id_keeps_its_meaning_and_gets_a_hint():
    with pytest.warns(TrainingWarning, match="'atari/Pong'"):
        agent = tfl.A2C("ALE/Pong-v5", n_envs=1)
    assert runtime_of(agent).codec.observation_space.shape == (210, 160, 3)


@pytest.mark.long
def test_workers_play_the_same_games():
    weights = []
    for workers in (0, 2):
        env = tfl.envs.atari("Pong", **SMALL)
        with tfl.A2C(env, n_envs=2, workers=workers, seed=0, actor="litert") as agent:
            agent.fit(80, verbose=0)
        weights.append(agent.network.get_weights()[0])
    np.testing.assert_array_equal(*weights)


@pytest.mark.long
def test_the_command_line_and_compare(tmp_path, capsys):
    options = "--env=atari/Pong --env_kwargs=frame_size=36,max_frames=40 --n_envs=2 --episodes=1"
    assert not main(["train", *options.split(), "--steps=20", f"--log_dir={tmp_path}"])
    assert not main(["evaluate", str(tmp_path), "--episodes=2"])
    assert "over 2 episodes" in capsys.readouterr().out
    report = tfl.compare(["random"], tfl.envs.atari("Pong", **SMALL), seeds=1, steps=1, episodes=1)
    assert "atari/Pong" in str(report)
