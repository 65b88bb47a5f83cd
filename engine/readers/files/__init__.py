"""Reads the metric files, events and checkpoints that a run writes."""
