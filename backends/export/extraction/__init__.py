"""Extracts the PEFT adapter that comes closest to the difference between a model and its base."""
