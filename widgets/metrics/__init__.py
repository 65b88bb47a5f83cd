"""Plots metrics, and compares runs."""
