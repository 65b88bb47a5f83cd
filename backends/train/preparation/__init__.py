"""Turns a run's data into the tables that its trainer takes, and says what became of each row."""
