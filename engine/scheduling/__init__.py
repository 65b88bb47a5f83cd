"""Decides which job starts where, and why the others wait."""
