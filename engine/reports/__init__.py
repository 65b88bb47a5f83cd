"""Compares runs: what differs between them, and how each did."""
