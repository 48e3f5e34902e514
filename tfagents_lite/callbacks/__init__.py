"""Callbacks for `fit`, with periods in environment steps."""

from tfagents_lite.callbacks.checkpoint import Checkpoint
from tfagents_lite.callbacks.evaluate import Evaluate, StopAtReturn
from tfagents_lite.callbacks.live_plot import LivePlot
from tfagents_lite.training.callback import Callback

__all__ = ["Callback", "Checkpoint", "Evaluate", "LivePlot", "StopAtReturn"]
