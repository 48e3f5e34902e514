"""`solve`: look at a task, race a few agents on it, and check the winner."""
