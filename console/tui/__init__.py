"""Holds the full-screen console: its Textual app, its screens, and the threads that feed them."""
