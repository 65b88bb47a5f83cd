"""Runs many jobs, called points here, in one Slurm allocation.

The batch script runs a leader, which starts a job step for each slot. A slot takes one point after
another, and forks the usual supervisor for each.
"""
