import copy
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import tfagents_lite as tfl
from tests.training.clockwork import episode_ends
from tfagents_lite.cli.commands.plot import group_by_settings
from tfagents_lite.cli.main import COMMANDS, main
from tfagents_lite.settings import presets

CLOCK = "--env=tests.training.clockwork:Clock"
TRAIN = f"train --agent=tests.training.clockwork:Tally {CLOCK} --episodes=1"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        found, output = main(shlex.split(command)), capsys.readouterr()
        assert found == status, output.err
        return output

    return run


def settings(folder):
    return json.loads(Path(folder, "settings.json").read_text())["settings"]


def test_train_evaluate_plot_and_export(run):
    out, err = run(f"{TRAIN} --steps=1e2 --env_kwargs=scale=2 --rollout_length=10 --log_dir=r")
    assert "100/100 steps" in err and out.startswith("Final evaluation: mean return 56 ")
    assert settings("r")["rollout_length"] == 10
    assert "at step 100: mean return 56 " in run(f"evaluate r {CLOCK} --video=a.gif").out
    assert "mean return 84 " in run(f"evaluate r/last.agent {CLOCK} --env_kwargs=scale=3").out
    assert "mean late 1" in run(f"evaluate r {CLOCK} --info_keys=late=sum --explore").out
    assert "--env=module:Id" in run("evaluate r", 2).err
    run("plot r --metrics=rollouts")
    run("export r policy.tflite --imports=tests.training.clockwork")
    assert tfl.load_policy("policy.tflite")(np.zeros(1)) == 0
    assert Path("a.gif").read_bytes()[:3] == b"GIF" and Path("curves.png").stat().st_size


def test_resume_trains_up_to_a_total_and_nothing_is_overwritten(run):
    command = f"{TRAIN} --steps=70 --log_dir=r --evaluate_every=70"
    run(command)
    first = Path("r/last.agent").read_bytes()
    assert "already holds a run" in run(command, 2).err
    assert "already holds a run" in run(f"{command} --resume=r/best.agent", 2).err
    assert "at step 70 already" in run(f"{command} --resume").err
    assert "not DQN" in run(f"train --resume=r --agent=DQN {CLOCK}", 2).err
    assert Path("r/last.agent").read_bytes() == first
    run(f"train --resume r {CLOCK} --steps=140 --gamma=0.5 --episodes=0")
    assert tfl.History.read("r").episode_steps.tolist() == episode_ends(140)
    assert settings("r")["gamma"] == 0.5


def test_a_preset_is_announced_and_can_be_declined(run, monkeypatch):
    monkeypatch.setattr(
        presets, "table", lambda: {"Tally": {"CartPole-v1": {"steps": 30, "gamma": 0.3}}}
    )
    command = f"{TRAIN} --env=CartPole-v1 --run_eagerly"
    assert "Using the preset" in run(f"{command} --seed=0").err
    assert "preset" not in run(f"{command} --nopreset --steps=10").err
    run(f"{command} --seed=1 --stop_at=1000")
    first, second, third = sorted(Path("runs").iterdir())
    assert tfl.load(first / "last.agent").steps == 30
    assert group_by_settings([first, second, third]) == {
        "Tally, gamma=0.3": [first, third],
        "Tally, gamma=0.99": [second],
    }
    run("plot runs --output=all.svg")
    assert "gamma=0.3 (2 runs)" in Path("all.svg").read_text()


def test_flags_that_clash_with_a_preset_fall_back_on_the_defaults(run, monkeypatch):
    table = {"DQN": {"CartPole-v1": {"steps": 30, "gamma": 0.3, "quantiles": 4}}}
    monkeypatch.setattr(presets, "table", lambda: copy.deepcopy(table))
    flags = "--steps=8 --episodes=1 --run_eagerly --target_norm=batch"
    assert "do not fit" in run(f"train --agent=DQN --env=CartPole-v1 --log_dir=r {flags}").err
    assert settings("r")["gamma"] != 0.3
    assert (
        "| no "
        in run(f"compare --agents=DQN --envs=CartPole-v1 --seeds=1 --processes=0 {flags}").out
    )


def test_the_pong_preset_yields_to_flags_written_for_the_raw_game(run):
    pytest.importorskip("ale_py")
    command = (
        "train --agent=DQN --env=ALE/Pong-v5 --steps=2 --episodes=0 --n_envs=1 --buffer_size=2000 "
        "--run_eagerly --nosave_replay"
    )
    assert "on atari/Pong" in run(f"{command} --log_dir=a --image_convolutions=4,6,6").err
    assert tfl.load("a/last.agent").image_convolutions == ((4, 6, 6),)
    assert "preset" not in run(f"{command} --log_dir=b --env_kwargs=obs_type=ram").err


def test_compare_prints_a_table_and_draws_it(run):
    out, err = run(
        "compare --agents=tests.training.clockwork:Tally --envs=tests.training.clockwork:Clock "
        "--seeds=2 --first_seed=7 --steps=20 --episodes=1 --processes=0 --run_eagerly "
        "--env_kwargs=scale=2 --solved_at=tests.training.clockwork:Clock=50 --plot=a.png"
    )
    assert "seeds 7, 8" in out and "| 2/2 at 50 | 56.0, 56.0" in out and "[2/2]" in err
    assert Path("a.png").exists()


def test_compare_takes_policies_and_environments_from_a_file(run):
    Path("shop").mkdir()
    Path("shop/stock.py").write_text("from tests.training.clockwork import Clock\nrule = len\n")
    flags = "--envs=CartPole-v1 --evaluate_on=shop/stock.py:Clock --info_keys=late=mean --seeds=1"
    out = run(f"compare --policies=shop/stock.py:rule,random {flags}").out
    assert out.count("| 0.143 | 28.0") == 2 and "| len " in out


def test_check_env_finds_a_module_in_the_current_folder(run):
    Path("clock_of_mine.py").write_text("from gymnasium.envs.classic_control import CartPoleEnv\n")
    assert "passes every check" in run("check-env clock_of_mine:CartPoleEnv").out
    assert "Every reward was 0" in run(f"check-env {CLOCK} --env_kwargs=scale=0").out
    assert "reward is inf" in run(f"check_env {CLOCK} --env_kwargs=scale=1e999", 1).err


def test_an_error_in_the_users_code_keeps_its_traceback(run):
    Path("broken_simulator.py").write_text("def make():\n    open('absent.xml')\n")
    with pytest.raises(FileNotFoundError):
        run("check-env broken_simulator:make")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_the_flags(run, command):
    assert command in run("").out
    out = run(f"{command} --help").out
    assert out.startswith(f"usage: tfagents-lite {command}") and "--flagfile" in out
    assert ("--clip_ratio" in out) == (command in ("train", "compare", "tune"))


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("trian", 2, "Choose from solve"),
        ("train", 2, "needs --env"),
        ("train CartPole-v1", 2, "--name=value"),
        ("train --env", 2, "Missing value"),
        ("train --env=Cartpole-v1", 1, "Did you mean 'CartPole-v1'"),
        ("train --env=nowhere:Env", 1, "Cannot import"),
        ("train --env=CartPole-v1 --agent=A3C", 2, "one of A2C"),
        ("train --env=CartPole-v1 --agent=nowhere:Agent", 2, "Cannot import"),
        ("train --env=CartPole-v1 --gama=1", 2, "Did you mean: gamma"),
        ("train --env=CartPole-v1 --ent_coef=1", 2, "Did you mean: entropy_weight"),
        ("train --env=CartPole-v1 --gamma=2", 2, "gamma must be"),
        ("train --env=CartPole-v1 --gamma=0,999", 2, "is ambiguous"),
        ("train --env=CartPole-v1 --dueling", 2, "no setting 'dueling'"),
        ("train --env=CartPole-v1 --layer_norm=maybe", 2, "layer_norm"),
        ("train --env=CartPole-v1 --steps=10k", 2, "--steps must be"),
        ("train --env=CartPole-v1 --learning_rate=linear:1", 2, "not a schedule"),
        ("train --env=CartPole-v1 --env_kwargs=g", 2, "name=value"),
        ("train --env=CartPole-v1 --env_kwargs=g=1", 1, "Cannot make"),
        (f"train {CLOCK} --env_kwargs=g=1", 1, "'g'"),
        ("train --env=CartPole-v1 --steps=100.000", 2, "is ambiguous"),
        ("train --env=CartPole-v1 --env_kwargs=a=[x]", 2, "not one value"),
        ("train --flagfile=absent", 1, "No such file"),
        ("train --env=CartPole-v1 --steps=10,00", 2, "is ambiguous"),
        ("train --env=CartPole-v1 --env_kwargs=a=false&b=1", 2, "a=false,b=8x8"),
        ("train --env=CartPole-v1 --log_dir=gs://bucket/run", 2, "is a URL"),
        ("train --resume=s3://bucket/run", 2, "is a URL"),
        ("compare --agents=A2C --envs=CartPole-v1 --directory=gs://bucket", 2, "is a URL"),
        ("train --resume", 2, "needs a run folder"),
        ("train --resume=.", 1, "no saved agent"),
        ("train --env=CartPole-v1 --workers=1 --ray_address=local", 2, "running cluster"),
        ("evaluate", 2, "evaluate PATH"),
        ("evaluate absent", 1, "no saved agent"),
        ("evaluate absent --video=a.avi", 2, ".gif or .mp4"),
        ("export absent", 2, "what to write"),
        ("plot .", 1, "no run folder"),
        ("compare --agents=A2C", 2, "--envs"),
        ("compare --agents=A2C --envs=CartPole-v1 --plot=a.txt", 2, ".png"),
    ],
)
def test_a_mistake_gives_one_line_and_leaves_nothing_behind(run, command, status, message):
    out, err = run(command, status)
    assert not out and err.count("\n") == 1 and err.startswith("error: ") and message in err
    assert not list(Path().iterdir())
