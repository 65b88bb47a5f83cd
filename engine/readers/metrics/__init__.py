"""Keeps a run's metrics, and picks its best step."""
