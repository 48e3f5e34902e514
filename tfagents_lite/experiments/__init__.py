"""Solving, comparing, tuning, estimating and explaining.

Names load on first use, so that `tune_rule` imports no agent and no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfagents_lite.experiments.comparing import compare
    from tfagents_lite.experiments.curves import plot_runs
    from tfagents_lite.experiments.estimating.estimate import Estimate, estimate
    from tfagents_lite.experiments.explaining.explain import Explanation, explain
    from tfagents_lite.experiments.explaining.trees import DecisionTree
    from tfagents_lite.experiments.report import Comparison, Scores
    from tfagents_lite.experiments.rules.rule_tuning import TunedRule, tune_rule
    from tfagents_lite.experiments.solving.reporting.solution import Solution
    from tfagents_lite.experiments.solving.solve import solve
    from tfagents_lite.experiments.tuned import Score, Tuning
    from tfagents_lite.experiments.tuning import tune

__all__ = [
    "Comparison",
    "DecisionTree",
    "Estimate",
    "Explanation",
    "Score",
    "Scores",
    "Solution",
    "TunedRule",
    "Tuning",
    "compare",
    "estimate",
    "explain",
    "plot_runs",
    "solve",
    "tune",
    "tune_rule",
]

_HOMES = {
    "Comparison": "report",
    "Estimate": "estimating.estimate",
    "Explanation": "explaining.explain",
    "DecisionTree": "explaining.trees",
    "Score": "tuned",
    "Scores": "report",
    "Solution": "solving.reporting.solution",
    "TunedRule": "rules.rule_tuning",
    "Tuning": "tuned",
    "compare": "comparing",
    "estimate": "estimating.estimate",
    "explain": "explaining.explain",
    "plot_runs": "curves",
    "solve": "solving.solve",
    "tune": "tuning",
    "tune_rule": "rules.rule_tuning",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
