"""Reads experiment files, and queues the jobs that they describe."""
