"""Reads steps, metrics and stages from a log."""
