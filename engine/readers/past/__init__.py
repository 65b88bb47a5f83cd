"""Reads a run that gpudeck did not start."""
