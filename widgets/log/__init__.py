"""Draws a log, a page at a time."""
