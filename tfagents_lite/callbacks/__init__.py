"""Callbacks for `fit`, with periods in environment steps."""

from tfagents_lite.callbacks.evaluate import Evaluate, StopAtReturn
from tfagents_lite.callbacks.live_plot import LivePlot
from tfagents_lite.training.callback import Callback
from tfagents_lite.training.checkpoint import Checkpoint

__all__ = ["Callback", "Checkpoint", "Evaluate", "LivePlot", "StopAtReturn"]
