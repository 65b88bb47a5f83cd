"""Reads logs by offset, with no index, so that their size does not matter."""
