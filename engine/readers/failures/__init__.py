"""Finds out why a run failed, and what to do about it."""
