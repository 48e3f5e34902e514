"""Remedies for a policy gradient that is noisy, or that vanishes."""
