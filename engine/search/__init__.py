"""Chooses the values of the trials of adaptive searches."""
