"""Policies that build on a rule of the user's."""
