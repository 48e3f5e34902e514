import math

import pytest

import tfagents_lite as tfl
from tfagents_lite.cli import hyperparameters, parsing
from tfagents_lite.errors import SettingError, TrainingWarning
from tfagents_lite.experiments.running.cells import built_in_agents
from tfagents_lite.settings.declaring import resolve


def read(*arguments, cls=tfl.PPO):
    return hyperparameters.parse_with_settings(parsing.CommandLine("", arguments), [cls])


@pytest.mark.parametrize("cls", built_in_agents().values())
def test_every_setting_has_a_flag_that_reads_its_default_back(cls):
    defaults = {name: value for name, value in resolve(cls, {}).items() if value is not None}
    given = read(*(f"--{n}={hyperparameters.spell(v)}" for n, v in defaults.items()), cls=cls)
    assert given.keys() == defaults.keys() and resolve(cls, given) == resolve(cls, {})


@pytest.mark.parametrize(
    ("arguments", "name", "expected"),
    [
        (["--hidden=32,16"], "hidden", (32, 16)),
        (["--hidden", "[32]"], "hidden", (32,)),
        (["--learning-rate=linear:1,0,1e5"], "learning_rate", tfl.schedules.Linear(1, 0, 1e5)),
        (["--max_grad_norm=none"], "max_grad_norm", None),
        (["--shared_trunk"], "shared_trunk", True),
        (["--no-shared-trunk"], "shared_trunk", False),
        (["--layer_norm=True"], "layer_norm", True),
        (["--info_keys=is_success,x"], "info_keys", ("is_success", "x")),
        (["--env_kwargs=a=[1,2],b=x"], "env_kwargs", {"a": [1, 2], "b": "x"}),
        (["--env_kwargs=a=1", "--env_kwargs=b=2"], "env_kwargs", {"a": 1, "b": 2}),
        (['--env_kwargs={"a": false}'], "env_kwargs", {"a": False}),
        (["--env_kwargs=a=false b=8x8"], "env_kwargs", {"a": False, "b": "8x8"}),
        (["--env_kwargs=a = 1; b=x y;"], "env_kwargs", {"a": 1, "b": "x y"}),
        (["--env_kwargs=a='no, b=1' c=false,"], "env_kwargs", {"a": "no, b=1", "c": False}),
        (["--env_kwargs=a=10,000,b=-inf"], "env_kwargs", {"a": 10_000, "b": -math.inf}),
        (["--rollout_length=1,024"], "rollout_length", 1024),
        (["--rollout_length=10,500"], "rollout_length", 10_500),
        (["--hidden=256,256"], "hidden", (256, 256)),
        (["--network=builtins:dict"], "network", dict),
    ],
)
def test_values_are_read_as_people_type_them(arguments, name, expected):
    assert resolve(tfl.PPO, read(*arguments))[name] == expected


@pytest.mark.parametrize(
    ("text", "expected"), [("no", False), ("ON", True), ("640,480", (640, 480)), ("F", "F")]
)
def test_a_doubtful_reading_is_announced(text, expected):
    with pytest.warns(TrainingWarning, match="is read as"):
        assert read(f"--env_kwargs=a={text}") == {"env_kwargs": {"a": expected}}


def test_a_flag_file_may_come_from_windows_or_a_shell_script(tmp_path):
    (tmp_path / "inner").write_text("--epochs 3\n--n_envs=1")
    lines = [
        "\ufeff# tuned",
        "  --gamma = 0.5  # short",
        "",
        '--hidden="8, 8" --nolayer_norm \\',
        '--env_kwargs={"colour": "a #1 --b"}',
        f"--flagfile={tmp_path / 'inner'}",
    ]
    (tmp_path / "outer").write_bytes("\r\n".join(lines).encode())
    assert read("--epochs=9", "--flagfile", str(tmp_path / "outer"), "--n_envs=2") == {
        "gamma": 0.5,
        "hidden": (8, 8),
        "layer_norm": False,
        "env_kwargs": {"colour": "a #1 --b"},
        "epochs": 3,
        "n_envs": 2,
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"--gamma=1\nepochs: 3", "line 2"),
        ("--gamma=1".encode("utf-16"), "UTF-8"),
        (b"--flagfile=flags", "includes itself"),
    ],
)
def test_a_wrong_flag_file_is_explained(content, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "flags").write_bytes(content)
    with pytest.raises(SettingError, match=message):
        read("--flagfile=flags")
