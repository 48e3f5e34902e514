"""Callbacks for `fit`, with periods in environment steps."""

from tfagents_lite.callbacks.callback import Callback
from tfagents_lite.callbacks.checkpoint import Checkpoint
from tfagents_lite.callbacks.evaluate import Evaluate, StopAtReturn
from tfagents_lite.callbacks.live_plot import LivePlot

__all__ = ["Callback", "Checkpoint", "Evaluate", "LivePlot", "StopAtReturn"]
