"""Replay held in `tf.Variable`s, which XLA updates in place."""
