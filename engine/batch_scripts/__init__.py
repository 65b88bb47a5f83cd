"""Reads Slurm batch scripts, and stands in for Slurm where one runs without it."""
