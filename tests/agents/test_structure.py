"""The built-in agents have no private door, and their state has fixed names."""

import ast
import importlib
import inspect
import re
from pathlib import Path

import pytest

import tfagents_lite as tfl
from tfagents_lite import agents
from tfagents_lite.parts.state import find_state
from tfagents_lite.training.storage import archive
from tfagents_lite.training.storage.migrations import _ABSENT

PACKAGE = Path(tfl.__file__).parent
AGENTS = [getattr(agents, name) for name in agents.__all__]


def public_objects():
    members = [getattr(tfl, name) for name in tfl.__all__]
    modules = [member for member in members if inspect.ismodule(member)]
    return members + [getattr(module, name) for module in modules for name in module.__all__]


def private_uses(source):
    """Imports that users lack, and underscored or internal names that the file does not define."""
    nodes, public = list(ast.walk(ast.parse(source))), public_objects()
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    found = [
        node.attr
        for node in attributes
        if re.match("_(?!replace)[a-z]|part_context", node.attr)
        and not (node.attr in own and ast.unparse(node.value) == "self")
    ]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tfagents_lite"):
            values = {
                a.name: getattr(importlib.import_module(node.module), a.name) for a in node.names
            }
            found += [name for name, value in values.items() if not any(value is p for p in public)]
    return found


@pytest.mark.parametrize("cls", AGENTS)
def test_an_agent_extends_agent_and_uses_public_names_alone(cls):
    assert cls.__bases__ == ((tfl.NStepQ,) if cls is tfl.GaussianQ else (tfl.Agent,))
    assert not private_uses(Path(inspect.getfile(cls)).read_text())
    assert not [
        name
        for name in vars(cls)
        if re.match("_[a-z]", name) and inspect.isfunction(getattr(tfl.Agent, name, None))
    ]


def test_a_private_use_is_caught():
    source = "from tfagents_lite.parts.state import Kind\nself._runtime, self.part_context"
    assert sorted(private_uses(source)) == ["Kind", "_runtime", "part_context"]


def test_no_folder_has_more_than_15_modules():
    for folder in {path.parent for path in PACKAGE.rglob("*.py")}:
        assert len([*folder.glob("[!_]*.py")]) <= 15, folder


@pytest.mark.parametrize("name", ["a2c", "ppo", "dqn", "nstep_q", "gaussian_q", "sac"])
def test_a_setting_that_version_1_lacks_says_what_its_absence_means(name):
    header, _ = archive.read(Path(__file__).parents[1] / f"fixtures/version_1/{name}.agent")
    declared = getattr(tfl, header["agent"]).declared
    assert not [n for n in declared.keys() - header["settings"].keys() if n not in _ABSENT]


def moments(name):
    return {f"{name}/{key}" for key in ("mean", "variance", "count", "recent")}


SHARED = {"network", "optimizer", "steps", "draws", "popart/units", "reward_scaler/running/values"}
SHARED |= {"encoder/extent/least", "encoder/extent/greatest"}
for owner in (
    "encoder/moments",
    "reward_scaler/moments",
    "reward_scaler/rewards",
    "popart/moments",
):
    SHARED |= moments(owner)
REPLAY = {f"replay/{key}" for key in ("added", "cursors", "observations", "steps")}
PRIORITIES = {"replay/priorities/levels", "replay/priorities/highest"}
CRITICS = {"critics", "critic_updater/optimizer"}
HELD = "observations next_observations actions rewards terminated truncated valid"
LUCK = "siblings/sums"
SUMS = {"updater/sums", "updater/pending"}


@pytest.mark.parametrize(
    ("cls", "settings", "own"),
    [
        (tfl.A2C, {"target_kl": 0.1, "accumulate": 2}, {"policy_scale/scale", LUCK, *SUMS}),
        (tfl.PPO, {"accumulate": 2}, {LUCK, *SUMS}),
        (tfl.DQN, {"prioritized": True}, {"target/weights", *REPLAY, *PRIORITIES}),
        (
            tfl.NStepQ,
            {"bootstrap": "sarsa"},
            {"target/weights", *(f"delay/held/{k}" for k in HELD.split())},
        ),
        (tfl.GaussianQ, {"accumulate": 2}, {"target/weights", *SUMS}),
        (tfl.SAC, {}, {"target/weights", "log_alpha", *CRITICS, *REPLAY}),
        (tfl.TD3, {}, {"target_policy/weights", "target_critics/weights", *CRITICS, *REPLAY}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_state_has_these_declared_names(cls, settings, own):
    agent = cls("Pendulum-v1", hidden=(), **settings)
    state = agent._runtime.state
    assert {re.sub(r"/\d+$", "", s.name) for s in state} == SHARED | own
    declared = {id(s.variable) for s in find_state(agent.named_state(), {"": agent.network})}
    named = {id(s.variable) for s in state if re.sub(r"/\d+$", "", s.name) in own}
    assert named <= declared
