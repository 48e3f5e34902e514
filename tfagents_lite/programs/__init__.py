"""Traced and compiled code, which agents and processes share."""
