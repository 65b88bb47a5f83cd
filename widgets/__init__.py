"""Holds Textual widgets that draw the data they are given and do no I/O."""
