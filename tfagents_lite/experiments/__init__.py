"""Solving, comparing, tuning and estimating. Importing this does not import TensorFlow."""

from tfagents_lite.experiments.comparing import compare
from tfagents_lite.experiments.curves import plot_runs
from tfagents_lite.experiments.estimating.estimate import Estimate, estimate
from tfagents_lite.experiments.report import Comparison, Scores
from tfagents_lite.experiments.solving.solution import Solution
from tfagents_lite.experiments.solving.solve import solve
from tfagents_lite.experiments.tuned import Score, Tuning
from tfagents_lite.experiments.tuning import tune

__all__ = [
    "Comparison",
    "Estimate",
    "Score",
    "Scores",
    "Solution",
    "Tuning",
    "compare",
    "estimate",
    "plot_runs",
    "solve",
    "tune",
]
