"""Finds the files of a model, on disk or on the Hub."""
