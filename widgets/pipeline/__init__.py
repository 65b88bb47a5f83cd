"""Draws what waits for what."""
