"""Declaring, checking and presetting hyperparameters."""
