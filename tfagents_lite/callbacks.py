"""Callbacks for `fit`, with periods in environment steps."""

from tfagents_lite.runtime.callbacks import Callback, Checkpoint, Evaluate, LivePlot, StopAtReturn

__all__ = ["Callback", "Checkpoint", "Evaluate", "LivePlot", "StopAtReturn"]
