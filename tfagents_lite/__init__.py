"""Reinforcement learning for TensorFlow 2, Keras 3 and Gymnasium.

Names load on first use, so that `load_policy` and rollout workers never import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from tfagents_lite._version import __version__

if TYPE_CHECKING:
    from tfagents_lite import (
        callbacks,
        envs,
        errors,
        networks,
        ops,
        optimizers,
        parts,
        schedules,
        spaces,
    )
    from tfagents_lite.agents import A2C, DQN, PPO, SAC, SHAC, TD3, GaussianQ, NStepQ, load
    from tfagents_lite.agents.core.agent import Agent
    from tfagents_lite.data.dataset import Dataset
    from tfagents_lite.data.rollout import Rollout
    from tfagents_lite.envs import TensorFlowEnv
    from tfagents_lite.experiments import (
        compare,
        estimate,
        explain,
        plot_runs,
        solve,
        tune,
        tune_rule,
    )
    from tfagents_lite.policies.baseline.loading import load_policy
    from tfagents_lite.policies.collecting import collect
    from tfagents_lite.policies.evaluating import evaluate
    from tfagents_lite.policies.planning.planner import Planner
    from tfagents_lite.policies.recording import record
    from tfagents_lite.settings import checks
    from tfagents_lite.settings.declaring import setting
    from tfagents_lite.training.env_check import check_env
    from tfagents_lite.training.reporting.history import History
    from tfagents_lite.training.sources.external import External

__all__ = [
    "A2C",
    "DQN",
    "PPO",
    "SAC",
    "SHAC",
    "TD3",
    "Agent",
    "Dataset",
    "External",
    "GaussianQ",
    "History",
    "NStepQ",
    "Planner",
    "Rollout",
    "TensorFlowEnv",
    "__version__",
    "callbacks",
    "check_env",
    "checks",
    "collect",
    "compare",
    "envs",
    "errors",
    "estimate",
    "evaluate",
    "explain",
    "load",
    "load_policy",
    "networks",
    "ops",
    "optimizers",
    "parts",
    "plot_runs",
    "record",
    "schedules",
    "setting",
    "solve",
    "spaces",
    "tune",
    "tune_rule",
]

# Where each name lives. The rest of `__all__` are submodules.
_HOMES = {
    **dict.fromkeys(("A2C", "DQN", "GaussianQ", "NStepQ", "PPO", "SAC", "SHAC", "TD3"), "agents"),
    **dict.fromkeys(("compare", "estimate", "plot_runs", "solve", "tune"), "experiments"),
    "Agent": "agents.core.agent",
    "Dataset": "data.dataset",
    "External": "training.sources.external",
    "History": "training.reporting.history",
    "Planner": "policies.planning.planner",
    "Rollout": "data.rollout",
    "TensorFlowEnv": "envs",
    "check_env": "training.env_check",
    "collect": "policies.collecting",
    "explain": "experiments",
    "evaluate": "policies.evaluating",
    "load": "agents",
    "load_policy": "policies.baseline.loading",
    "record": "policies.recording",
    "setting": "settings.declaring",
    "tune_rule": "experiments",
}


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        path = "settings.checks" if name == "checks" else _HOMES.get(name, name)
        module = importlib.import_module(f"{__name__}.{path}")
        return getattr(module, name) if name in _HOMES else module
