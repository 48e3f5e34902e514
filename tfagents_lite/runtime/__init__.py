"""Everything that runs an algorithm: rollouts, evaluation, history, logs, saving and export."""
