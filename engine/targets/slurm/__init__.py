"""Runs attempts in Slurm allocations. `runner.py` is the daemon's side, `batch.py` the node's."""
