"""Holds the command line: a file for each command in `commands/`, and what they share."""
