"""What a run leaves to look at: history, progress, logs and plots."""
