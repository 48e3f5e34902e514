"""Type checkers know the agents' keywords."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from tfagents_lite import agents

ROOT = Path(__file__).resolve().parent.parent
STUB = ROOT / "tfagents_lite/agents/__init__.pyi"
PROGRAM = """\
from typing import Any

import tfagents_lite as tfl


class Mine(tfl.PPO):
    gamma: float = 0.9
    n_envs = 2
    bonus: float = tfl.setting(default=0.1, help="")


class Wrapping(tfl.PPO):
    def __init__(self, env: str, extra: int, **settings: Any) -> None:
        super().__init__(env, gamma=0.5, **settings)


class Own(tfl.Agent, include=(tfl.parts.Replay,)):
    bonus: float = tfl.setting(default=0.1, help="")


env = "CartPole-v1"
agent = tfl.PPO(env, gamma=0.9, hidden=[8, 8], seed=None, n_step=3, limits={"cost": 1})
agent.fit(agent.seed + agent.rollout_length)
tfl.PPO(env=env, learning_rate=tfl.schedules.Linear(1, 0, 9), recurrent="gru", hidden=8)
tfl.DQN(env, quantiles=4, hindsight=0.5, learning_rate=None).quantiles([0.0]).mean()
child: tfl.NStepQ = tfl.GaussianQ(env, bootstrap="sarsa", temperature=0.2)
tuned: tfl.PPO = tfl.PPO.from_preset(env, gamma=0.9)
scores: dict[tfl.Agent, float] = {tuned: 1.0}
Mine(env, bonus=0.2, epochs=3)
Mine.from_preset(env, bonus=0.2)
Wrapping(env, 3, epochs=2)
Own(env, bonus=0.2, n_step=3)
tfl.PPO(env, gama=0.9)  # wrong
tfl.PPO(env, gamma="high")  # wrong
tfl.PPO(env, buffer_size=5)  # wrong
tfl.SAC(env, tau=None)  # wrong
tfl.GaussianQ(env, bootstrp="sarsa")  # wrong
tfl.PPO("MlpPolicy", env)  # wrong
tfl.PPO()  # wrong
tfl.PPO.from_preset(env, gama=0.9)  # wrong
Mine(env, bonnus=0.2)  # wrong
"""


def test_the_stub_is_current():
    render = runpy.run_path(str(ROOT / "tools/write_keywords.py"))["render"]
    assert STUB.read_text("utf-8") == render(), "run tools/write_keywords.py"


@pytest.mark.parametrize("name", agents.__all__)
def test_the_stub_has_exactly_the_declared_settings(name):
    body = ast.parse(STUB.read_text("utf-8")).body
    classes = {node.name: node for node in body if isinstance(node, ast.ClassDef)}

    def fields(cls):
        own = {node.target.id for node in cls.body if isinstance(node, ast.AnnAssign)}
        return own.union(*(fields(classes[b.id]) for b in cls.bases if isinstance(b, ast.Name)))

    assert fields(classes[name]) == {"env", *getattr(agents, name).declared}


@pytest.mark.long
def test_mypy_flags_the_wrong_calls_and_no_others(tmp_path):
    (path := tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", str(path), "--follow-imports=silent"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600).stdout
    errors = [line for line in report.splitlines() if ": error:" in line]
    flagged = {int(line.partition("program.py:")[2].partition(":")[0]) for line in errors}
    wrong = {n for n, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert flagged == wrong, report
