"""Stored experience: the ring, its frames and priorities, and what is sampled from it."""
