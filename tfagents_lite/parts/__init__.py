"""Stateful pieces that agents are assembled from."""
