"""What a run leaves to look at: history, progress, logs, plots and films."""
