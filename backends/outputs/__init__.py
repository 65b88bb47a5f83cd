"""Writes a backend's output safely, describes it, and uploads it."""
