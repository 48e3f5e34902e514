"""Comparing agents over seeds, and tuning them. Importing this does not import TensorFlow."""

from tfagents_lite.experiments.comparing import compare
from tfagents_lite.experiments.curves import plot_runs
from tfagents_lite.experiments.estimating.estimate import Estimate, estimate
from tfagents_lite.experiments.report import Comparison, Scores
from tfagents_lite.experiments.tuned import Score, Tuning
from tfagents_lite.experiments.tuning import tune

__all__ = [
    "Comparison",
    "Estimate",
    "Score",
    "Scores",
    "Tuning",
    "compare",
    "estimate",
    "plot_runs",
    "tune",
]
