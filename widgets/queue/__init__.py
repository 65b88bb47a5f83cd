"""Draws the list of jobs."""
