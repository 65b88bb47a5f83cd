"""Runs ms-swift's experiment files through the user's own `swift` command."""
