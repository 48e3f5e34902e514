"""Policies as values, and the one player that scores, records and films them. It knows no agent."""
