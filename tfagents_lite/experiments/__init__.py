"""Agents × environments × seeds. Importing this does not import TensorFlow."""

from tfagents_lite.experiments.comparing import compare
from tfagents_lite.experiments.curves import plot_runs
from tfagents_lite.experiments.report import Comparison, Scores

__all__ = ["Comparison", "Scores", "compare", "plot_runs"]
