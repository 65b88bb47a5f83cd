"""Joins what a run's log and files say into one summary."""
