"""Holds what the user touches: the full-screen console and the command line."""
